#include "transforms/split.h"

#include "graph/subgraphs.h"
#include "transforms/reach.h"

namespace treadle::transforms {
namespace {

struct Value {
  Array array;
  bool unknown;
};
using Values = std::vector<Value>;

Arrays arrays_of(const Values& values) {
  Arrays arrays;
  for (const Value& value : values) arrays.push_back(value.array);
  return arrays;
}

Mask mask_of(const Values& values) {
  Mask mask;
  for (const Value& value : values) mask.push_back(value.unknown);
  return mask;
}

/// Takes from the front of `known` or of `unknown`, as `mask` says.
Values merged(const Arrays& known, const Arrays& unknown, const Mask& mask) {
  Values values;
  std::array next{known.begin(), unknown.begin()};
  for (const bool is_unknown : mask) values.push_back({*next.at(is_unknown ? 1 : 0)++, is_unknown});
  return values;
}

Mask marking(const Graph& f, const Ids& values) {
  Mask mask(f.size());
  for (const ValueId value : values) mask[value] = true;
  return mask;
}

Mask plain_reach(const Graph& f, Mask marked) {
  for (ValueId id = 0; id < f.size(); ++id) {
    for (const ValueId operand : f[id].operands) marked[id] = marked[id] || marked[operand];
  }
  return marked;
}

class Splitter {
 public:
  Split split(const Graph& f, const Mask& inputs) {
    const Subgraph graph = ops::trace(f, f.types(f.inputs()), [&](Graph& out, const Arrays& in) {
      return arrays_of(run(out, f, merged(picked(in, inputs, false), picked(in, inputs), inputs)));
    });
    return {graph, plain_reach(*graph, marking(*graph, picked(graph->inputs(), inputs)))};
  }

 private:
  Values run(Graph& graph, const Graph& f, const Values& inputs) {
    return interpret(graph, f, inputs, [&](ValueId id, const Values& in) -> Values {
      const Node& node = f[id];
      const bool unknown = any(mask_of(in));
      const CallRules& rules = rules_of(node.primitive);
      if (unknown && !rules.transpose) {
        if (const auto* p = node.as<prim::Call>()) {
          return rules.recompute ? checkpoint(graph, *p, in) : run(graph, *p->body, in);
        }
        if (const auto* p = node.as<prim::Scan>()) return scan(graph, *p, in);
        if (const auto* p = node.as<prim::While>()) return loop(graph, *p, in);
        if (const auto* p = node.as<prim::Cond>(); p && !in[0].unknown) return cond(graph, *p, in);
      }
      const Arrays results = add_node(graph, node.primitive, arrays_of(in));
      return merged(results, results, Mask(results.size(), unknown));
    });
  }

  /// The unknown half keeps the whole body, and so needs no residuals.
  Values checkpoint(Graph& graph, const prim::Call& p, const Values& in) {
    const Mask inputs = mask_of(in);
    const Mask outputs = reach_.results(p, inputs);
    const Split s = split(*p.body, inputs);
    const Graph& g = *s.graph;
    const prim::Call first{p.name,
                           extract(g, picked(g.inputs(), inputs, false),
                                   picked(g.outputs(), outputs, false), s.effects(false)),
                           p.rules};
    const prim::Call second{
        p.name, extract(g, g.inputs(), picked(g.outputs(), outputs), s.effects(true)), p.rules};
    const Arrays known = ops::apply_all(graph, first, picked(arrays_of(in), inputs, false));
    return merged(known, ops::apply_all(graph, second, arrays_of(in)), outputs);
  }

  /// A loop of unknown length cannot stack residuals, so the unknown half is the whole loop again.
  Values loop(Graph& graph, const prim::While& p, const Values& in) {
    const Mask inputs = reach_.settled(p, mask_of(in));
    const Mask carries = from(inputs, p.constants);
    Arrays known;
    if (count(carries) < std::ssize(carries)) {
      const auto known_half = [&](const Subgraph& f, const Mask& outputs) {
        const Split s = split(*f, inputs);
        return extract(*s.graph, picked(s.graph->inputs(), inputs, false),
                       picked(s.graph->outputs(), outputs, false), s.effects(false));
      };
      const prim::While first{known_half(p.condition, {false}), known_half(p.body, carries),
                              p.constants - count(part(inputs, 0, p.constants))};
      known = ops::apply_all(graph, first, picked(arrays_of(in), inputs, false));
    }
    return merged(known, picked(ops::apply_all(graph, p, arrays_of(in)), carries), carries);
  }

