#include "oneapi/recording.h"

#include <algorithm>
#include <bit>

#include "oneapi/kernel.h"

namespace treadle::oneapi {
namespace {

using ze::api;
using ze::check;

/// A closed list cannot change, so its kernels read their arguments from a block of memory, and a
/// run writes the slots' addresses there.
class ListRecording final : public Recording {
 public:
  ListRecording(Device& device, std::shared_ptr<Queue> queue, std::vector<Command> commands)
      : queue_(std::move(queue)),
        commands_(std::move(commands)),
        written_(device.allocate(block_bytes(), Placement::shared)),
        // Every thread reads its arguments, which must not take a trip over the bus.
        block_(queue_->gpu().is_integrated() ? written_
                                             : device.allocate(block_bytes(), Placement::device)),
        fence_(queue_->make_fence()),
        list_(record(nullptr)) {}

  void run(std::span<void* const> slots) override {
    bind(slots);
    queue_->execute(list_.get(), fence_.get());
  }

  std::vector<double> profile(std::span<void* const> slots) override {
    const auto memory = queue_->allocate(8 * (std::ssize(commands_) + 1), Placement::shared);
    auto* times = static_cast<std::uint64_t*>(memory.get());
    bind(slots);
    queue_->execute(record(times).get(), fence_.get());

    const ze::DeviceProperties& timer = queue_->gpu().properties;
    const std::uint64_t valid = ~std::uint64_t{0} >> (64 - timer.timestampValidBits);
    std::vector<double> seconds(commands_.size());
    for (std::size_t i = 0; i < seconds.size(); ++i) {
      seconds[i] = static_cast<double>((times[i + 1] - times[i]) & valid) / timer.timerResolution;
    }
    return seconds;
  }

 private:
  static std::int64_t words_of(const Command& command) {
    return std::ssize(command.buffers) + std::ssize(command.scalars);
  }

  std::int64_t block_bytes() const {
    std::int64_t words = 1;  // So that a kernel without arguments too points into it.
    for (const Command& command : commands_) words += words_of(command);
    return 8 * words;
  }

  void bind(std::span<void* const> slots) {
    auto* word = static_cast<std::int64_t*>(written_.get());
    for (const Command& command : commands_) {
      for (const Address& buffer : command.buffers) {
        *word++ = std::bit_cast<std::int64_t>(slots[buffer.slot]) + buffer.offset;
      }
      word = std::ranges::copy(command.scalars, word).out;
    }
  }

  /// If there are `times`, the list writes the time there before each command and after the last.
  ze::Owned<ze::CommandList> record(std::uint64_t* times) const {
    auto owned = queue_->make_list();
    ze::CommandList* list = owned.get();
    const auto stamp = [&] {
      if (times == nullptr) return;
      check(api().zeCommandListAppendWriteGlobalTimestamp(list, times++, nullptr, 0, nullptr),
            kRecording);
      Queue::append_barrier(list);
    };
    if (block_ != written_) {
      check(api().zeCommandListAppendMemoryCopy(list, block_.get(), written_.get(), block_bytes(),
                                                nullptr, 0, nullptr),
            kRecording);
      Queue::append_barrier(list);
    }
    stamp();
    auto arguments = std::bit_cast<std::int64_t>(block_.get());
    for (const Command& command : commands_) {
      const auto& kernel = static_cast<const Kernel&>(*command.kernel);
      ensure(kernel.takes_block(), "a standalone kernel was recorded");
      if (command.workgroups > 0) {
        kernel.append(list, {.workgroups = {command.workgroups, 1, 1},
                             .threads = {command.threads, 1, 1},
                             .workgroup_bytes = command.workgroup_bytes,
                             .arguments = {&arguments, 1}});
        Queue::append_barrier(list);
      }
      stamp();
      arguments += 8 * words_of(command);
    }
    check(api().zeCommandListClose(list), kRecording);
    return owned;
  }

  std::shared_ptr<Queue> queue_;
  std::vector<Command> commands_;
  std::shared_ptr<void> written_;  ///< The block as the host writes it.
  std::shared_ptr<void> block_;    ///< As kernels read it.
  ze::Owned<ze::Fence> fence_;
  ze::Owned<ze::CommandList> list_;
};

}  // namespace

std::unique_ptr<Recording> record_list(Device& device, std::shared_ptr<Queue> queue,
                                       std::vector<Command> commands) {
  return std::make_unique<ListRecording>(device, std::move(queue), std::move(commands));
}

}  // namespace treadle::oneapi
