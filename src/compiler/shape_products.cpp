#include <algorithm>

#include "compiler/attention.h"
#include "compiler/passes.h"
#include "compiler/rewrite.h"
#include "ops/ops.h"
#include "transforms/support.h"

namespace treadle {
namespace {

using ops::Array;
using transforms::joined;

/// A product with one term in each sum, as a multiplication that can fuse with its readers.
Array multiplied(const prim::Dot& dot, const Array& left, const Array& right, const Shape& shape) {
  const std::size_t columns = left.rank() - dot.depth;  // Where they begin in the result.
  Shape down = shape;
  Shape across = shape;
  for (std::size_t axis = dot.batch; axis < shape.size(); ++axis)
    (axis < columns ? across : down)[axis] = 1;
  return reshape(left, down) * reshape(right, across);
}

/// Into how many parts to cut the first summed axis of a product. A weight's gradient has few
/// results and very long sums, which would leave most cores idle. A CPU also keeps in its cache all
/// that belongs to one step along that axis.
std::int64_t choose_parts(const prim::Dot& dot, const Array& left, const Array& right,
                          const Target& target) {
  constexpr std::int64_t kTile = 64;
  constexpr std::int64_t kShortest = 1024;
  const auto count = [](const Array& x, int begin, int end) {
    return x.guards().example(product(transforms::part(x.shape(), begin, end)));
  };
  const int columns = dot.batch + dot.depth;
  const std::int64_t depth = count(right, dot.batch, columns);
  const std::int64_t first = count(right, dot.batch, dot.batch + 1);
  // A GPU's clusters share all but the longest sums, and a vendor library takes the plain ones.
  const bool plain = dot.depth == 1 && target.has_library != nullptr;
  if (target.is_gpu() && dot.batch == 0 && (plain || depth < 16 * kShortest)) return 0;
  if (depth / first > kShortest && (first == 1 || !target.is_gpu())) return first;
  const Dim tiles = count(left, 0, dot.batch) *
                    ceil_div(count(left, dot.batch, left.rank() - dot.depth), kTile) *
                    ceil_div(count(right, columns, right.rank()), kTile);
  std::int64_t parts = std::min({2 * target.cores / tiles.value(), depth / kShortest, first});
  if (parts == first) return parts;
  const std::int64_t divisor = right.size(dot.batch).divisor();
  while (parts > 1 && divisor % parts != 0) --parts;
  return parts > 1 ? parts : 0;
}

/// The product as a sum of shorter ones, if that is faster.
Array in_parts(const prim::Dot& dot, const Array& left, const Array& right, const Target& target) {
  const std::int64_t parts = choose_parts(dot, left, right, target);
  const int axis = left.rank() - dot.depth;
  const Dim size = right.size(dot.batch);
  const bool whole = parts == left.guards().example(size);
  if (parts == 0 || (whole && dot.depth == 1)) return ops::apply(dot, {left, right});
  const Shape sizes = whole ? Shape{size} : Shape{parts, size / parts};
  const prim::Dot shorter{dot.batch + 1, dot.depth - (whole ? 1 : 0)};
  const Array a = move_axis(split_axis(left, axis, sizes), axis, dot.batch);
  const Array b = split_axis(right, dot.batch, sizes);
  return sum(whole ? in_parts(shorter, a, b, target) : ops::apply(shorter, {a, b}), {dot.batch});
}

/// A CPU reads a left factor along its depth, once for each panel of columns. If there are many, a
/// transposed one is worth copying first. The barrier keeps that out of the kernel that made it.
Array along_depth(const prim::Dot& dot, const Array& left, const Array& right) {
  constexpr std::int64_t kFewest = 256;
  Graph& graph = left.graph();
  const Node node = graph[left.id()];
  const auto* turned = node.as<prim::Transpose>();
  const Dim columns = product(transforms::from(right.shape(), dot.batch + dot.depth));
  if (turned == nullptr || is_view(graph[node.operands[0]]) ||
      graph.guards().example(columns) < kFewest ||
      std::ranges::max(transforms::from(turned->order, left.rank() - dot.depth)) ==
          left.rank() - 1) {
    return left;
  }
  const Array source = ops::apply(prim::Barrier{}, {{graph, node.operands[0]}});
  return ops::apply(prim::Stored{}, {ops::apply(*turned, {source})});
}

class ProductShaper {
 public:
  ProductShaper(const Graph& graph, const PassContext& context)
      : graph_(graph),
        target_(context.target),
        fixed_(find_fixed(graph, context.invariant)),
        users_(users_of(graph)),
        renamed_(graph.size()) {
    for (const ValueId output : graph.outputs()) users_[output].push_back(output);
  }

