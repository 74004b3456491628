#include "ops/elementwise.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "ops/views.h"

namespace treadle::ops {
namespace {

/// Rounding errors grow with each product, so higher powers of floats are left to `Fn::pow`.
constexpr double kMostMultiplied = 8;

Array whole_power(const Array& x, int exponent) {
  if (exponent < 0) return 1 / whole_power(x, -exponent);
  if (exponent == 0) return full(x.graph(), x.type(), 1);
  if (exponent == 1) return x;
  const Array even = square(whole_power(x, exponent / 2));
  return exponent % 2 == 0 ? even : even * x;
}

/// Squares and multiplies. From 64 on, only the exponent's parity matters unless the power
/// overflows.
Array integer_power(const Array& x, const Array& exponent) {
  const Array size = abs(exponent);
  const Array bits = where(size < 64, size, 62 + (size & 1));
  Array result = full(x.graph(), x.type(), 1);
  Array factor = x;
  for (int bit = 1; bit < 64; bit *= 2) {
    result = where(equal(bits & bit, 0), result, result * factor);
    factor = square(factor);
  }
  return where(exponent < 0, 1 / result, result);
}

}  // namespace

Array map(Fn fn, const std::vector<Operand>& operands) {
  const auto values = std::span(operands).subspan(fn == Fn::select ? 1 : 0);
  const auto typed = std::ranges::find_if(values, &Operand::array);
  if (typed == values.end()) fail(ErrorKind::argument, fn, " needs an array to give it a type");
  const Array& like = *typed->array();

  Arrays arrays;
  Shape shape;
  for (const Operand& operand : operands) {
    arrays.push_back(operand.in(like.graph(), like.dtype()));
    shape = broadcast_shapes(shape, arrays.back().shape(), like.guards());
  }
  for (Array& array : arrays) array = broadcast_to(array, shape);
  return ops::apply(prim::Map{fn}, arrays);
}

Array cast(const Array& x, DType to) {
  return x.dtype() == to ? x : ops::apply(prim::Cast{to}, {x});
}

Array sign(const Array& x) {
  const Array one_or_less = where(x > 0, 1, x);
  return is_unsigned(x.dtype()) ? one_or_less : where(x < 0, -1, one_or_less);
}

Array mod(const Array& a, const Array& b) {
  const Array rest = a % b;
  if (is_unsigned(a.dtype())) return rest;
  // Never asks whether the rest is zero, which for a symbolic size would take a guard.
  return where(where(b < 0, -rest, rest) < 0, rest + b, rest);
}

Array power(const Array& x, double exponent) {
  if (std::abs(exponent) <= kMostMultiplied && std::trunc(exponent) == exponent) {
    return cast(whole_power(widen(x), static_cast<int>(exponent)), x.dtype());
  }
  if (is_float(x.dtype()) && std::abs(exponent) == 0.5) {
    // Unlike a square root, a power takes -0 and -infinity as positive.
    const Array wide = widen(x);
    const Array root = sqrt(where(equal(wide + wide, wide), abs(wide), wide));
    return cast(exponent > 0 ? root : 1 / root, x.dtype());
  }
  const bool whole = !is_float(x.dtype()) && std::trunc(exponent) == exponent;
  return power(x, constant(x.graph(), Scalar::of(whole ? DType::i64 : DType::f64, exponent)));
}

Array power(const Array& x, const Array& exponent) {
  if (is_integer(x.dtype()) && is_integer(exponent.dtype())) {
    return integer_power(x, cast(exponent, DType::i64));
  }
  const DType wide = is_float(x.dtype()) ? compute_type(x.dtype()) : DType::f64;
  const Array result = map(Fn::pow, {cast(x, wide), cast(exponent, wide)});
  if (!is_integer(exponent.dtype())) return cast(result, x.dtype());
  // A large odd exponent becomes an even float.
  return cast(where((x < 0) & not_equal(exponent & 1, 0), -abs(result), result), x.dtype());
}

}  // namespace treadle::ops
