// Reverse mode: forward mode, then partial evaluation, then transposition.

#include "graph/subgraphs.h"
#include "transforms/linear.h"
#include "transforms/split.h"

namespace treadle::transforms {
namespace {

/// Where a graph that is being transposed lies.
struct Setting {
  /// For each input, a sum so far that its cotangent goes on top of.
  Tangents bases;
  /// Whether it is the body of a loop, whose forward pass was another loop.
  bool in_loop = false;
};

Tangents transpose_in(Graph& graph, const Graph& f, const Knowns& operands,
                      const Tangents& cotangents, const Setting& setting);

/// Marks the inputs of a scan's body from which the `live` outputs, which it completes, follow.
Mask settle_liveness(const prim::Scan& p, Mask& live) {
  const Graph& body = *p.body;
  for (;;) {
    const Mask used = ancestors(body, picked(body.outputs(), live), Mask(body.size()));
    Mask inputs;
    for (const ValueId input : body.inputs()) inputs.push_back(used[input]);
    const Mask before = live;
    for (int i = 0; i < p.carries; ++i) live[i] = live[i] || inputs[p.constants + i];
    if (live == before) return inputs;
  }
}

/// One scan the other way. It carries the cotangents of the carries, and the sums for the
/// constants.
Tangents transpose_scan(Graph& graph, const prim::Scan& p, const Knowns& operands,
                        const Tangents& cotangents) {
  const Graph& body = *p.body;
  const int sequences = p.constants + p.carries;
  Mask live = given(cotangents);
  const Mask used = settle_liveness(p, live);
  // Each input of the body is known and read, or gets a cotangent, or is idle.
  Mask known = given(operands);
  Mask linear(known.size());
  for (int i = 0; i < std::ssize(known); ++i) {
    const bool carry = i >= p.constants && i < sequences;
    linear[i] = carry ? live[i - p.constants] : used[i] && !known[i];
    known[i] = known[i] && used[i] && !carry;
  }
  const Types types = body.types(body.inputs());
  const Arrays knowns = present(picked(operands, known));
  const int constants = count(part(known, 0, p.constants));
  const int sums = count(part(linear, 0, p.constants));
  Arrays carries;
  for (int i = 0; i < sequences; ++i) {
    if (!linear[i]) continue;
    const Tangent last = i < p.constants ? std::nullopt : cotangents[i - p.constants];
    carries.push_back(last ? *last : ops::zeros(graph, types[i]));
  }
  const Arrays arguments = joined(part(knowns, 0, constants), carries,
                                  present(from(cotangents, p.carries)), from(knowns, constants));
  Types inner = types_of(arguments);
  for (TensorType& type : std::span(inner).subspan(constants + carries.size())) {
    type.shape.erase(type.shape.begin());
  }
  const Subgraph step = ops::trace(graph, inner, [&](Graph& g, const Arrays& in) {
    const std::size_t end = constants + sums + count(live);
    const Knowns values = placed(joined(part(in, 0, constants), from(in, end)), known);
    const Tangents bases =
        placed(part(in, constants, constants + sums), part(linear, 0, p.constants));
    const Tangents results =
        transpose_in(g, body, values, placed(part(in, constants + sums, end), live), {bases, true});
    Arrays outputs;
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (linear[i]) outputs.push_back(results[i] ? results[i].value() : ops::zeros(g, types[i]));
    }
    return outputs;
  });
  const prim::Scan back{step, p.length, constants, static_cast<int>(carries.size()), !p.reverse};
  return placed(ops::apply_all(graph, back, arguments), linear);
}

/// The transpose of `f` as a graph of the known operands and the given cotangents.
Subgraph transposed(const Graph& f, const Mask& known, const Mask& live) {
  const Types types =
      joined(f.types(picked(f.inputs(), known)), f.types(picked(f.outputs(), live)));
  return ops::trace(f, types, [&](Graph& graph, const Arrays& in) {
    const Tangents results =
        transpose(graph, f, placed(in, known), placed(from(in, count(known)), live));
    Arrays outputs;
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (known[i]) continue;
      outputs.push_back(results[i] ? results[i].value() : ops::zeros(graph, f[f.inputs()[i]].type));
    }
    return outputs;
  });
}

