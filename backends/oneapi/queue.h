#pragma once

#include <mutex>

#include "device/device.h"
#include "oneapi/gpu.h"

namespace treadle::oneapi {

inline constexpr std::string_view kRecording = "recording kernels";

/// A device's context, with its memory and one order for its work. Launches and copies go to an
/// immediate list, and recordings to a queue once that list is idle. Whatever is made in the
/// context holds on to this, and so is released first.
class Queue : public std::enable_shared_from_this<Queue> {
 public:
  explicit Queue(const Gpu& gpu);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() { drain(); }

  const Gpu& gpu() const { return gpu_; }
  ze::Context* context() const { return context_.get(); }

  std::shared_ptr<void> allocate(std::int64_t bytes, Placement placement);
  /// `ze::kDeviceMemory` or one of its kin.
  std::uint32_t memory_type(const void* data) const;
  /// Follows all earlier work. Either side may be any memory of the host.
  void copy(void* to, const void* from, std::size_t bytes);

  /// Lets `append` add to the immediate list, which runs it after all that came before.
  template <class Append>
  void enqueue(const Append& append) {
    const std::scoped_lock lock(mutex_);
    if (busy_) append_barrier(immediate_.get());
    busy_ = true;
    append(immediate_.get());
  }
  void synchronize();
  /// Waits for recordings too, and is for destructors. A lost device fails the next call.
  void drain() noexcept;

  ze::Owned<ze::CommandList> make_list() const;
  ze::Owned<ze::Fence> make_fence() const;
  /// Runs a closed list after all earlier work, and waits for it.
  void execute(ze::CommandList* list, ze::Fence* fence);

  /// Commands of one list run in any order, but for these.
  static void append_barrier(ze::CommandList* list);

 private:
  ze::Result finish_immediate();

  Gpu gpu_;
  std::uint32_t group_;
  bool has_relaxed_limits_;
  ze::Owned<ze::Context> context_;
  ze::Owned<ze::CommandQueue> queue_;
  ze::Owned<ze::EventPool> events_;
  ze::Owned<ze::Event> idle_;
  ze::Owned<ze::CommandList> immediate_;
  std::mutex mutex_;
  bool busy_ = false;  ///< Whether the immediate list may still be running.
};

}  // namespace treadle::oneapi
