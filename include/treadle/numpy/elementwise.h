#pragma once

#include "treadle/numpy/types.h"

namespace treadle::numpy {

// Arithmetic.
TREADLE_API Array negative(const Array& x);
TREADLE_API Array abs(const Array& x);
TREADLE_API Array sign(const Array& x);
TREADLE_API Array square(const Array& x);
TREADLE_API Array reciprocal(const Array& x);
TREADLE_API Array add(const Array& a, const Array& b);
TREADLE_API Array subtract(const Array& a, const Array& b);
TREADLE_API Array multiply(const Array& a, const Array& b);
/// Gives floats, even for integers.
TREADLE_API Array divide(const Array& a, const Array& b);
TREADLE_API Array floor_divide(const Array& a, const Array& b);
/// Has the sign of `b`, where `fmod` has that of `a`.
TREADLE_API Array remainder(const Array& a, const Array& b);
TREADLE_API Array fmod(const Array& a, const Array& b);
TREADLE_API Array power(const Array& a, const Array& b);
/// These two give NaN if either operand is, and the next two only if both are.
TREADLE_API Array maximum(const Array& a, const Array& b);
TREADLE_API Array minimum(const Array& a, const Array& b);
TREADLE_API Array fmax(const Array& a, const Array& b);
TREADLE_API Array fmin(const Array& a, const Array& b);
TREADLE_API Array gcd(const Array& a, const Array& b);
TREADLE_API Array lcm(const Array& a, const Array& b);
TREADLE_API Array clip(const Array& x, const std::optional<Array>& low,
                       const std::optional<Array>& high);
TREADLE_API Array where(const Array& condition, const Array& yes, const Array& no);

// Rounding, which leaves integers as they are.
TREADLE_API Array floor(const Array& x);
TREADLE_API Array ceil(const Array& x);
TREADLE_API Array trunc(const Array& x);
/// Halves go to the even neighbour.
TREADLE_API Array round(const Array& x, int decimals = 0);

// Functions of floats, which make floats of integers.
TREADLE_API Array sqrt(const Array& x);
TREADLE_API Array cbrt(const Array& x);
TREADLE_API Array exp(const Array& x);
TREADLE_API Array exp2(const Array& x);
TREADLE_API Array expm1(const Array& x);
TREADLE_API Array log(const Array& x);
TREADLE_API Array log2(const Array& x);
TREADLE_API Array log10(const Array& x);
TREADLE_API Array log1p(const Array& x);
TREADLE_API Array sin(const Array& x);
TREADLE_API Array cos(const Array& x);
TREADLE_API Array tan(const Array& x);
TREADLE_API Array arcsin(const Array& x);
TREADLE_API Array arccos(const Array& x);
TREADLE_API Array arctan(const Array& x);
TREADLE_API Array sinh(const Array& x);
TREADLE_API Array cosh(const Array& x);
TREADLE_API Array tanh(const Array& x);
TREADLE_API Array arcsinh(const Array& x);
TREADLE_API Array arccosh(const Array& x);
TREADLE_API Array arctanh(const Array& x);
TREADLE_API Array sinc(const Array& x);
TREADLE_API Array deg2rad(const Array& x);
TREADLE_API Array rad2deg(const Array& x);
TREADLE_API Array arctan2(const Array& a, const Array& b);
TREADLE_API Array hypot(const Array& a, const Array& b);
TREADLE_API Array logaddexp(const Array& a, const Array& b);
TREADLE_API Array logaddexp2(const Array& a, const Array& b);
/// 0 where `a` is negative, 1 where it is positive, and else `b`.
TREADLE_API Array heaviside(const Array& a, const Array& b);

// The representation of floats.
TREADLE_API Array isnan(const Array& x);
TREADLE_API Array isinf(const Array& x);
TREADLE_API Array isfinite(const Array& x);
TREADLE_API Array signbit(const Array& x);
TREADLE_API Array copysign(const Array& a, const Array& b);
TREADLE_API Array nextafter(const Array& a, const Array& b);
/// `a` times 2 to the power of the integer `b`.
TREADLE_API Array ldexp(const Array& a, const Array& b);
/// The inverse of that, with a magnitude from 0.5 up to 1.
TREADLE_API Arrays frexp(const Array& x);
/// Infinities become the extreme finite values, unless others are given.
TREADLE_API Array nan_to_num(const Array& x, const Array& nan = 0,
                             const std::optional<Array>& positive = {},
                             const std::optional<Array>& negative = {});

// Complex numbers.
TREADLE_API Array complex(const Array& real, const Array& imag);
TREADLE_API Array real(const Array& x);
TREADLE_API Array imag(const Array& x);
TREADLE_API Array conj(const Array& x);
TREADLE_API Array angle(const Array& x);

// Comparisons. Complex numbers are ordered by their real parts first.
TREADLE_API Array equal(const Array& a, const Array& b);
TREADLE_API Array not_equal(const Array& a, const Array& b);
TREADLE_API Array less(const Array& a, const Array& b);
TREADLE_API Array less_equal(const Array& a, const Array& b);
TREADLE_API Array greater(const Array& a, const Array& b);
TREADLE_API Array greater_equal(const Array& a, const Array& b);
/// Whether |a - b| <= absolute + relative |b|.
TREADLE_API Array isclose(const Array& a, const Array& b, const Array& relative = 1e-5,
                          const Array& absolute = 1e-8, bool equal_nan = false);

// Logic, on whether elements are other than 0, and bits.
TREADLE_API Array logical_not(const Array& x);
TREADLE_API Array logical_and(const Array& a, const Array& b);
TREADLE_API Array logical_or(const Array& a, const Array& b);
TREADLE_API Array logical_xor(const Array& a, const Array& b);
TREADLE_API Array invert(const Array& x);
TREADLE_API Array bitwise_count(const Array& x);
TREADLE_API Array bitwise_and(const Array& a, const Array& b);
TREADLE_API Array bitwise_or(const Array& a, const Array& b);
TREADLE_API Array bitwise_xor(const Array& a, const Array& b);
TREADLE_API Array left_shift(const Array& a, const Array& b);
TREADLE_API Array right_shift(const Array& a, const Array& b);

}  // namespace treadle::numpy

