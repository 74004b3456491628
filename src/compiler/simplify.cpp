#include <algorithm>
#include <cmath>
#include <map>

#include "compiler/attention.h"
#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "graph/fold_element.h"
#include "graph/subgraphs.h"
#include "ops/attention.h"
#include "transforms/support.h"

namespace treadle {
namespace {

/// The shape that `small` takes if `from`, to which it broadcasts, is reshaped to `to`. There is
/// none if that joins an axis that repeats with one that does not.
std::optional<Shape> reshaped_source(const Shape& small, const Shape& from, const Shape& to) {
  Shape result;
  std::size_t axis = 0;
  while (axis < from.size()) {
    // A run of axes that all repeat, or of which none does.
    std::optional<bool> repeats;
    Dim count = 1;
    for (; axis < from.size(); ++axis) {
      if (from[axis] == 1) continue;
      if (repeats.value_or(small[axis] == 1) != (small[axis] == 1)) break;
      if (small[axis] != 1 && small[axis] != from[axis]) return std::nullopt;
      repeats = small[axis] == 1;
      count *= from[axis];
    }
    for (Dim covered = 1; covered != count;) {
      if (result.size() == to.size()) return std::nullopt;
      const Dim& size = to[result.size()];
      covered *= size;
      result.push_back(repeats == true ? 1 : size);
    }
  }
  result.resize(to.size(), 1);
  return result;
}

/// Adds nodes to a graph in their simplest form. No rule changes a result by more than rounding.
class Simplifier {
 public:
  Simplifier(Graph& graph, const Target& target) : graph_(graph), target_(target) {}

