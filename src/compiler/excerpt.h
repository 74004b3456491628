#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace treadle {

/// The nodes that compute some values from certain leaves. The layers of a model have excerpts of
/// equal form, and so can share the work of compiling them.
struct Excerpt {
  Excerpt(const Graph& graph, std::span<const ValueId> roots,
          const std::function<bool(ValueId)>& is_leaf);

  /// A graph of its own, whose inputs are the leaves and whose outputs are the roots.
  Graph copy(const Graph& graph, std::shared_ptr<Guards> guards, bool with_origins) const;

  /// Operands come first. The order does not depend on the rest of the graph.
  std::vector<ValueId> values;
  std::vector<ValueId> leaves;
  std::vector<ValueId> roots;
  /// Tells the computation from any other, unless it holds a subgraph or a constant tensor.
  std::string form;
};

}  // namespace treadle
