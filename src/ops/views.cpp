#include "ops/views.h"

#include <algorithm>

#include "base/error.h"

namespace treadle::ops {
namespace {

Shape with_rank(Shape shape, std::size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

Dim broadcast_sizes(const Dim& a, const Dim& b, Guards& guards) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  // Only the question that the example answers with yes is asked, so no guard excludes a size.
  if (guards.example(a) == guards.example(b)) return guards.equal(a, b) && b.is_constant() ? b : a;
  if (guards.example(a) == 1 && guards.equal(a, 1)) return b;
  return guards.equal(b, 1) ? a : Dim(-1);
}

}  // namespace

Array reshape(const Array& x, Shape shape) {
  return x.shape() == shape ? x : ops::apply(prim::Reshape{std::move(shape)}, {x});
}

Array merge_axes(const Array& x, int begin, int end) {
  if (begin < 0 || begin > end || end > x.rank()) {
    fail(ErrorKind::argument, x.type(), " has no axes from ", begin, " up to ", end);
  }
  Shape shape = x.shape();
  const Dim merged = product(std::span(shape).subspan(begin, end - begin));
  shape.insert(shape.erase(shape.begin() + begin, shape.begin() + end), merged);
  return reshape(x, shape);
}

Array split_axis(const Array& x, int axis, const Shape& sizes) {
  Shape shape = x.shape();
  const auto place = shape.erase(shape.begin() + normalize_axis(axis, x.rank()));
  shape.insert(place, sizes.begin(), sizes.end());
  return reshape(x, shape);
}

Array squeeze(const Array& x, const Axes& axes) {
  const Axes dropped = normalize_axes(axes, x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(dropped, axis) == 0) {
      shape.push_back(x.size(axis));
    } else if (!x.guards().equal(x.size(axis), 1)) {
      fail(ErrorKind::argument, "cannot squeeze axis ", axis, " of ", x.type(),
           ": its size is not 1");
    }
  }
  return reshape(x, shape);
}

Array expand_dims(const Array& x, const Axes& axes) {
  Axes added = normalize_axes(axes, x.rank() + static_cast<int>(axes.size()));
  std::ranges::sort(added);
  Shape shape = x.shape();
  for (const int axis : added) shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Array along(const Array& vector, int axis, int rank) {
  Shape shape(rank, 1);
  shape[normalize_axis(axis, rank)] = vector.count();
  return reshape(vector, shape);
}

Array transpose(const Array& x, const Axes& order) {
  Axes axes = normalize_axes(order, x.rank());
  return axes == axis_range(0, x.rank()) ? x : ops::apply(prim::Transpose{std::move(axes)}, {x});
}

Array move_axis(const Array& x, int from, int to) {
  from = normalize_axis(from, x.rank());
  Axes order = axis_range(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + normalize_axis(to, x.rank()), from);
  return transpose(x, order);
}

Array swap_axes(const Array& x, int a, int b) {
  Axes order = axis_range(0, x.rank());
  std::swap(order[normalize_axis(a, x.rank())], order[normalize_axis(b, x.rank())]);
  return transpose(x, order);
}

Shape broadcast_shapes(const Shape& a, const Shape& b, Guards& guards) {
  if (a.size() < b.size()) return broadcast_shapes(b, a, guards);
  Shape shape = a;
  const std::size_t lead = a.size() - b.size();
  for (std::size_t axis = 0; axis < b.size(); ++axis) {
    shape[lead + axis] = broadcast_sizes(a[lead + axis], b[axis], guards);
    if (shape[lead + axis] == -1) {
      fail(ErrorKind::argument, "shapes ", guards.example(a), " and ", guards.example(b),
           " do not broadcast together");
    }
  }
  return shape;
}

Array broadcast_to(const Array& x, const Shape& shape) {
  const Shape own = x.shape();
  if (own == shape) return x;
  Guards& guards = x.guards();
  const auto refuse = [&] {
    fail(ErrorKind::argument, "shape ", guards.example(own), " does not broadcast to ",
         guards.example(shape));
  };
  if (own.size() > shape.size()) refuse();
  // Spell each size as the target does, or as a plain 1.
  Shape spelled = with_rank(own, shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (spelled[axis] == 1 || spelled[axis] == shape[axis]) continue;
    const bool repeats = guards.example(spelled[axis]) != guards.example(shape[axis]);
    const Dim wanted = repeats ? 1 : shape[axis];
    if (!guards.equal(spelled[axis], wanted)) refuse();
    spelled[axis] = wanted;
  }
  const Array aligned = reshape(x, spelled);
  return spelled == shape ? aligned : ops::apply(prim::Broadcast{shape}, {aligned});
}

Array tile(const Array& x, const Shape& counts) {
  if (std::ssize(counts) != x.rank()) {
    fail(ErrorKind::argument, "tiling ", x.type(), " needs a count for each axis, not ", counts);
  }
  Array result = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (counts[axis] == 1) continue;
    result = merge_axes(repeat(expand_dims(result, {axis}), axis, counts[axis]), axis, axis + 2);
  }
  return result;
}

