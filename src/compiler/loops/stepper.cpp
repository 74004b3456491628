#include "compiler/loops/stepper.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/index_maps.h"

namespace treadle::loops {
namespace {

using kernel::Value;
using Kind = Role::Kind;

Stepper::Tensor describe(const LaneLoop::Port& port, ValueId value, bool is_result,
                         const Layouts& layouts) {
  Stepper::Tensor tensor{&port, value, is_result};
  for (const int axis : port.is_table() ? Axes() : layouts.order(value)) {
    if (port.roles[axis].kind == Kind::unrolled) {
      tensor.inner.push_back(axis);
    } else {
      tensor.order.push_back(port.roles[axis]);
      tensor.inner.clear();
    }
  }
  return tensor;
}

}  // namespace

std::vector<Stepper::Strand> Stepper::Tensor::strands(bool together) const {
  const Shape shape = port->unrolled();
  const Axes joined = together ? inner : Axes();
  const Shape within = pick(shape, joined);
  Shape apart = shape;
  for (const int axis : joined) apart[axis] = 1;

  std::vector<Strand> all;
  for (std::int64_t number = 0; number < product(apart).value(); ++number) {
    Strand strand{port, value, is_result, unflatten(number, apart), joined};
    for (std::int64_t place = 0; place < product(within).value(); ++place) {
      Index index = strand.fixed;
      const Index position = unflatten(place, within);
      for (std::size_t i = 0; i < joined.size(); ++i) index[joined[i]] = position[i];
      strand.scalars.push_back(port->scalars[flatten(index, shape).value()]);
    }
    if (std::ranges::max(strand.scalars) != LaneLoop::kNone) all.push_back(std::move(strand));
  }
  return all;
}

Stepper::Stepper(const LaneLoop& whole, const Emission& emission, kernel::Builder& into, int group)
    : loop(whole),
      target(emission.context.target),
      guards(emission.graph.guards()),
      builder(into),
      elements(emission, into, group),
      anchor_(emission.fusion.groups[group].anchor),
      contractions_(whole.find_contractions()) {
  const std::vector<ValueId>& outputs = emission.fusion.groups[group].outputs;
  loop.results.clear();
  for (const ValueId output : outputs) {
    loop.results.push_back(whole.results[emission.graph[output].as<prim::Result>()->number]);
  }
  for (std::size_t i = 0; i < loop.operands.size(); ++i) {
    loop.operands[i].source = emission.graph[anchor_].operands[i];
  }
  loop.prune();

  const auto add = [&](const LaneLoop::Port& port, ValueId value, bool is_result) {
    (port.is_stream() ? streams : others)
        .push_back(describe(port, value, is_result, emission.layouts));
  };
  for (const LaneLoop::Port& port : loop.operands) {
    if (!port.is_table()) add(port, port.source, false);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) add(loop.results[i], outputs[i], true);
}

Index Stepper::index(const Strand& strand, const Place& place, const Dim& step,
                     const Dim& number) const {
  const Dim passed = place.chunk * loop.chunk + step;
  Index index = strand.fixed;
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    switch (const Role& role = strand.port->roles[axis]; role.kind) {
      case Kind::unrolled: break;
      case Kind::lane: index[axis] = place.lanes[role.number]; break;
      case Kind::step: index[axis] = loop.reverse ? loop.length - 1 - passed : passed; break;
      case Kind::chunk: index[axis] = place.chunk; break;
      case Kind::within: index[axis] = step; break;
      case Kind::passed: index[axis] = passed / role.number; break;
    }
  }
  const Index within = unflatten(number, pick(strand.port->type.shape, strand.inner));
  for (std::size_t i = 0; i < within.size(); ++i) index[strand.inner[i]] = within[i];
  return index;
}

Value Stepper::load(const Strand& strand, const Place& place, const Dim& step, const Dim& number) {
  return elements.get(strand.tensor, index(strand, place, step, number), place.mask);
}

void Stepper::store(const Strand& strand, const Place& place, const Dim& step, const Dim& number,
                    Value value) {
  // Of the lanes that agree on a result, the first stores it.
  Value mask = place.mask;
  for (int lane = 0; lane < std::ssize(loop.lanes); ++lane) {
    if (!strand.port->has({Kind::lane, lane})) mask = mask & builder.less(place.lanes[lane], 1);
  }
  const Index at = index(strand, place, step, number);
  if (strand.port->is_stream() || strand.port->has({Kind::chunk}) || loop.chunk == 0) {
    elements.store(strand.tensor, at, mask, value);
    return;
  }
  const Value last = builder.less(loop.chunks() - 2, place.chunk);
  if (builder.lanes_of(place.chunk) == 1) {
    elements.store(strand.tensor, at, mask & last, value);
    return;
  }
  // Chunks lie across the vector, and one of them is the last.
  mask = mask & last;
  const auto either = [](Value a, Value b) { return a | b; };
  const DType dtype = value.dtype();
  const DType bits = byte_width(dtype) == 8 ? DType::u64 : DType::u32;
  if (is_float(dtype)) value = bitcast(value, bits);
  value = reduce_lanes(either, select(mask, value, value.like(0)));
  elements.store(strand.tensor, at, any(mask), is_float(dtype) ? bitcast(value, dtype) : value);
}