namespace treadle {

// The operators mean what they do in NumPy, so `/` gives floats and `%` has the divisor's sign.
inline Array operator-(const Array& x) { return numpy::negative(x); }
inline Array operator~(const Array& x) { return numpy::invert(x); }
inline Array operator+(const Array& a, const Array& b) { return numpy::add(a, b); }
inline Array operator-(const Array& a, const Array& b) { return numpy::subtract(a, b); }
inline Array operator*(const Array& a, const Array& b) { return numpy::multiply(a, b); }
inline Array operator/(const Array& a, const Array& b) { return numpy::divide(a, b); }
inline Array operator%(const Array& a, const Array& b) { return numpy::remainder(a, b); }
inline Array operator&(const Array& a, const Array& b) { return numpy::bitwise_and(a, b); }
inline Array operator|(const Array& a, const Array& b) { return numpy::bitwise_or(a, b); }
inline Array operator^(const Array& a, const Array& b) { return numpy::bitwise_xor(a, b); }
inline Array operator<<(const Array& a, const Array& b) { return numpy::left_shift(a, b); }
inline Array operator>>(const Array& a, const Array& b) { return numpy::right_shift(a, b); }
inline Array operator==(const Array& a, const Array& b) { return numpy::equal(a, b); }
inline Array operator!=(const Array& a, const Array& b) { return numpy::not_equal(a, b); }
inline Array operator<(const Array& a, const Array& b) { return numpy::less(a, b); }
inline Array operator<=(const Array& a, const Array& b) { return numpy::less_equal(a, b); }
inline Array operator>(const Array& a, const Array& b) { return numpy::greater(a, b); }
inline Array operator>=(const Array& a, const Array& b) { return numpy::greater_equal(a, b); }
inline Array& operator+=(Array& a, const Array& b) { return a = a + b; }
inline Array& operator-=(Array& a, const Array& b) { return a = a - b; }
inline Array& operator*=(Array& a, const Array& b) { return a = a * b; }
inline Array& operator/=(Array& a, const Array& b) { return a = a / b; }

}  // namespace treadle
