#include <algorithm>
#include <limits>
#include <set>

#include "compiler/attention.h"
#include "compiler/index_maps.h"
#include "compiler/rewrite.h"

namespace treadle {
namespace {

/// Wider values do not fit in a GPU's registers, and gain little from fusion.
constexpr std::int64_t kWidestHead = 256;

/// Whether `node` multiplies stacks of plain matrices.
bool is_matrix_product(const Graph& graph, const Node& node) {
  const auto* dot = node.as<prim::Dot>();
  return dot != nullptr && dot->depth == 1 && is_float(node.type.dtype) &&
         std::ranges::all_of(node.operands, [&](ValueId factor) {
           return graph[factor].type.rank() == dot->batch + 2;
         });
}

/// Walks back from the weights of attention to its logits, noting the nodes on the way.
class SoftmaxWalk {
 public:
  SoftmaxWalk(const Graph& graph, ValueId weights) : graph_(graph), at_(weights) {}

  std::optional<Softmax> run() {
    skip_conversions();
    match_.nan_is_zero = skip_nan_guard();
    skip_conversions();
    if (!normalised(Fn::div, Fn::add, match_.total) || !graph_[at_].is(Fn::exp))
      return std::nullopt;
    step(0);
    if (!normalised(Fn::sub, Fn::max, match_.largest)) return std::nullopt;
    match_.logits = at_;
    return match_;
  }

 private:
  void step(int operand) {
    match_.nodes.push_back(at_);
    at_ = graph_[at_].operands[operand];
  }

  /// Casts between floats, and reshapes that only regroup the batch.
  void skip_conversions() {
    while (graph_[at_].is<prim::Cast, prim::Reshape>()) {
      const TensorType& from = graph_[graph_[at_].operands[0]].type;
      const std::span<const Dim> to = graph_[at_].type.shape;
      if (!is_float(from.dtype) || from.rank() < 2 ||
          !std::ranges::equal(std::span(from.shape).last(2), to.last(2))) {
        return;
      }
      step(0);
    }
  }

  /// select(x != x, 0, x)
  bool skip_nan_guard() {
    const Node& node = graph_[at_];
    if (!node.is(Fn::select)) return false;
    const Node& test = graph_[node.operands[0]];
    if (!test.is(Fn::not_equal) || test.operands != std::vector(2, node.operands[2]) ||
        uniform_value(graph_, node.operands[1]) != Scalar{node.type.dtype, 0}) {
      return false;
    }
    match_.nodes.push_back(node.operands[0]);
    step(2);
    return true;
  }

  /// apply(x, broadcast(reduce(x))) along the last axis.
  bool normalised(Fn apply, Fn combine, ValueId& reduced) {
    const Node& node = graph_[at_];
    if (!node.is(apply) || !graph_[node.operands[1]].is<prim::Broadcast>()) return false;
    reduced = graph_[node.operands[1]].operands[0];
    const auto* reduce = graph_[reduced].as<prim::Reduce>();
    if (reduce == nullptr || *reduce != prim::Reduce{combine, {node.type.rank() - 1}} ||
        graph_[reduced].operands[0] != node.operands[0]) {
      return false;
    }
    match_.nodes.insert(match_.nodes.end(), {node.operands[1], reduced});
    step(0);
    return true;
  }

