#pragma once

#include "compiler/lower.h"
#include "kernel/program.h"

namespace treadle {

/// Writes every group's kernels, and lists them with their buffers. The graph's inputs from
/// `first_weight` on are weights, which the caller is left to describe.
Program assemble(const Lowered& lowered, int first_weight, const PassContext& context);

}  // namespace treadle
