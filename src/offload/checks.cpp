#include "offload/checks.h"

#include "base/dim.h"

namespace treadle::offload {
namespace {

/// Their addresses and sizes must fit in the 4 KiB that a GPU has for arguments.
constexpr std::size_t kMostArguments = 64;

void check_grid(const LaunchOptions& options, const Target& target) {
  for (int axis = 0; axis < 3; ++axis) {
    const char name = static_cast<char>('x' + axis);
    const std::int64_t threads = axes_of(options.threads).at(axis);
    const std::int64_t workgroups = axes_of(options.workgroups).at(axis);
    if (threads < 1 || threads > target.max_threads_by_axis.at(axis)) {
      refuse("it has ", threads, " threads along ", name, ", but the device takes 1 to ",
             target.max_threads_by_axis.at(axis));
    }
    if (workgroups < 0 || workgroups > target.max_workgroups.at(axis)) {
      refuse("it has ", workgroups, " workgroups along ", name, ", but the device takes 0 to ",
             target.max_workgroups.at(axis));
    }
    if (workgroups * threads > kLargestIndex) {
      refuse(workgroups, " workgroups of ", threads, " threads along ", name,
             " overflow an Index. Give each thread more elements");
    }
  }
  if (volume(options.threads) > target.max_threads) {
    refuse("a workgroup has ", volume(options.threads), " threads, but the device takes at most ",
           target.max_threads);
  }
  if (volume(options.workgroups) > kLargestIndex) {
    refuse("the number of workgroups, ", axes_of(options.workgroups), ", overflows an Index");
  }
}

void check_argument(int number, const trace::Argument& argument, std::int64_t length,
                    const LaunchOptions& options) {
  if (argument.misfit) {
    refuse_argument(number, "its parameter is ", argument.dtype, ", which cannot hold ",
                    *argument.misfit);
  }
  if (length > kLargestIndex) {
    refuse_argument(number, "its ", length, " elements overflow an Index, whose largest is ",
                    kLargestIndex, ". Launch on parts of it");
  }
  if (!argument.partition) return;
  const trace::Partition& partition = *argument.partition;
  if (partition.strategy == nullptr) refuse_argument(number, "the region has been moved from");
  for (const std::int64_t size : axes_of(partition.sizes)) {
    if (size < 0 || size > kLargestIndex) {
      refuse_argument(number, "its strategy has the size ", size, ", which is no Index");
    }
  }
  if (partition.check == nullptr) return;
  const std::string reason =
      partition.check(partition.strategy, length, options.workgroups, options.threads);
  if (!reason.empty()) refuse_argument(number, reason);
}

}  // namespace

std::int64_t volume(Grid grid) {
  std::int64_t product = 0;
  if (grid.z == 0) return 0;
  const bool overflows = __builtin_mul_overflow(grid.x, grid.y, &product) ||
                         __builtin_mul_overflow(product, grid.z, &product);
  return overflows ? std::numeric_limits<std::int64_t>::max() : product;
}

void check_type(int number, DType wanted, DType given) {
  if (given != wanted)
    refuse_argument(number, "it holds ", given, ", but the kernel takes ", wanted);
}

void check_launch(const LaunchOptions& options, const Target& target,
                  std::span<const trace::Argument> arguments,
                  std::span<const Footprint> footprints) {
  if (arguments.size() > kMostArguments) {
    refuse("the kernel has more than the limit of ", kMostArguments, " parameters");
  }
  check_grid(options, target);
  for (int i = 0; i < std::ssize(arguments); ++i) {
    check_argument(i, arguments[i], footprints[i].length, options);
    if (!arguments[i].writable) continue;
    for (int other = 0; other < std::ssize(arguments); ++other) {
      if (other != i && std::max(footprints[i].begin, footprints[other].begin) <
                            std::min(footprints[i].end, footprints[other].end)) {
        refuse_argument(i, "it is a writable region, and overlaps argument ", other);
      }
    }
  }
}

std::int64_t static_shared_bytes(const Tape& tape) {
  constexpr std::int64_t kAlignment = 64;
  std::int64_t bytes = 0;
  for (const Step& step : tape) {
    if (step.code != trace::Code::shared) continue;
    bytes += round_up(std::int64_t{step.operands[0]} * byte_width(step.dtype), kAlignment).value();
  }
  return bytes;
}

void check_shared(std::int64_t static_bytes, const LaunchOptions& options, const Target& target) {
  if (options.shared_bytes < 0 || options.shared_bytes > target.workgroup_bytes - static_bytes) {
    refuse("it asks for ", static_bytes, " static and ", options.shared_bytes,
           " dynamic bytes of shared memory, but the device has ", target.workgroup_bytes);
  }
}

}  // namespace treadle::offload
