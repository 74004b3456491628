#pragma once

#include <optional>

#include "ops/array.h"

/// Reads and writes at computed positions. A negative index counts from the end, and one out of
/// range is an error at run time. Updates replace elements, unless `combine` is set.
namespace treadle::ops {

/// Replaces `axis` by the axes of `indices`.
Array take(const Array& x, const Array& indices, int axis);
/// Has the shape of `indices`, which gives the position along `axis` only.
Array take_along_axis(const Array& x, const Array& indices, int axis);
/// The last axis of `indices` holds positions on the axes that follow the shared `batch` axes.
Array gather_nd(const Array& x, const Array& indices, int batch = 0);

Array put_along_axis(const Array& x, const Array& indices, const Array& updates, int axis,
                     std::optional<Fn> combine = {});
Array scatter_nd(const Array& x, const Array& indices, const Array& updates,
                 std::optional<Fn> combine = {});

/// How to continue an axis past its ends: aaa|abc|ccc, cb|abc|ba, abc|abc|abc or cba|abc|cba.
enum class Border : std::uint8_t { edge, reflect, wrap, symmetric };
/// Brings integer `positions` into an axis of `size`.
Array confine(const Array& positions, const Dim& size, Border border);
Array pad(const Array& x, int axis, const Dim& before, const Dim& after, Border border);

}  // namespace treadle::ops
