#pragma once

#include "compiler/passes.h"

namespace treadle {

/// Makes one product of a batch of them that is only summed, and a multiplication of a product that
/// sums nothing, and cuts up one that has too few results for its depth. Loops come first, as the
/// steps of one may add up to a real product.
Graph shape_products(const Graph& graph, const PassContext& context);

}  // namespace treadle