  const Graph& graph_;
  ValueId at_;
  Softmax match_{};
};

/// Whether `position` in `shape` is the element of `scores` that has the same row-major place.
bool lines_up(const Index& position, const Shape& shape, const Shape& scores) {
  const Index generic = generic_index(scores);
  return std::ranges::equal(std::span(shape).last(2), std::span(scores).last(2)) &&
         flatten(position, shape) == flatten(generic, scores);
}

ValueId unbroadcast(const Graph& graph, ValueId value) {
  return graph[value].is<prim::Broadcast>() ? graph[value].operands[0] : value;
}

/// Whether `value` counts along its last axis, in the way that `bound_keys` spells that.
bool is_key_index(const Graph& graph, ValueId value) {
  const ValueId row = unbroadcast(graph, value);
  const Node& barrier = graph[reshaped(graph, row)];
  return barrier.is<prim::Barrier>() && graph[barrier.operands[0]].is<prim::Iota>() &&
         barrier.type.shape[0] == graph[row].type.shape.back();
}

/// Notes the bounds that `test` compares the key with. Tells whether it does nothing else.
bool read_bounds(const Graph& graph, ValueId test, KeyBounds& bounds, bool may_be_both = true) {
  const Node& node = graph[unbroadcast(graph, test)];
  if (node.is(Fn::bit_and)) {
    return may_be_both && read_bounds(graph, node.operands[0], bounds, false) &&
           read_bounds(graph, node.operands[1], bounds, false);
  }
  if (!node.is(Fn::less_equal)) return false;
  const int key = is_key_index(graph, node.operands[0]) ? 0 : 1;
  const ValueId other = unbroadcast(graph, node.operands[1 - key]);
  std::optional<ValueId>& bound = key == 0 ? bounds.last : bounds.first;
  if (bound || !is_key_index(graph, node.operands[key]) || graph[other].type.shape.back() != 1)
    return false;
  bound = other;
  return true;
}

/// Decides whether the groups before a product can dissolve into its own.
class AttentionMatcher {
 public:
  AttentionMatcher(const Graph& graph, const Fusion& fusion,
                   const std::vector<std::vector<ValueId>>& users, ValueId product)
      : graph_(graph), fusion_(fusion), users_(users), product_(product) {}

  std::optional<AttentionMatch> run() {
    const Node& node = graph_[product_];
    match_.softmax = find_softmax(graph_, node);
    match_.weighed = match_.softmax ? match_.softmax->logits : node.operands[0];
    match_.bounds = find_bounds(graph_, match_.weighed, match_.softmax.has_value());
    if (match_.bounds) {
      match_.weighed = match_.bounds->inner;
      inside_.insert(match_.bounds->select);
    }
    const bool found = take_scores(match_.weighed) &&
                       (match_.softmax ? take_softmax(*match_.softmax) : take_exponential());
    // Nothing else may need what is never going to be stored.
    const auto is_private = [&](ValueId value) {
      return std::ranges::count(graph_.outputs(), value) == 0 &&
             std::ranges::all_of(users_[value], [&](ValueId user) {
               return user == product_ || inside_.contains(user) || statistics_.contains(user);
             });
    };
    const bool fuses =
        found && !inside_.contains(node.operands[1]) && std::ranges::all_of(inside_, is_private);
    return fuses ? std::optional(match_) : std::nullopt;
  }

 private:
  int group_of(ValueId value) const { return fusion_.membership[value].group; }

  /// Takes the product from which `value` follows element by element.
  bool take_scores(ValueId value) {
    if (group_of(value) == Membership::kNone) return false;
    const Group& group = fusion_.groups[group_of(value)];
    const Node& scores = graph_[group.anchor];
    if (group.attention || !is_matrix_product(graph_, scores) ||
        compute_type(scores.type.dtype) != compute_type(graph_[product_].type.dtype) ||
        !lines_up(fusion_.membership[value].position, graph_[value].type.shape,
                  scores.type.shape)) {
      return false;
    }
    match_.scores.insert(match_.scores.begin(), group.anchor);
    inside_.insert(group.members.begin(), group.members.end());
    return true;
  }

  /// What follows from a row's maximum and sum alone may be stored, for those who come later.
  bool take_softmax(const Softmax& softmax) {
    const int group = group_of(softmax.largest);
    const auto is_member = [&](ValueId value) { return group_of(value) == group; };
    if (!std::ranges::all_of(softmax.nodes, is_member)) return false;
    for (const ValueId member : fusion_.groups[group].members) {
      const bool statistic = fusion_.membership[member].reduced;
      const bool own = std::ranges::count(softmax.nodes, member) != 0;
      const auto can_wait = [&](ValueId user) { return user > product_ || is_member(user); };
      if (!own && (!statistic || is_anchor(graph_[member]))) return false;
      if (statistic && !std::ranges::all_of(users_[member], can_wait)) return false;
      (statistic ? statistics_ : inside_).insert(member);
    }
    return true;
  }

