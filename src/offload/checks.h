#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <span>

#include "base/text.h"
#include "device/target.h"
#include "offload/tape.h"
#include "treadle/offload/launch.h"

/// What must hold before a kernel runs, whether a user launches it or a model does.
namespace treadle::offload {

inline constexpr std::int64_t kLargestIndex = std::numeric_limits<std::int32_t>::max();

inline std::array<std::int64_t, 3> axes_of(Grid grid) { return {grid.x, grid.y, grid.z}; }
/// The product of the counts, or the largest number if that overflows.
std::int64_t volume(Grid grid);

template <class... Parts>
[[noreturn]] void refuse(const Parts&... reason) {
  throw LaunchError(cat("launch refused: ", reason...), std::nullopt);
}
template <class... Parts>
[[noreturn]] void refuse_argument(int number, const Parts&... reason) {
  throw LaunchError(cat("launch refused for argument ", number, ": ", reason...), number);
}

/// What an argument's buffer holds, and where. Buffers overlap if their intervals do.
struct Footprint {
  std::int64_t length = 0;
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
};

void check_type(int number, DType wanted, DType given);
/// The device's limits, index overflow, each strategy's own check, and overlap.
void check_launch(const LaunchOptions& options, const Target& target,
                  std::span<const trace::Argument> arguments,
                  std::span<const Footprint> footprints);

/// The bytes of a kernel's static shared arrays, each aligned as the IR does it.
std::int64_t static_shared_bytes(const Tape& tape);
void check_shared(std::int64_t static_bytes, const LaunchOptions& options, const Target& target);

}  // namespace treadle::offload
