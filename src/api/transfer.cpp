// Moves elements between any two layouts, types and places.

#include <array>
#include <bit>
#include <unordered_map>

#include "api/axis_parts.h"
#include "api/reorder_kernel.h"
#include "api/resident.h"
#include "base/error.h"
#include "base/fork.h"
#include "runtime/kernel_cache.h"

namespace treadle {
namespace {

/// A reorder between two descriptors, loaded on a device.
struct Reorder {
  std::shared_ptr<const CompiledKernel> kernel;
  std::int64_t workgroups = 0;
  std::vector<int> buffers;
};

void check_destination(const Descriptor& to) {
  if (!is_writable(to)) {
    fail(ErrorKind::argument, "cannot write to ", to,
         ", whose elements may overlap. Each stride must step over all that smaller ones span");
  }
}

Reorder compile_reorder(const Descriptor& from, const Descriptor& to, const Place& place) {
  check_destination(to);
  const std::shared_ptr<Device> device = open_device(place.name).device;
  kernel::Launch launch = reorder_kernel(from, to, device->target());
  launch.kernel.standalone = true;
  const std::int64_t workgroups = launch.workgroups.value();
  if (device->target().is_gpu() && workgroups > device->target().max_workgroups[0]) {
    fail(ErrorKind::unsupported, to, " has too many elements for ", place.name, " to reorder");
  }
  return {load_kernels(device, std::array{&launch.kernel})[0], workgroups, launch.buffers};
}

/// Remembers the reorders of late. Any thread may call it.
class ReorderCache {
 public:
  std::shared_ptr<const Reorder> get(const Descriptor& from, const Descriptor& to,
                                     const Place& place) {
    thread_local std::string key;  // It keeps its capacity.
    key.clear();
    const auto add = [](std::int64_t word) {
      key.append(reinterpret_cast<const char*>(&word), sizeof word);
    };
    add(std::bit_cast<std::int64_t>(&place));
    add(to.rank());
    for (const std::int64_t size : to.dims()) add(size);
    for (const Descriptor* side : {&from, &to}) {
      add(std::ssize(side->blocks()) << 8 | static_cast<int>(side->dtype()));
      for (const std::int64_t stride : side->strides()) add(stride);
      for (const auto& [axis, size] : side->blocks()) {
        add(axis);
        add(size);
      }
    }

    std::unique_lock lock(mutex_);
    if (const auto found = recent_.find(key); found != recent_.end()) return found->second;
    const auto old = older_.extract(key);
    lock.unlock();
    const auto reorder =
        old ? old.mapped() : std::make_shared<const Reorder>(compile_reorder(from, to, place));
    Entries dropped;  // Unloading waits for the device, so it happens after the lock has gone.
    const std::scoped_lock relock(mutex_);
    if (recent_.size() == kGeneration) dropped = std::exchange(older_, std::exchange(recent_, {}));
    recent_.emplace(key, reorder);
    return reorder;
  }

 private:
  using Entries = std::unordered_map<std::string, std::shared_ptr<const Reorder>>;
  static constexpr std::size_t kGeneration = 512;

  Mutex mutex_;
  Entries recent_;
  Entries older_;
};

/// For two that lie in one place and do not overlap.
void launch_reorder(const Resident& from, const Resident& to) {
  static auto& cache = *new ReorderCache;  // Threads may use it during exit.
  const auto reorder = cache.get(*from.descriptor, *to.descriptor, *to.place);
  std::array<std::int64_t, 2> arguments{};
  for (std::size_t i = 0; i < reorder->buffers.size(); ++i) {
    const Resident& side = reorder->buffers[i] == kReorderSource ? from : to;
    arguments.at(i) = std::bit_cast<std::int64_t>(side.data());
  }
  std::array<Stream, 2> streams{};
  std::size_t stream_count = 0;
  if (from.stream) streams.at(stream_count++) = *from.stream;
  if (to.stream) streams.at(stream_count++) = *to.stream;
  const CompiledKernel& kernel = *reorder->kernel;
  kernel.device->launch({.kernel = kernel.loaded.get(),
                         .workgroups = {reorder->workgroups, 1, 1},
                         .threads = {kernel.threads, 1, 1},
                         .workgroup_bytes = kernel.workgroup_bytes,
                         .arguments = arguments,
                         .streams = std::span(streams).first(stream_count)});
}

bool is_plain_copy(const Descriptor& from, const Descriptor& to) {
  return to.bytes() == to.count() * to.element_bytes() && from == to && is_gapless(to);
}

}  // namespace

bool overlap(const Resident& a, const Resident& b) {
  const auto first = std::bit_cast<std::uintptr_t>(a.data());
  const auto second = std::bit_cast<std::uintptr_t>(b.data());
  // All places share one space of addresses, and a GPU may be given the host's pinned memory.
  return std::max(first, second) < std::min(first + a.bytes(), second + b.bytes());
}

void copy_buffer(const Resident& from, const Resident& to) {
  from.join();
  to.join();
  copy_bytes(*to.place, to.data(), *from.place, from.data(), from.bytes());
}

void transfer(const Resident& from, const Resident& to) {
  if (to.descriptor->count() == 0) return;
  const bool apart = !overlap(from, to);
  const bool together = from.place == to.place;
  // Even a plain copy is better as a kernel: nobody waits for a GPU's, and a CPU's has all cores.
  constexpr std::int64_t kMostForOneCore = 256 << 10;
  const bool small = to.on_host() && to.bytes() <= kMostForOneCore;
  if (apart && (!together || small) && is_plain_copy(*from.descriptor, *to.descriptor)) {
    copy_buffer(from, to);
  } else if (apart && together) {
    launch_reorder(from, to);
  } else if (!together && to.on_host() && is_gapless(*to.descriptor)) {
    const Resident converted = allocate_resident(*to.descriptor, *from.place);
    launch_reorder(from, converted);
    copy_buffer(converted, to);
  } else {
    const Resident staged = allocate_resident(*from.descriptor, *to.place);
    copy_buffer(from, staged);
    transfer(staged, to);
  }
}

}  // namespace treadle
