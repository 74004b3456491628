#include "treadle/offload/strategies.h"

#include "base/text.h"
#include "offload/checks.h"

namespace treadle::offload {
namespace {

constexpr std::array kAxes{'x', 'y', 'z'};

/// Why a strategy that looks at `rank` axes cannot serve a launch that varies along more.
std::string check_rank(std::string_view strategy, int rank, Grid workgroups, Grid threads) {
  for (int axis = rank; axis < 3; ++axis) {
    const std::int64_t count = axes_of(workgroups).at(axis) * axes_of(threads).at(axis);
    if (count == 1) continue;
    return cat("a ", strategy, " region takes a ", rank, "-D launch, but this one has ", count,
               " threads along ", kAxes.at(axis), ", which would share elements");
  }
  return {};
}

std::string check_reach(std::int64_t reach, std::int64_t length, std::string_view along = {}) {
  if (reach > kLargestIndex) {
    return cat("the threads reach ", reach, " elements", along, ", which overflows an Index");
  }
  if (reach >= length) return {};
  return cat("the threads cover only ", reach, " of its ", length, " elements", along,
             ". Launch more workgroups");
}

}  // namespace

std::string Linear::check_launch(std::int64_t length, Grid workgroups, Grid threads) {
  const std::string fault = check_rank("linear", 1, workgroups, threads);
  return fault.empty() ? check_reach(workgroups.x * threads.x, length) : fault;
}

std::string GridStride::check_launch(std::int64_t length, Grid workgroups, Grid threads) {
  const std::string fault = check_rank("grid-stride", 1, workgroups, threads);
  const std::int64_t stride = workgroups.x * threads.x;
  return fault.empty() ? check_reach(stride == 0 ? 0 : length + stride - 1, length) : fault;
}

std::string Chunked::check_launch(std::int64_t length, Grid workgroups, Grid threads) const {
  if (size < 1 || size > kLargestIndex) return cat("a chunk cannot have ", size, " elements");
  const std::string fault = check_rank("chunked", 1, workgroups, threads);
  return fault.empty() ? check_reach(workgroups.x * threads.x * size, length) : fault;
}

std::string PerWorkgroup::check_launch(std::int64_t length, Grid workgroups, Grid /*threads*/) {
  return check_reach(volume(workgroups), length);
}

std::string check_tiles(int rank, Grid tile, Grid sizes, std::int64_t length, Grid workgroups,
                        Grid threads) {
  const std::array<std::int64_t, 3> extents = axes_of(sizes);
  if (std::ranges::min(extents) < 0 || volume(sizes) != length) {
    return cat("it has ", length, " elements, which is not ",
               join(std::span(extents).first(rank), " x "));
  }
  std::string fault = check_rank("tiled", rank, workgroups, threads);
  for (int axis = 0; axis < rank && fault.empty(); ++axis) {
    constexpr std::array kAlong{" along x", " along y", " along z"};
    const std::int64_t reach =
        axes_of(workgroups).at(axis) * axes_of(threads).at(axis) * axes_of(tile).at(axis);
    fault = check_reach(reach, length == 0 ? 0 : extents.at(axis), kAlong.at(axis));
  }
  return fault;
}

}  // namespace treadle::offload
