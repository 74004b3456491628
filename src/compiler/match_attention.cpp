#include <algorithm>

#include "compiler/fusion.h"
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

  std::optional<AttentionMatch> run() {
    skip_conversions();
    match_.nan_is_zero = skip_nan_guard();
    skip_conversions();
    if (!normalised(Fn::div, Fn::add) || !graph_[at_].is(Fn::exp)) return std::nullopt;
    step(0);
    if (!normalised(Fn::sub, Fn::max)) return std::nullopt;
    match_.logits = at_;
    return match_;
  }

 private:
  void step(int operand) {
    match_.softmax.push_back(at_);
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
    match_.softmax.push_back(node.operands[0]);
    step(2);
    return true;
  }

  /// apply(x, broadcast(reduce(x))) along the last axis.
  bool normalised(Fn apply, Fn combine) {
    const Node& node = graph_[at_];
    if (!node.is(apply) || !graph_[node.operands[1]].is<prim::Broadcast>()) return false;
    const ValueId reduced = graph_[node.operands[1]].operands[0];
    const auto* reduce = graph_[reduced].as<prim::Reduce>();
    if (reduce == nullptr || *reduce != prim::Reduce{combine, {node.type.rank() - 1}} ||
        graph_[reduced].operands[0] != node.operands[0]) {
      return false;
    }
    match_.softmax.insert(match_.softmax.end(), {node.operands[1], reduced});
    step(0);
    return true;
  }

  const Graph& graph_;
  ValueId at_;
  AttentionMatch match_{};
};

/// Whether `position` in `shape` is the element of `scores` that has the same row-major place.
bool lines_up(const Index& position, const Shape& shape, const Shape& scores) {
  const Index generic = generic_index(scores);
  return std::ranges::equal(std::span(shape).last(2), std::span(scores).last(2)) &&
         flatten(position, shape) == flatten(generic, scores);
}

}  // namespace

std::optional<AttentionMatch> match_attention(const Graph& graph, const Fusion& fusion,
                                              const std::vector<std::vector<ValueId>>& users,
                                              ValueId product, const Target& target) {
  const Node& node = graph[product];
  if (!is_matrix_product(graph, node)) return std::nullopt;
  // A tile of one column stands for a value of each row, and cannot gather a product.
  const std::int64_t width = node.type.shape.back().constant().value_or(0);
  if (width < 2 || width > kWidestHead) return std::nullopt;
  // The smallest blocks have 16 keys. Their values lie beside some 100 columns of other tiles.
  const std::int64_t least_bytes = 16 * (width + 100) * std::max(byte_width(node.type.dtype), 4);
  if (target.is_gpu() && least_bytes > target.workgroup_bytes) return std::nullopt;
  auto match = SoftmaxWalk(graph, node.operands[0]).run();
  if (!match) return std::nullopt;

  const Membership& logits = fusion.membership[match->logits];
  const int softmax_group = fusion.membership[match->softmax.back()].group;
  if (logits.group == Membership::kNone || softmax_group == Membership::kNone) return std::nullopt;
  const Group& scoring = fusion.groups[logits.group];
  match->scores = scoring.anchor;
  if (scoring.attention || !is_float(graph[scoring.anchor].type.dtype) ||
      !is_matrix_product(graph, graph[scoring.anchor]) ||
      !lines_up(logits.position, graph[match->logits].type.shape,
                graph[scoring.anchor].type.shape) ||
      !std::ranges::is_permutation(fusion.groups[softmax_group].members, match->softmax)) {
    return std::nullopt;
  }

  // Nothing else may need what is never going to be stored.
  const auto is_inside = [&](ValueId value) {
    const int group = fusion.membership[value].group;
    return group == logits.group || group == softmax_group;
  };
  const auto is_private = [&](ValueId value) {
    return std::ranges::count(graph.outputs(), value) == 0 &&
           std::ranges::all_of(users[value],
                               [&](ValueId v) { return v == product || is_inside(v); });
  };
  if (is_inside(node.operands[1]) || !std::ranges::all_of(scoring.members, is_private) ||
      !std::ranges::all_of(match->softmax, is_private)) {
    return std::nullopt;
  }
  return match;
}

}  // namespace treadle
