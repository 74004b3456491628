#pragma once

#include "ops/array.h"

/// Operations that only move elements, by rules that sizes decide. One that would change nothing
/// returns its operand.
namespace treadle::ops {

Array reshape(const Array& x, Shape shape);
/// Merges the axes from `begin` up to `end` into one.
Array merge_axes(const Array& x, int begin, int end);
/// Replaces `axis` by axes of `sizes`.
Array split_axis(const Array& x, int axis, const Shape& sizes);
/// Drops `axes`, which must have size 1.
Array squeeze(const Array& x, const Axes& axes);
/// Adds axes of size 1, which are `axes` of the result.
Array expand_dims(const Array& x, const Axes& axes);
/// A vector as an array of `rank` axes, lying along `axis`.
Array along(const Array& vector, int axis, int rank);

Array transpose(const Array& x, const Axes& order);
Array move_axis(const Array& x, int from, int to);
Array swap_axes(const Array& x, int a, int b);

Shape broadcast_shapes(const Shape& a, const Shape& b, Guards& guards);
Array broadcast_to(const Array& x, const Shape& shape);
/// Repeats the whole of `x`, `counts[i]` times along axis `i`.
Array tile(const Array& x, const Shape& counts);
/// Repeats each element `count` times along `axis`.
Array repeat(const Array& x, int axis, const Dim& count);

/// The `length` elements at `start + i * step`, which must all exist.
Array slice(const Array& x, int axis, const Dim& start, const Dim& length, std::int64_t step = 1);
/// The elements at one `position` of `axis`, which is dropped. A negative one counts from the end.
Array pick(const Array& x, int axis, const Dim& position);
Array flip(const Array& x, int axis);
Array concatenate(const Arrays& parts, int axis);
Array stack(const Arrays& parts, int axis);

/// Surrounds `axis` with `value`. A negative width crops.
Array pad(const Array& x, int axis, const Dim& before, const Dim& after, const Operand& value = 0);
/// Puts `gap` copies of `value` between neighbours along `axis`.
Array dilate(const Array& x, int axis, std::int64_t gap, const Operand& value = 0);
/// Replaces `axis` by two: the window, and the place in it.
Array windows(const Array& x, int axis, const Dim& size, std::int64_t stride = 1,
              std::int64_t dilation = 1);

}  // namespace treadle::ops
