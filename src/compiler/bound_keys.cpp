#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "compiler/attention.h"
#include "compiler/index_maps.h"
#include "compiler/rewrite.h"
#include "ops/ops.h"

namespace treadle {
namespace {

using ops::Array;
using MaybeArray = std::optional<Array>;

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

/// A penalty of this size leaves a key no weight beside one without it, whatever their scores.
double hiding_penalty(DType dtype) { return dtype == DType::f16 ? 6e4 : 5e8; }

std::optional<double> uniform_number(const Graph& graph, ValueId value) {
  const auto element = uniform_value(graph, value);
  return element ? std::optional(element->to_double()) : std::nullopt;
}

bool is_float_cast(const Graph& graph, const Node& node) {
  return node.is<prim::Cast>() && is_float(graph[node.operands[0]].type.dtype);
}

/// Whether `node` scales its first operand, and leaves a penalty one.
bool is_mild_scale(const Graph& graph, const Node& node) {
  if (!node.is(Fn::mul) && !node.is(Fn::div)) return false;
  const double scale = uniform_number(graph, node.operands[1]).value_or(0);
  return scale >= 1.0 / 64 && scale <= 64;
}

/// For each row, the first and the last key that it needs, as i64.
struct KeySpan {
  MaybeArray first;
  MaybeArray last;
};

/// Takes the comparisons of the key's index out of a mask, and solves them for the key.
class Comparisons {
 public:
  explicit Comparisons(const Array& logits)
      : graph_(logits.graph()), keys_(logits.size(-1)), index_(generic_index(logits.shape())) {
    rest_ = without(logits.id(), {index_, {}});
  }

  /// The span of the keys, and the logits within it.
  std::optional<std::pair<KeySpan, Array>> solve(const Array& logits, bool of_softmax) const {
    if (!span_.first && !span_.last) return std::nullopt;
    if (!finite_) return std::pair(span_, Array(graph_, rest_));
    // With a finite penalty, a row that sees no key spreads its weight over all. So it must be
    // plain which rows those are.
    if (!of_softmax || unknown_terms_ > 1) return std::nullopt;
    const Array zero = ops::constant(graph_, Scalar{DType::i64, 0});
    const Array sees = maximum(span_.first.value_or(zero), 0) <=
                       minimum(span_.last.value_or(zero + keys_), keys_ - 1);
    KeySpan span;
    if (span_.first) span.first = where(sees, *span_.first, 0);
    if (span_.last) span.last = where(sees, *span_.last, keys_);
    return std::pair(span, logits);
  }

 private:
  /// The place of a value under the logits: its index there, and the views in between.
  struct Seen {
    Index index;
    std::vector<ValueId> views;
  };
  /// slope * key + offset
  struct Line {
    std::int64_t slope = 0;
    MaybeArray offset;
  };

  /// Masks are a few nodes. This keeps the walk short in any graph.
  bool exhausted() { return ++visits_ > 256; }

  Seen through(ValueId view, Seen at) const {
    at.index = index_in_operand(graph_, graph_[view], at.index);
    at.views.push_back(view);
    return at;
  }

  /// `value` without the hiding of keys outside the span.
  ValueId without(ValueId value, const Seen& at) {
    Node node = graph_[value];
    std::vector<ValueId>& operands = node.operands;
    // A bias of which only zeros are left then goes altogether, as they are negative.
    if (uniform_number(graph_, value) == 0)
      return add_filled(graph_, Scalar::from_double(node.type.dtype, -0.0), node.type.shape);
    if (uniform_value(graph_, value)) return value;
    const int hidden = node.is(Fn::select) ? hidden_side(node) : 0;
    if (exhausted()) {
      unknown_terms_ += 2;
    } else if (is_view(node)) {
      operands[0] = without(operands[0], through(value, at));
    } else if (is_float_cast(graph_, node) || is_mild_scale(graph_, node)) {
      operands[0] = without(operands[0], at);
    } else if (node.is(Fn::add)) {
      for (ValueId& term : operands) term = without(term, at);
    } else if (hidden != 0) {
      const ValueId test = narrowed(operands[0], at, /*shows=*/hidden == 2);
      finite_ = finite_ ||
                (test != operands[0] && uniform_number(graph_, operands[hidden]) != kMinusInfinity);
      operands[0] = test;
      operands[3 - hidden] = without(operands[3 - hidden], at);
    } else {
      ++unknown_terms_;
    }
    return graph_.add(node.primitive, operands);
  }