Stepper::Values Stepper::load_constants(const Place& place) {
  Values values;
  for (const Tensor& tensor : others) {
    if (tensor.is_result) continue;
    for (const Strand& strand : tensor.strands(false)) {
      values.emplace(strand.scalars[0], load(strand, place, 0, 0));
    }
  }
  return values;
}

Value Stepper::evaluate(ValueId value, Values& values, Value mask) {
  // Without recursion, as a body can be one long chain.
  for (std::vector<ValueId> pending{value}; !pending.empty();) {
    const ValueId top = pending.back();
    const Node& node = loop.body[top];
    const std::span operands = std::span(node.operands).subspan(node.is<prim::Gather>() ? 1 : 0);
    const auto missing =
        std::ranges::find_if(operands, [&](ValueId operand) { return !values.contains(operand); });
    if (values.contains(top)) {
      pending.pop_back();
    } else if (missing != operands.end()) {
      pending.push_back(*missing);
    } else if (node.is<prim::Gather>()) {
      values.emplace(top, gather(node, values, mask));
    } else if (contractions_[top] != LaneLoop::kNone) {
      values.emplace(top, contract(node, contractions_[top], values));
    } else {
      std::vector<Value> inputs;
      inputs.reserve(operands.size());
      for (const ValueId operand : operands) inputs.push_back(values.at(operand));
      values.emplace(top, elements.apply(loop.body, node, inputs));
    }
  }
  return values.at(value);
}

Value Stepper::contract(const Node& sum, int product, const Values& values) const {
  const std::vector<ValueId>& factors = loop.body[sum.operands[product]].operands;
  const auto term = [&](ValueId value, int number) {
    return sum.is(Fn::sub) && number == 1 ? -values.at(value) : values.at(value);
  };
  return fma(term(factors[0], product), values.at(factors[1]),
             term(sum.operands[1 - product], 1 - product));
}

Value Stepper::gather(const Node& node, Values& values, Value mask) {
  const Node& data = loop.body[node.operands[0]];
  Value valid = mask;
  Index place;
  for (int axis = 0; axis < data.type.rank(); ++axis) {
    const Value index = values.at(node.operands[1 + axis]);
    place.push_back(elements.checked({anchor_, axis, data.type.shape[axis]}, index, valid));
  }
  if (data.is<prim::Iota>()) return cast(builder.value(place[0]), DType::i64);
  const auto table = std::ranges::find_if(loop.operands, [&](const LaneLoop::Port& port) {
    return port.scalars[0] == node.operands[0];
  });
  return elements.get(table->source, place, mask);
}

Value Stepper::is_wanted(const Place& place, Values& constants) {
  if (loop.wanted == LaneLoop::kNone) return builder.always();
  return any(place.mask & evaluate(loop.wanted, constants, place.mask));
}

std::vector<Value> Stepper::first_state(const Place& place, Values& constants) {
  std::vector<Value> state;
  state.reserve(loop.states.size());
  for (const LaneLoop::State& one : loop.states) {
    state.push_back(evaluate(one.first, constants, place.mask));
  }
  return state;
}

std::vector<Value> Stepper::step(const std::vector<Value>& state, Values& values, Value mask) {
  for (std::size_t i = 0; i < state.size(); ++i) values[loop.states[i].now] = state[i];
  std::vector<Value> next;
  next.reserve(state.size());
  for (const LaneLoop::State& one : loop.states) next.push_back(evaluate(one.next, values, mask));
  for (const Tensor& tensor : streams) {
    if (!tensor.is_result) continue;
    for (const ValueId scalar : tensor.port->scalars) evaluate(scalar, values, mask);
  }
  return next;
}

void Stepper::finish(const std::vector<Value>& state, const Place& place, Values constants) {
  for (std::size_t i = 0; i < state.size(); ++i) constants[loop.states[i].now] = state[i];
  for (const Tensor& tensor : others) {
    if (!tensor.is_result) continue;
    for (const Strand& strand : tensor.strands(false)) {
      store(strand, place, 0, 0, evaluate(strand.scalars[0], constants, place.mask));
    }
  }
}

Dim Stepper::steps_of(const Place& place) const {
  if (loop.chunk == 0) return loop.length;
  if (loop.length % loop.chunk == 0) return loop.chunk;
  return builder.min(loop.length - place.chunk * loop.chunk, loop.chunk);
}

}  // namespace treadle::loops
