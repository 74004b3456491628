#pragma once

#include <vector>

#include "ops/array.h"

namespace treadle::onnx {

/// Makes subgraphs of work that is written in the graph around them, where all that is known of
/// sizes and constants still holds. That work is left behind, and no output needs it.
class Closure {
 public:
  /// The work may read the `captured` arrays, and parameters of these types.
  Closure(Graph& graph, const ops::Arrays& captured, std::vector<TensorType> types);

  const ops::Arrays& parameters() const { return parameters_; }
  int constants() const { return static_cast<int>(captured_.size()); }

  /// What computes `results`. It takes the captured arrays, and then the parameters.
  Subgraph close(const ops::Arrays& results) const;
  /// The operands of a node: the captured arrays, and then `rest`.
  ops::Arrays operands(const ops::Arrays& rest) const;

 private:
  Graph* graph_;
  ops::Arrays captured_;
  ops::Arrays parameters_;
};

}  // namespace treadle::onnx
