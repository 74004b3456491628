#include "ops/reductions.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/rules.h"
#include "ops/views.h"

namespace treadle::ops {

Array reduce(Fn fn, const Array& x, const Axes& axes, bool keep_dims) {
  if (axes.empty()) return x;
  if (x.dtype() == DType::boolean && (fn == Fn::min || fn == Fn::max)) {
    fn = fn == Fn::min ? Fn::bit_and : Fn::bit_or;
  }
  Axes ascending = normalize_axes(axes, x.rank());
  std::ranges::sort(ascending);
  const Array kept = cast(ops::apply(prim::Reduce{fn, ascending}, {widen(x)}), x.dtype());
  return keep_dims ? kept : squeeze(kept, ascending);
}

Array mean(const Array& x, const Axes& axes, bool keep_dims) {
  Dim count = 1;
  for (const int axis : axes) count *= x.size(axis);
  return cast(sum(widen(x), axes, keep_dims) / count, x.dtype());
}

Array log_sum_exp(const Array& x, const Axes& axes, bool keep_dims) {
  const Array wide = is_float(x.dtype()) ? widen(x) : cast(x, DType::f64);
  const Array most = max(stop_gradient(wide), axes, kKeepDims);
  // Subtracting an infinite maximum would give NaN.
  const Array shift = where(abs(most) < std::numeric_limits<double>::infinity(), most, 0);
  const Array kept = cast(log(sum(exp(wide - shift), axes, kKeepDims)) + shift, x.dtype());
  return keep_dims ? kept : squeeze(kept, axes);
}

Array arg_reduce(Fn fn, const Array& x, int axis, bool keep_dims, bool last) {
  const Dim size = x.size(axis);
  if (size == 0) fail(ErrorKind::argument, "axis ", axis, " of ", x.type(), " has no ", fn);
  Array found = equal(x, reduce(fn, x, {axis}, kKeepDims));
  if (is_float(x.dtype())) found = found | is_nan(x);
  // Narrow positions fill a vector as the elements do.
  const DType narrow = size.range().max <= INT32_MAX ? DType::i32 : DType::i64;
  const Array positions = cast(iota(x.graph(), size, axis, x.rank()), narrow);
  return cast(last ? max(where(found, positions, 0), {axis}, keep_dims)
                   : min(where(found, positions, size), {axis}, keep_dims),
              DType::i64);
}

Array cumulative(Fn fn, const Array& x, int axis) {
  return cast(ops::apply(prim::Cumulative{fn, normalize_axis(axis, x.rank())}, {widen(x)}),
              x.dtype());
}

}  // namespace treadle::ops
