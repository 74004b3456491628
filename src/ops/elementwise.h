#pragma once

#include "ops/array.h"

namespace treadle::ops {

/// Applies `fn` to the operands, broadcast together. At least one must be an array.
Array map(Fn fn, const std::vector<Operand>& operands);
Array cast(const Array& x, DType to);
/// `x` in its compute type.
inline Array widen(const Array& x) { return cast(x, compute_type(x.dtype())); }

inline Array operator-(const Array& x) { return map(Fn::neg, {x}); }
inline Array operator~(const Array& x) { return map(Fn::bit_not, {x}); }
inline Array operator+(const Operand& a, const Operand& b) { return map(Fn::add, {a, b}); }
inline Array operator-(const Operand& a, const Operand& b) { return map(Fn::sub, {a, b}); }
inline Array operator*(const Operand& a, const Operand& b) { return map(Fn::mul, {a, b}); }
/// Integers truncate, and a remainder has the dividend's sign, as in C++.
inline Array operator/(const Operand& a, const Operand& b) { return map(Fn::div, {a, b}); }
inline Array operator%(const Operand& a, const Operand& b) { return map(Fn::rem, {a, b}); }
inline Array operator&(const Operand& a, const Operand& b) { return map(Fn::bit_and, {a, b}); }
inline Array operator|(const Operand& a, const Operand& b) { return map(Fn::bit_or, {a, b}); }
inline Array operator^(const Operand& a, const Operand& b) { return map(Fn::bit_xor, {a, b}); }
inline Array operator<(const Operand& a, const Operand& b) { return map(Fn::less, {a, b}); }
inline Array operator<=(const Operand& a, const Operand& b) { return map(Fn::less_equal, {a, b}); }
inline Array operator>(const Operand& a, const Operand& b) { return b < a; }
inline Array operator>=(const Operand& a, const Operand& b) { return b <= a; }
inline Array equal(const Operand& a, const Operand& b) { return map(Fn::equal, {a, b}); }
inline Array not_equal(const Operand& a, const Operand& b) { return map(Fn::not_equal, {a, b}); }
inline Array minimum(const Operand& a, const Operand& b) { return map(Fn::min, {a, b}); }
inline Array maximum(const Operand& a, const Operand& b) { return map(Fn::max, {a, b}); }

inline Array abs(const Array& x) { return map(Fn::abs, {x}); }
inline Array floor(const Array& x) { return map(Fn::floor, {x}); }
inline Array ceil(const Array& x) { return map(Fn::ceil, {x}); }
inline Array round(const Array& x) { return map(Fn::round, {x}); }
inline Array sqrt(const Array& x) { return map(Fn::sqrt, {x}); }
inline Array exp(const Array& x) { return map(Fn::exp, {x}); }
inline Array expm1(const Array& x) { return map(Fn::expm1, {x}); }
inline Array log(const Array& x) { return map(Fn::log, {x}); }
inline Array log1p(const Array& x) { return map(Fn::log1p, {x}); }
inline Array tanh(const Array& x) { return map(Fn::tanh, {x}); }
inline Array erf(const Array& x) { return map(Fn::erf, {x}); }
inline Array sigmoid(const Array& x) { return map(Fn::sigmoid, {x}); }
inline Array square(const Array& x) { return x * x; }
inline Array rsqrt(const Array& x) { return 1 / sqrt(x); }
inline Array is_nan(const Array& x) { return not_equal(x, x); }

/// `yes` where `condition` holds, else `no`. One of the two must be an array.
inline Array where(const Array& condition, const Operand& yes, const Operand& no) {
  return map(Fn::select, {condition, yes, no});
}
inline Array clip(const Array& x, const Operand& low, const Operand& high) {
  return minimum(maximum(x, low), high);
}

/// -1, 0 or 1. NaN stays.
Array sign(const Array& x);
/// The remainder that has the divisor's sign.
Array mod(const Array& a, const Array& b);
/// `x` to a fixed power. Small whole powers and square roots avoid `Fn::pow`.
Array power(const Array& x, double exponent);
/// The result has the type of `x`, and the exponent may have another. Integer powers are exact.
Array power(const Array& x, const Array& exponent);

}  // namespace treadle::ops
