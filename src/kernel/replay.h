#pragma once

#include "kernel/builder.h"

namespace treadle::kernel {

/// What a launch finds around it when it is part of another kernel.
struct Replay {
  /// Its workgroup memory starts where this does.
  MemoryRef scratch;
  /// Gives the memory for a buffer argument.
  std::function<MemoryRef(int tag, const Memory& declared)> buffer;
  /// Gives the index that a scalar argument, or its number of workgroups, stands for.
  std::function<Dim(const Dim&)> bind;
};

/// Marks a replayed loop, in place of how often to unroll it. It becomes a function of its own,
/// since LLVM would otherwise keep constants of other loops in registers, and spill a product's
/// sums.
inline constexpr int kReplayed = -1;

/// Writes a loop over all the workgroups of a CPU's `launch`.
void replay(Builder& builder, const Launch& launch, const Replay& around);

}  // namespace treadle::kernel
