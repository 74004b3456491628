#include <algorithm>

#include "compiler/control.h"
#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "compiler/sources.h"
#include "compiler/weights.h"
#include "graph/subgraphs.h"

namespace treadle {
namespace {

/// The values of `body` to compute outside of it. One that `may_not_run` keeps what could fail, or
/// never end.
std::vector<ValueId> find_hoisted(const Graph& body, const std::vector<bool>& invariant_inputs,
                                  bool may_not_run) {
  std::vector<bool> invariant(body.size());
  for (ValueId value = 0; value < body.size(); ++value) {
    const Node& node = body[value];
    const auto* input = node.as<prim::Input>();
    const bool risky = node.is<prim::Gather, prim::Scatter>() || has_results(node.primitive);
    invariant[value] =
        input != nullptr
            ? invariant_inputs[input->number]
            : !has_effect(node.primitive) && !has_source(node) && !(may_not_run && risky) &&
                  std::ranges::all_of(node.operands,
                                      [&](ValueId v) -> bool { return invariant[v]; });
  }
  return find_precomputed(body, invariant);
}

/// Computes in `out` what does not change in the subgraphs, and passes it as their constants.
void hoist(Graph& out, Control& control, std::vector<ValueId>& operands,
           const std::vector<bool>& invariant, bool may_not_run) {
  const std::span<const ValueId> given = std::span(operands).subspan(control.first);
  std::vector<ValueId> constants;
  // For each subgraph, its value for each constant that it reads.
  std::vector<std::vector<std::pair<ValueId, ValueId>>> reads;
  for (const Subgraph& body : control.bodies) {
    std::vector<ValueId> cut = find_hoisted(*body, invariant, may_not_run);
    std::vector<ValueId> renamed(body->size(), -1);
    for (int i = 0; i < control.constants; ++i) renamed[body->inputs()[i]] = given[i];
    copy_part(out, *body, cut, /*effects=*/false, renamed);

    std::vector<bool> live(body->size());
    for (const ValueId value : cut) live[value] = true;
    for (const ValueId value : body->outputs()) mark_ancestors(*body, value, live);
    for (const ValueId value : body->effects()) mark_ancestors(*body, value, live);
    for (int i = 0; i < control.constants; ++i) {
      if (live[body->inputs()[i]]) cut.push_back(body->inputs()[i]);
    }
    reads.emplace_back();
    for (const ValueId value : cut) {
      reads.back().emplace_back(value, renamed[value]);
      if (std::ranges::count(constants, renamed[value]) == 0) constants.push_back(renamed[value]);
    }
  }

  for (std::size_t number = 0; number < control.bodies.size(); ++number) {
    const Graph& body = *control.bodies[number];
    Graph rest(out.shared_guards());
    std::vector<ValueId> renamed(body.size(), -1);
    for (const TensorType& type : out.types(constants)) rest.add_input(type);
    for (const auto& [value, outside] : reads[number]) {
      renamed[value] = rest.inputs()[std::ranges::find(constants, outside) - constants.begin()];
    }
    for (const ValueId input : std::span(body.inputs()).subspan(control.constants)) {
      renamed[input] = rest.add_input(body[input].type);
    }
    copy_part(rest, body, body.outputs(), /*effects=*/true, renamed);
    for (const ValueId output : body.outputs()) rest.add_output(renamed[output]);
    control.bodies[number] = std::make_shared<Graph>(std::move(rest));
  }
  const auto first = operands.begin() + control.first;
  operands.insert(operands.erase(first, first + control.constants), constants.begin(),
                  constants.end());
  control.constants = static_cast<int>(constants.size());
}

ValueId add_optimized(Graph& out, const Node& node, Control control, std::vector<ValueId> operands,
                      const std::vector<bool>& fixed, const PassContext& context) {
  // A branch gives up only work that is done once anyway, or once for a whole loop.
  PassContext inner{context.target, context.options};
  inner.invariant.resize(operands.size() - control.first);
  for (int i = 0; i < control.constants; ++i) {
    inner.invariant[i] = !node.is<prim::Cond>() || fixed[node.operands[control.first + i]];
  }
  for (Subgraph& body : control.bodies) body = std::make_shared<Graph>(optimize(*body, inner));
  hoist(out, control, operands, inner.invariant, !node.is<prim::Scan>());
  return out.add(control.applied_to(node.primitive), std::move(operands));
}

}  // namespace

Graph optimize_bodies(const Graph& graph, const PassContext& context) {
  const std::vector<bool> fixed = find_fixed(graph, context.invariant);
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    const Node& node = graph[old];
    const auto control = Control::of(node.primitive);
    return control ? add_optimized(out, node, *control, std::move(operands), fixed, context)
                   : out.add(node.primitive, std::move(operands));
  });
}

}  // namespace treadle