  /// Which operand of a select is a penalty that hides, or 0.
  int hidden_side(const Node& select) const {
    for (const int side : {2, 1}) {
      if (uniform_number(graph_, select.operands[side]).value_or(0) <=
          -hiding_penalty(select.type.dtype)) {
        return side;
      }
    }
    return 0;
  }

  /// What is left of a `test`, which `shows` a key when it is true or else when it is false.
  ValueId narrowed(ValueId test, const Seen& at, bool shows) {
    Node node = graph_[test];
    std::vector<ValueId>& operands = node.operands;
    if (uniform_number(graph_, test) == (shows ? 1 : 0)) return test;
    if (exhausted()) {
      unknown_terms_ += 2;
    } else if (is_view(node)) {
      operands[0] = narrowed(operands[0], through(test, at), shows);
    } else if (node.is(Fn::bit_not)) {
      operands[0] = narrowed(operands[0], at, !shows);
    } else if (node.is(shows ? Fn::bit_and : Fn::bit_or)) {
      for (ValueId& part : operands) part = narrowed(part, at, shows);
    } else if (node.is(Fn::select) && uniform_number(graph_, operands[2]) == (shows ? 0 : 1)) {
      operands[0] = narrowed(operands[0], at, true);  // A triangle of a boolean matrix.
      operands[1] = narrowed(operands[1], at, shows);
    } else if ((node.is(Fn::less) || node.is(Fn::less_equal)) && bound(node, at, shows)) {
      return add_filled(graph_, Scalar::of(DType::boolean, shows), node.type.shape);
    } else {
      ++unknown_terms_;
    }
    return graph_.add(node.primitive, operands);
  }

  /// Narrows the span to the keys for which `comparison` is `wanted`, if those are a span.
  bool bound(const Node& comparison, const Seen& at, bool wanted) {
    const auto low = line(comparison.operands[wanted ? 0 : 1], at);
    const auto high = line(comparison.operands[wanted ? 1 : 0], at);
    if (!low || !high || std::abs(low->slope - high->slope) != 1) return false;
    const bool upper = low->slope > high->slope;
    Array key = (upper ? sum(*high, *low, -1) : sum(*low, *high, -1))
                    .offset.value_or(ops::constant(graph_, Scalar{DType::i64, 0}));
    if (comparison.is(Fn::less) == wanted) key = key + (upper ? -1 : 1);
    MaybeArray& side = upper ? span_.last : span_.first;
    side = !side ? key : upper ? minimum(*side, key) : maximum(*side, key);
    return true;
  }

  /// a + sign * b. "No limit" is often spelled as the greatest integer, which must not wrap here.
  static Line sum(const Line& a, const Line& b, int sign) {
    constexpr std::int64_t kFar = std::int64_t{1} << 61;
    const auto near = [](const Array& x) { return clip(x, -kFar, kFar); };
    if (!b.offset) return {a.slope + sign * b.slope, a.offset};
    const Array term = sign > 0 ? near(*b.offset) : -near(*b.offset);
    return {a.slope + sign * b.slope, a.offset ? near(*a.offset) + term : term};
  }

