#pragma once

#include "ops/array.h"

/// Functions of floats beyond those of `Fn`. Each reaches the precision of f32 and of f64, and has
/// exact derivatives of every order.
namespace treadle::ops {

/// Whether the sign bit is set, as it is in -0.
Array sign_bit(const Array& x);
/// `x` with the sign bit of `sign`.
Array copy_sign(const Array& x, const Array& sign);
Array is_finite(const Array& x);
Array is_inf(const Array& x);
/// The neighbour of `x` in the direction of `towards`.
Array next_after(const Array& x, const Array& towards);

Array cbrt(const Array& x);
Array atan2(const Array& y, const Array& x);
/// sqrt(a^2 + b^2), which overflows only if the result does.
Array hypot(const Array& a, const Array& b);
/// log(exp(a) + exp(b)).
Array log_add_exp(const Array& a, const Array& b);

Array erfc(const Array& x);
/// exp(x^2) erfc(x).
Array erfcx(const Array& x);
Array erf_inv(const Array& x);
/// The standard normal distribution function, its logarithm and its inverse.
Array ndtr(const Array& x);
Array log_ndtr(const Array& x);
Array ndtri(const Array& p);

/// The logarithm of the gamma function's magnitude.
Array lgamma(const Array& x);
Array digamma(const Array& x);
/// Hurwitz's zeta function: the sum of (q + k)^-s over k from 0.
Array zeta(const Array& s, const Array& q);

/// The modified Bessel functions of order 0 and 1, times exp(-|x|).
Array bessel_i0e(const Array& x);
Array bessel_i1e(const Array& x);

}  // namespace treadle::ops
