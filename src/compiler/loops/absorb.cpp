#include "compiler/loops/absorb.h"

#include <algorithm>
#include <set>

#include "compiler/loops/motion.h"
#include "compiler/rewrite.h"
#include "ops/ops.h"
#include "ops/rules.h"

namespace treadle::loops {
namespace {

using ops::Array;

/// How many nodes are taken in from one side of one sequence.
constexpr std::size_t kMostNodes = 64;

bool is_elementwise(const Node& node) { return node.is<prim::Map, prim::Cast, prim::Bitcast>(); }

Shape without(Shape shape, int axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

Axes renumbered(Axes axes, int dropped) {
  std::erase(axes, dropped);
  for (int& axis : axes) axis -= axis > dropped ? 1 : 0;
  return axes;
}

/// What a node does at one step.
struct AtOneStep {
  Primitive primitive;
  int step_axis;  ///< Of its result.
};

/// Nothing unless `node` treats all positions on `axis` of its operands alike, and apart.
std::optional<AtOneStep> at_one_step(const Graph& graph, const Node& node, int axis) {
  if (is_elementwise(node)) return AtOneStep{node.primitive, axis};
  if (node.operands.empty() || axis >= node.type.rank()) return std::nullopt;
  const Shape& from = graph[node.operands[0]].type.shape;
  if (const auto* transpose = node.as<prim::Transpose>()) {
    const auto place = std::ranges::find(transpose->order, axis) - transpose->order.begin();
    return AtOneStep{prim::Transpose{renumbered(transpose->order, axis)}, static_cast<int>(place)};
  }
  if (axis >= std::ssize(from) || from[axis] != node.type.shape[axis]) return std::nullopt;
  const Shape shape = without(node.type.shape, axis);
  if (node.is<prim::Broadcast>()) return AtOneStep{prim::Broadcast{shape}, axis};
  if (node.is<prim::Reshape>() &&
      product(std::span(from).first(axis)) == product(std::span(shape).first(axis))) {
    return AtOneStep{prim::Reshape{shape}, axis};
  }
  if (const auto* slice = node.as<prim::Slice>(); slice != nullptr && slice->axis != axis) {
    prim::Slice inner = *slice;
    inner.axis = renumbered({slice->axis}, axis)[0];
    return AtOneStep{inner, axis};
  }
  if (const auto* reduce = node.as<prim::Reduce>();
      reduce != nullptr && std::ranges::count(reduce->axes, axis) == 0) {
    return AtOneStep{prim::Reduce{reduce->fn, renumbered(reduce->axes, axis)}, axis};
  }
  if (const auto* dot = node.as<prim::Dot>(); dot != nullptr && axis < dot->batch) {
    return AtOneStep{prim::Dot{dot->batch - 1, dot->depth}, axis};
  }
  return std::nullopt;
}

/// One step's element of `outer`, whose steps are on `axis`, computed in the body where it can be.
ValueId element_of(Loop& loop, ValueId outer, int axis,
                   std::map<std::pair<ValueId, int>, ValueId>& done) {
  if (const auto found = done.find({outer, axis}); found != done.end()) return found->second;
  Graph& graph = *loop.outer;
  const Node node = graph[outer];
  const auto build = [&] {
    if (node.is<prim::Broadcast>() && graph[node.operands[0]].type.shape[axis] == 1) {
      const ValueId steady = loop.add_constant(ops::squeeze({graph, node.operands[0]}, {axis}));
      return loop.body.add(prim::Broadcast{without(node.type.shape, axis)}, {steady});
    }
    // A view with nothing beneath it that spreads stays outside, where it is only an address.
    const auto spreads = [&](ValueId value) { return graph[value].is<prim::Broadcast>(); };
    if (done.size() < kMostNodes && std::ranges::any_of(producers_of(graph, outer), spreads)) {
      for (int from = 0; from < graph[node.operands[0]].type.rank(); ++from) {
        const auto step = at_one_step(graph, node, from);
        if (!step || step->step_axis != axis) continue;
        std::vector<ValueId> operands = node.operands;
        for (ValueId& operand : operands) operand = element_of(loop, operand, from, done);
        return loop.body.add(step->primitive, operands);
      }
    }
    return loop.add_sequence(ops::move_axis({graph, outer}, axis, 0));
  };
  const ValueId inner = build();
  return done[{outer, axis}] = inner;
}

class Consumers {
 public:
  Consumers(Loop& loop, const Neighbourhood& around, DType wide, bool views_only)
      : loop_(loop), around_(around), graph_(around.graph), wide_(wide), views_only_(views_only) {}

  std::map<ValueId, Given> run() {
    std::set<ValueId> waiting;
    const auto notify = [&](ValueId value) {
      waiting.insert(around_.users[value].begin(), around_.users[value].end());
    };
    for (const ValueId result : around_.users[around_.scan]) {
      const int slot = graph_[result].as<prim::Result>()->number;
      const auto output = std::ranges::find(loop_.outputs, slot, &Loop::Output::slot);
      if (output == loop_.outputs.end()) {
        given_[result] = {slot};
      } else {
        inside_[result] = {output->inner, 0};
        loop_.outputs.erase(output);
        notify(result);
      }
    }
    while (!waiting.empty() && inside_.size() < kMostNodes) {
      const ValueId value = waiting.extract(waiting.begin()).value();
      if (take(value)) notify(value);
    }
    for (const auto& [value, place] : inside_) {
      const auto is_taken = [&](ValueId user) {
        return inside_.contains(user) || given_.contains(user);
      };
      if (!around_.is_output[value] && std::ranges::all_of(around_.users[value], is_taken))
        continue;
      given_[value] = {loop_.outputs.emplace_back(place.inner, loop_.add_slot()).slot, place.axis};
    }
    return std::move(given_);
  }

 private:
  struct Inside {
    ValueId inner;
    int axis;
  };

  /// A value that does not depend on the scan, in the new graph. One that comes later is made now.
  std::optional<ValueId> available(ValueId value, int depth = 0) const {
    constexpr int kDeepest = 6;
    const Node& node = graph_[value];
    if (around_.renamed[value] >= 0) return around_.renamed[value];
    if (value <= around_.scan) return std::nullopt;
    if (depth == kDeepest || !(is_view(node) || is_elementwise(node) || node.operands.empty())) {
      return std::nullopt;
    }
    std::vector<ValueId> operands;
    for (const ValueId operand : node.operands) {
      const auto found = available(operand, depth + 1);
      if (!found) return std::nullopt;
      operands.push_back(*found);
    }
    return loop_.outer->add(node.primitive, operands);
  }

  /// Whether `value` is now computed at each step.
  bool take(ValueId value) {
    const Node& node = graph_[value];
    const auto is_inside = [&](ValueId operand) { return inside_.contains(operand); };
    const int axis = inside_.at(*std::ranges::find_if(node.operands, is_inside)).axis;
    if (views_only_ && !node.is<prim::Transpose>()) return false;
    const auto step = at_one_step(graph_, node, axis);
    if (!step && node.is<prim::Reduce>()) total(value, axis);
    if (!step || is_worth_moving(graph_, value, Moving::heavy)) return false;

    std::vector<ValueId> operands;
    for (const ValueId operand : node.operands) {
      if (is_inside(operand)) {
        if (inside_.at(operand).axis != axis) return false;
        operands.push_back(inside_.at(operand).inner);
      } else if (const auto outer = available(operand)) {
        operands.push_back(loop_.add_sequence(ops::move_axis({*loop_.outer, *outer}, axis, 0)));
      } else {
        return false;
      }
    }
    inside_[value] = {loop_.body.add(step->primitive, operands), step->step_axis};
    return true;
  }

  /// A sum over the steps becomes a carry, if that can be wide enough to lose nothing.
  void total(ValueId value, int axis) {
    const Node& node = graph_[value];
    const auto& reduce = *node.as<prim::Reduce>();
    if (reduce.fn != Fn::add || !is_float(node.type.dtype) ||
        compute_type(node.type.dtype) == wide_)
      return;
    const Array term = ops::cast(loop_.inside(inside_.at(node.operands[0]).inner), wide_);
    const Array sum = ops::input(loop_.body, term.type());
    const int slot = loop_.add_slot();
    loop_.carries.push_back(
        {sum.id(), ops::zeros(*loop_.outer, term.type()), (sum + term).id(), slot});
    loop_.epilogues.emplace_back([slot, type = node.type,
                                  axes = renumbered(reduce.axes, axis)](Loop::Slots& slots) {
      slots[slot] = ops::reshape(ops::cast(ops::sum(*slots[slot], axes), type.dtype), type.shape);
    });
    given_[value] = {slot};
  }

  Loop& loop_;
  const Neighbourhood& around_;
  const Graph& graph_;
  DType wide_;
  bool views_only_;
  std::map<ValueId, Inside> inside_;
  std::map<ValueId, Given> given_;
};

std::int64_t stored_bytes(const Loop& loop) {
  Dim bytes;
  for (const Loop::Output& output : loop.outputs) {
    const TensorType& type = loop.body[output.inner].type;
    bytes += product(type.shape) * byte_width(type.dtype);
  }
  return loop.body.guards().example(bytes);
}

}  // namespace

std::vector<ValueId> producers_of(const Graph& graph, ValueId value) {
  std::vector<ValueId> found;
  for (std::vector<ValueId> pending{value}; !pending.empty() && found.size() < kMostNodes;) {
    const ValueId next = pending.back();
    pending.pop_back();
    const Node& node = graph[next];
    if ((!is_view(node) && !is_elementwise(node) && !node.is<prim::Iota>()) ||
        std::ranges::count(found, next) > 0) {
      continue;
    }
    found.push_back(next);
    pending.insert(pending.end(), node.operands.begin(), node.operands.end());
  }
  return found;
}

void absorb_producers(Loop& loop) {
  const std::vector<Loop::Port> sequences = loop.sequences;
  std::map<std::pair<ValueId, int>, ValueId> done;
  loop.rewrite([&](Loop& fresh, ValueId value, const auto& /*operands*/) -> std::optional<ValueId> {
    const auto port = std::ranges::find(sequences, value, &Loop::Port::inner);
    if (port == sequences.end()) return std::nullopt;
    return element_of(fresh, port->outer.id(), 0, done);
  });
}

std::map<ValueId, Given> absorb_consumers(Loop& loop, const Neighbourhood& around, DType wide) {
  Loop tried = loop;
  std::map<ValueId, Given> given = Consumers(tried, around, wide, false).run();
  if (stored_bytes(tried) <= stored_bytes(loop)) {
    loop = std::move(tried);
  } else {
    given = Consumers(loop, around, wide, true).run();
  }
  loop.prune();
  return given;
}

}  // namespace treadle::loops
