#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace treadle {

/// A value that is the same in every run, and so is computed once.
struct HoistedWeight {
  std::string key;
  std::vector<Literal> sources;
  /// From the sources to the weight. Without it, the weight is the only source. Layers share these.
  Subgraph recipe;
  /// Whether `pack_factors` made it.
  bool packed = false;
};

struct Hoisted {
  /// Its inputs are the original ones and then the weights. Its only constants are single elements.
  Graph graph;
  std::vector<HoistedWeight> weights;
};

/// Of the `fixed` values, those that the rest of the graph should read from memory.
std::vector<ValueId> find_precomputed(const Graph& graph, const std::vector<bool>& fixed);

/// Splits the work that depends only on constants from the work of every run.
Hoisted hoist_weights(const Graph& graph);

}  // namespace treadle
