#include <algorithm>
#include <cmath>

#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "graph/subgraphs.h"

namespace treadle {
namespace {

/// Adds nodes to a graph in their simplest form. No rule changes a result by more than rounding.
class Simplifier {
 public:
  explicit Simplifier(Graph& graph) : graph_(graph) {}

  ValueId add(Primitive primitive, std::vector<ValueId> operands) {
    if (const auto* composite = std::get_if<prim::Composite>(&primitive)) {
      return add_all(*composite->body, operands)[0];
    }
    // A call is never added, so it goes by a negative number, which only its results see.
    if (const auto* call = std::get_if<prim::Call>(&primitive)) {
      std::vector<ValueId> results = add_all(*call->body, operands);
      calls_.push_back(std::move(results));
      return -static_cast<int>(calls_.size());
    }
    if (const auto* result = std::get_if<prim::Result>(&primitive); result && operands[0] < 0) {
      return calls_[-1 - operands[0]][result->number];
    }
    const ValueId value = graph_.add(std::move(primitive), std::move(operands));
    const Node node = graph_[value];  // A copy, since rules add nodes.
    if (is_empty(value)) return filled(Scalar{node.type.dtype, 0}, node);
    if (is_view(node)) {
      if (const auto element = uniform_value(graph_, value)) return filled(*element, node);
    }
    const auto simpler = std::visit([&](const auto& p) { return rule(p, node); }, node.primitive);
    return simpler.value_or(value);
  }

  std::vector<ValueId> add_all(const Graph& body, std::span<const ValueId> operands) {
    return inline_graph(graph_, body, operands, std::bind_front(&Simplifier::add, this));
  }

 private:
  using Result = std::optional<ValueId>;

  bool is_empty(ValueId value) const {
    return std::ranges::any_of(graph_[value].type.shape,
                               [&](const Dim& size) { return graph_.guards().equal(size, 0); });
  }
  ValueId filled(Scalar element, const Node& like) {
    return add_filled(graph_, element, like.type.shape);
  }
  Node operand(const Node& node, int number = 0) const { return graph_[node.operands[number]]; }
  /// The first operand, if it has the node's type. That makes most primitives idle.
  Result if_unchanged(const Node& node) const {
    return graph_[node.operands[0]].type == node.type ? Result(node.operands[0]) : std::nullopt;
  }
  ValueId broadcast_scalar(ValueId scalar, const Shape& shape) {
    return add(prim::Broadcast{shape}, {add(prim::Reshape{Shape(shape.size(), 1)}, {scalar})});
  }

  static Result rule(const auto& /*primitive*/, const Node& /*node*/) { return std::nullopt; }

  Result rule(const prim::Size& size, const Node& node) {
    const auto known = size.value.constant();
    return known ? Result(filled(Scalar::from_int(DType::i64, *known), node)) : std::nullopt;
  }

  Result rule(const prim::Reshape& reshape, const Node& node) {
    const Node inner = operand(node);
    if (inner.is<prim::Reshape>()) return add(reshape, inner.operands);
    if (inner.is<prim::Broadcast>() && product(operand(inner).type.shape) == 1) {
      return broadcast_scalar(inner.operands[0], reshape.shape);
    }
    return if_unchanged(node);
  }

  Result rule(const prim::Transpose& transpose, const Node& node) {
    if (std::ranges::is_sorted(transpose.order)) return node.operands[0];
    const Node inner = operand(node);
    const auto* first = inner.as<prim::Transpose>();
    if (first == nullptr) return std::nullopt;
    Axes order = transpose.order;
    for (int& axis : order) axis = first->order[axis];
    return add(prim::Transpose{order}, inner.operands);
  }

  Result rule(const prim::Broadcast& broadcast, const Node& node) {
    const Node inner = operand(node);
    return inner.is<prim::Broadcast>() ? add(broadcast, inner.operands) : if_unchanged(node);
  }

  Result rule(const prim::Slice& slice, const Node& node) {
    return slice.step == 1 ? if_unchanged(node) : std::nullopt;
  }

  Result rule(const prim::Pad& /*pad*/, const Node& node) {
    if (is_empty(node.operands[0])) return broadcast_scalar(node.operands[1], node.type.shape);
    return if_unchanged(node);
  }

