#include "transforms/vmap.h"

#include "graph/subgraphs.h"
#include "ops/ops.h"
#include "transforms/reach.h"
#include "transforms/support.h"

namespace treadle::transforms {
namespace {

Mask mask_of(const Batch& batch) {
  Mask mask;
  for (const Batched& x : batch) mask.push_back(x.batched);
  return mask;
}

Batch batch_of(const Arrays& arrays, const Mask& mask) {
  Batch batch;
  for (std::size_t i = 0; i < arrays.size(); ++i) batch.push_back({arrays[i], mask[i]});
  return batch;
}

Batch all_batched(const Arrays& arrays) { return batch_of(arrays, Mask(arrays.size(), true)); }

/// The arrays, with a batch axis for all that `wanted` marks.
Arrays spread_to(const Batch& batch, const Mask& wanted, const Dim& size) {
  Arrays arrays;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    arrays.push_back(wanted[i] ? spread(batch[i], size) : batch[i].array);
  }
  return arrays;
}

Arrays spread_all(const Batch& batch, const Dim& size) {
  return spread_to(batch, Mask(batch.size(), true), size);
}

/// The rules of `original`, for the node that applies it to a batch and batches all its results.
CallRules batched_rules(const Primitive& original, const Mask& batched, const Dim& size) {
  const CallRules& inner = rules_of(original);
  CallRules rules{.recompute = inner.recompute, .refusal = inner.refusal};
  if (inner.jvp) {
    rules.jvp = [=](const Arrays& operands, const Tangents& tangents, const ops::Itself&) {
      Graph& graph = operands[0].graph();
      const TracedRule rule = trace_jvp_rule(graph, original, given(tangents));
      const Batch arguments = batch_of(joined(operands, present(tangents)),
                                       joined(batched, picked(batched, given(tangents))));
      return rule.unpack(spread_all(vmap(graph, *rule.graph, arguments, size), size));
    };
  }
  if (inner.transpose) {
    rules.transpose = [=](const Knowns& operands, const Tangents& cotangents) {
      Graph& graph = present(cotangents)[0].graph();
      const TracedRule rule =
          trace_transpose_rule(graph, original, given(operands), given(cotangents));
      const Batch arguments = joined(batch_of(present(operands), picked(batched, given(operands))),
                                     all_batched(present(cotangents)));
      Tangents results =
          rule.unpack(spread_all(vmap(graph, *rule.graph, arguments, size), size)).tangents;
      for (std::size_t i = 0; i < results.size(); ++i) {
        if (Tangent& result = results[i]; result && !batched[i]) result = sum(*result, {0});
      }
      return results;
    };
  }
  return rules;
}

/// Such code sees no example that would not have reached it alone.
bool runs_users_code(const Primitive& primitive) {
  return holds<prim::Custom, prim::Host>(primitive);
}

class Batcher {
 public:
  explicit Batcher(Dim size) : size_(std::move(size)) {}

  Batch run(Graph& graph, const Graph& f, const Batch& inputs) {
    return interpret(graph, f, inputs, [&](ValueId id, const Batch& in) -> Batch {
      const Node& node = f[id];
      const Mask batched = mask_of(in);
      if (!any(batched)) {
        const Arrays results = add_node(graph, node.primitive, spread_to(in, batched, size_));
        return batch_of(results, Mask(results.size()));
      }
      if (node.is<prim::Call, prim::Composite>()) return call(graph, node.primitive, in);
      if (const auto* p = node.as<prim::Scan>()) return scan(graph, *p, in);
      if (const auto* p = node.as<prim::While>()) return loop(graph, *p, in);
      if (const auto* p = node.as<prim::Cond>()) return cond(graph, *p, in);
      if (node.is<prim::Custom, prim::Host>()) return one_by_one(graph, node.primitive, in);
      return {{batch_primitive(node, in, size_), true}};
    });
  }

