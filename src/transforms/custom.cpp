// Derivatives that users write.

#include "transforms/support.h"

namespace treadle::transforms {
namespace {

/// What is known of a function with a rule, to check what the rule gives.
struct Contract {
  std::string rule;  ///< Its description.
  Types operands;
  Types results;
  int captured;

  Contract(const char* kind, const std::string& name, const Graph& f, int captured)
      : rule(cat("the ", kind, " rule of ", name)),
        operands(f.types(f.inputs())),
        results(f.types(f.outputs())),
        captured(captured) {}

  void check_captured(const Graph& graph, const Tangents& tangents) const {
    if (!any(given(part(tangents, 0, captured)))) return;
    refuse(graph, rule,
           " cannot give a derivative by a value that the function closes over. Pass that value as "
           "an argument, or apply stop_gradient to it");
  }

  /// With `floats_only`, what stands for the derivative of any other value is ignored.
  void check(const Graph& graph, const char* what, const Tangents& got, const Types& wanted,
             bool floats_only) const {
    if (got.size() != wanted.size()) {
      refuse(graph, rule, " gives ", got.size(), ' ', what, "s, but ", wanted.size(),
             " are needed");
    }
    for (std::size_t i = 0; i < got.size(); ++i) {
      const Tangent& array = got[i];
      if (!array || (floats_only && !is_float(wanted[i].dtype))) continue;
      if (array->dtype() != wanted[i].dtype ||
          !graph.guards().equal(array->shape(), wanted[i].shape)) {
        refuse(graph, rule, " gives a ", what, " of type ", array->type(), " where ", wanted[i],
               " is needed");
      }
    }
  }
};

Tangents optional(const Arrays& arrays) { return {arrays.begin(), arrays.end()}; }

Arrays written_out(Graph& graph, const Tangents& tangents, const Types& types) {
  Arrays arrays;
  for (std::size_t i = 0; i < types.size(); ++i) {
    const Tangent& tangent = tangents[i];
    arrays.push_back(tangent ? *tangent : ops::zeros(graph, types[i]));
  }
  return arrays;
}

bool is_written_zero(const Array& x) {
  const Graph& graph = x.graph();
  ValueId value = x.id();
  while (graph[value].is<prim::Broadcast, prim::Reshape>()) value = graph[value].operands[0];
  const auto* constant = graph[value].as<prim::Constant>();
  return constant != nullptr && constant->value.count() == 1 && constant->value[0].bits == 0;
}

/// The tangents of a function with a `custom_vjp` rule: a call that can only be transposed.
Tangents placeholders(Graph& graph, const Contract& contract, const Forward& forward,
                      const Tangents& tangents) {
  const std::string refusal =
      cat(contract.rule, " serves reverse mode only. For jvp or jacfwd, use custom_jvp");
  const auto jvp = [=](const Arrays& in, const Tangents&, const ops::Itself&) -> Dual {
    refuse(in[0].graph(), refusal);
  };
  const auto transpose = [contract, backward = forward.backward, moving = given(tangents),
                          kept = forward.residuals.size()](const Knowns& in,
                                                           const Tangents& cotangents) {
    Graph& graph = present(cotangents)[0].graph();
    const Tangents all = backward(graph, present(part(in, 0, kept)),
                                  written_out(graph, cotangents, contract.results));
    contract.check(graph, "cotangent", all, contract.operands, true);
    return joined(Tangents(kept), picked(all, moving));
  };
  const auto zeros = [&](Graph& inner, const Arrays&) {
    return written_out(inner, Tangents(contract.results.size()), contract.results);
  };
  return optional(ops::call_with_rules(graph, "custom_vjp",
                                       joined(forward.residuals, present(tangents)), zeros,
                                       {.jvp = jvp, .transpose = transpose, .refusal = refusal}));
}

Arrays add_call(Graph& graph, std::string name, Subgraph f, const Arrays& operands,
                CallRules rules) {
  return ops::apply_all(graph,
                        prim::Call{std::move(name), std::move(f),
                                   std::make_shared<const CallRules>(std::move(rules))},
                        operands);
}

}  // namespace

Arrays custom_jvp(Graph& graph, std::string name, Subgraph f, const Arrays& operands, JvpRule rule,
                  int captured) {
  const auto jvp = [contract = Contract("custom_jvp", name, *f, captured), rule = std::move(rule)](
                       const Arrays& in, const Tangents& tangents, const ops::Itself&) {
    Graph& graph = in[0].graph();
    contract.check_captured(graph, tangents);
    Dual dual = rule(graph, in, written_out(graph, tangents, contract.operands));
    contract.check(graph, "result", optional(dual.values), contract.results, false);
    contract.check(graph, "tangent", dual.tangents, contract.results, true);
    for (Tangent& tangent : dual.tangents) {
      if (tangent && (!is_float(tangent->dtype()) || is_written_zero(*tangent))) tangent.reset();
    }
    return dual;
  };
  return add_call(graph, std::move(name), std::move(f), operands, {.jvp = jvp});
}

Arrays custom_vjp(Graph& graph, std::string name, Subgraph f, const Arrays& operands, VjpRule rule,
                  int captured) {
  const auto jvp = [contract = Contract("custom_vjp", name, *f, captured), rule = std::move(rule)](
                       const Arrays& in, const Tangents& tangents, const ops::Itself&) {
    Graph& graph = in[0].graph();
    contract.check_captured(graph, tangents);
    const Forward forward = rule(graph, in);
    contract.check(graph, "result", optional(forward.results), contract.results, false);
    return Dual{forward.results, placeholders(graph, contract, forward, tangents)};
  };
  return add_call(graph, std::move(name), std::move(f), operands, {.jvp = jvp});
}

}  // namespace treadle::transforms