  /// The exponential may follow from other scores than the rest of the weights.
  bool take_exponential() {
    const std::vector<ValueId> way = find_exponential(graph_, match_.weighed);
    if (way.empty() || graph_[product_].as<prim::Dot>()->batch == 0) return false;
    if (!inside_.contains(way.back()) && !take_scores(way.back())) return false;
    // Each member is then read at one place, which the second scores also have.
    const Shape& shape = graph_[match_.weighed].type.shape;
    const auto is_in_place = [&](ValueId value) {
      return graph_[value].type.shape == shape && !is_view(graph_[value]);
    };
    const auto is_shallow = [&](ValueId scores) {
      const std::vector<ValueId>& factors = graph_[scores].operands;
      return graph_[factors[0]].type.shape.back().range().max <= kWidestHead &&
             !inside_.contains(factors[0]) && !inside_.contains(factors[1]);
    };
    return std::ranges::all_of(inside_, is_in_place) &&
           std::ranges::all_of(match_.scores, is_shallow);
  }

  const Graph& graph_;
  const Fusion& fusion_;
  const std::vector<std::vector<ValueId>>& users_;
  ValueId product_;
  AttentionMatch match_{};
  std::set<ValueId> inside_;
  std::set<ValueId> statistics_;
};

std::vector<ValueId> exponential_within(const Graph& graph, ValueId value, int depth) {
  const Node& node = graph[value];
  if (node.is(Fn::exp)) return {value};
  if (depth == 0 || !is_float(node.type.dtype) || (!node.is<prim::Cast>() && !node.is(Fn::mul)))
    return {};
  for (const ValueId operand : node.operands) {
    std::vector<ValueId> way = exponential_within(graph, operand, depth - 1);
    if (way.empty()) continue;
    way.insert(way.begin(), value);
    return way;
  }
  return {};
}

}  // namespace

bool may_end_attention(const Graph& graph, const Node& node) {
  if (!is_matrix_product(graph, node)) return false;
  // A tile of one column stands for a value of each row, and cannot gather a product.
  const std::int64_t width = node.type.shape.back().constant().value_or(0);
  return width >= 2 && width <= kWidestHead;
}

std::optional<Softmax> find_softmax(const Graph& graph, const Node& product) {
  return SoftmaxWalk(graph, product.operands[0]).run();
}

std::vector<ValueId> find_exponential(const Graph& graph, ValueId weights) {
  constexpr int kDeepest = 5;
  return exponential_within(graph, weights, kDeepest);
}

std::optional<KeyBounds> find_bounds(const Graph& graph, ValueId value, bool of_logits) {
  const Node& node = graph[value];
  const double nothing = of_logits ? -std::numeric_limits<double>::infinity() : 0;
  if (!node.is(Fn::select) ||
      uniform_value(graph, node.operands[2]) != Scalar::from_double(node.type.dtype, nothing)) {
    return std::nullopt;
  }
  KeyBounds bounds{value, node.operands[1]};
  return read_bounds(graph, node.operands[0], bounds) ? std::optional(bounds) : std::nullopt;
}

// That takes five products in place of eight, and a CPU's cache holds a head's worth of them.
bool shares_weights(const Graph& graph, ValueId weights, const Target& target) {
  constexpr std::int64_t kMostWeights = std::int64_t{384} * 384;
  const Dim count = product(std::span(graph[weights].type.shape).last(2));
  return !target.is_gpu() && graph.guards().less(count, kMostWeights + 1);
}

std::optional<AttentionMatch> match_attention(const Graph& graph, const Fusion& fusion,
                                              const std::vector<std::vector<ValueId>>& users,
                                              ValueId product, const Target& target) {
  const Node& node = graph[product];
  if (!may_end_attention(graph, node)) return std::nullopt;
  auto match = AttentionMatcher(graph, fusion, users, product).run();
  if (!match || !target.is_gpu()) return match;
  // The smallest blocks have 16 keys. Their values lie beside 100 columns or so for each scores.
  const std::int64_t columns = node.type.shape.back().value() + 100 * std::ssize(match->scores);
  const bool fits =
      16 * columns * std::max(byte_width(node.type.dtype), 4) <= target.workgroup_bytes;
  return fits ? match : std::nullopt;
}

}  // namespace treadle