 private:
  /// `f` for inputs and outputs that are batched as the masks say.
  Subgraph batched_graph(const Subgraph& f, const Mask& inputs, const Mask& outputs) {
    Types types = f->types(f->inputs());
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (inputs[i]) types[i].shape.insert(types[i].shape.begin(), size_);
    }
    return ops::trace(*f, types, [&](Graph& graph, const Arrays& in) {
      return spread_to(run(graph, *f, batch_of(in, inputs)), outputs, size_);
    });
  }

  /// The results of the primitive, from a scan over the examples.
  Batch one_by_one(Graph& graph, const Primitive& primitive, const Batch& in) {
    const Mask batched = mask_of(in);
    const Arrays operands = spread_to(in, batched, size_);
    const Arrays shared = picked(operands, batched, false);
    Types types = types_of(shared);
    for (const Array& x : picked(operands, batched))
      types.push_back({x.dtype(), from(x.shape(), 1)});
    const Subgraph body = ops::trace(graph, types, [&](Graph& inner, const Arrays& arguments) {
      Arrays example;
      std::array next{arguments.begin(), arguments.begin() + std::ssize(shared)};
      for (const bool own : batched) example.push_back(*next.at(own ? 1 : 0)++);
      return add_node(inner, primitive, example);
    });
    return all_batched(ops::apply_all(graph,
                                      prim::Scan{body, size_, static_cast<int>(shared.size())},
                                      joined(shared, picked(operands, batched))));
  }

  Batch call(Graph& graph, const Primitive& primitive, const Batch& in) {
    if (ops::is_stop_gradient(primitive)) return {{stop_gradient(in[0].array), true}};
    const CallRules& rules = rules_of(primitive);
    if (rules.batch) {
      if (const auto results = rules.batch(in)) return all_batched(*results);
    }
    const Mask batched = mask_of(in);
    const Mask results = has_results(primitive) ? reach_.results(primitive, batched) : Mask{true};
    const Subgraph body = batched_graph(subgraphs_of(primitive)[0], batched, results);
    const auto wrapped = std::make_shared<CallRules>(batched_rules(primitive, batched, size_));
    // A pass that knows a composite by its name expects the axes that it had.
    const std::string name = "batched " + name_of(primitive);
    const Primitive replacement = has_results(primitive)
                                      ? Primitive(prim::Call{name, body, wrapped})
                                      : Primitive(prim::Composite{name, {}, body, wrapped});
    return batch_of(add_node(graph, replacement, spread_to(in, batched, size_)), results);
  }

  Batch scan(Graph& graph, prim::Scan p, const Batch& in) {
    const Mask inputs = reach_.settled(p, mask_of(in));
    const Mask outputs = reach_.results(p, inputs);
    const auto swap_from = [](Arrays arrays, const Mask& batched, std::size_t first) {
      for (std::size_t i = first; i < arrays.size(); ++i) {
        if (batched[i]) arrays[i] = swap_axes(arrays[i], 0, 1);
      }
      return arrays;
    };
    p.body = batched_graph(p.body, inputs, outputs);
    const Arrays operands =
        swap_from(spread_to(in, inputs, size_), inputs, p.constants + p.carries);
    return batch_of(swap_from(ops::apply_all(graph, p, operands), outputs, p.carries), outputs);
  }

  Batch loop(Graph& graph, prim::While p, const Batch& in) {
    const Mask inputs = reach_.settled(p, mask_of(in));
    const Mask carries = from(inputs, p.constants);
    const Arrays operands = spread_to(in, inputs, size_);
    if (!reach_.outputs(p.condition, inputs)[0]) {
      p.condition = batched_graph(p.condition, inputs, {false});
      p.body = batched_graph(p.body, inputs, carries);
      return batch_of(ops::apply_all(graph, p, operands), carries);
    }
    if (runs_users_code(p)) return one_by_one(graph, p, in);

    // It runs until the last example is done, and the others keep their carries. Who still runs is
    // one more carry, so that the condition is computed once for each step.
    const Subgraph test = batched_graph(p.condition, inputs, {true});
    const Subgraph step = batched_graph(guarded(p.body), joined(Mask{true}, inputs), carries);
    const Arrays first = joined(operands, ops::call(graph, *test, operands));
    p.condition = ops::trace(graph, types_of(first), [](Graph&, const Arrays& state) {
      return Arrays{max(state.back(), {0})};
    });
    p.body = ops::trace(graph, types_of(first), [&](Graph& inner, Arrays state) {
      const Array active = state.back();
      state.pop_back();
      const Arrays next = ops::call(inner, *step, joined(Arrays{active}, state));
      for (std::size_t i = 0; i < next.size(); ++i) {
        Array& carry = state[p.constants + i];
        carry = where(along(active, 0, carry.rank()), next[i], carry);
      }
      return joined(from(state, p.constants), ops::call(inner, *test, state));
    });
    return all_batched(part(ops::apply_all(graph, p, first), 0, carries.size()));
  }