Array repeat(const Array& x, int axis, const Dim& count) {
  if (count == 1) return x;
  axis = normalize_axis(axis, x.rank());
  const bool single = x.size(axis) == 1;
  const Array opened = single ? x : expand_dims(x, {axis + 1});
  Shape shape = opened.shape();
  shape[single ? axis : axis + 1] = count;
  const Array repeated = broadcast_to(opened, shape);
  return single ? repeated : merge_axes(repeated, axis, axis + 2);
}

Array slice(const Array& x, int axis, const Dim& start, const Dim& length, std::int64_t step) {
  axis = normalize_axis(axis, x.rank());
  if (start == 0 && length == x.size(axis) && step == 1) return x;
  if (length == 0) return ops::apply(prim::Slice{axis, 0, 0, 1}, {x});
  return ops::apply(prim::Slice{axis, start, length, length == 1 ? 1 : step}, {x});
}

Array pick(const Array& x, int axis, const Dim& position) {
  Guards& guards = x.guards();
  const Dim size = x.size(axis);
  const Dim start = guards.less(position, 0) ? position + size : position;
  if (guards.less(start, 0) || !guards.less(start, size)) {
    fail(ErrorKind::argument, "index ", guards.example(position),
         " is out of range for an axis of size ", guards.example(size));
  }
  return squeeze(slice(x, axis, start, 1), {axis});
}

Array flip(const Array& x, int axis) { return slice(x, axis, x.size(axis) - 1, x.size(axis), -1); }

Array concatenate(const Arrays& parts, int axis) {
  if (parts.empty()) fail(ErrorKind::argument, "there is nothing to concatenate");
  axis = normalize_axis(axis, parts[0].rank());
  return parts.size() == 1 ? parts[0] : ops::apply(prim::Concat{axis}, parts);
}

Array stack(const Arrays& parts, int axis) {
  Arrays opened;
  for (const Array& part : parts) opened.push_back(expand_dims(part, {axis}));
  return concatenate(opened, axis);
}

Array pad(const Array& x, int axis, const Dim& before, const Dim& after, const Operand& value) {
  axis = normalize_axis(axis, x.rank());
  const Dim added_before = x.guards().max(before, 0);
  const Dim added_after = x.guards().max(after, 0);
  Array padded = x;
  if (added_before != 0 || added_after != 0) {
    padded =
        ops::apply(prim::Pad{axis, added_before, added_after}, {x, value.in(x.graph(), x.dtype())});
  }
  return slice(padded, axis, added_before - before, before + x.size(axis) + after);
}

Array dilate(const Array& x, int axis, std::int64_t gap, const Operand& value) {
  axis = normalize_axis(axis, x.rank());
  if (gap < 0) fail(ErrorKind::argument, "the gap between elements cannot be ", gap);
  if (gap == 0 || x.size(axis) == 0) return x;
  const Array spaced = pad(expand_dims(x, {axis + 1}), axis + 1, 0, gap, value);
  return pad(merge_axes(spaced, axis, axis + 2), axis, 0, -gap);
}

Array windows(const Array& x, int axis, const Dim& size, std::int64_t stride,
              std::int64_t dilation) {
  return ops::apply(prim::Windows{normalize_axis(axis, x.rank()), size, stride, dilation}, {x});
}

}  // namespace treadle::ops
