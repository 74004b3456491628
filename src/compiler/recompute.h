#pragma once

#include "compiler/passes.h"

namespace treadle {

/// Computes a large value again where it is needed much later, if it is an element-wise function of
/// one that is kept that long anyway. So a gradient keeps an activation's operand, and not also its
/// result and its slope. Nor does it keep attention's result both with its heads joined and apart.
Graph recompute_late_values(const Graph& graph, const PassContext& context);

}  // namespace treadle
