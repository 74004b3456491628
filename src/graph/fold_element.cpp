#include "graph/fold_element.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "base/error.h"

namespace treadle {
namespace {

/// Every whole number of fewer bits than this fits `dtype`, the sign apart.
int exact_bits(DType dtype) {
  switch (dtype) {
    case DType::f16: return 11;
    case DType::bf16: return 8;
    case DType::f32: return 24;
    case DType::f64: return 53;
    default: return bit_width(dtype) - (is_signed(dtype) ? 1 : 0);
  }
}

double on_float(Fn fn, double x) {
  switch (fn) {
    case Fn::neg: return -x;
    case Fn::abs: return std::abs(x);
    case Fn::floor: return std::floor(x);
    case Fn::ceil: return std::ceil(x);
    case Fn::round: return std::nearbyint(x);
    case Fn::sqrt: return std::sqrt(x);
    case Fn::exp: return std::exp(x);
    case Fn::log: return std::log(x);
    case Fn::tanh: return std::tanh(x);
    case Fn::erf: return std::erf(x);
    case Fn::sigmoid: return 1 / (1 + std::exp(-x));
    case Fn::expm1: return std::expm1(x);
    case Fn::log1p: return std::log1p(x);
    case Fn::sin: return std::sin(x);
    case Fn::cos: return std::cos(x);
    case Fn::tan: return std::tan(x);
    case Fn::asin: return std::asin(x);
    case Fn::acos: return std::acos(x);
    case Fn::atan: return std::atan(x);
    case Fn::sinh: return std::sinh(x);
    case Fn::cosh: return std::cosh(x);
    case Fn::asinh: return std::asinh(x);
    case Fn::acosh: return std::acosh(x);
    case Fn::atanh: return std::atanh(x);
    default: bug(cat(fn, " is not a function of one float"));
  }
}

double on_floats(Fn fn, double a, double b) {
  switch (fn) {
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::div: return a / b;
    case Fn::rem: return std::fmod(a, b);
    case Fn::min: return a < b || std::isnan(a) ? a : b;
    case Fn::max: return a > b || std::isnan(a) ? a : b;
    case Fn::pow: return std::pow(a, b);
    default: return on_float(fn, a);
  }
}

template <class T>
Scalar compare(Fn fn, T a, T b) {
  switch (fn) {
    case Fn::equal: return Scalar::of(DType::boolean, a == b);
    case Fn::not_equal: return Scalar::of(DType::boolean, a != b);
    case Fn::less: return Scalar::of(DType::boolean, a < b);
    default: return Scalar::of(DType::boolean, a <= b);
  }
}

/// Holds every i64 and u64, so that only a product needs care.
__extension__ using Wide = __int128;

Wide on_integers(Fn fn, DType dtype, Wide a, Wide b) {
  const bool shifts_out = b < 0 || b >= bit_width(dtype);
  switch (fn) {
    case Fn::neg: return -a;
    case Fn::abs: return a < 0 ? -a : a;
    case Fn::bit_not: return dtype == DType::boolean ? 1 - a : ~a;
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b);
    case Fn::div: return b == 0 ? 0 : a / b;
    case Fn::rem: return b == 0 ? 0 : a % b;
    case Fn::min: return std::min(a, b);
    case Fn::max: return std::max(a, b);
    case Fn::bit_and: return a & b;
    case Fn::bit_or: return a | b;
    case Fn::bit_xor: return a ^ b;
    case Fn::shift_left: return shifts_out ? 0 : a << b;
    case Fn::shift_right: return a >> (shifts_out ? 64 : b);
    default: bug(cat(fn, " is not a function of integers"));
  }
}

Scalar on_scalars(Fn fn, std::span<const Scalar> in) {
  const DType dtype = in[0].dtype;
  if (is_float(dtype)) {
    const double a = in.front().to_double();
    const double b = in.back().to_double();
    if (is_comparison(fn)) return compare(fn, a, b);
    return Scalar::of(dtype,
                      fn == Fn::fma ? std::fma(a, in[1].to_double(), b) : on_floats(fn, a, b));
  }
  const auto widen = [&](Scalar x) { return is_signed(dtype) ? Wide{x.to_int()} : Wide{x.bits}; };
  const Wide a = widen(in.front());
  const Wide b = widen(in.back());
  if (is_comparison(fn)) return compare(fn, a, b);
  return Scalar::from_int(dtype, static_cast<std::int64_t>(on_integers(fn, dtype, a, b)));
}

/// The quotient that is truncated, as opposed to the floor that Dim has.
Dim quotient(const Dim& a, const Dim& b, Guards& guards) {
  if (guards.less(b, 0)) return -quotient(a, -b, guards);
  return guards.less(a, 0) ? -(-a / b) : a / b;
}

std::optional<Dim> on_dims(Fn fn, DType dtype, const Dim& a, const Dim& b, Guards& guards) {
  switch (fn) {
    case Fn::floor:
    case Fn::ceil:
    case Fn::round: return a;
    case Fn::neg: return -a;
    case Fn::abs: return guards.less(a, 0) ? -a : a;
    case Fn::add: return a + b;
    case Fn::sub: return a - b;
    case Fn::mul: return a * b;
    case Fn::min: return guards.min(a, b);
    case Fn::max: return guards.max(a, b);
    case Fn::equal: return guards.equal(a, b);
    case Fn::not_equal: return !guards.equal(a, b);
    case Fn::less: return guards.less(a, b);
    case Fn::less_equal: return !guards.less(b, a);
    case Fn::div:
    case Fn::rem: {
      if (guards.equal(b, 0)) return std::nullopt;
      const Dim whole = quotient(a, b, guards);
      if (fn == Fn::rem) return a - whole * b;
      return is_float(dtype) && !guards.equal(whole * b, a) ? std::nullopt : std::optional(whole);
    }
    default: return std::nullopt;
  }
}

}  // namespace

