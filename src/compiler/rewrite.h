#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace treadle {

/// Gives the value in `out` that replaces `old`, whose operands have become `operands`.
using Rule = std::function<ValueId(Graph& out, ValueId old, std::vector<ValueId> operands)>;

/// Copies what the outputs need into a new graph, passing every node but the inputs through `rule`.
Graph rewrite(const Graph& graph, const Rule& rule);

/// For each value, the nodes that the outputs need and that read it, once for each operand.
std::vector<std::vector<ValueId>> users_of(const Graph& graph);

/// For each value, whether it is the same in every run: no symbol reaches it, no node with several
/// results, and no input but the `invariant` ones.
std::vector<bool> find_fixed(const Graph& graph, const std::vector<bool>& invariant = {});

/// Whether each element of `node` is one of its first operand, picked by position alone.
bool is_view(const Node& node);
/// Whether `node` needs a schedule of its own, since its elements are not computed one by one.
bool is_anchor(const Node& node);
/// Whether a group with this anchor is only element-wise work or reductions.
inline bool is_plain_sweep(const Node& anchor) {
  return !is_anchor(anchor) || anchor.is<prim::Reduce>();
}
/// Whether its operands and results must lie in memory, row-major and in their own types.
bool needs_memory(const Primitive& primitive);
/// Whether `pack_factors` made `node`.
bool is_packing(const Node& node);
/// Whether `node` turns a narrow float into f32, which loading it does anyway.
bool is_widening(const Graph& graph, const Node& node);
/// The value that `value` is a view of, through any number of views.
ValueId viewed(const Graph& graph, ValueId value);
/// The same, through reshapes only.
ValueId reshaped(const Graph& graph, ValueId value);
/// The element of a value that repeats one constant.
std::optional<Scalar> uniform_value(const Graph& graph, ValueId value);

ValueId add_filled(Graph& graph, Scalar element, const Shape& shape);

}  // namespace treadle