  Result rule(const prim::Concat& concat, const Node& node) {
    std::vector<ValueId> parts = node.operands;
    std::erase_if(parts, [&](ValueId part) { return is_empty(part); });
    if (parts.size() == 1) return parts[0];
    // An element is chosen among all the parts, so a long list is joined in stages.
    constexpr std::size_t kMostParts = 8;
    if (parts.size() <= kMostParts) return graph_.add(concat, parts);
    std::vector<ValueId> stages;
    for (std::size_t first = 0; first < parts.size(); first += kMostParts) {
      const auto some = std::span(parts).subspan(first, std::min(kMostParts, parts.size() - first));
      stages.push_back(graph_.add(prim::Stored{}, {add(concat, {some.begin(), some.end()})}));
    }
    return add(concat, stages);
  }

  Result rule(const prim::Scatter& /*scatter*/, const Node& node) {
    return is_empty(node.operands[1]) ? Result(node.operands[0]) : std::nullopt;
  }

  Result rule(const prim::Reduce& reduce, const Node& node) {
    if (!is_empty(node.operands[0])) return if_unchanged(node);
    return filled(Scalar::identity(reduce.fn, node.type.dtype), node);
  }

  Result rule(const prim::Dot& /*dot*/, const Node& node) {
    if (!is_empty(node.operands[0])) return std::nullopt;
    return filled(Scalar{node.type.dtype, 0}, node);
  }

  Result rule(const prim::Cast& cast, const Node& node) {
    if (const auto same = if_unchanged(node)) return same;
    const auto element = uniform_value(graph_, node.operands[0]);
    return element ? filled(element->cast(cast.to), node) : before_broadcast(node);
  }

  Result rule(const prim::Map& map, const Node& node) {
    const auto is_one = [&](int number) {
      return uniform_value(graph_, node.operands[number]) == Scalar::from_int(node.type.dtype, 1);
    };
    if ((map.fn == Fn::mul || map.fn == Fn::div) && is_one(1)) return node.operands[0];
    if (map.fn == Fn::mul && is_one(0)) return node.operands[1];
    if (map.fn == Fn::bit_and && node.type.dtype == DType::boolean) {
      if (is_one(0) || is_one(1)) return node.operands[is_one(0) ? 1 : 0];
    }
    // Exporters spell "every query" so, which would make a mask of keys as large as the scores.
    if (map.fn == Fn::less_equal && graph_[viewed(graph_, node.operands[1])].is<prim::Iota>() &&
        uniform_value(graph_, node.operands[0]) == Scalar{DType::i64, 0}) {
      return filled(Scalar{DType::boolean, 1}, node);
    }
    if (map.fn == Fn::erf) {
      if (const auto scaled = as_multiplication(operand(node))) return add(map, {*scaled});
    }
    return before_broadcast(node);
  }

  /// x / c as x * (1 / c). It may be off by one rounding, so it only feeds smooth functions.
  Result as_multiplication(const Node& node) {
    if (!node.is(Fn::div) || compute_type(node.type.dtype) != node.type.dtype) return std::nullopt;
    const auto divisor = uniform_value(graph_, node.operands[1]);
    if (!divisor || !std::isnormal(static_cast<float>(1 / divisor->to_double())))
      return std::nullopt;
    const Scalar inverse = Scalar::from_double(node.type.dtype, 1 / divisor->to_double());
    return add(prim::Map{Fn::mul}, {node.operands[0], filled(inverse, node)});
  }

  Result before_broadcast(const Node& node) {
    Shape shape(node.type.rank(), 1);
    std::vector<ValueId> sources;
    for (const ValueId value : node.operands) {
      if (!graph_[value].is<prim::Broadcast>()) return std::nullopt;
      const Shape& small = graph_[sources.emplace_back(graph_[value].operands[0])].type.shape;
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (small[axis] != 1) shape[axis] = node.type.shape[axis];
      }
    }
    if (shape == node.type.shape) return std::nullopt;
    for (ValueId& source : sources) source = add(prim::Broadcast{shape}, {source});
    return add(prim::Broadcast{node.type.shape}, {add(node.primitive, sources)});
  }

  Graph& graph_;
  std::vector<std::vector<ValueId>> calls_;
};

}  // namespace

Graph simplify(const Graph& graph, const PassContext& /*context*/) {
  Graph out(graph.shared_guards());
  for (const ValueId input : graph.inputs()) {
    out.set_origin(graph[input].origin);
    out.add_input(graph[input].type);
  }
  out.set_origin({});
  for (const ValueId output : Simplifier(out).add_all(graph, out.inputs())) out.add_output(output);
  return out;
}

}  // namespace treadle