  std::optional<Line> line(ValueId value, const Seen& at) {
    const Node node = graph_[value];
    const Dim& key = index_.back();
    if (exhausted() || (node.type.dtype != DType::i32 && node.type.dtype != DType::i64))
      return std::nullopt;
    if (uniform_number(graph_, value) == 0) return Line{};
    if (std::ranges::none_of(at.index, [&](const Dim& place) { return mentions(place, key); }))
      return Line{0, at_first_key(value, at)};
    if (node.is<prim::Iota>()) {
      if (at.index[0] == key) return Line{1};
      if (mentions(at.index[0] - key, key)) return std::nullopt;
      return Line{1, at_first_key(value, at)};
    }
    if (is_view(node)) return line(node.operands[0], through(value, at));
    if (node.is<prim::Cast>()) return line(node.operands[0], at);
    if (!node.is(Fn::add) && !node.is(Fn::sub) && !node.is(Fn::neg)) return std::nullopt;
    const auto a = node.is(Fn::neg) ? Line{} : line(node.operands[0], at);
    const auto b = line(node.operands.back(), at);
    return a && b ? std::optional(sum(*a, *b, node.is(Fn::add) ? 1 : -1)) : std::nullopt;
  }

  Array at_first_key(ValueId value, const Seen& at) {
    for (const ValueId view : at.views | std::views::reverse)
      value = graph_.add(Primitive(graph_[view].primitive), {value});
    return cast(slice(Array(graph_, value), -1, 0, 1), DType::i64);
  }

  Graph& graph_;
  Dim keys_;
  Index index_;
  ValueId rest_;
  KeySpan span_;
  bool finite_ = false;    ///< Whether a comparison hides with less than infinity.
  int unknown_terms_ = 0;  ///< The scores, and whatever else may hide a key.
  int visits_ = 0;
};

/// Finds what logits would be if all scores were 0, with one copy of what heads share.
class SharedBias {
 public:
  explicit SharedBias(Graph& graph) : graph_(graph) {}

  MaybeArray of(ValueId logits) {
    const MaybeArray bias = part(logits);
    return scores_ == 1 ? bias : std::nullopt;
  }

 private:
  MaybeArray shared(ValueId value) const {
    const Node& node = graph_[value];
    return node.is<prim::Broadcast>() ? MaybeArray({graph_, node.operands[0]}) : std::nullopt;
  }

  MaybeArray part(ValueId value) {
    if (MaybeArray small = shared(value)) return small;
    const Node node = graph_[value];
    if (++visits_ > 32) {
      scores_ += 2;
    } else if (node.is<prim::Reshape>() || is_float_cast(graph_, node) ||
               is_mild_scale(graph_, node)) {
      const MaybeArray inner = part(node.operands[0]);
      if (inner && node.is<prim::Reshape>()) ++scores_;
      if (inner && !node.is<prim::Reshape>()) return cast(*inner, node.type.dtype);
    } else if (node.is(Fn::add)) {
      const MaybeArray a = part(node.operands[0]);
      const MaybeArray b = part(node.operands[1]);
      return a && b ? *a + *b : a ? a : b;
    } else if (node.is(Fn::select) && shared(node.operands[0])) {
      const Array zero = ops::constant(graph_, Scalar{node.type.dtype, 0});
      const Array yes = part(node.operands[1]).value_or(zero);
      return where(shared(node.operands[0]).value(), yes, part(node.operands[2]).value_or(zero));
    } else {
      ++scores_;
    }
    return std::nullopt;
  }

