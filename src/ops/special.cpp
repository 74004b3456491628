#include "ops/special.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "ops/approximation.h"
#include "ops/elementwise.h"
#include "ops/slopes.h"

namespace treadle::ops {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;
constexpr long double kLongPi = std::numbers::pi_v<long double>;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// Bernoulli's numbers B2, B4 and so on.
constexpr std::array kBernoulli{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
/// From here on, series in those numbers reach the precision of f64.
constexpr int kAsymptotic = 9;

int bernoulli_terms(const Array& x) { return x.dtype() == DType::f64 ? 8 : 3; }

Array as_integer(const Array& x) {
  return ops::apply(prim::Bitcast{*find_dtype('i', bit_width(x.dtype()))}, {x});
}

/// exp(scale * x^2) for a power of two as the scale, with what rounding takes from the square.
Array gaussian(const Array& x, double scale) {
  const Array near = clip(x, -64, 64);
  const Array high = square(near);
  return exp(high * scale) * (1 + map(Fn::fma, {near, near, -high}) * scale);
}

long double exact_erfcx(long double x) {
  if (x < 16) return std::erfc(x) * std::exp(x * x);
  long double sum = 1;
  for (int k = 16; k > 0; --k) sum = 1 - sum * (2 * k - 1) / (2 * x * x);
  return sum / (x * std::sqrt(kLongPi));
}

Array erfcx_of_magnitude(const Array& x) {
  static const Approximation kOverT(0, 1, [](long double t) { return exact_erfcx(3 / t - 3) / t; });
  const Array t = 3 / (abs(x) + 3);
  return where(equal(x, 0), 1, t * kOverT(t));
}

/// erf_inv(x) / x as a function of w = -log(1 - x^2), by Newton's method on log(erfc).
long double exact_inverse_ratio(long double w) {
  const long double x = std::sqrt(-std::expm1(-w));
  const long double log_complement = -w - std::log1p(x);
  long double y = std::sqrt(w);
  for (int step = 0; step < 12; ++step) {
    const long double log_erfc = y < 1 ? std::log1p(-std::erf(y)) : std::log(std::erfc(y));
    y += (log_erfc - log_complement) * exact_erfcx(y) * std::sqrt(kLongPi) / 2;
  }
  return y / x;
}

Array inverse_ratio(const Array& w) {
  static const Approximation kCentre(0, 4, exact_inverse_ratio);
  // In powers of w^(-1/4), up to the w of the smallest f64.
  static const Approximation kTail(
      0.19, 0.71, [](long double u) { return exact_inverse_ratio(1 / (u * u * u * u)) * u * u; });
  const Array root = sqrt(w);
  return where(w < 4, kCentre(w), where(w < kInfinity, root * kTail(rsqrt(root)), w));
}

Array lgamma_of_positive(const Array& x) {
  static const Approximation kNearTwo(-0.5, 0.5,
                                      [](long double z) { return std::lgamma(2 + z) / z; });
  // Steps to the neighbourhood of 2, so that the zeros at 1 and 2 keep their relative precision.
  const Array whole = round(x);
  const Array z = x - whole;
  Array factors = full(x.graph(), x.type(), 1);
  for (int k = 2; k < kAsymptotic; ++k) factors = where(whole > k, factors * (z + k), factors);
  const Array steps = log(where(whole > 1, factors, where(whole > 0, x, x * (x + 1))));
  const Array small = z * kNearTwo(z) + where(whole > 1, steps, -steps);

  const Array inverse = 1 / x;
  Array series = full(x.graph(), x.type(), 0);
  for (int k = bernoulli_terms(x); k > 0; --k) {
    series = series * square(inverse) + kBernoulli.at(k - 1) / (2 * k * (2 * k - 1));
  }
  const Array large = (x - 0.5) * (log(x) - 1) + (series * inverse + (std::log(2 * pi) - 1) / 2);
  return where(x < kAsymptotic, small, large);
}

/// exp(-x) I(x), by the trapezoid rule, which converges geometrically on a periodic integrand.
long double exact_bessel(int order, long double x) {
  const int points = 32 + static_cast<int>(8 * std::sqrt(x));
  long double sum = 0;
  for (int i = 0; i < points; ++i) {
    const long double angle = kLongPi * (i + 0.5L) / points;
    const long double decay = -2 * x * std::sin(angle / 2) * std::sin(angle / 2);
    const bool cancels = order == 1 && x < 1;
    sum += (cancels ? std::expm1(decay) : std::exp(decay)) * std::cos(order * angle);
  }
  return sum / points;
}

template <int Order>
Array bessel_of_magnitude(const Array& x) {
  static const Approximation kNear(
      0, 8, [](long double x) { return exact_bessel(Order, x) / std::pow(x, Order); });
  static const Approximation kFar(
      0, 0.125, [](long double u) { return exact_bessel(Order, 1 / u) / std::sqrt(u); });
  const Array size = abs(x);
  return where(size < 8, Order == 0 ? kNear(size) : kNear(size) * size,
               kFar(1 / size) * rsqrt(size));
}

}  // namespace

Array sign_bit(const Array& x) { return as_integer(widen(x)) < 0; }

Array copy_sign(const Array& x, const Array& sign) {
  return where(sign_bit(sign), -abs(x), abs(x));
}

Array is_finite(const Array& x) { return abs(x) < kInfinity; }
Array is_inf(const Array& x) { return equal(abs(x), kInfinity); }

Array next_after(const Array& x, const Array& towards) {
  const auto as_float = [&](const Array& bits) {
    return ops::apply(prim::Bitcast{x.dtype()}, {bits});
  };
  const Array bits = as_integer(x);
  const Array tiniest = as_float(full(x.graph(), {bits.dtype(), {}}, 1));
  const Array moved = where(equal(x, 0), copy_sign(tiniest, towards),
                            as_float(where(equal(x < towards, x > 0), bits + 1, bits - 1)));
  return where(is_nan(x) | is_nan(towards), kNan, where(equal(x, towards), towards, moved));
}

Array cbrt(const Array& x) {
  return with_slope(
      "cbrt", x,
      [](const Array& x) {
        // A third is not a float, and one step of Newton's method makes up for that.
        const Array rough = copy_sign(map(Fn::pow, {abs(x), 1.0 / 3}), x);
        return where(equal(x + x, x), x, rough + (x / square(rough) - rough) * (1.0 / 3));
      },
      [](const Array& /*x*/, const Array& y) { return 1 / (3 * square(y)); });
}

Array atan2(const Array& y, const Array& x) {
  const auto angle = [](const Arrays& in) {
    const Array rise = abs(in[0]);
    const Array run = abs(in[1]);
    const Array low = minimum(rise, run);
    const Array ratio = where(equal(rise, run), sign(low), low / maximum(rise, run));
    const Array octant = map(Fn::atan, {ratio});
    const Array quadrant = where(rise > run, pi / 2 - octant, octant);
    return copy_sign(where(sign_bit(in[1]), pi - quadrant, quadrant), in[0]);
  };
  return with_slopes("atan2", {y, x}, angle, [](const Arrays& in, const Array& /*result*/) {
    const Array norm = square(in[0]) + square(in[1]);
    return Arrays{in[1] / norm, -in[0] / norm};
  });
}

Array hypot(const Array& a, const Array& b) {
  const auto length = [](const Arrays& in) {
    const Array most = maximum(abs(in[0]), abs(in[1]));
    const Array ratio = minimum(abs(in[0]), abs(in[1])) / where(equal(most, 0), 1, most);
    return where(is_inf(in[0]) | is_inf(in[1]), kInfinity, most * sqrt(1 + square(ratio)));
  };
  return with_slopes("hypot", {a, b}, length, [](const Arrays& in, const Array& result) {
    const Array divisor = where(equal(result, 0), 1, result);
    return Arrays{in[0] / divisor, in[1] / divisor};
  });
}

Array log_add_exp(const Array& a, const Array& b) {
  // Equal infinities differ by nothing.
  const auto gap = [](const Arrays& in) {
    return where(equal(in[0], in[1]) & is_inf(in[0]), 0, in[0] - in[1]);
  };
  return with_slopes(
      "log_add_exp", {a, b},
      [=](const Arrays& in) { return maximum(in[0], in[1]) + log1p(exp(-abs(gap(in)))); },
      [=](const Arrays& in, const Array& /*result*/) {
        return Arrays{sigmoid(gap(in)), sigmoid(-gap(in))};
      });
}

Array erfc(const Array& x) {
  return with_slope(
      "erfc", x,
      [](const Array& x) {
        const Array tail = gaussian(x, -1) * erfcx_of_magnitude(x);
        return where(x < 0, 2 - tail, tail);
      },
      [](const Array& x, const Array& /*y*/) { return exp(-square(x)) * (-2 * inv_sqrtpi); });
}

Array erfcx(const Array& x) {
  return with_slope(
      "erfcx", x,
      [](const Array& x) {
        const Array tail = erfcx_of_magnitude(x);
        return where(x < 0, 2 * gaussian(x, 1) - tail, tail);
      },
      [](const Array& x, const Array& y) { return 2 * (x * y - inv_sqrtpi); });
}

Array erf_inv(const Array& x) {
  return with_slope(
      "erf_inv", x, [](const Array& x) { return x * inverse_ratio(-log((1 - x) * (1 + x))); },
      [](const Array& /*x*/, const Array& y) { return exp(square(y)) * (0.5 / inv_sqrtpi); });
}

Array ndtr(const Array& x) {
  return with_slope(
      "ndtr", x,
      [](const Array& x) {
        const Array tail = gaussian(x, -0.5) * erfcx_of_magnitude(x * (1 / sqrt2)) * 0.5;
        return where(x < 0, tail, 1 - tail);
      },
      [](const Array& x, const Array& /*y*/) {
        return exp(square(x) * -0.5) * (inv_sqrtpi / sqrt2);
      });
}

Array log_ndtr(const Array& x) {
  return with_slope(
      "log_ndtr", x,
      [](const Array& x) {
        const Array scaled = erfcx_of_magnitude(x * (1 / sqrt2)) * 0.5;
        return where(x < 0, log(scaled) - square(x) * 0.5, log1p(-gaussian(x, -0.5) * scaled));
      },
      [](const Array& x, const Array& y) {
        const Array left = (sqrt2 * inv_sqrtpi) / erfcx(minimum(x, 1) * (-1 / sqrt2));
        return where(x < 0, left, exp(square(x) * -0.5 - y) * (inv_sqrtpi / sqrt2));
      });
}

Array ndtri(const Array& p) {
  return with_slope(
      "ndtri", p,
      [](const Array& p) { return (2 * p - 1) * sqrt2 * inverse_ratio(-log(4 * p * (1 - p))); },
      [](const Array& /*p*/, const Array& y) {
        return exp(square(y) * 0.5) * (sqrt2 / inv_sqrtpi);
      });
}

Array lgamma(const Array& x) {
  return with_slope(
      "lgamma", x,
      [](const Array& x) {
        const Array positive = lgamma_of_positive(abs(x));
        const Array sine = map(Fn::sin, {abs(x - round(x)) * pi});
        const Array reflected = -log(sine * (1 / pi)) - log(abs(x)) - positive;
        return where(is_inf(x), kInfinity, where(x < 0, reflected, positive));
      },
      [](const Array& x, const Array& /*y*/) { return digamma(x); });
}

Array digamma(const Array& x) {
  const auto value = [](const Array& x) {
    const Array positive = where(x < 0, 1 - x, x);
    const Array far = positive + kAsymptotic;
    const Array step = 1 / square(far);
    Array series = full(x.graph(), x.type(), 0);
    for (int k = bernoulli_terms(x); k > 0; --k) {
      series = (series + kBernoulli.at(k - 1) / (2 * k)) * step;
    }
    Array rest = series + 0.5 / far;
    for (int k = kAsymptotic; k-- > 0;) rest = rest + 1 / (positive + k);
    const Array result = log(far) - rest;
    const Array offset = x - round(x);
    const Array reflected = result - pi / map(Fn::tan, {offset * pi});
    return where(x < 0, where(equal(offset, 0), kNan, reflected), result);
  };
  return with_slope("digamma", x, value, [](const Array& x, const Array& /*y*/) {
    const Array positive = zeta(full(x.graph(), x.type(), 2), where(x < 0, 1 - x, x));
    const Array sine = map(Fn::sin, {where(x < 0, x - round(x), 0.5) * pi});
    return where(x < 0, square(pi / sine) - positive, positive);
  });
}

// The formula of Euler and Maclaurin. It has no branch, so its own derivatives serve.
Array zeta(const Array& s, const Array& q) {
  const Array power = widen(s);
  const auto term = [&](int k) { return map(Fn::pow, {widen(q) + k, -power}); };
  const Array far = widen(q) + kAsymptotic;
  Array tail = far / (power - 1) + 0.5;
  Array factor = power / (2 * far);
  for (int k = 1; k <= std::ssize(kBernoulli); ++k) {
    tail = tail + factor * kBernoulli.at(k - 1);
    factor = factor * ((power + (2 * k - 1)) / (far * (2 * k + 1))) *
             ((power + 2 * k) / (far * (2 * k + 2)));
  }
  Array sum = tail * term(kAsymptotic);
  for (int k = kAsymptotic; k-- > 0;) sum = sum + term(k);
  return cast(where(power < 1, kNan, sum), s.dtype());
}

Array bessel_i0e(const Array& x) {
  return with_slope("bessel_i0e", x, bessel_of_magnitude<0>,
                    [](const Array& x, const Array& y) { return bessel_i1e(x) - sign(x) * y; });
}

Array bessel_i1e(const Array& x) {
  return with_slope(
      "bessel_i1e", x, [](const Array& x) { return copy_sign(bessel_of_magnitude<1>(x), x); },
      [](const Array& x, const Array& y) {
        const Array tiny = abs(x) < epsilon(x.dtype());
        return where(tiny, 0.5, bessel_i0e(x) - y * (sign(x) + 1 / where(tiny, 1, x)));
      });
}

}  // namespace treadle::ops
