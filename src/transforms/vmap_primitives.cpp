#include "ops/ops.h"
#include "transforms/support.h"
#include "transforms/vmap.h"

namespace treadle::transforms {
namespace {

/// The same axes of an array that has a new first one.
Axes shifted(Axes axes) {
  for (int& axis : axes) axis += axis == prim::kIndexed ? 0 : 1;
  return axes;
}

/// One overload for each primitive.
struct BatchRules {
  const Batch& in;
  const Dim& size;

  const Array& x() const { return in[0].array; }
  Arrays spread_from(std::size_t first) const {
    Arrays arrays;
    for (const Batched& operand : from(in, first)) arrays.push_back(spread(operand, size));
    return arrays;
  }
  Array on_all(Primitive primitive) const {
    return ops::apply(std::move(primitive), spread_from(0));
  }

  /// Those that work along one axis, or on each element.
  template <class P>
  Array operator()(P p) const {
    if constexpr (requires { p.axis; }) ++p.axis;
    return on_all(std::move(p));
  }

  Array operator()(const prim::Reshape& p) const {
    return ops::reshape(x(), joined(Shape{size}, p.shape));
  }
  Array operator()(const prim::Broadcast& p) const {
    return on_all(prim::Broadcast{joined(Shape{size}, p.shape)});
  }
  Array operator()(const prim::Transpose& p) const {
    return ops::transpose(x(), joined(Axes{0}, shifted(p.order)));
  }
  Array operator()(const prim::Reduce& p) const {
    return on_all(prim::Reduce{p.fn, shifted(p.axes)});
  }
  Array operator()(const prim::Mix& p) const {
    return move_axis(ops::apply(p, {move_axis(x(), 0, -1)}), -1, 0);
  }

  Array operator()(const prim::Pad& p) const {
    const int axis = p.axis + 1;
    const Array data = spread(in[0], size);
    if (!in[1].batched) return pad(data, axis, p.before, p.after, in[1].array);
    const auto filler = [&](const Dim& length) {
      Shape shape = data.shape();
      shape[axis] = length;
      return broadcast_to(along(in[1].array, 0, data.rank()), shape);
    };
    return ops::concatenate({filler(p.before), data, filler(p.after)}, axis);
  }

  Array operator()(const prim::Gather& p) const {
    const Axes follows = joined(in[0].batched ? Axes{0} : Axes{}, shifted(p.follows));
    return ops::apply(prim::Gather{follows}, joined(Arrays{x()}, spread_from(1)));
  }
  Array operator()(prim::Scatter p) const {
    p.follows = joined(Axes{0}, shifted(p.follows));
    return on_all(std::move(p));
  }

  /// A factor that the examples share is not repeated: they become rows or columns of the other.
  Array operator()(const prim::Dot& p) const {
    const Array& left = in[0].array;
    const Array& right = in[1].array;
    if (in[0].batched && in[1].batched) return dot(left, right, p.batch + 1, p.depth);
    if (in[0].batched) {
      return move_axis(dot(move_axis(left, 0, p.batch), right, p.batch, p.depth), p.batch, 0);
    }
    const int rows = left.rank() - p.batch - p.depth;
    if (right.rank() == 1 + p.batch + p.depth) {
      // Vectors become rows, so that the result lies in the order in which it is read.
      const Axes order = joined(axis_range(0, p.batch), axis_range(p.batch + rows, left.rank()),
                                axis_range(p.batch, p.batch + rows));
      return BatchRules{{in[1], {ops::transpose(left, order)}}, size}(p);
    }
    return move_axis(dot(left, move_axis(right, 0, p.batch + p.depth), p.batch, p.depth),
                     p.batch + rows, 0);
  }
};

}  // namespace

Array batch_primitive(const Node& node, const Batch& operands, const Dim& size) {
  return std::visit(BatchRules{operands, size}, node.primitive);
}

}  // namespace treadle::transforms
