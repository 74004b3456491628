#pragma once

#include "treadle/numpy/types.h"

/// SciPy's special functions of real arrays. Integers become floats.
namespace treadle::special {

TREADLE_API Array erf(const Array& x);
TREADLE_API Array erfc(const Array& x);
/// exp(x^2) erfc(x).
TREADLE_API Array erfcx(const Array& x);
TREADLE_API Array erfinv(const Array& x);
/// The standard normal distribution function, its logarithm and its inverse.
TREADLE_API Array ndtr(const Array& x);
TREADLE_API Array log_ndtr(const Array& x);
TREADLE_API Array ndtri(const Array& x);
/// The inverse of `nn::sigmoid`.
TREADLE_API Array logit(const Array& x);

TREADLE_API Array gamma(const Array& x);
/// The logarithm of the gamma function's magnitude, and its sign.
TREADLE_API Array gammaln(const Array& x);
TREADLE_API Array gammasgn(const Array& x);
TREADLE_API Array digamma(const Array& x);
/// Derivative `n` of `digamma`.
TREADLE_API Array polygamma(const Array& n, const Array& x);
/// The logarithm of the gamma function in `d` dimensions.
TREADLE_API Array multigammaln(const Array& x, int d);
/// gamma(a + b) / gamma(a).
TREADLE_API Array poch(const Array& a, const Array& b);
TREADLE_API Array beta(const Array& a, const Array& b);
TREADLE_API Array betaln(const Array& a, const Array& b);
/// The sum of (q + k)^-s over k from 0.
TREADLE_API Array zeta(const Array& s, const Array& q);
/// The regularised incomplete gamma function, its complement, and the same of the beta function.
TREADLE_API Array gammainc(const Array& a, const Array& x);
TREADLE_API Array gammaincc(const Array& a, const Array& x);
TREADLE_API Array betainc(const Array& a, const Array& b, const Array& x);

/// Modified Bessel functions. Those that end in `e` are scaled by exp(-|x|).
TREADLE_API Array i0(const Array& x);
TREADLE_API Array i0e(const Array& x);
TREADLE_API Array i1(const Array& x);
TREADLE_API Array i1e(const Array& x);

/// a log(b) and a log(1 + b), which are 0 where `a` is.
TREADLE_API Array xlogy(const Array& a, const Array& b);
TREADLE_API Array xlog1py(const Array& a, const Array& b);
/// -x log(x), a log(a / b), and that less a - b.
TREADLE_API Array entr(const Array& x);
TREADLE_API Array rel_entr(const Array& a, const Array& b);
TREADLE_API Array kl_div(const Array& a, const Array& b);

}  // namespace treadle::special