Tangents transpose_node(Graph& graph, const Node& node, const Knowns& operands,
                        const Tangents& cotangents, bool needs_barrier) {
  const CallRules& rules = rules_of(node.primitive);
  if (rules.transpose) {
    if (Tangents results = rules.transpose(operands, cotangents); !results.empty()) return results;
  }
  if (node.is<prim::Composite, prim::Call>() && !rules.recompute) {
    return transpose(graph, *subgraphs_of(node.primitive)[0], operands, cotangents);
  }
  if (const auto* p = node.as<prim::Scan>()) return transpose_scan(graph, *p, operands, cotangents);
  if (node.is<prim::While>()) {
    refuse(graph,
           "reverse mode cannot go through a while loop, whose number of steps is not known "
           "beforehand. Use scan, or fori_loop with fixed bounds, or give the loop a derivative "
           "with custom_vjp. Forward mode (jvp, jacfwd) works");
  }
  const Mask known = given(operands);
  Mask linear = known;
  linear.flip();
  Arrays knowns = present(operands);
  Primitive primitive = node.primitive;
  if (auto* cond = std::get_if<prim::Cond>(&primitive); cond != nullptr && known[0]) {
    for (Subgraph& branch : cond->branches) {
      branch = transposed(*branch, from(known, 1), given(cotangents));
    }
  } else if (auto* call = std::get_if<prim::Call>(&primitive)) {
    call->body = transposed(*call->body, known, given(cotangents));
    for (Array& x : knowns) {
      if (needs_barrier) x = ops::apply(prim::Barrier{}, {x});
    }
  } else {
    refuse(graph, name_of(primitive), " is not linear, so it cannot be transposed");
  }
  return placed(ops::apply_all(graph, primitive, joined(knowns, present(cotangents))), linear);
}

/// Walks backwards through the unknown nodes of a graph.
class Transposer {
 public:
  Transposer(Graph& graph, Split split, const Knowns& operands, bool in_loop)
      : graph_(graph), split_(std::move(split)), f_(*split_.graph), in_loop_(in_loop) {
    values_.resize(f_.size());
    several_.resize(f_.size());
    for (ValueId id = 0; id < f_.size(); ++id) sums_.emplace_back(f_[id].type);
    const Ids needed = split_.needs(f_.outputs());
    const Arrays arrays =
        replay(graph, f_, picked(f_.inputs(), given(operands)), present(operands), needed);
    for (std::size_t i = 0; i < needed.size(); ++i) values_[needed[i]] = arrays[i];
  }

  Tangents run(const Tangents& cotangents, Tangents bases) && {
    for (std::size_t i = 0; i < cotangents.size(); ++i) {
      if (const Tangent& cotangent = cotangents[i]) sums_[f_.outputs()[i]].add(*cotangent);
    }
    for (ValueId id = f_.size() - 1; id >= 0; --id) {
      if (split_.unknown[id] && !f_[id].is<prim::Input>()) visit(id);
    }
    bases.resize(f_.inputs().size());
    for (std::size_t i = 0; i < bases.size(); ++i) {
      if (split_.unknown[f_.inputs()[i]]) bases[i] = sums_[f_.inputs()[i]].total(bases[i]);
    }
    return bases;
  }

