#include "compiler/shape_products.h"

#include <algorithm>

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

/// The product that also sums over `axes`, some of its batch axes, which stay with size 1.
Array deepened(const prim::Dot& dot, const Array& left, const Array& right, const Axes& axes) {
  Axes batch = axis_range(0, dot.batch);
  std::erase_if(batch, [&](int axis) { return std::ranges::count(axes, axis) != 0; });
  const int depth = left.rank() - dot.depth;
  const Array a = transpose(
      left, joined(batch, axis_range(dot.batch, depth), axes, axis_range(depth, left.rank())));
  const Array b = transpose(right, joined(batch, axes, axis_range(dot.batch, right.rank())));
  const auto summed = static_cast<int>(axes.size());
  return expand_dims(ops::dot(a, b, dot.batch - summed, dot.depth + summed), axes);
}

class ProductShaper {
 public:
  explicit ProductShaper(const Graph& graph)
      : graph_(graph), users_(users_of(graph)), renamed_(graph.size()) {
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
      if (const auto* dot = node.as<prim::Dot>(); dot && depth_of(node) == 1) {
        return multiplied(*dot, {out, operands[0]}, {out, operands[1]}, node.type.shape).id();
      }
      return out.add(node.primitive, std::move(operands));
    });
  }

 private:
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
    const Array total = deepened(*dot, {out, renamed_[terms][0]}, {out, renamed_[terms][1]}, axes);
    return order != nullptr ? transpose(total, *order) : total;
  }

  const Graph& graph_;
  std::vector<std::vector<ValueId>> users_;
  std::vector<std::vector<ValueId>> renamed_;  ///< The operands of each node, in the new graph.
};

}  // namespace

Graph shape_products(const Graph& graph, const PassContext& /*context*/) {
  return ProductShaper(graph).run();
}

}  // namespace treadle