  Graph run() {
    return rewrite(graph_, [&](Graph& out, ValueId old, std::vector<ValueId> operands) {
      const Node& node = graph_[old];
      renamed_[old] = operands;
      if (const auto* reduce = node.as<prim::Reduce>(); reduce && reduce->fn == Fn::add) {
        if (const auto total = sum_of_products(out, node.operands[0], reduce->axes))
          return total->id();
      }
      const auto* dot = node.as<prim::Dot>();
      if (dot == nullptr) return out.add(node.primitive, std::move(operands));
      const Array left(out, operands[0]);
      const Array right(out, operands[1]);
      if (depth_of(node) == 1) return multiplied(*dot, left, right, node.type.shape).id();
      // Weights are packed for the whole product, and attention is known by its form.
      const bool stays = fixed_[node.operands[1]] || (dot->batch > 0 && dot->depth == 1);
      return (stays ? ops::apply(*dot, {left, right}) : product_of(*dot, left, right)).id();
    });
  }

 private:
  /// Partial sums of narrow floats would be rounded.
  Array product_of(const prim::Dot& dot, const Array& left, const Array& right) const {
    if (compute_type(left.dtype()) != left.dtype() || left.count() == 0 || right.count() == 0)
      return ops::apply(dot, {left, right});
    return in_parts(dot, target_.is_gpu() ? left : along_depth(dot, left, right), right, target_);
  }

  /// The product that also sums over `axes`, some of its batch axes, which stay with size 1.
  Array deepened(const prim::Dot& dot, const Array& left, const Array& right,
                 const Axes& axes) const {
    Axes batch = axis_range(0, dot.batch);
    std::erase_if(batch, [&](int axis) { return std::ranges::count(axes, axis) != 0; });
    const int depth = left.rank() - dot.depth;
    const Array a = transpose(
        left, joined(batch, axis_range(dot.batch, depth), axes, axis_range(depth, left.rank())));
    const Array b = transpose(right, joined(batch, axes, axis_range(dot.batch, right.rank())));
    const auto summed = static_cast<int>(axes.size());
    return expand_dims(product_of({dot.batch - summed, dot.depth + summed}, a, b), axes);
  }

  Dim depth_of(const Node& node) const {
    return product(
        std::span(graph_[node.operands[0]].type.shape).last(node.as<prim::Dot>()->depth));
  }

  /// The sum of `terms` along `axes` as one product, if they are a batch of products that nothing
  /// else reads. The mean of gradients for each example has this form.
  std::optional<Array> sum_of_products(Graph& out, ValueId terms, Axes axes) const {
    const Axes* order = nullptr;
    if (const auto* turned = graph_[terms].as<prim::Transpose>();
        turned && users_[terms].size() == 1) {
      order = &turned->order;
      for (int& axis : axes) axis = turned->order[axis];
      terms = graph_[terms].operands[0];
    }
    const auto* dot = graph_[terms].as<prim::Dot>();
    if (dot == nullptr || users_[terms].size() != 1 || axes.empty() ||
        std::ranges::max(axes) >= dot->batch) {
      return std::nullopt;
    }
    // A gradient of attention by shared keys keeps the form by which it is known.
    if (may_end_attention(graph_, graph_[terms]) &&
        !find_exponential(graph_, graph_[terms].operands[0]).empty()) {
      return std::nullopt;
    }
    const Array total = deepened(*dot, {out, renamed_[terms][0]}, {out, renamed_[terms][1]}, axes);
    return order != nullptr ? transpose(total, *order) : total;
  }

  const Graph& graph_;
  const Target& target_;
  std::vector<bool> fixed_;
  std::vector<std::vector<ValueId>> users_;
  std::vector<std::vector<ValueId>> renamed_;  ///< The operands of each node, in the new graph.
};

}  // namespace

Graph shape_products(const Graph& graph, const PassContext& context) {
  return ProductShaper(graph, context).run();
}

}  // namespace treadle
