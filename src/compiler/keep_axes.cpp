#include <algorithm>

#include "compiler/passes.h"
#include "compiler/rewrite.h"

namespace treadle {
namespace {

/// The sizes that a reshape joins into its last axis, if that is made of several of the operand's.
std::optional<Shape> joined_sizes(const Shape& from, const Shape& to) {
  if (to.empty() || from.empty() || !to.back().is_constant()) return std::nullopt;
  Shape parts;
  Dim rest = to.back();
  for (auto size = from.rbegin(); size != from.rend() && rest != 1; ++size) {
    if (!size->is_constant()) return std::nullopt;
    const Dim part = std::min(size->value(), rest.value());
    if (rest % part != 0 || *size % part != 0) return std::nullopt;
    parts.insert(parts.begin(), part);
    rest = rest / part;
  }
  return rest == 1 && parts.size() > 1 ? std::optional(parts) : std::nullopt;
}

class AxisKeeper {
 public:
  explicit AxisKeeper(const Graph& graph)
      : graph_(graph), users_(users_of(graph)), parts_(graph.size()) {}

  Graph run() {
    return rewrite(graph_, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
      const Node& node = graph_[old];
      parts_[old] = parts_of(old);
      if (!parts_[old] || node.is<prim::Reshape>())
        return out.add(node.primitive, std::move(operands));
      for (ValueId& operand : operands) operand = split(out, operand, *parts_[old]);
      return out.add(prim::Reshape{node.type.shape},
                     {add_split(out, node, operands, *parts_[old])});
    });
  }

 private:
  static bool reduces_last(const Node& node) {
    return node.is<prim::Reduce>() && node.as<prim::Reduce>()->axes == Axes{node.type.rank() - 1} &&
           compute_type(node.type.dtype) == node.type.dtype;
  }

  bool is_reduced(ValueId value) const {
    return std::ranges::any_of(users_[value], [&](ValueId user) {
      return reduces_last(graph_[user]) || (is_widening(graph_, graph_[user]) && is_reduced(user));
    });
  }

  /// The sizes into which the last axis of `value` is split, if it is.
  std::optional<Shape> parts_of(ValueId value) const {
    const Node& node = graph_[value];
    if (node.is<prim::Reshape>() && is_reduced(value)) {
      const auto parts = joined_sizes(graph_[node.operands[0]].type.shape, node.type.shape);
      // Short rows are better off whole, in one kernel.
      constexpr std::int64_t kShortest = 2048;
      return parts && product(*parts).value() >= kShortest ? parts : std::nullopt;
    }
    if (!node.is<prim::Map, prim::Cast, prim::Bitcast, prim::Broadcast>() && !reduces_last(node))
      return std::nullopt;
    for (const ValueId operand : node.operands) {
      const Dim& last = node.type.shape.empty() ? 1 : node.type.shape.back();
      if (parts_[operand] && (last == 1 || last == product(*parts_[operand])))
        return parts_[operand];
    }
    return std::nullopt;
  }

  static Shape split(Shape shape, const Shape& parts) {
    const bool single = shape.back() == 1;
    shape.pop_back();
    for (const Dim& part : parts) shape.push_back(single ? 1 : part);
    return shape;
  }

  static ValueId split(Graph& out, ValueId value, const Shape& parts) {
    const Node node = out[value];
    if (node.is<prim::Broadcast>())
      return add_split(out, node, {split(out, node.operands[0], parts)}, parts);
    return out.add(prim::Reshape{split(node.type.shape, parts)}, {value});
  }

  static ValueId add_split(Graph& out, const Node& node, std::vector<ValueId> operands,
                           const Shape& parts) {
    if (node.is<prim::Broadcast>())
      return out.add(prim::Broadcast{split(node.type.shape, parts)}, operands);
    const auto* reduce = node.as<prim::Reduce>();
    if (reduce == nullptr) return out.add(node.primitive, std::move(operands));
    // The first step has a result for every row and channel, so it suits any layout.
    const int last = out[operands[0]].type.rank() - 1;
    const Axes rest =
        axis_range(reduce->axes[0], reduce->axes[0] + static_cast<int>(parts.size()) - 1);
    const ValueId rows = out.add(prim::Reduce{reduce->fn, {last}}, std::move(operands));
    return out.add(prim::Reduce{reduce->fn, rest}, {rows});
  }

  const Graph& graph_;
  std::vector<std::vector<ValueId>> users_;
  std::vector<std::optional<Shape>> parts_;
};

}  // namespace

Graph keep_axes(const Graph& graph, const PassContext& /*context*/) {
  return AxisKeeper(graph).run();
}

}  // namespace treadle
