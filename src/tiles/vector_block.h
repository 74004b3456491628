#pragma once

#include "kernel/builder.h"

namespace treadle::kernel {

/// The sums that a CPU keeps in registers: a few rows of a few vectors.
struct RegisterBlock {
  int lanes;
  int vectors;
  int rows;

  int width() const { return lanes * vectors; }
};

/// Memory to fetch while a register block is multiplied.
struct Prefetch {
  MemoryRef memory;
  Dim start;
  Dim stride;  ///< For each step of depth. It is a line at most.
};

}  // namespace treadle::kernel
