#pragma once

#include <cstdint>
#include <string_view>

#include "treadle/dtype.h"

namespace treadle {

/// The scalar functions, shared by graphs and kernels. All operands have one type, except the
/// boolean condition of `select`. Integers wrap. Floats follow IEEE 754, and nothing is contracted.
// clang-format off
enum class Fn : std::uint8_t {
  neg, abs,
  bit_not,                 // Logical on booleans, as are the other bit_ functions.
  floor, ceil, round,      // `round` takes halves to even.
  sqrt, exp, log, tanh, erf, sigmoid,
  expm1, log1p, sin, cos, tan, asin, acos, atan, sinh, cosh, asinh, acosh, atanh,

  add, sub, mul,
  div,                     // Integers truncate; x / 0 is 0, and lowest / -1 wraps.
  rem,                     // Has the dividend's sign; for integers x % 0 is 0.
  min, max,                // NaN if either operand is.
  pow,                     // Floats only.
  bit_and, bit_or, bit_xor,
  shift_left, shift_right, // Arithmetic if signed. A count outside [0, bits) shifts everything out.
  equal, not_equal, less, less_equal,

  select,                  // (condition, if true, if false)
  fma,                     // a * b + c, rounded once.
};
// clang-format on

std::string_view to_string(Fn fn);

constexpr int arity(Fn fn) { return 1 + (fn >= Fn::add ? 1 : 0) + (fn >= Fn::select ? 1 : 0); }
constexpr bool is_comparison(Fn fn) { return fn >= Fn::equal && fn <= Fn::less_equal; }
constexpr bool is_transcendental(Fn fn) { return (fn >= Fn::exp && fn < Fn::add) || fn == Fn::pow; }

/// Whether `fn` is defined on operands of `type`.
bool accepts(Fn fn, DType type);

}  // namespace treadle
