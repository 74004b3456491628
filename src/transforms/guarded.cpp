#include "graph/subgraphs.h"
#include "ops/ops.h"
#include "transforms/reach.h"
#include "transforms/support.h"
#include "transforms/vmap.h"

namespace treadle::transforms {
namespace {

/// Whether some operands make it fail or run for ever.
bool is_hazard(const Node& node) {
  return holds<prim::Gather, prim::Scatter, prim::While>(node.primitive);
}

/// The rules of `original` for a call that has the guard as its first operand.
CallRules guarded_rules(const Primitive& original) {
  const CallRules& inner = rules_of(original);
  CallRules rules{.recompute = inner.recompute, .refusal = inner.refusal};
  if (inner.jvp) {
    rules.jvp = [original](const Arrays& operands, const Tangents& tangents, const ops::Itself&) {
      Graph& graph = operands[0].graph();
      const TracedRule rule = trace_jvp_rule(graph, original, given(from(tangents, 1)));
      return rule.unpack(
          ops::call(graph, *guarded(rule.graph), joined(operands, present(tangents))));
    };
  }
  if (inner.transpose) {
    rules.transpose = [original](const Knowns& operands, const Tangents& cotangents) {
      Graph& graph = present(cotangents)[0].graph();
      const TracedRule rule =
          trace_transpose_rule(graph, original, given(from(operands, 1)), given(cotangents));
      if (rule.tangents.empty()) return Tangents();
      const Arrays arguments = joined(present(operands), present(cotangents));
      return joined(Tangents(1),
                    rule.unpack(ops::call(graph, *guarded(rule.graph), arguments)).tangents);
    };
  }
  return rules;
}

Arrays add_guarded(const Array& active, const Node& node, Arrays operands) {
  Graph& graph = active.graph();
  Primitive primitive = node.primitive;
  const auto guard = [](const Graph& inner) { return *guarded(std::make_shared<Graph>(inner)); };
  if (node.is<prim::Gather, prim::Scatter>()) {
    for (Array& index : std::span(operands).subspan(node.is<prim::Gather>() ? 1 : 2)) {
      index = where(active, index, 0);
    }
    return add_node(graph, primitive, operands);
  }
  operands.insert(operands.begin() + (node.is<prim::Cond>() ? 1 : 0), active);
  if (node.is<prim::Call, prim::Composite>()) {
    return ops::apply_all(
        graph,
        prim::Call{"guarded " + name_of(primitive), guarded(subgraphs_of(primitive)[0]),
                   std::make_shared<CallRules>(guarded_rules(primitive))},
        operands);
  }
  primitive = map_subgraphs(std::move(primitive), guard);
  if (auto* scan = std::get_if<prim::Scan>(&primitive)) ++scan->constants;
  if (auto* loop = std::get_if<prim::While>(&primitive)) {
    ++loop->constants;
    const Subgraph test = loop->condition;
    loop->condition = ops::trace(graph, types_of(operands), [&](Graph& inner, const Arrays& in) {
      return Arrays{ops::call(inner, *test, in)[0] & in[0]};
    });
  }
  return add_node(graph, primitive, operands);
}

}  // namespace

Subgraph guarded(const Subgraph& f) {
  const Types types = joined(Types{{DType::boolean, {}}}, f->types(f->inputs()));
  const Mask varies = Reach(Reach::Kind::dependence).values(*f, Mask(f->inputs().size(), true));
  return ops::trace(*f, types, [&](Graph& graph, const Arrays& in) {
    return interpret(graph, *f, from(in, 1), [&](ValueId id, const Arrays& operands) {
      const Node& node = (*f)[id];
      // Indices that follow from no input are as safe for one example as for another.
      const bool fixed = node.is<prim::Gather>() &&
                         std::ranges::none_of(from(node.operands, 1),
                                              [&](ValueId index) -> bool { return varies[index]; });
      return !fixed && is_hazard(node) ? add_guarded(in[0], node, operands)
                                       : add_node(graph, node.primitive, operands);
    });
  });
}

}  // namespace treadle::transforms
