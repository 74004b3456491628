#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "reference/interpreter.h"

namespace treadle::reference {
namespace {

double apply_to_floats(Fn fn, double a, double b) {
  switch (fn) {
    case Fn::neg: return -a;
    case Fn::abs: return std::abs(a);
    case Fn::floor: return std::floor(a);
    case Fn::ceil: return std::ceil(a);
    case Fn::round: return std::nearbyint(a);
    case Fn::sqrt: return std::sqrt(a);
    case Fn::exp: return std::exp(a);
    case Fn::log: return std::log(a);
    case Fn::tanh: return std::tanh(a);
    case Fn::erf: return std::erf(a);
    case Fn::sigmoid: return 1 / (1 + std::exp(-a));
    case Fn::expm1: return std::expm1(a);
    case Fn::log1p: return std::log1p(a);
    case Fn::sin: return std::sin(a);
    case Fn::cos: return std::cos(a);
    case Fn::tan: return std::tan(a);
    case Fn::asin: return std::asin(a);
    case Fn::acos: return std::acos(a);
    case Fn::atan: return std::atan(a);
    case Fn::sinh: return std::sinh(a);
    case Fn::cosh: return std::cosh(a);
    case Fn::asinh: return std::asinh(a);
    case Fn::acosh: return std::acosh(a);
    case Fn::atanh: return std::atanh(a);
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::div: return a / b;
    case Fn::rem: return std::fmod(a, b);
    case Fn::min: return std::isunordered(a, b) ? NAN : std::min(a, b);
    case Fn::max: return std::isunordered(a, b) ? NAN : std::max(a, b);
    case Fn::pow: return std::pow(a, b);
    default: bug(cat(fn, " is not a function of floats"));
  }
}

/// `Integer` is int64 or uint64. What may overflow is done without a sign, where it wraps.
template <class Integer>
std::uint64_t apply_to_integers(Fn fn, Integer a, Integer b, std::uint64_t width) {
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  const bool negative = std::cmp_less(a, 0);
  const bool by_minus_one = std::cmp_equal(b, -1);
  switch (fn) {
    case Fn::neg: return -x;
    case Fn::abs: return negative ? -x : x;
    case Fn::bit_not: return ~x;
    case Fn::add: return x + y;
    case Fn::sub: return x - y;
    case Fn::mul: return x * y;
    case Fn::div:
      if (by_minus_one) return -x;
      return b == 0 ? 0 : a / b;
    case Fn::rem: return b == 0 || by_minus_one ? 0 : a % b;
    case Fn::min: return std::min(a, b);
    case Fn::max: return std::max(a, b);
    case Fn::bit_and: return x & y;
    case Fn::bit_or: return x | y;
    case Fn::bit_xor: return x ^ y;
    case Fn::shift_left: return y < width ? x << y : 0;
    case Fn::shift_right:
      if (y < width) return a >> y;
      return negative ? ~std::uint64_t{0} : 0;
    default: bug(cat(fn, " is not a function of integers"));
  }
}

template <class Number>
Scalar apply_to(Fn fn, DType dtype, Number a, Number b) {
  switch (fn) {
    case Fn::equal: return Scalar::of(DType::boolean, a == b);
    case Fn::not_equal: return Scalar::of(DType::boolean, a != b);
    case Fn::less: return Scalar::of(DType::boolean, a < b);
    case Fn::less_equal: return Scalar::of(DType::boolean, a <= b);
    default: break;
  }
  if constexpr (std::floating_point<Number>) {
    return Scalar::of(dtype, apply_to_floats(fn, a, b));
  } else {
    const std::uint64_t bits = apply_to_integers(fn, a, b, bit_width(dtype));
    return Scalar::of(dtype, dtype == DType::boolean ? bits & 1U : bits);
  }
}

}  // namespace

Scalar apply(Fn fn, std::span<const Scalar> operands) {
  const Scalar a = operands.front();
  const Scalar b = operands.back();
  if (fn == Fn::select) return operands[a.bits != 0 ? 1 : 2];
  if (fn == Fn::fma) {
    return Scalar::of(a.dtype, std::fma(a.to_double(), operands[1].to_double(), b.to_double()));
  }
  if (is_float(a.dtype)) return apply_to(fn, a.dtype, a.to_double(), b.to_double());
  if (is_signed(a.dtype)) return apply_to(fn, a.dtype, a.to_int(), b.to_int());
  return apply_to(fn, a.dtype, a.bits, b.bits);
}

}  // namespace treadle::reference
