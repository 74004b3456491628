#include "ops/rules.h"

#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/views.h"

namespace treadle::ops {
namespace {

const std::shared_ptr<const CallRules>& constant_rules() {
  static const auto rules = std::make_shared<const CallRules>(
      CallRules{.jvp = [](const Arrays& operands, const Tangents&, const Itself& itself) {
        return Dual{itself(operands), {std::nullopt}};
      }});
  return rules;
}

Array replace_rules(const Array& result, std::shared_ptr<const CallRules> rules) {
  Graph& graph = result.graph();
  Node node = graph[result.id()];
  ensure(node.is<prim::Composite>(), "only a composite takes rules");
  std::get<prim::Composite>(node.primitive).rules = std::move(rules);
  return {graph, graph.add(std::move(node.primitive), std::move(node.operands))};
}

}  // namespace

Array with_rules(const Array& result, CallRules rules) {
  return replace_rules(result, std::make_shared<const CallRules>(std::move(rules)));
}

Array with_derivative(const Array& result, Derivative derivative) {
  return with_rules(
      result, {.jvp = [derivative = std::move(derivative)](
                          const Arrays& operands, const Tangents& tangents, const Itself& itself) {
        const Arrays results = itself(operands);
        return Dual{results, {derivative(operands, results[0], tangents)}};
      }});
}

Arrays call_with_rules(Graph& graph, std::string name, const Arrays& operands, const Function& body,
                       CallRules rules) {
  return apply_all(graph,
                   prim::Call{std::move(name), trace(graph, types_of(operands), body),
                              std::make_shared<const CallRules>(std::move(rules))},
                   operands);
}

Array stop_gradient(const Array& x) {
  if (!is_float(x.dtype())) return x;
  return replace_rules(composite("stop_gradient", {x}, {}, std::identity()), constant_rules());
}

bool is_stop_gradient(const Primitive& primitive) {
  const auto* composite = std::get_if<prim::Composite>(&primitive);
  return composite != nullptr && composite->rules == constant_rules();
}

Array zeros(Graph& graph, const TensorType& type) { return full(graph, type, 0); }

Array or_zeros(const Tangent& tangent, const Array& like) {
  return tangent ? *tangent : zeros(like.graph(), like.type());
}

Tangent add_tangents(const Tangent& a, const Tangent& b) {
  if (a && b) return *a + *b;
  return a ? a : b;
}

Array spread(const Batched& x, const Dim& size) {
  return x.batched ? x.array : repeat(expand_dims(x.array, {0}), 0, size);
}

}  // namespace treadle::ops
