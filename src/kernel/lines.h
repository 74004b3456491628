#pragma once

#include "kernel/ir.h"

namespace treadle::kernel {

/// A line of a CPU's cache.
inline constexpr int kLineBytes = 64;

/// Whether an access covers whole lines, if its buffer starts on one.
inline bool covers_lines(const Instruction& access) {
  const int size = byte_width(access.type.dtype);
  return size * access.type.lanes % kLineBytes == 0 && size * access.immediate % kLineBytes == 0;
}

}  // namespace treadle::kernel
