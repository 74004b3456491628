#include "compiler/weights.h"

#include <algorithm>
#include <map>

#include "compiler/control.h"
#include "compiler/excerpt.h"
#include "compiler/quantized/quantized.h"
#include "compiler/rewrite.h"
#include "graph/subgraphs.h"

namespace treadle {
namespace {

bool is_tensor_constant(const Node& node) {
  return node.is<prim::Constant>() && node.as<prim::Constant>()->value.count() != 1;
}

/// For each value, whether it is computed ahead if a run needs it. Other fixed values cost kernels
/// less to compute than to load, or would only grow by being stored.
std::vector<bool> find_worth_storing(const Graph& graph, const std::vector<bool>& fixed) {
  std::vector<bool> worth(graph.size());
  std::vector<bool> free(graph.size());    // Immediates, iotas, inputs and views of stored values.
  std::vector<bool> packed(graph.size());  // Packed factors, and the steps that decode them.
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    if (!fixed[value]) continue;
    packed[value] = is_packing(node) || reads_packed(node, packed);
    if (packed[value]) {
      free[value] = !is_packing(node);
    } else if (node.is<prim::Stored>() && packed[node.operands[0]]) {
      free[value] = true;  // See `decode_ahead`. To keep the copy would undo the packing.
    } else if (node.is<prim::Cast>() && graph[viewed(graph, node.operands[0])].is<prim::Iota>()) {
      free[value] = true;
    } else if (node.operands.empty()) {
      free[value] = !is_tensor_constant(node) && !has_results(node.primitive);
    } else if (is_view(node) || is_widening(graph, node)) {
      free[value] = free[node.operands[0]] || graph[node.operands[0]].is<prim::Stored>();
    } else if (node.is<prim::Map, prim::Cast, prim::Bitcast>() && product(node.type.shape) == 1) {
      free[value] = std::ranges::all_of(node.operands, [&](ValueId v) -> bool { return free[v]; });
    }
    worth[value] = !free[value] && !node.is<prim::Reshape, prim::Broadcast, prim::Windows>();
  }
  return worth;
}

/// `recipes` holds those that were made so far, by their forms.
HoistedWeight extract(const Graph& graph, ValueId root, std::map<std::string, Subgraph>& recipes) {
  const Excerpt excerpt(graph, {&root, 1}, [&](ValueId v) { return is_tensor_constant(graph[v]); });
  HoistedWeight weight{.key = excerpt.form, .packed = is_packing(graph[root])};
  for (const ValueId leaf : excerpt.leaves)
    weight.sources.push_back(graph[leaf].as<prim::Constant>()->value);
  if (graph[root].is<prim::Constant>()) return weight;
  // A recipe that can fail names the value that it computes.
  const auto has_indices = [&](ValueId v) { return graph[v].is<prim::Gather, prim::Scatter>(); };
  Subgraph& recipe = recipes[excerpt.form];
  if (!recipe || std::ranges::any_of(excerpt.values, has_indices)) {
    recipe = std::make_shared<const Graph>(
        excerpt.copy(graph, std::make_shared<Guards>(), /*with_origins=*/true));
  }
  weight.recipe = recipe;
  return weight;
}

}  // namespace

std::vector<ValueId> find_precomputed(const Graph& graph, const std::vector<bool>& fixed) {
  const std::vector<bool> worth = find_worth_storing(graph, fixed);
  std::vector<bool> needed(graph.size());
  for (const ValueId output : graph.outputs()) needed[output] = true;
  for (const ValueId effect : graph.effects()) needed[effect] = true;
  std::vector<ValueId> found;
  for (ValueId value = graph.size() - 1; value >= 0; --value) {
    if (!needed[value]) continue;
    if (worth[value]) {
      found.push_back(value);
    } else {
      for (const ValueId operand : graph[value].operands) needed[operand] = true;
    }
  }
  std::ranges::reverse(found);
  return found;
}

Hoisted hoist_weights(const Graph& graph) {
  std::vector<ValueId> inputs = graph.inputs();
  std::vector<HoistedWeight> weights;
  std::map<std::string, Subgraph> recipes;
  for (const ValueId value : find_precomputed(graph, find_fixed(graph))) {
    inputs.push_back(value);
    weights.push_back(extract(graph, value, recipes));
  }
  return {carve(graph, inputs, graph.outputs()), std::move(weights)};
}

}  // namespace treadle
