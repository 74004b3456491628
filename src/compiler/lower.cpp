#include "compiler/lower.h"

#include <set>

#include "compiler/add_gaps.h"
#include "compiler/control.h"
#include "compiler/heirs.h"
#include "compiler/join_in_place.h"
#include "compiler/quantized/quantized.h"
#include "compiler/rewrite.h"
#include "graph/subgraphs.h"

namespace treadle {
namespace {

/// Gives a node of its own to each value that must lie in memory.
Graph add_stores(const Graph& graph) {
  Graph out = with_inputs_of(graph);
  const auto add = [&](const Primitive& primitive, std::vector<ValueId> operands) {
    if (!needs_memory(primitive)) return out.add(primitive, std::move(operands));
    for (ValueId& operand : operands) {
      if (out[reshaped(out, operand)].is<prim::Input, prim::Stored, prim::Result>()) continue;
      operand = out.add(prim::Stored{}, {operand});
    }
    const ValueId node = out.add(primitive, std::move(operands));
    for (int number = 0; TensorType& type : result_types(primitive)) {
      out.add(prim::Result{number++, std::move(type)}, {node});
    }
    return node;
  };
  std::set<ValueId> taken(out.inputs().begin(), out.inputs().end());
  for (ValueId output : inline_graph(out, graph, out.inputs(), add)) {
    out.set_origin(out[output].origin);
    while (!taken.insert(output).second) output = out.add(prim::Stored{}, {output});
    out.add_output(output);
  }
  return out;
}

}  // namespace

Lowered::Lowered(const Graph& source, std::span<const Role> roles, const PassContext& context)
    : graph(add_stores(source)), layouts(graph), weights(graph.size()), packed(graph.size()) {
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    if (const auto* input = node.as<prim::Input>()) {
      weights[value] = roles[input->number].weight;
      packed[value] = roles[input->number].packed;
    } else {
      packed[value] = reads_packed(node, packed);
    }
  }
  fusion = form_groups(graph, context);
  choose_stored(fusion, graph, layouts, weights, packed, context);
  order_for_heirs(fusion, graph, roles, context);
  aliases = assign_aliases(graph, fusion, layouts, roles);
  join_in_place(*this, context.target);
  add_gaps(*this, context.target);

  for (const Group& group : fusion.groups) {
    const Node& node = graph[group.anchor];
    std::optional<Control> control = Control::of(node.primitive);
    if (!control) continue;
    std::vector<Role> inner(node.operands.size());
    for (int i = control->first; i < control->first + control->constants; ++i) {
      const ValueId constant = node.operands[i];
      inner[i] = {weights[constant], (graph[constant].is<prim::Input>() && packed[constant]) ||
                                         is_packing(graph[constant])};
    }
    for (int result = 0; const int operand : find_updated(node)) {
      if (operand >= 0) inner[operand] = {.heir = result};
      ++result;
    }
    if (node.is<prim::While>()) control->bodies.erase(control->bodies.begin());
    for (const Subgraph& body : control->bodies) {
      bodies[group.anchor].push_back(
          std::make_unique<Lowered>(*body, std::span(inner).subspan(control->first), context));
    }
  }
}

}  // namespace treadle
