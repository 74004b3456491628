#include <algorithm>
#include <map>

#include "compiler/control.h"
#include "compiler/index_maps.h"
#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "graph/subgraphs.h"

namespace treadle {
namespace {

using Numbers = std::vector<int>;

/// What is left of a node.
struct Pruned {
  Primitive primitive;
  std::vector<ValueId> operands;
  Numbers results;  ///< The old number of each.
  /// The results that are carries which never change, by their old numbers.
  std::map<int, ValueId> steady;
};

/// `body` simplified, with the constants that repeat one element written into it.
Graph specialize(const Graph& body, const Graph& outer, std::span<const ValueId> constants,
                 const PassContext& context) {
  Graph out = with_inputs_of(body);
  std::vector<ValueId> arguments = out.inputs();
  for (std::size_t i = 0; i < constants.size(); ++i) {
    if (const auto element = uniform_value(outer, constants[i])) {
      arguments[i] = add_filled(out, *element, body[body.inputs()[i]].type.shape);
    }
  }
  for (const ValueId output : inline_graph(out, body, arguments)) out.add_output(output);
  return simplify(out, context);
}

/// For each input, whether any of the subgraphs reads it.
std::vector<bool> find_read(std::span<const Subgraph> bodies) {
  std::vector<bool> read(bodies[0]->inputs().size());
  for (const Subgraph& body : bodies) {
    const std::vector<bool> live = find_live(*body);
    for (std::size_t i = 0; i < read.size(); ++i) read[i] = read[i] || live[body->inputs()[i]];
  }
  return read;
}

/// Adds to `wanted` the carries from which a loop computes what it must.
void add_feedback(const Control& control, std::vector<bool>& wanted) {
  const Graph& body = *control.bodies.back();
  std::vector<bool> live(body.size());
  for (const ValueId effect : body.effects()) mark_ancestors(body, effect, live);
  if (control.bodies.size() == 2) {
    const std::vector<bool> tested = find_read({&control.bodies[0], 1});
    for (int i = 0; i < control.carries; ++i)
      wanted[i] = wanted[i] || tested[control.constants + i];
  }
  for (bool grew = true; grew;) {
    grew = false;
    for (int i = 0; i < std::ssize(wanted); ++i) {
      if (i < control.carries && live[body.inputs()[control.constants + i]]) wanted[i] = true;
      if (!wanted[i] || live[body.outputs()[i]]) continue;
      mark_ancestors(body, body.outputs()[i], live);
      grew = true;
    }
  }
}

Pruned prune(const Graph& graph, const Node& node, Control control, std::vector<bool> wanted,
             const PassContext& context) {
  const auto operands = std::span(node.operands).subspan(control.first);
  for (Subgraph& body : control.bodies) {
    body = std::make_shared<Graph>(
        specialize(*body, graph, operands.first(control.constants), context));
  }
  if (control.carries > 0) add_feedback(control, wanted);

  Pruned pruned;
  Numbers inputs = axis_range(0, control.constants);
  Numbers carries;
  const Graph& last = *control.bodies.back();
  for (int i = 0; i < std::ssize(wanted); ++i) {
    if (!wanted[i]) continue;
    const int input = control.constants + i;
    if (i < control.carries && last.outputs()[i] == last.inputs()[input]) {
      pruned.steady[i] = operands[input];
      inputs.push_back(input);
      continue;
    }
    pruned.results.push_back(i);
    if (i < control.carries) carries.push_back(input);
  }
  const auto constants = static_cast<int>(inputs.size());
  inputs.insert(inputs.end(), carries.begin(), carries.end());
  for (int i = control.constants + control.carries; i < std::ssize(operands); ++i) {
    inputs.push_back(i);
  }
  for (Subgraph& body : control.bodies) {
    const bool is_condition = node.is<prim::While>() && &body == control.bodies.data();
    const auto outputs = is_condition ? body->outputs() : pick(body->outputs(), pruned.results);
    body = std::make_shared<Graph>(
        prune_control(carve(*body, pick(body->inputs(), inputs), outputs), context));
  }

  // Only now that the loops inside are pruned does it show which inputs are idle.
  const std::vector<bool> read = find_read(control.bodies);
  Numbers kept;
  control.constants = 0;
  control.carries = static_cast<int>(carries.size());
  pruned.operands.assign(node.operands.begin(), node.operands.begin() + control.first);
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (!read[i] && (i < constants || i >= constants + control.carries)) continue;
    kept.push_back(i);
    pruned.operands.push_back(operands[inputs[i]]);
    if (i < constants) ++control.constants;
  }
  for (Subgraph& body : control.bodies) {
    body = std::make_shared<Graph>(carve(*body, pick(body->inputs(), kept), body->outputs()));
  }
  pruned.primitive = control.applied_to(node.primitive);
  return pruned;
}

/// The results of a scan of no step or of one.
std::vector<ValueId> unroll(Graph& out, const prim::Scan& scan, std::vector<ValueId> operands) {
  const std::vector<TensorType> types = result_types(scan);
  std::vector<ValueId> results;
  if (scan.length == 0) {
    for (int i = 0; i < std::ssize(types); ++i) {
      results.push_back(i < scan.carries ? operands[scan.constants + i]
                                         : add_filled(out, {types[i].dtype, 0}, types[i].shape));
    }
    return results;
  }
  for (std::size_t i = scan.constants + scan.carries; i < operands.size(); ++i) {
    const Shape& element = (*scan.body)[scan.body->inputs()[i]].type.shape;
    operands[i] = out.add(prim::Reshape{element}, {operands[i]});
  }
  results = inline_graph(out, *scan.body, operands);
  for (std::size_t i = scan.carries; i < results.size(); ++i) {
    results[i] = out.add(prim::Reshape{types[i].shape}, {results[i]});
  }
  return results;
}

/// Adds the node, or else the one way through it that constants leave.
std::vector<ValueId> add_control(Graph& out, Primitive primitive, std::vector<ValueId> operands) {
  if (auto* scan = std::get_if<prim::Scan>(&primitive)) {
    if (out.guards().equal(scan->length, 0)) scan->length = 0;
    if (scan->length == 0 || scan->length == 1) return unroll(out, *scan, std::move(operands));
  }
  if (const auto* cond = std::get_if<prim::Cond>(&primitive)) {
    const auto selector = uniform_value(out, operands[0]);
    if (selector || cond->branches.size() == 1) {
      const std::int64_t taken = std::clamp<std::int64_t>(selector ? selector->to_int() : 0, 0,
                                                          std::ssize(cond->branches) - 1);
      return inline_graph(out, *cond->branches[taken], std::span(operands).subspan(1));
    }
  }
  return out.add_results(std::move(primitive), std::move(operands));
}

/// Goes backwards, so that what one node ceases to read can be pruned from those before it.
std::map<ValueId, Pruned> prune_all(const Graph& graph, std::vector<bool>& live,
                                    const PassContext& context) {
  std::map<ValueId, Pruned> all;
  std::map<ValueId, Numbers> read;
  for (const ValueId output : graph.outputs()) live[output] = true;
  for (const ValueId effect : graph.effects()) live[effect] = true;
  for (ValueId value = graph.size() - 1; value >= 0; --value) {
    if (!live[value]) continue;
    const Node& node = graph[value];
    if (const auto* result = node.as<prim::Result>()) {
      read[node.operands[0]].push_back(result->number);
    }
    std::span<const ValueId> operands = node.operands;
    if (const auto control = Control::of(node.primitive)) {
      std::vector<bool> wanted(control->bodies.back()->outputs().size());
      for (const int number : read[value]) wanted[number] = true;
      const Pruned& pruned = all[value] = prune(graph, node, *control, wanted, context);
      for (const auto& [number, operand] : pruned.steady) live[operand] = true;
      operands = pruned.operands;
    }
    for (const ValueId operand : operands) live[operand] = true;
  }
  return all;
}

}  // namespace