FoldedElement to_element(const Dim& value, DType dtype, Guards& guards) {
  if (value.is_constant()) return Scalar::of(dtype, value.value());
  if (dtype == DType::boolean) return Scalar::of(dtype, !guards.equal(value, 0));
  if (dtype == DType::i64) return value;
  const std::int64_t limit = std::int64_t{1} << std::min(exact_bits(dtype), 62);
  if (guards.less(value, limit) && !guards.less(value, is_unsigned(dtype) ? 0 : -limit))
    return value;
  return Scalar::of(dtype, guards.pin(value));
}

Dim to_dim(const FoldedElement& element) {
  const auto* scalar = std::get_if<Scalar>(&element);
  return scalar != nullptr ? scalar->to_int() : std::get<Dim>(element);
}

std::optional<Dim> whole_number(const FoldedElement& element) {
  const auto* scalar = std::get_if<Scalar>(&element);
  if (scalar == nullptr) return std::get<Dim>(element);
  const Scalar whole = scalar->cast(DType::i64);
  if (whole.to_double() != scalar->to_double()) return std::nullopt;
  return whole.to_int();
}

Scalar to_scalar(const FoldedElement& element, DType dtype, Guards& guards) {
  const auto* scalar = std::get_if<Scalar>(&element);
  return scalar != nullptr ? *scalar : Scalar::of(dtype, guards.pin(std::get<Dim>(element)));
}

FoldedElement fold_function(Fn fn, DType dtype, std::span<const FoldedElement> operands,
                            Guards& guards) {
  if (fn == Fn::select) return operands[to_dim(operands[0]) == 1 ? 1 : 2];
  if (std::ranges::any_of(operands,
                          [](const FoldedElement& e) { return std::holds_alternative<Dim>(e); })) {
    const auto a = whole_number(operands.front());
    const auto b = whole_number(operands.back());
    if (const auto result = a && b ? on_dims(fn, dtype, *a, *b, guards) : std::nullopt) {
      return to_element(*result, is_comparison(fn) ? DType::boolean : dtype, guards);
    }
  }
  std::vector<Scalar> scalars;
  for (const FoldedElement& operand : operands)
    scalars.push_back(to_scalar(operand, dtype, guards));
  return on_scalars(fn, scalars);
}

}  // namespace treadle
