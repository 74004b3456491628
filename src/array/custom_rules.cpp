// Users' derivatives. A rule is called long after its function was traced, and in another graph.

#include "array/functions.h"
#include "base/error.h"
#include "transforms/support.h"

namespace treadle::flat {

using namespace array;
using transforms::from;
using transforms::joined;
using transforms::part;

namespace {

/// A function with a rule, as it was traced.
struct Ruled {
  Ruled(std::string description, const Function& f, const Arrays& given, const Arrays& closure)
      : name(std::move(description)), arguments(argument_types(given)) {
    const auto with_closure = [&](const Arrays& inputs) {
      data_of(closure);
      return f(inputs);
    };
    Traced traced = trace_values(name, with_closure, given);
    graph = captured_first(traced);
    captured = std::move(traced.captured);
    values = std::move(traced.results);
  }

  /// Adds to `outer` what `rule` computes from `operands`, which are the captured arrays and then
  /// arrays of `types`.
  ops::Arrays replay(Graph& outer, const ops::Arrays& operands, const ArrayTypes& types,
                     const Function& rule) const {
    Trace trace(name, Trace::Captures::constants);
    for (const Array& x : captured) trace.alias(x);
    Arrays inputs;
    for (const ArrayType& type : types) inputs.push_back(trace.argument(type));
    return ops::call(outer, *trace.finish(rule(inputs)).graph, operands);
  }

  /// What the rule gave, in the types that are needed, with zeros written out.
  Arrays conform(const char* what, const Tangents& given, const ArrayTypes& types,
                 bool derivatives) const {
    if (given.size() != types.size()) {
      fail(ErrorKind::argument, name, " gives ", given.size(), ' ', what, "s, but ", types.size(),
           " are needed");
    }
    Arrays arrays;
    for (const ArrayType& type : types) {
      const std::optional<Array>& x = given[arrays.size()];
      if (!x || (derivatives && !is_inexact(type))) {
        arrays.push_back(array_like(ops::zeros(current_graph(), graph_type(type)), type));
      } else if (same_type(x->type(), type) || can_adopt(x->type(), type) ||
                 can_adopt(type, x->type())) {
        arrays.push_back(adopt(*x, type));
      } else {
        fail(ErrorKind::argument, name, " gives a ", what, " of ", x->type(), " where ", type,
             " is needed");
      }
    }
    return arrays;
  }

  Arrays conform_values(const Arrays& given) const {
    return conform("result", {given.begin(), given.end()}, values, false);
  }

  std::string name;
  ArrayTypes arguments;
  ArrayTypes values;
  Arrays captured;
  Subgraph graph;
};

ops::Arrays conjugated(ops::Arrays cotangents, const ArrayTypes& types) {
  for (std::size_t i = 0; i < types.size(); ++i) {
    cotangents[i] = conjugate_if(types[i].dtype.complex, cotangents[i]);
  }
  return cotangents;
}

transforms::Backward backward_of(const std::shared_ptr<const Ruled>& ruled,
                                 const Forward& forward) {
  ArrayTypes types;
  for (const Array& residual : forward.residuals) types.push_back(residual.type());
  return [ruled, types, backward = forward.backward](Graph& graph, const ops::Arrays& residuals,
                                                     const ops::Arrays& cotangents) {
    const auto rule = [&](const Arrays& inputs) {
      const Tangents given = backward(part(inputs, 0, types.size()), from(inputs, types.size()));
      return ruled->conform("cotangent", given, ruled->arguments, true);
    };
    const ops::Arrays results =
        ruled->replay(graph, joined(residuals, conjugated(cotangents, ruled->values)),
                      joined(types, ruled->values), rule);
    return joined(ops::Tangents(ruled->captured.size()), conjugated(results, ruled->arguments));
  };
}

}  // namespace

Arrays custom_jvp(const std::string& name, const Function& f, JvpRule rule, const Arrays& arguments,
                  const Arrays& closure) {
  if (Trace::current() == nullptr) return f(arguments);
  const auto ruled =
      std::make_shared<const Ruled>("the custom_jvp rule of " + name, f, arguments, closure);
  const auto lowered = [ruled, rule = std::move(rule)](Graph& graph, const ops::Arrays& operands,
                                                       const ops::Arrays& tangents) {
    const std::size_t count = ruled->arguments.size();
    const auto flattened = [&](const Arrays& inputs) {
      const auto [values, given] = rule(part(inputs, 0, count), from(inputs, count));
      return joined(ruled->conform_values(values),
                    ruled->conform("tangent", given, ruled->values, true));
    };
    const ops::Arrays all =
        ruled->replay(graph, joined(operands, from(tangents, ruled->captured.size())),
                      joined(ruled->arguments, ruled->arguments), flattened);
    const std::size_t values = ruled->values.size();
    return ops::Dual{part(all, 0, values), joined(ops::Tangents(), from(all, values))};
  };
  return operations("custom_jvp", [&] {
    const ops::Arrays operands = data_of(joined(ruled->captured, as_arguments(arguments)));
    return arrays_of(transforms::custom_jvp(current_graph(), name, ruled->graph, operands, lowered,
                                            static_cast<int>(ruled->captured.size())),
                     ruled->values);
  });
}

Arrays custom_vjp(const std::string& name, const Function& f, VjpRule rule, const Arrays& arguments,
                  const Arrays& closure) {
  if (Trace::current() == nullptr) return f(arguments);
  const auto ruled =
      std::make_shared<const Ruled>("the custom_vjp rule of " + name, f, arguments, closure);
  const auto lowered = [ruled, rule = std::move(rule)](Graph& graph, const ops::Arrays& operands) {
    transforms::Backward backward;
    const auto flattened = [&](const Arrays& inputs) {
      const Forward forward = rule(inputs);
      backward = backward_of(ruled, forward);
      return joined(ruled->conform_values(forward.values), forward.residuals);
    };
    const ops::Arrays all = ruled->replay(graph, operands, ruled->arguments, flattened);
    const std::size_t values = ruled->values.size();
    // The captured arrays travel with the residuals, since the way back may use them too.
    return transforms::Forward{part(all, 0, values),
                               joined(part(operands, 0, ruled->captured.size()), from(all, values)),
                               backward};
  };
  return operations("custom_vjp", [&] {
    const ops::Arrays operands = data_of(joined(ruled->captured, as_arguments(arguments)));
    return arrays_of(transforms::custom_vjp(current_graph(), name, ruled->graph, operands, lowered,
                                            static_cast<int>(ruled->captured.size())),
                     ruled->values);
  });
}

}  // namespace treadle::flat
