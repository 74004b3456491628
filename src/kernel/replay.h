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

/// Writes a loop over all the workgroups of a CPU's `launch`.
void replay(Builder& builder, const Launch& launch, const Replay& around);

}  // namespace treadle::kernel
