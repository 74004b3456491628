#include "webgpu/recording.h"

#include <algorithm>
#include <chrono>
#include <list>
#include <utility>

#include "base/error.h"
#include "webgpu/launch.h"

namespace treadle::webgpu {
namespace {

/// A caller who keeps one run's outputs during the next goes back and forth between a few sets.
constexpr std::size_t kMostBindings = 4;
/// Of a submission of many runs, or of timed commands.
constexpr std::size_t kMostLaunches = 1024;

/// The commands, with the slots of some run.
struct Bound {
  std::vector<std::uint64_t> addresses;
  std::vector<std::shared_ptr<const Launch>> launches;
  bool pauses = false;
  int runs = 0;
  Work next;
};

// WebGPU cannot submit commands twice, and encoding them takes as long as small kernels run. So the
// next run is encoded while the device works on this one.
class EncodedRecording final : public Recording {
 public:
  EncodedRecording(std::shared_ptr<Queue> queue, std::vector<Command> commands)
      : queue_(std::move(queue)), commands_(std::move(commands)) {}

  void run(std::span<void* const> slots) override {
    const auto lock = queue_->lock();
    Bound& bound = bind(slots);
    const Work work = bound.next.commands ? std::exchange(bound.next, {}) : encode(bound, 1);
    queue_->finish(work, [&] {
      if (bound.runs++ > 0 && !bound.pauses) bound.next = encode(bound, 1);
    });
  }

  void submit(std::span<void* const> slots, std::int64_t times) override {
    const auto lock = queue_->lock();
    const Bound& bound = bind(slots);
    const std::int64_t batch = kMostLaunches / (commands_.size() + 1) + 1;
    for (std::int64_t done = 0; done < times; done += batch) {
      const Work work = encode(bound, std::min(batch, times - done));
      if (done > 0) queue_->finish();  // Or encoding could run any distance ahead.
      queue_->submit(work);
    }
  }

  std::vector<double> profile(std::span<void* const> slots) override {
    const auto lock = queue_->lock();
    const Bound& bound = bind(slots);
    const bool stamps = queue_->gpu().has(WGPUFeatureName_TimestampQuery) && !bound.pauses;
    std::vector<double> seconds;
    for (Launches rest = bound.launches; !rest.empty();
         rest = Launches(bound.launches).subspan(seconds.size())) {
      if (stamps) {
        time_on_device(rest.first(std::min(rest.size(), kMostLaunches)), seconds);
      } else {
        seconds.push_back(time_on_host(*rest.front()));
      }
    }
    return seconds;
  }

 private:
  using Launches = std::span<const std::shared_ptr<const Launch>>;

  Bound& bind(std::span<void* const> slots) {
    std::vector<Location> places;
    Bound fresh;
    for (const void* slot : slots) {
      const auto& [block, offset] = places.emplace_back(queue_->find(slot));
      ensure(block || slot == nullptr, "a slot is not the device's memory");
      fresh.addresses.push_back(block ? block->address + offset : 0);
    }
    const auto known = std::ranges::find(bindings_, fresh.addresses, &Bound::addresses);
    if (known != bindings_.end()) {
      bindings_.splice(bindings_.begin(), bindings_, known);
      return *known;
    }
    const Bound* latest = bindings_.empty() ? nullptr : &bindings_.front();
    for (std::size_t i = 0; i < commands_.size(); ++i) {
      const auto stays = [&](const Address& at) {
        return latest->addresses[at.slot] == fresh.addresses[at.slot];
      };
      std::shared_ptr<const Launch> launch = latest != nullptr ? latest->launches[i] : nullptr;
      if (!launch || !std::ranges::all_of(commands_[i].buffers, stays)) {
        launch = make_launch(commands_[i], places, launch.get());
      }
      fresh.pauses = fresh.pauses || launch->pauses();
      fresh.launches.push_back(std::move(launch));
    }
    if (bindings_.size() == kMostBindings) bindings_.pop_back();
    return bindings_.emplace_front(std::move(fresh));
  }

  std::shared_ptr<const Launch> make_launch(const Command& command,
                                            std::span<const Location> places,
                                            const Launch* earlier) {
    std::vector<Extent> extents;
    extents.reserve(command.buffers.size());
    for (const auto& [slot, offset, bytes] : command.buffers)
      extents.push_back({places[slot] + offset, bytes});
    const Launch::Arguments arguments{
        {command.workgroups, 1, 1}, command.workgroup_bytes, extents, command.scalars};
    return std::make_shared<const Launch>(*queue_, static_cast<const Kernel&>(*command.kernel),
                                          arguments, earlier);
  }

  Work encode(const Bound& bound, std::int64_t times) {
    Encoder encoder(*queue_);
    for (std::int64_t i = 0; i < times; ++i) {
      for (const auto& launch : bound.launches) launch->encode(encoder);
    }
    return encoder.finish();
  }

  void time_on_device(Launches launches, std::vector<double>& seconds) {
    const Gpu& gpu = queue_->gpu();
    std::vector<std::uint64_t> ticks(2 * launches.size());
    const WGPUQuerySetDescriptor descriptor{.type = WGPUQueryType_Timestamp,
                                            .count = static_cast<std::uint32_t>(ticks.size())};
    const auto queries = gpu.own(wgpuDeviceCreateQuerySet(gpu.device(), &descriptor),
                                 wgpuQuerySetRelease, "timing kernels");
    const std::shared_ptr<Block> results = queue_->make_block(8 * std::ssize(ticks));
    Encoder encoder(*queue_);
    for (std::uint32_t i = 0; i < launches.size(); ++i) {
      const WGPUComputePassTimestampWrites stamps{queries.get(), 2 * i, 2 * i + 1};
      encoder.pass(&stamps);
      launches[i]->encode(encoder);
    }
    wgpuCommandEncoderResolveQuerySet(encoder.outside(), queries.get(), 0, descriptor.count,
                                      results->pages[0].get(), 0);
    queue_->download(std::as_writable_bytes(std::span(ticks)), {results}, encoder.finish());
    const double tick = 1e-9 * wgpuQueueGetTimestampPeriod(gpu.queue());
    for (std::size_t i = 0; i < ticks.size(); i += 2)
      seconds.push_back(tick * static_cast<double>(ticks[i + 1] - ticks[i]));
  }

  double time_on_host(const Launch& launch) {
    const auto start = std::chrono::steady_clock::now();
    Encoder encoder(*queue_);
    launch.encode(encoder);
    queue_->finish(encoder.finish());
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  std::shared_ptr<Queue> queue_;
  std::vector<Command> commands_;
  std::list<Bound> bindings_;  ///< The latest first.
};

}  // namespace

std::unique_ptr<Recording> record(std::shared_ptr<Queue> queue, std::vector<Command> commands) {
  return std::make_unique<EncodedRecording>(std::move(queue), std::move(commands));
}

}  // namespace treadle::webgpu
