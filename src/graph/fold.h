#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/fold_element.h"
#include "graph/graph.h"

namespace treadle {

/// A tensor whose elements are known before a run, in row-major order.
struct Folded {
  DType dtype = DType::f32;
  std::vector<std::int64_t> sizes;
  std::vector<FoldedElement> elements;
};

/// Evaluates the nodes of a growing graph that depend on no input, such as arithmetic on shapes.
/// Each is evaluated once. A result stays valid until the next call.
class Folder {
 public:
  explicit Folder(const Graph& graph) : graph_(&graph) {}

  /// The value if it is small and comes for free: from other small values, with no new guard.
  const Folded* peek(ValueId value);
  /// The value, at the price of whatever guards that takes. It must not depend on an input.
  const Folded& force(ValueId value);
  /// The numbers of the graph's inputs on which `value` depends.
  std::vector<int> inputs_of(ValueId value);

 private:
  /// Folds what comes for free among the nodes added since the last call.
  void catch_up();
  /// `value` and the nodes that it needs, where not yet known, in ascending order.
  std::vector<ValueId> unknown_ancestors(ValueId value);

  const Graph* graph_;
  std::vector<std::optional<Folded>> known_;
  std::int64_t forced_elements_ = 0;
};

}  // namespace treadle
