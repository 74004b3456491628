#include "graph/subgraphs.h"
#include "transforms/linear.h"
#include "transforms/reach.h"
#include "transforms/support.h"

namespace treadle::transforms {
namespace {

struct Pair {
  Array value;
  Tangent tangent;
};
using Pairs = std::vector<Pair>;

Pairs zipped(const Dual& dual) {
  Pairs pairs;
  for (std::size_t i = 0; i < dual.values.size(); ++i) {
    const bool has = i < dual.tangents.size() && is_float(dual.values[i].dtype());
    pairs.push_back({dual.values[i], has ? dual.tangents[i] : std::nullopt});
  }
  return pairs;
}

Dual unzipped(const Pairs& pairs) {
  Dual dual;
  for (const Pair& pair : pairs) {
    dual.values.push_back(pair.value);
    dual.tangents.push_back(pair.tangent);
  }
  return dual;
}

// A subgraph takes and gives each tangent right after its value, so groups of operands stay groups.

Arrays interleaved(const Pairs& pairs, const Mask& tangents) {
  Arrays arrays;
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    arrays.push_back(pairs[i].value);
    if (tangents[i]) arrays.push_back(ops::or_zeros(pairs[i].tangent, pairs[i].value));
  }
  return arrays;
}

Pairs paired(const Arrays& arrays, const Mask& tangents) {
  Pairs pairs;
  auto next = arrays.begin();
  for (const bool has : tangents) {
    pairs.push_back({*next++, std::nullopt});
    if (has) pairs.back().tangent = *next++;
  }
  return pairs;
}

Types interleaved_inputs(const Graph& f, const Mask& tangents) {
  Types types;
  for (std::size_t i = 0; i < tangents.size(); ++i) {
    types.insert(types.end(), tangents[i] ? 2 : 1, f[f.inputs()[i]].type);
  }
  return types;
}

/// How many arrays the `size` pairs from `first` on take.
int width(const Mask& tangents, int first, int size) {
  return size + count(part(tangents, first, first + size));
}

/// Marks the nodes whose tangents an output can feel. The others need no derivative.
Mask needs_tangent(const Graph& f) {
  Mask blocks(f.size());
  for (ValueId id = 0; id < f.size(); ++id) blocks[id] = has_zero_derivative(f[id]);
  Mask wanted = ancestors(f, f.outputs(), blocks);
  for (ValueId id = 0; id < f.size(); ++id) wanted[id] = wanted[id] && !blocks[id];
  return wanted;
}

class Differentiator {
 public:
  Pairs run(Graph& graph, const Graph& f, const Pairs& inputs) {
    const Mask wanted = needs_tangent(f);
    return interpret(graph, f, inputs, [&](ValueId id, const Pairs& in) -> Pairs {
      const Node& node = f[id];
      const auto [operands, tangents] = unzipped(in);
      const Mask moving = given(tangents);
      const auto itself = [&](const Arrays& arrays) {
        return add_node(graph, node.primitive, arrays);
      };
      if (!any(moving) || !wanted[id]) return zipped({itself(operands), {}});
      if (const CallRules& rules = rules_of(node.primitive); rules.jvp) {
        return zipped(rules.jvp(operands, tangents, itself));
      }
      if (node.is<prim::Custom, prim::Host>()) {
        refuse(graph, node.is<prim::Host>() ? "a host function" : "a user's kernel",
               " has no derivative. Give it one with custom_jvp or custom_vjp, or apply "
               "stop_gradient to it");
      }
      if (node.is<prim::Call, prim::Composite>() && !rules_of(node.primitive).recompute) {
        return run(graph, *subgraphs_of(node.primitive)[0], in);
      }
      if (const auto* p = node.as<prim::Scan>()) return scan(graph, *p, in);
      if (has_results(node.primitive)) return control(graph, node.primitive, in, moving);
      const Array result = itself(operands)[0];
      return {{result, tangent_of(node, operands, result, tangents)}};
    });
  }

 private:
  Subgraph with_tangents(const Subgraph& f, const Mask& inputs, const Mask& outputs) {
    return ops::trace(*f, interleaved_inputs(*f, inputs), [&](Graph& graph, const Arrays& in) {
      return interleaved(run(graph, *f, paired(in, inputs)), outputs);
    });
  }

  /// A carry that the body only hands on becomes a constant, or reverse mode would stack it.
  Pairs scan(Graph& graph, prim::Scan p, const Pairs& in) {
    const Graph& body = *p.body;
    Mask constant(in.size());
    Mask steady(body.outputs().size());
    std::fill_n(constant.begin(), p.constants, true);
    for (int i = 0; i < p.carries; ++i) {
      constant[p.constants + i] = steady[i] = body.outputs()[i] == body.inputs()[p.constants + i];
    }
    const int first_carry = p.constants;
    if (any(steady)) {
      p.body = extract(
          body, joined(picked(body.inputs(), constant), picked(body.inputs(), constant, false)),
          picked(body.outputs(), steady, false), body.effects());
      p.constants += count(steady);
      p.carries -= count(steady);
    }
    const Pairs operands = joined(picked(in, constant), picked(in, constant, false));
    const Pairs computed = control(graph, p, operands, given(unzipped(operands).tangents));
    Pairs results;
    auto next = computed.begin();
    for (std::size_t i = 0; i < steady.size(); ++i)
      results.push_back(steady[i] ? in[first_carry + i] : *next++);
    return results;
  }

  Pairs control(Graph& graph, Primitive primitive, const Pairs& in, Mask operands) {
    const Mask results = reach_.results(primitive, operands);
    if (!any(results)) return zipped({add_node(graph, primitive, unzipped(in).values), {}});
    if (auto* scan = std::get_if<prim::Scan>(&primitive)) {
      operands = reach_.settled(*scan, operands);
      scan->body = with_tangents(scan->body, operands, results);
      scan->carries = width(operands, scan->constants, scan->carries);
      scan->constants = width(operands, 0, scan->constants);
    } else if (auto* loop = std::get_if<prim::While>(&primitive)) {
      operands = reach_.settled(*loop, operands);
      loop->body = with_tangents(loop->body, operands, results);
      const Subgraph test = loop->condition;
      loop->condition = ops::trace(
          graph, interleaved_inputs(*test, operands), [&](Graph& inner, const Arrays& state) {
            return ops::call(inner, *test, unzipped(paired(state, operands)).values);
          });
      loop->constants = width(operands, 0, loop->constants);
    } else if (auto* cond = std::get_if<prim::Cond>(&primitive)) {
      for (Subgraph& branch : cond->branches) {
        branch = with_tangents(branch, from(operands, 1), results);
      }
    } else {
      auto& call = std::get<prim::Call>(primitive);
      call.body = with_tangents(call.body, operands, results);
    }
    return paired(ops::apply_all(graph, primitive, interleaved(in, operands)), results);
  }

  Reach reach_{Reach::Kind::tangent};
};

}  // namespace

Dual jvp(Graph& graph, const Graph& f, const Arrays& operands, const Tangents& tangents) {
  return unzipped(Differentiator().run(graph, f, zipped({operands, tangents})));
}

}  // namespace treadle::transforms
