#pragma once

#include <cstdint>
#include <span>

#include "kernel/program.h"

namespace treadle {

/// When `share_kernels` gives up speed to save compiling.
struct Sharing {
  /// It stops once all kernels together take no longer to compile than so many instructions.
  std::int64_t budget = 0;
  /// Without it, no divisor becomes an argument, nor more numbers than registers can hold.
  bool at_any_price = false;
};

/// Layers often differ only in their sizes. This replaces such kernels of a CPU's `programs` by one
/// that takes the differing integers as arguments. The results keep their bits.
void share_kernels(std::span<Program* const> programs, const Sharing& sharing);

}  // namespace treadle
