#pragma once

#include "compiler/passes.h"

namespace treadle {

/// On a CPU, does a convolution whose groups have too few outputs to fill a vector as a depthwise
/// one is done, with vectors across the groups.
Graph span_narrow_groups(const Graph& graph, const PassContext& context);

}  // namespace treadle
