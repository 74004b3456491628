#include "llm/cache.h"

#include <algorithm>

#include "base/error.h"
#include "base/memory_room.h"

namespace treadle::llm {
namespace {

/// Serves a device without virtual memory.
class Allocation final : public Reservation {
 public:
  Allocation(std::shared_ptr<Device> device, std::int64_t bytes)
      : device_(std::move(device)), memory_(device_->allocate(bytes, Placement::device)) {}

  void* data() const override { return memory_.get(); }
  void commit(std::int64_t offset, std::int64_t bytes) override {
    device_->upload(data(), offset, std::vector<std::byte>(bytes));
  }

 private:
  std::shared_ptr<Device> device_;
  std::shared_ptr<void> memory_;
};

template <class Work>
void naming_the_cache(const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::memory) throw;
    fail(error.kind(), "no memory for the key-value cache: ", error.what(),
         ". Use a shorter context, fewer sequences or a cache of 16 bits");
  }
}

}  // namespace

Cache::Cache(const std::shared_ptr<Device>& device, const Config& config, const CacheLayout& layout,
             std::int64_t sequences)
    : on_host_(device->uses_host_memory()), capacity_(layout.capacity), sequences_(sequences) {
  const Shape shape = layout.type(config, sequences).shape;
  const std::int64_t bytes = (product(shape) * byte_width(layout.dtype)).value();
  if (layout.by_head) lanes_ = shape[1].value();
  position_bytes_ = bytes / (sequences * lanes_ * capacity_);
  naming_the_cache([&] {
    while (count() < 2 * config.layers) {
      buffers_.push_back(device->reserve(bytes));
      if (!buffers_.back()) buffers_.back() = std::make_unique<Allocation>(device, bytes);
    }
  });
}

void Cache::extend(std::int64_t span) {
  if (span <= span_) return;
  const std::int64_t bytes = (span - span_) * position_bytes_;
  naming_the_cache([&] {
    // The system would grant any number of pages, and kill the process once it wrote to them.
    if (on_host_) require_room(count() * sequences_ * lanes_ * bytes);
    for (const std::unique_ptr<Reservation>& buffer : buffers_) {
      for (std::int64_t lane = 0; lane < sequences_ * lanes_; ++lane) {
        buffer->commit((lane * capacity_ + span_) * position_bytes_, bytes);
      }
    }
  });
  span_ = span;
}

void* Cache::data(int number, std::int64_t sequence) const {
  return static_cast<std::byte*>(buffers_[number]->data()) +
         sequence * lanes_ * capacity_ * position_bytes_;
}

}  // namespace treadle::llm
