#pragma once

#include "kernel/program.h"
#include "runtime/kernel_cache.h"

namespace treadle {

/// Prints a CPU's program for a user who waits for its first result. Small weights are then packed
/// by shared kernels that are not optimised. If the program's own kernels would take the `target`'s
/// cores too long to compile, some of those are shared too, unless they are `tuned`.
Listing print_in_haste(Program& program, const Target& target, bool tuned);

}  // namespace treadle
