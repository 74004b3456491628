#pragma once

#include "ops/array.h"

namespace treadle::ops {

/// Keeps each reduced axis, with size 1.
inline constexpr bool kKeepDims = true;

/// Combines along `axes`, by a function that has a `Scalar::identity`. No axes change nothing.
Array reduce(Fn fn, const Array& x, const Axes& axes, bool keep_dims = false);

inline Array sum(const Array& x, const Axes& axes, bool keep_dims = false) {
  return reduce(Fn::add, x, axes, keep_dims);
}
inline Array max(const Array& x, const Axes& axes, bool keep_dims = false) {
  return reduce(Fn::max, x, axes, keep_dims);
}
inline Array min(const Array& x, const Axes& axes, bool keep_dims = false) {
  return reduce(Fn::min, x, axes, keep_dims);
}
Array mean(const Array& x, const Axes& axes, bool keep_dims = false);
Array log_sum_exp(const Array& x, const Axes& axes, bool keep_dims = false);

/// The i64 position of the first, or the `last`, extreme. `fn` is min or max, and NaN wins in both.
Array arg_reduce(Fn fn, const Array& x, int axis, bool keep_dims = false, bool last = false);

/// The inclusive running reduction.
Array cumulative(Fn fn, const Array& x, int axis);

}  // namespace treadle::ops