  Values scan(Graph& graph, const prim::Scan& p, const Values& in) {
    const Mask inputs = reach_.settled(p, mask_of(in));
    const Mask outputs = reach_.results(p, inputs);
    const Split s = split(*p.body, inputs);
    const Graph& g = *s.graph;
    const Arrays operands = arrays_of(in);
    const int sequences = p.constants + p.carries;
    const int unknown_constants = count(part(inputs, 0, p.constants));
    const int unknown_carries = count(part(inputs, p.constants, sequences));

    // What is the same in every step is never stacked. The compiler lifts it out of both loops.
    const Ids known_outputs = picked(g.outputs(), outputs, false);
    const Ids stacked = from(known_outputs, p.carries - unknown_carries);
    Mask free = plain_reach(g, marking(g, joined(from(g.inputs(), p.constants), g.effects())));
    free.flip();
    for (const ValueId value : joined(from(g.inputs(), sequences), stacked)) free[value] = true;
    const Ids unknown_outputs = picked(g.outputs(), outputs);
    const Ids residuals = choose_residuals(g, s.needs(unknown_outputs), free);

    const prim::Scan first{extract(g, picked(g.inputs(), inputs, false),
                                   joined(known_outputs, residuals), s.effects(false)),
                           p.length, p.constants - unknown_constants, p.carries - unknown_carries,
                           p.reverse};
    const Arrays known = ops::apply_all(graph, first, picked(operands, inputs, false));

    // The second loop takes all but the known carries, and what the first one stacked.
    Mask taken(inputs.size(), true);
    for (int i = p.constants; i < sequences; ++i) taken[i] = inputs[i];
    const prim::Scan second{extract(g, joined(picked(g.inputs(), taken), stacked, residuals),
                                    unknown_outputs, s.effects(true)),
                            p.length, p.constants, unknown_carries, p.reverse};
    const Arrays rest = joined(picked(operands, taken), from(known, first.carries));
    return merged(known, ops::apply_all(graph, second, rest), outputs);
  }

  /// The known half gives the residuals of all branches, with zeros for those not taken.
  Values cond(Graph& graph, const prim::Cond& p, const Values& in) {
    const Mask operands = mask_of(in);
    const Mask inputs = from(operands, 1);
    const Mask outputs = reach_.results(p, operands);
    std::vector<Split> splits;
    std::vector<Ids> residuals;
    std::vector<std::size_t> offsets;
    Types types;
    for (const Subgraph& branch : p.branches) {
      const Split& s = splits.emplace_back(split(*branch, inputs));
      const Graph& g = *s.graph;
      residuals.push_back(
          choose_residuals(g, s.needs(picked(g.outputs(), outputs)), marking(g, g.inputs())));
      offsets.push_back(types.size());
      types = joined(std::move(types), g.types(residuals.back()));
    }
    prim::Cond first;
    prim::Cond second;
    for (std::size_t i = 0; i < splits.size(); ++i) {
      const Graph& g = *splits[i].graph;
      const Ids known_inputs = picked(g.inputs(), inputs, false);
      const Ids known_outputs = picked(g.outputs(), outputs, false);
      first.branches.push_back(
          ops::trace(g, g.types(known_inputs), [&](Graph& inner, const Arrays& arguments) {
            const Arrays own =
                replay(inner, g, known_inputs, arguments,
                       joined(known_outputs, residuals[i], splits[i].effects(false)));
            Arrays all;
            for (const TensorType& type : types) all.push_back(ops::zeros(inner, type));
            std::copy_n(own.begin() + std::ssize(known_outputs), residuals[i].size(),
                        all.begin() + static_cast<std::ptrdiff_t>(offsets[i]));
            return joined(part(own, 0, known_outputs.size()), all);
          }));
      second.branches.push_back(ops::trace(
          g, joined(g.types(g.inputs()), types), [&](Graph& inner, const Arrays& arguments) {
            const std::size_t start = inputs.size() + offsets[i];
            const Arrays given = joined(part(arguments, 0, inputs.size()),
                                        part(arguments, start, start + residuals[i].size()));
            return part(replay(inner, g, joined(g.inputs(), residuals[i]), given,
                               joined(picked(g.outputs(), outputs), splits[i].effects(true))),
                        0, count(outputs));
          }));
    }
    const Arrays known = ops::apply_all(graph, first, picked(arrays_of(in), operands, false));
    const Arrays rest = joined(arrays_of(in), from(known, known.size() - types.size()));
    return merged(known, ops::apply_all(graph, second, rest), outputs);
  }

  Reach reach_{Reach::Kind::dependence};
};

}  // namespace

Ids Split::effects(bool are_unknown) const {
  Ids some = graph->effects();
  std::erase_if(some, [&](ValueId effect) { return unknown[effect] != are_unknown; });
  return some;
}

Ids Split::needs(const Ids& outputs) const {
  Mask known = unknown;
  known.flip();
  const Mask used = ancestors(*graph, joined(outputs, effects(true)), known);
  Ids needed;
  for (ValueId id = 0; id < graph->size(); ++id) {
    if (used[id] && known[id]) needed.push_back(id);
  }
  return needed;
}

Split split(const Graph& f, const Mask& unknown_inputs) {
  return Splitter().split(f, unknown_inputs);
}

}  // namespace treadle::transforms
