#pragma once

#include "graph/graph.h"

namespace treadle {

/// The same graph, but its convolutions will be direct, so that its program never throws `Untamed`.
Graph without_winograd(const Graph& graph);

}  // namespace treadle
