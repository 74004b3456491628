#include "compiler/loops/lane_loop.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "compiler/control.h"
#include "compiler/loops/stepper.h"
#include "ops/elementwise.h"

namespace treadle::loops {
namespace {

using Kind = Role::Kind;

/// In multiples of an addition.
double cost_of(const Node& node) {
  const auto* map = node.as<prim::Map>();
  if (node.is<prim::Gather>()) return 12;
  if (map == nullptr) return node.is<prim::Cast>() ? 1 : 0;
  if (is_transcendental(map->fn)) return 16;
  return node.is(Fn::div) || node.is(Fn::rem) || node.is(Fn::sqrt) ? 4 : 1;
}

std::vector<ValueId> roots_of(const LaneLoop& loop) {
  std::vector<ValueId> roots{loop.wanted};
  for (const LaneLoop::Port& port : loop.results) {
    roots.insert(roots.end(), port.scalars.begin(), port.scalars.end());
  }
  std::erase(roots, LaneLoop::kNone);
  return roots;
}

}  // namespace

bool LaneLoop::Port::has(const Role& role) const { return std::ranges::count(roles, role) > 0; }

bool LaneLoop::Port::has_kind(Kind kind) const {
  return std::ranges::count(roles, kind, &Role::kind) > 0;
}

Shape LaneLoop::Port::unrolled() const {
  Shape shape = type.shape;
  for (std::size_t axis = 0; axis < roles.size(); ++axis) {
    if (roles[axis].kind != Kind::unrolled) shape[axis] = 1;
  }
  return shape;
}

ops::Arrays LaneLoop::read(const ops::Array& operand, std::vector<Role> roles) {
  Port& port = operands.emplace_back(operand.type(), std::move(roles));
  port.source = operand.id();
  ops::Arrays scalars;
  for (auto left = port.is_table() ? 1 : product(port.unrolled()).value(); left > 0; --left) {
    scalars.push_back(ops::input(body, port.is_table() ? port.type : TensorType{port.type.dtype}));
    port.scalars.push_back(scalars.back().id());
  }
  return scalars;
}

int LaneLoop::write(std::vector<Role> roles, const Shape& sizes, std::vector<ValueId> scalars) {
  TensorType type{body[std::ranges::max(scalars)].type.dtype};
  auto size = sizes.begin();
  for (const auto [kind, number] : roles) {
    switch (kind) {
      case Kind::unrolled: type.shape.push_back(*size++); break;
      case Kind::lane: type.shape.push_back(lanes[number]); break;
      case Kind::step: type.shape.push_back(length); break;
      case Kind::chunk: type.shape.push_back(chunks()); break;
      case Kind::within: type.shape.emplace_back(chunk); break;
      case Kind::passed: type.shape.push_back(ceil_div(length, number)); break;
    }
  }
  results.push_back({std::move(type), std::move(roles), std::move(scalars)});
  return static_cast<int>(results.size()) - 1;
}

std::vector<bool> LaneLoop::find_needed(std::vector<ValueId> roots) const {
  std::vector<bool> needed(body.size());
  while (!roots.empty()) {
    for (const ValueId root : std::exchange(roots, {})) mark_ancestors(body, root, needed);
    for (const State& state : states) {
      if (needed[state.now] && !(needed[state.first] && needed[state.next])) {
        roots.insert(roots.end(), {state.first, state.next});
      }
    }
  }
  return needed;
}

std::vector<bool> LaneLoop::find_stepped() const {
  std::vector<bool> stepped(body.size());
  for (const State& state : states) stepped[state.now] = true;
  for (const Port& port : operands) {
    for (const ValueId scalar : port.scalars) {
      if (scalar != kNone) stepped[scalar] = port.is_stream();
    }
  }
  for (ValueId value = 0; value < body.size(); ++value) {
    for (const ValueId operand : body[value].operands) {
      if (stepped[operand]) stepped[value] = true;
    }
  }
  return stepped;
}

std::vector<int> LaneLoop::find_contractions() const {
  std::vector<bool> feeds(body.size());
  std::vector<int> readers(body.size());
  std::vector<int> depths(body.size());  // From the states, which have 1. All else has 0.
  for (const State& state : states) {
    mark_ancestors(body, state.next, feeds);
    ++readers[state.next];
    depths[state.now] = 1;
  }
  for (ValueId value = 0; value < body.size(); ++value) {
    if (!feeds[value]) continue;
    for (const ValueId operand : body[value].operands) {
      ++readers[operand];
      if (depths[operand] > 0) depths[value] = std::max(depths[value], depths[operand] + 1);
    }
  }
  std::vector<int> products(body.size(), kNone);
  for (ValueId value = 0; value < body.size(); ++value) {
    const Node& node = body[value];
    if (!is_float(node.type.dtype) || !(node.is(Fn::add) || node.is(Fn::sub))) continue;
    for (int number = 0, latest = 0; const ValueId term : node.operands) {
      if (body[term].is(Fn::mul) && readers[term] == 1 && depths[value] > 0 &&
          depths[term] > latest) {
        latest = depths[term];
        products[value] = number;
      }
      ++number;
    }
  }
  return products;
}

std::vector<Role> LaneLoop::keep_lanes_of(const std::vector<ValueId>& values) {
  const std::vector<bool> needed = find_needed(values);
  const auto is_needed = [&](ValueId value) { return value != kNone && needed[value]; };
  std::vector<Role> kept;
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    const auto varies = [&](const Port& port) {
      return port.has({Kind::lane, lane}) && std::ranges::any_of(port.scalars, is_needed);
    };
    if (std::ranges::any_of(operands, varies)) {
      kept.push_back({Kind::lane, lane});
    } else {
      lanes[lane] = 1;
    }
  }
  return kept;
}