  ValueId add(Primitive primitive, std::vector<ValueId> operands) {
    if (const auto* composite = std::get_if<prim::Composite>(&primitive)) {
      if (composite->name == ops::kOwnOrShared)
        return operands[shares_weights(graph_, operands[0], target_) ? 1 : 0];
      return add_all(*composite->body, operands)[0];
    }
    // A call is never added, so it goes by a negative number, which only its results see.
    if (const auto* call = std::get_if<prim::Call>(&primitive)) {
      if (const std::string& refusal = transforms::rules_of(primitive).refusal; !refusal.empty()) {
        transforms::refuse(graph_, refusal);
      }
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

  /// Broadcasts go last, so that the work before them is done on few elements.
  ValueId then_broadcast(Primitive primitive, std::vector<ValueId> operands, const Node& like) {
    return add(prim::Broadcast{like.type.shape}, {add(std::move(primitive), std::move(operands))});
  }
  /// Whether `value` is a broadcast along `axis`.
  bool repeats(ValueId value, int axis) const {
    const Node& node = graph_[value];
    return node.is<prim::Broadcast>() && node.type.shape[axis] != 1 &&
           graph_[node.operands[0]].type.shape[axis] == 1;
  }
  /// One of the copies that a broadcast makes along those of `axes` where it does.
  ValueId one_copy(ValueId value, const Axes& axes) {
    const Node node = graph_[value];
    Shape shape = node.type.shape;
    for (const int axis : axes) {
      if (repeats(value, axis)) shape[axis] = 1;
    }
    return shape == node.type.shape ? value : add(prim::Broadcast{shape}, node.operands);
  }

  static Result rule(const auto& /*primitive*/, const Node& /*node*/) { return std::nullopt; }

  Result rule(const prim::Size& size, const Node& node) {
    const auto known = size.value.constant();
    return known ? Result(filled(Scalar::from_int(DType::i64, *known), node)) : std::nullopt;
  }

  Result rule(const prim::Iota& iota, const Node& node) {
    return iota.length == 1 ? Result(filled(Scalar{DType::i64, 0}, node)) : std::nullopt;
  }

  Result rule(const prim::Reshape& reshape, const Node& node) {
    const Node inner = operand(node);
    if (inner.is<prim::Reshape>()) return add(reshape, inner.operands);
    if (const auto stacked = as_stack(inner, reshape.shape)) return stacked;
    if (inner.is<prim::Broadcast>() && product(operand(inner).type.shape) == 1) {
      return broadcast_scalar(inner.operands[0], reshape.shape);
    }
    if (const auto same = if_unchanged(node); same || !inner.is<prim::Broadcast>()) return same;
    const auto small = reshaped_source(operand(inner).type.shape, inner.type.shape, reshape.shape);
    return small ? Result(then_broadcast(prim::Reshape{*small}, inner.operands, node))
                 : std::nullopt;
  }

  /// If `shape` gives the equal parts of `joined` an axis of their own, as a shuffle of channels
  /// does, they are stacked along that. A CPU can then read each of them in whole vectors.
  Result as_stack(const Node& joined, const Shape& shape) {
    const auto* concat = joined.as<prim::Concat>();
    if (concat == nullptr || target_.is_gpu() || std::ssize(shape) <= joined.type.rank())
      return std::nullopt;
    const int axis = concat->axis;
    const TensorType type = operand(joined).type;
    const auto is_alike = [&](ValueId part) { return graph_[part].type == type; };
    Shape each = type.shape;
    each.insert(each.begin() + axis, std::ssize(joined.operands));
    if (each != shape || type.shape[axis] == 1 || !std::ranges::all_of(joined.operands, is_alike))
      return std::nullopt;
    each[axis] = 1;
    std::vector<ValueId> parts = joined.operands;
    for (ValueId& part : parts) part = add(prim::Reshape{each}, {part});
    return add(*concat, parts);
  }

  Result rule(const prim::Transpose& transpose, const Node& node) {
    if (std::ranges::is_sorted(transpose.order)) return node.operands[0];
    const Node inner = operand(node);
    if (inner.is<prim::Broadcast>()) return then_broadcast(transpose, inner.operands, node);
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
    if (const auto same = if_unchanged(node); same && slice.step == 1) return same;
    const Node inner = operand(node);
    if (repeats(node.operands[0], slice.axis)) {
      return add(prim::Broadcast{node.type.shape}, inner.operands);
    }
    if (inner.is<prim::Broadcast>() &&
        operand(inner).type.shape[slice.axis] == inner.type.shape[slice.axis]) {
      return then_broadcast(slice, inner.operands, node);
    }
    const std::int64_t step = slice.length == 1 ? 1 : slice.step;
    if (const auto* first = inner.as<prim::Slice>();
        first && first->axis == slice.axis && first->length != 1) {
      return add(prim::Slice{slice.axis, first->start + slice.start * first->step, slice.length,
                             slice.length == 1 ? 1 : step * first->step},
                 inner.operands);
    }
    // A slice that lies within one part of a padded or joined array reads only that.
    const auto* pad = inner.as<prim::Pad>();
    const auto* concat = inner.as<prim::Concat>();
    if (!(pad && pad->axis == slice.axis) && !(concat && concat->axis == slice.axis))
      return std::nullopt;
    Dim start = pad != nullptr ? slice.start - pad->before : slice.start;
    for (const ValueId part :
         std::span(inner.operands).first(pad != nullptr ? 1 : inner.operands.size())) {
      const Dim size = graph_[part].type.shape[slice.axis];
      const auto inside = [&](const Dim& at) {
        return at.range().min >= 0 && (size - at).range().min > 0;
      };
      if (inside(start) && inside(start + (slice.length - 1) * step)) {
        return add(prim::Slice{slice.axis, start, slice.length, step}, {part});
      }
      start += -size;
    }
    return std::nullopt;
  }

  Result rule(const prim::Pad& /*pad*/, const Node& node) {
    if (is_empty(node.operands[0])) return broadcast_scalar(node.operands[1], node.type.shape);
    return if_unchanged(node);
  }

  Result rule(const prim::Concat& concat, const Node& node) {
    std::vector<ValueId> parts = node.operands;
    std::erase_if(parts, [&](ValueId part) { return is_empty(part); });
    if (parts.size() == 1) return parts[0];
    if (target_.is_gpu()) return join(concat, parts);
    // A list that grows, as in a DenseNet, extends the one before, and so can lie in its memory.
    const auto before = joined_.find({concat.axis, {parts.begin(), parts.end() - 1}});
    const ValueId result =
        join(concat, before != joined_.end() ? std::vector{before->second, parts.back()} : parts);
    return joined_[{concat.axis, parts}] = result;
  }

  ValueId join(const prim::Concat& concat, const std::vector<ValueId>& parts) {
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
    const ValueId terms = node.operands[0];
    const DType dtype = node.type.dtype;
    if (is_empty(terms)) return filled(Scalar::identity(reduce.fn, dtype), node);
    if (const auto same = if_unchanged(node)) return same;
    // Copies of a term are counted, and copies of a result are made afterwards.
    const ValueId distinct = one_copy(terms, axis_range(0, node.type.rank()));
    const bool copies_matter = reduce.fn == Fn::mul || reduce.fn == Fn::bit_xor;
    if (distinct == terms || copies_matter || compute_type(dtype) != dtype) return std::nullopt;
    Dim copies = 1;
    for (const int axis : reduce.axes) {
      if (repeats(terms, axis)) copies *= graph_[terms].type.shape[axis];
    }
    const ValueId result = then_broadcast(reduce, {distinct}, node);
    if (reduce.fn != Fn::add) return result;
    const ValueId count = add(prim::Cast{dtype}, {add(prim::Size{copies}, {})});
    return add(prim::Map{Fn::mul}, {result, broadcast_scalar(count, node.type.shape)});
  }

  Result rule(const prim::Dot& dot, const Node& node) {
    const ValueId left = node.operands[0];
    const ValueId right = node.operands[1];
    if (is_empty(left)) return filled(Scalar{node.type.dtype, 0}, node);
    const int rows = graph_[left].type.rank() - dot.batch - dot.depth;
    const int columns = graph_[right].type.rank() - dot.batch - dot.depth;
    // Stacks of plain matrices keep their form, which attention is known by.
    if (dot.batch > 0 && dot.depth == 1 && rows == 1 && columns == 1) return std::nullopt;

    // Equal rows or columns give equal results.
    const std::vector<ValueId> distinct{
        one_copy(left, axis_range(dot.batch, dot.batch + rows)),
        one_copy(right, axis_range(dot.batch + dot.depth, dot.batch + dot.depth + columns))};
    if (distinct != node.operands) return then_broadcast(dot, distinct, node);

    // A factor that is the same throughout a batch axis leaves it to the rows or columns.
    for (int axis = 0; axis < dot.batch; ++axis) {
      for (const int shared : {1, 0}) {
        if (!repeats(node.operands[shared], axis)) continue;
        std::vector<ValueId> factors = node.operands;
        Shape shape = graph_[factors[shared]].type.shape;
        shape.erase(shape.begin() + axis);
        factors[shared] = add(prim::Reshape{shape}, {one_copy(factors[shared], {axis})});
        factors[1 - shared] =
            moved(factors[1 - shared], axis, dot.batch - 1 + (shared == 1 ? 0 : dot.depth));
        return moved(add(prim::Dot{dot.batch - 1, dot.depth}, factors),
                     dot.batch - 1 + (shared == 1 ? 0 : rows), axis);
      }
    }
    return std::nullopt;
  }

  ValueId moved(ValueId value, int from, int to) {
    Axes order = axis_range(0, graph_[value].type.rank());
    order.erase(order.begin() + from);
    order.insert(order.begin() + to, from);
    return add(prim::Transpose{order}, {value});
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
    if (const auto simpler = of_constants(map.fn, node)) return simpler;
    if (const auto simpler = without_negation(map.fn, node)) return simpler;
    if (map.fn == Fn::select) {
      const auto test = uniform_value(graph_, node.operands[0]);
      if (test || node.operands[1] == node.operands[2])
        return node.operands[test && test->bits != 0 ? 1 : 2];
    }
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

  /// Does arithmetic on constants, and drops a zero term. Only -0 leaves every float sum alone.
  Result of_constants(Fn fn, const Node& node) {
    const DType dtype = graph_[node.operands.back()].type.dtype;
    std::vector<FoldedElement> elements;
    for (int i = 0; i < arity(fn); ++i) {
      const auto element = uniform_value(graph_, node.operands[i]);
      if (!element) continue;
      if (fn == Fn::add && element == Scalar::from_double(dtype, -0.0)) return node.operands[1 - i];
      if (fn == Fn::sub && i == 1 && element->bits == 0) return node.operands[0];
      elements.emplace_back(*element);
    }
    // A kernel would not round a narrow float here.
    if (std::ssize(elements) < arity(fn) || compute_type(dtype) != dtype || is_transcendental(fn) ||
        fn == Fn::fma) {
      return std::nullopt;
    }
    return filled(std::get<Scalar>(fold_function(fn, dtype, elements, graph_.guards())), node);
  }

  Result without_negation(Fn fn, const Node& node) {
    const auto negated = [&](int number) {
      const Node& term = graph_[node.operands[number]];
      return term.is(Fn::neg) ? Result(term.operands[0]) : std::nullopt;
    };
    if (fn == Fn::neg) return negated(0);
    if (fn != Fn::add && fn != Fn::sub) return std::nullopt;
    if (const auto b = negated(1))
      return add(prim::Map{fn == Fn::add ? Fn::sub : Fn::add}, {node.operands[0], *b});
    const auto a = fn == Fn::add ? negated(0) : std::nullopt;
    return a ? Result(add(prim::Map{Fn::sub}, {node.operands[1], *a})) : std::nullopt;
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
  const Target& target_;
  std::vector<std::vector<ValueId>> calls_;
  std::map<std::pair<int, std::vector<ValueId>>, ValueId> joined_;  ///< By axis and parts.
};

}  // namespace

Graph simplify(const Graph& graph, const PassContext& context) {
  Graph out(graph.shared_guards());
  for (const ValueId input : graph.inputs()) {
    out.set_origin(graph[input].origin);
    out.add_input(graph[input].type);
  }
  out.set_origin({});
  for (const ValueId output : Simplifier(out, context.target).add_all(graph, out.inputs()))
    out.add_output(output);
  return out;
}

}  // namespace treadle