  Graph& graph_;
  int scores_ = 0;
  int visits_ = 0;
};

/// The span of the keys that a mask of any content shows, if that is worth a search. A constant
/// mask is searched once, and one that layers share, once for all of them.
std::optional<KeySpan> search_mask(const Array& logits, bool of_softmax) {
  constexpr std::int64_t kFewestSharers = 4;
  Graph& graph = logits.graph();
  const Guards& guards = graph.guards();
  ValueId inner = logits.id();
  while (is_float_cast(graph, graph[inner]) || graph[inner].is<prim::Reshape>())
    inner = graph[inner].operands[0];
  const Dim keys = logits.size(-1);
  const MaybeArray bias = SharedBias(graph).of(inner);
  if (!bias || bias->rank() < 2 || bias->size(-1) != keys ||
      guards.example(logits.count()) < kFewestSharers * guards.example(bias->count())) {
    return std::nullopt;
  }
  // One row of a mask is padding, and as a rule hides little.
  if (bias->size(-2) == 1 ? guards.example(keys) < 1024 : keys.range().max <= 128)
    return std::nullopt;

  const Array wide = widen(*bias);
  const Array hidden = of_softmax
                           ? max(wide, {-1}, ops::kKeepDims) - wide >= hiding_penalty(bias->dtype())
                           : equal(wide, kMinusInfinity);
  const Array key = cast(ops::iota(graph, keys), DType::i32);
  Shape rows = graph[inner].type.shape;
  Shape wanted = logits.shape();
  rows.back() = wanted.back() = 1;
  const auto by_row = [&](const Array& found) {
    return reshape(broadcast_to(cast(found, DType::i64), rows), wanted);
  };
  return KeySpan{by_row(min(where(hidden, keys, key), {-1}, ops::kKeepDims)),
                 by_row(max(where(hidden, -1, key), {-1}, ops::kKeepDims))};
}

std::optional<std::pair<KeySpan, Array>> find_span(const Array& logits, bool of_softmax) {
  if (auto solved = Comparisons(logits).solve(logits, of_softmax)) return solved;
  const auto span = search_mask(logits, of_softmax);
  return span ? std::optional(std::pair(*span, logits)) : std::nullopt;
}

/// The barrier keeps the comparisons from being hoisted, as a mask of the size of the scores.
Array within(const KeySpan& span, const Array& inner, double outside) {
  const Array index = ops::apply(prim::Barrier{}, {ops::iota(inner.graph(), inner.size(-1))});
  const Array key = broadcast_to(along(index, inner.rank() - 1, inner.rank()), inner.shape());
  if (!span.first) return where(key <= span.last.value(), inner, outside);
  const Array after = *span.first <= key;
  return where(span.last ? after & (key <= *span.last) : after, inner, outside);
}

Array bound_logits(const Array& logits) {
  if (find_bounds(logits.graph(), logits.id(), true)) return logits;
  const auto found = find_span(logits, true);
  return found ? within(found->first, found->second, kMinusInfinity) : logits;
}

/// For weights that are multiples of exp(logits - anything).
Array bound_weights(const Array& weights) {
  Graph& graph = weights.graph();
  std::vector<ValueId> way = find_exponential(graph, weights.id());
  if (way.empty() || !graph[graph[way.back()].operands[0]].is(Fn::sub)) return weights;
  way.push_back(graph[way.back()].operands[0]);
  ValueId old = graph[way.back()].operands[0];
  const auto found = find_span({graph, old}, false);
  if (!found) return weights;
  ValueId fresh = found->second.id();
  for (const ValueId step : way | std::views::reverse) {
    Node node = graph[step];
    std::ranges::replace(node.operands, std::exchange(old, step), fresh);
    fresh = graph.add(node.primitive, node.operands);
  }
  return within(found->first, {graph, fresh}, 0);
}

}  // namespace

Graph bound_keys(const Graph& graph, const PassContext& context) {
  if (!context.options.fuse) return graph;
  const std::vector<std::vector<ValueId>> users = users_of(graph);
  // The first operands of these nodes are logits, or else weights.
  std::vector<bool> takes_logits(graph.size());
  std::vector<bool> takes_weights(graph.size());
  for (ValueId value = 0; value < graph.size(); ++value) {
    const Node& node = graph[value];
    if (!may_end_attention(graph, node) || graph[node.operands[0]].type.shape.back() == 1) continue;
    if (const auto softmax = find_softmax(graph, node)) {
      takes_logits[softmax->largest] = takes_logits[softmax->nodes.back()] = true;
    } else {
      // Weights that others read too are stored, and a bounded copy would only add to that.
      takes_weights[value] =
          node.as<prim::Dot>()->batch > 0 &&
          std::ranges::all_of(find_exponential(graph, node.operands[0]),
                              [&](ValueId step) { return users[step].size() == 1; });
    }
  }
  return rewrite(graph, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
    if (takes_logits[old]) operands[0] = bound_logits({out, operands[0]}).id();
    if (takes_weights[old]) operands[0] = bound_weights({out, operands[0]}).id();
    return out.add(graph[old].primitive, std::move(operands));
  });
}

}  // namespace treadle
