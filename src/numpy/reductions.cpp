#include <algorithm>
#include <cmath>

#include "numpy/support.h"

namespace treadle::numpy {
namespace {

using Combine = Array (*)(const Array&, const Array&);

/// Which elements take part, unless all do.
std::optional<Array> counted(const Array& x, const Reducing& how) {
  if (!how.skip_nan || !is_float(x.dtype().real)) return how.where;
  return how.where ? logical_and(*how.where, ~isnan(x)) : ~isnan(x);
}

Array count_of(const Array& x, const Axes& axes, const Reducing& how) {
  if (const auto mask = counted(x, how)) {
    return sum(broadcast_to(astype(*mask, DType::boolean), x.shape()), axes, {how.keep_dims});
  }
  Size count = 1;
  for (const int axis : axes) count = count * x.size(axis);
  return count;
}

Array identity_of(Fn fn, ElementType type) {
  if (type == DType::boolean) return fn == Fn::mul || fn == Fn::min;
  return astype(array_of(ops::constant(current_graph(), Scalar::identity(fn, type.real))), type);
}

/// A running reduction in a logarithmic number of passes, for what no primitive combines.
Array by_doubling(Array x, int axis, Combine combine) {
  for (std::int64_t reach = 1; reach < x.size(axis); reach *= 2) {
    const Array later = combine(along(x, axis, Slice{0, -reach}), along(x, axis, Slice{reach}));
    x = concatenate({along(x, axis, Slice{0, reach}), later}, axis);
  }
  return x;
}

Array combined(Fn fn, Combine combine, const Array& x, const Axes& axes, bool keep_dims) {
  if (x.dtype() == DType::boolean) fn = fn == Fn::add || fn == Fn::max ? Fn::bit_or : Fn::bit_and;
  if (!x.dtype().complex || fn == Fn::add) {
    return moved("reduce", x,
                 [&](const ops::Array& data) { return ops::reduce(fn, data, axes, keep_dims); });
  }
  const Array rows = merged_last(x, axes);
  Margins margins(rows.rank());
  margins.back().before = 1;
  const Array started = pad(rows, margins, PadMode::constant, identity_of(fn, x.dtype()));
  const Array last = along(by_doubling(started, -1, combine), -1, -1);
  return keep_dims ? expand_dims(last, axes) : last;
}

Array reduce(std::string_view name, Fn fn, Combine combine, const Array& x, const Over& over,
             const Reducing& how) {
  return operation(name, [&] {
    const Axes axes = axes_of(over, x.rank());
    const bool is_extreme = fn == Fn::min || fn == Fn::max;
    const auto is_empty = [&](int axis) { return x.size(axis) == 0; };
    if (is_extreme && !how.initial && (how.where || std::ranges::any_of(axes, is_empty))) {
      fail(ErrorKind::argument, "there may be no element to choose. Give an initial value");
    }
    ElementType type = how.dtype.value_or(x.dtype());
    if (!how.dtype && !is_extreme && !is_float(type.real) &&
        bit_width(type.real) < bit_width(default_int())) {
      type = is_unsigned(type.real) ? *find_dtype('u', bit_width(default_int())) : default_int();
    }
    Array elements = astype(x, type);
    const std::optional<Array> mask = counted(x, how);
    if (mask) elements = where(broadcast_to(*mask, x.shape()), elements, identity_of(fn, type));
    const Array result = combined(fn, combine, elements, axes, how.keep_dims);
    if (how.initial) return combine(astype(*how.initial, type), result);
    return mask && is_extreme ? where(count_of(x, axes, how) == 0, NAN, result) : result;
  });
}

Array arg_extreme(std::string_view name, Fn fn, const Array& x, int axis, bool keep_dims,
                  bool skip_nan) {
  return operation(name, [&] {
    ops::Array data = real_as(x, numeric(kind_of(x)));
    const bool skips = skip_nan && is_float(data.dtype());
    if (skips) data = ops::where(ops::is_nan(data), fn == Fn::max ? -kInfinity : kInfinity, data);
    const ElementType type = x.size(axis) > INT32_MAX ? DType::i64 : default_int();
    const Array found = astype(array_of(ops::arg_reduce(fn, data, axis, keep_dims)), type);
    return skips ? where(all(isnan(x), axis, {keep_dims}), -1, found) : found;
  });
}

Array running(std::string_view name, Fn fn, Combine combine, const Array& x, int axis) {
  return operation(name, [&] {
    axis = ops::normalize_axis(axis, x.rank());
    if (x.dtype().complex && fn != Fn::add) return by_doubling(x, axis, combine);
    const ElementType type = x.dtype() == DType::boolean ? default_int() : x.dtype();
    const ops::Array data = value_of(x, type).data;
    return array_of(Value{ops::cumulative(fn, data, axis), type.complex});
  });
}

Array squared_magnitude(const Array& x) {
  return x.dtype().complex ? square(real(x)) + square(imag(x)) : square(x);
}

}  // namespace

Array sum(const Array& x, const Over& axes, const Reducing& how) {
  return reduce("sum", Fn::add, add, x, axes, how);
}
Array prod(const Array& x, const Over& axes, const Reducing& how) {
  return reduce("prod", Fn::mul, multiply, x, axes, how);
}
Array max(const Array& x, const Over& axes, const Reducing& how) {
  return reduce("max", Fn::max, maximum, x, axes, how);
}
Array min(const Array& x, const Over& axes, const Reducing& how) {
  return reduce("min", Fn::min, minimum, x, axes, how);
}

Array all(const Array& x, const Over& axes, const Reducing& how) {
  return reduce("all", Fn::mul, multiply, x, axes, {how.keep_dims, DType::boolean, how.where});
}

Array any(const Array& x, const Over& axes, const Reducing& how) {
  return reduce("any", Fn::add, add, x, axes, {how.keep_dims, DType::boolean, how.where});
}

Array mean(const Array& x, const Over& axes, const Reducing& how) {
  return operation("mean", [&] {
    const ElementType type = how.dtype.value_or(inexact(kind_of(x)).dtype);
    Reducing summing = how;
    summing.dtype = widened(inexact({type})).dtype;
    const Array count = astype(count_of(x, axes_of(axes, x.rank()), how), summing.dtype->real);
    return astype(sum(x, axes, summing) / count, type);
  });
}

Array var(const Array& x, const Over& axes, const Reducing& how, const Array& correction) {
  return operation("var", [&] {
    const ElementType type = how.dtype.value_or(inexact(kind_of(x)).dtype).real;
    const Array wide = astype(x, widened(promoted(inexact(kind_of(x)), {type})).dtype);
    const std::optional<Array> mask = counted(x, how);
    const Array centred = wide - mean(wide, axes, {.keep_dims = true, .where = mask});
    const Array total =
        sum(squared_magnitude(mask ? where(*mask, centred, 0) : centred), axes, {how.keep_dims});
    const Array count =
        astype(count_of(x, axes_of(axes, x.rank()), how), total.dtype()) - correction;
    return astype(total / where(count > 0, count, NAN), type);
  });
}

Array stddev(const Array& x, const Over& axes, const Reducing& how, const Array& correction) {
  return operation("std", [&] { return sqrt(var(x, axes, how, correction)); });
}

Array argmax(const Array& x, int axis, bool keep_dims, bool skip_nan) {
  return arg_extreme("argmax", Fn::max, x, axis, keep_dims, skip_nan);
}
Array argmin(const Array& x, int axis, bool keep_dims, bool skip_nan) {
  return arg_extreme("argmin", Fn::min, x, axis, keep_dims, skip_nan);
}

Array cumsum(const Array& x, int axis) { return running("cumsum", Fn::add, add, x, axis); }
Array cumprod(const Array& x, int axis) { return running("cumprod", Fn::mul, multiply, x, axis); }
Array cummax(const Array& x, int axis) { return running("cummax", Fn::max, maximum, x, axis); }
Array cummin(const Array& x, int axis) { return running("cummin", Fn::min, minimum, x, axis); }

Array cumlogsumexp(const Array& x, int axis) {
  return operation("cumlogsumexp",
                   [&] { return by_doubling(as(x, inexact(kind_of(x))), axis, logaddexp); });
}

}  // namespace treadle::numpy
