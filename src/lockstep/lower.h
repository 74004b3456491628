#pragma once

#include "kernel/ir.h"

namespace treadle::lockstep {

/// Turns a thread kernel, after `drop_decided_tests`, into one thread of masked vectors that does
/// the work of a whole workgroup. A subgroup is one vector.
kernel::Kernel lower(const kernel::Kernel& kernel, int subgroup_width);

}  // namespace treadle::lockstep