  Batch cond(Graph& graph, prim::Cond p, const Batch& in) {
    const Mask batched = mask_of(in);
    if (in[0].batched) {
      if (runs_users_code(p)) return one_by_one(graph, p, in);
      return all_batched(spread_all(run(graph, *as_selection(p), in), size_));
    }
    const Mask results = reach_.results(p, batched);
    for (Subgraph& branch : p.branches) branch = batched_graph(branch, from(batched, 1), results);
    return batch_of(ops::apply_all(graph, p, spread_to(in, batched, size_)), results);
  }

  /// Runs every branch, and chooses among their results.
  static Subgraph as_selection(const prim::Cond& p) {
    const Graph& first = *p.branches[0];
    const Types types = joined(Types{{DType::i32, {}}}, first.types(first.inputs()));
    return ops::trace(first, types, [&](Graph& graph, const Arrays& in) {
      const Array number = clip(in[0], 0, p.branches.size() - 1);
      Arrays results;
      for (std::size_t i = 0; i < p.branches.size(); ++i) {
        Arrays arguments = in;
        const Array taken = arguments[0] = equal(number, i);
        // The derivative of a branch that is not taken may be NaN, which no factor of 0 removes.
        for (Array& x : std::span(arguments).subspan(1)) {
          if (is_float(x.dtype())) x = where(taken, x, stop_gradient(x));
        }
        Arrays own = ops::call(graph, *guarded(p.branches[i]), arguments);
        for (std::size_t j = 0; j < results.size(); ++j) own[j] = where(taken, own[j], results[j]);
        results = own;
      }
      return results;
    });
  }

  Dim size_;
  Reach reach_{Reach::Kind::batch};
};

}  // namespace

Dual TracedRule::unpack(const Arrays& outputs) const {
  const std::size_t values = outputs.size() - count(tangents);
  return {part(outputs, 0, values), placed(from(outputs, values), tangents)};
}

TracedRule trace_jvp_rule(const Graph& outer, const Primitive& call, const Mask& tangents) {
  const Subgraph body = subgraphs_of(call)[0];
  const Types types = body->types(body->inputs());
  TracedRule rule;
  rule.graph = ops::trace(
      outer, joined(types, picked(types, tangents)), [&](Graph& graph, const Arrays& in) {
        const Dual results =
            rules_of(call).jvp(part(in, 0, types.size()), placed(from(in, types.size()), tangents),
                               [&](const Arrays& other) { return add_node(graph, call, other); });
        rule.tangents = given(results.tangents);
        return joined(results.values, present(results.tangents));
      });
  return rule;
}

TracedRule trace_transpose_rule(const Graph& outer, const Primitive& call, const Mask& known,
                                const Mask& cotangents) {
  const Subgraph body = subgraphs_of(call)[0];
  const Types types = joined(body->types(picked(body->inputs(), known)),
                             body->types(picked(body->outputs(), cotangents)));
  TracedRule rule;
  rule.graph = ops::trace(outer, types, [&](Graph&, const Arrays& in) {
    const Tangents results =
        rules_of(call).transpose(placed(in, known), placed(from(in, count(known)), cotangents));
    rule.tangents = given(results);
    return present(results);
  });
  return rule;
}

Batch vmap(Graph& graph, const Graph& f, const Batch& operands, const Dim& size) {
  return Batcher(size).run(graph, f, operands);
}

}  // namespace treadle::transforms