 private:
  void visit(ValueId id) {
    const Node& node = f_[id];
    const Origin origin(graph_, node.origin);
    const Tangents cotangents =
        has_results(node.primitive) ? several_[id] : Tangents{sums_[id].total()};
    if (!any(given(cotangents))) return;
    if (const auto* result = node.as<prim::Result>()) {
      Tangents& all = several_[node.operands[0]];
      if (all.empty()) all.resize(result_types(f_[node.operands[0]].primitive).size());
      all[result->number] = cotangents[0];
      return;
    }
    Knowns operands;
    std::vector<Cotangent*> sums;
    for (const ValueId operand : node.operands) {
      const bool linear = split_.unknown[operand];
      operands.push_back(values_[operand]);
      sums.push_back(linear ? &sums_[operand] : nullptr);
    }
    if (!has_results(node.primitive) && !node.is<prim::Composite>()) {
      transpose_primitive(node, cotangents[0].value(), operands, sums);
      return;
    }
    const Tangents results = transpose_node(graph_, node, operands, cotangents, !in_loop_);
    for (std::size_t i = 0; i < sums.size(); ++i) {
      if (const Tangent& result = results[i]; result && sums[i] != nullptr) sums[i]->add(*result);
    }
  }

  Graph& graph_;
  Split split_;
  const Graph& f_;
  bool in_loop_;
  Knowns values_;
  std::vector<Cotangent> sums_;
  std::vector<Tangents> several_;  ///< The cotangents of a node with several results.
};

Tangents transpose_in(Graph& graph, const Graph& f, const Knowns& operands,
                      const Tangents& cotangents, const Setting& setting) {
  ensure(operands.size() == f.inputs().size() && cotangents.size() == f.outputs().size(),
         "the operands or cotangents do not fit the graph");
  Mask linear = given(operands);
  linear.flip();
  return Transposer(graph, split(f, linear), operands, setting.in_loop)
      .run(cotangents, setting.bases);
}

}  // namespace

Tangents transpose(Graph& graph, const Graph& f, const Knowns& operands,
                   const Tangents& cotangents) {
  return transpose_in(graph, f, operands, cotangents, {});
}

Linearized linearize(Graph& graph, const Graph& f, const Arrays& operands, const Mask& active) {
  const Types types = f.types(f.inputs());
  const std::size_t inputs = types.size();
  const std::size_t outputs = f.outputs().size();
  const Subgraph both =
      ops::trace(f, joined(types, picked(types, active)), [&](Graph& inner, const Arrays& in) {
        Dual dual = jvp(inner, f, part(in, 0, inputs), placed(from(in, inputs), active));
        for (std::size_t i = 0; i < outputs; ++i) {
          dual.values.push_back(ops::or_zeros(dual.tangents[i], dual.values[i]));
        }
        return dual.values;
      });
  const Split s = split(*both, joined(Mask(inputs), Mask(count(active), true)));
  const Graph& g = *s.graph;
  const Ids values = part(g.outputs(), 0, outputs);
  const Ids tangents = from(g.outputs(), outputs);
  if (std::ranges::any_of(values, [&](ValueId value) -> bool { return s.unknown[value]; })) {
    refuse(graph,
           "a custom_jvp rule computes its result from the tangents. Only the tangent of the "
           "result may depend on them");
  }
  const Ids residuals = choose_residuals(g, s.needs(tangents), Mask(g.size()));
  const Arrays known = replay(graph, g, part(g.inputs(), 0, inputs), operands,
                              joined(values, residuals, s.effects(false)));
  return {part(known, 0, outputs), part(known, outputs, outputs + residuals.size()),
          extract(g, joined(residuals, from(g.inputs(), inputs)), tangents, s.effects(true))};
}

Tangents pull_back(Graph& graph, const Graph& linear, const Arrays& residuals,
                   const Tangents& cotangents) {
  Knowns operands(residuals.begin(), residuals.end());
  operands.resize(linear.inputs().size());
  return from(transpose(graph, linear, operands, cotangents), residuals.size());
}

Dual vjp(Graph& graph, const Graph& f, const Arrays& operands, const Mask& active,
         const Tangents& cotangents) {
  const Linearized at = linearize(graph, f, operands, active);
  return {at.outputs, pull_back(graph, *at.linear, at.residuals, cotangents)};
}

}  // namespace treadle::transforms
