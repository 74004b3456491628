#pragma once

#include "device/target.h"
#include "kernel/thread_builder.h"

namespace treadle::kernel {

/// Makes a thread kernel ready to print. It drops the tests that it can decide, and for a CPU,
/// whose grid must be flat, it turns the workgroup's threads into the lanes of vectors.
///
/// Launch the result with its `threads` on one axis, its `workgroup_bytes` plus the dynamic bytes,
/// and the same arguments.
Kernel prepare(Kernel kernel, const Target& target);

/// What `Coordinate::width` is on a target.
inline int subgroup_width(const Target& target) {
  return target.is_gpu() ? target.subgroup : target.vector_bytes / 4;
}

}  // namespace treadle::kernel