void LaneLoop::prune() {
  const std::vector<bool> needed = find_needed(roots_of(*this));
  std::erase_if(states, [&](const State& state) { return !needed[state.now]; });
  for (Port& port : operands) {
    std::ranges::replace_if(
        port.scalars, [&](ValueId value) { return value != kNone && !needed[value]; }, kNone);
  }
  std::erase_if(operands, [](const Port& port) { return std::ranges::max(port.scalars) == kNone; });
}

ops::Arrays LaneLoop::add_to(Graph& graph) const {
  const auto kernel = std::make_shared<LaneLoop>(*this);
  kernel->prune();
  ops::Arrays arrays;
  for (Port& port : kernel->operands) arrays.emplace_back(graph, std::exchange(port.source, kNone));
  prim::Stepped primitive{kernel};
  for (const Port& port : results) primitive.results.push_back(port.type);
  return ops::apply_all(graph, std::move(primitive), arrays);
}

std::vector<EmittedKernel> LaneLoop::emit(const Emission& emission, int group,
                                          DType index_type) const {
  kernel::Builder builder(index_type);
  Stepper stepper(*this, emission, builder, group);
  (emission.context.target.is_gpu() ? step_with_threads : step_with_vectors)(stepper);
  const Effort effort(*this);
  // At least one for each element that a stream moves, as the profile takes that for a bound.
  const auto work = static_cast<std::int64_t>(std::max(effort.operations, 2 * effort.streams));
  return {{builder.finish(), stepper.elements.checks(), stepper.elements.computed(),
           wanted == kNone ? product(lanes) * length * work : Dim(0)}};
}

ops::Array multiply_add(const ops::Array& a, const ops::Array& b, const ops::Array& c) {
  return is_float(a.dtype()) ? ops::map(Fn::fma, {a, b, c}) : a * b + c;
}

Effort::Effort(const LaneLoop& loop) {
  const std::vector<bool> needed = loop.find_needed(roots_of(loop));
  std::vector<double> depths(loop.body.size(), -1);
  const std::vector<bool> stepped = loop.find_stepped();
  for (const LaneLoop::State& state : loop.states) depths[state.now] = 0;
  Guards& guards = loop.body.guards();
  const auto count_streams = [&](const std::vector<LaneLoop::Port>& ports, double& bytes) {
    for (const LaneLoop::Port& port : ports) {
      if (!port.is_stream()) continue;
      streams += static_cast<double>(std::ssize(port.scalars) -
                                     std::ranges::count(port.scalars, LaneLoop::kNone));
      bytes += static_cast<double>(guards.example(product(port.type.shape))) *
               byte_width(port.type.dtype) /
               static_cast<double>(guards.example(product(loop.lanes) * loop.length));
    }
  };
  count_streams(loop.operands, bytes_read);
  count_streams(loop.results, bytes_written);
  const std::vector<int> contractions = loop.find_contractions();
  for (ValueId value = 0; value < loop.body.size(); ++value) {
    if (!needed[value]) continue;
    const Node& node = loop.body[value];
    const double cost = contractions[value] == LaneLoop::kNone ? cost_of(node) : 0;
    for (const ValueId operand : node.operands) {
      if (depths[operand] >= 0) depths[value] = std::max(depths[value], depths[operand] + cost);
    }
    if (stepped[value]) operations += cost;
  }
  for (const LaneLoop::State& state : loop.states) chain = std::max(chain, depths[state.next]);
}

}  // namespace treadle::loops