Graph prune_control(const Graph& graph, const PassContext& context) {
  std::vector<bool> live(graph.size());
  const std::map<ValueId, Pruned> all = prune_all(graph, live, context);
  if (all.empty()) return graph;

  Graph out = with_inputs_of(graph);
  std::vector<ValueId> renamed(graph.size(), -1);
  std::map<std::pair<ValueId, int>, ValueId> results;
  for (ValueId value = 0; value < graph.size(); ++value) {
    if (!live[value]) continue;
    const Node& node = graph[value];
    out.set_origin(node.origin);
    if (const auto* input = node.as<prim::Input>()) {
      renamed[value] = out.inputs()[input->number];
    } else if (node.is<prim::Result>() && all.contains(node.operands[0])) {
      renamed[value] = results.at({node.operands[0], node.as<prim::Result>()->number});
    } else if (const auto found = all.find(value); found != all.end()) {
      const Pruned& pruned = found->second;
      const auto fresh = add_control(out, pruned.primitive, pick(renamed, pruned.operands));
      for (std::size_t i = 0; i < fresh.size(); ++i) results[{value, pruned.results[i]}] = fresh[i];
      for (const auto& [number, operand] : pruned.steady)
        results[{value, number}] = renamed[operand];
    } else {
      renamed[value] = out.add(node.primitive, pick(renamed, node.operands));
    }
  }
  for (const ValueId output : graph.outputs()) out.add_output(renamed[output]);
  return simplify(out, context);
}

}  // namespace treadle
