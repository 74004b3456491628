#include "treadle/special.h"

#include <cmath>
#include <numbers>

#include "numpy/support.h"
#include "ops/approximation.h"
#include "ops/rules.h"
#include "ops/slopes.h"
#include "ops/special.h"
#include "transforms/transforms.h"

namespace treadle::special {
namespace {

using namespace numpy;  // NOLINT(*-using-namespace): the whole file is written in it.

/// The numerator and the denominator at depth `k`, from 1 on, of a continued fraction.
using Terms =
    std::function<std::pair<ops::Array, ops::Array>(const ops::Arrays& in, const ops::Array& k)>;

/// Lentz's method. Each element goes on for a while after it has settled, for its derivatives'
/// sake.
ops::Array continued_fraction(const ops::Arrays& in, const ops::Array& first, const Terms& terms) {
  constexpr int kSettled = 16;
  constexpr int kMostSteps = 100'000;
  Graph& graph = first.graph();
  const int constants = static_cast<int>(in.size());
  const auto nonzero = [](const ops::Array& x) {
    return ops::where(ops::abs(x) < 1e-18, 1e-18, x);
  };
  const auto unsettled = [=](Graph&, const ops::Arrays& all) {
    const ops::Array busy = all[constants + 3] < kSettled;
    return ops::Arrays{ops::max(busy, axis_range(0, busy.rank())) & (all.back() < kMostSteps)};
  };
  const auto step = [&](Graph&, const ops::Arrays& all) {
    const auto state = std::span(all).subspan(constants);
    const auto [above, beside] = terms(all, state[4]);
    const ops::Array upper = nonzero(beside + above / state[1]);
    const ops::Array lower = 1 / nonzero(beside + above * state[2]);
    const ops::Array moves = ops::abs(upper * lower - 1) > 2 * ops::epsilon(first.dtype());
    const ops::Array busy = state[3] < kSettled;
    return ops::Arrays{ops::where(busy, state[0] * (upper * lower), state[0]), upper, lower,
                       ops::where(busy & moves, 0, state[3] + 1), state[4] + 1};
  };
  ops::Arrays operands = in;
  operands.insert(
      operands.end(),
      {nonzero(first), nonzero(first), ops::full(graph, first.type(), 0),
       ops::full(graph, {DType::i32, first.shape()}, 0), ops::full(graph, {first.dtype(), {}}, 1)});
  const auto types = ops::types_of(operands);
  const prim::While loop{ops::trace(graph, types, unsettled), ops::trace(graph, types, step),
                         constants};
  return ops::apply_all(graph, loop, operands)[0];
}

/// Either part has a fraction that converges quickly where that part is the smaller.
ops::Array gamma_part(const ops::Arrays& in, bool upper) {
  const auto is_far = [](const ops::Arrays& in) { return in[1] >= in[0] + 1; };
  const ops::Array& a = in[0];
  const ops::Array& x = in[1];
  const ops::Array fraction = continued_fraction(
      in, ops::where(is_far(in), x + 1 - a, a), [=](const ops::Arrays& in, const ops::Array& k) {
        const ops::Array half = ops::floor(k * 0.5);
        const ops::Array near = ops::where(ops::equal(half * 2, k), half, -in[0] - half) * in[1];
        return std::pair(ops::where(is_far(in), k * (in[0] - k), near),
                         ops::where(is_far(in), in[1] + 2 * k + 1 - in[0], in[0] + k));
      });
  const ops::Array smaller =
      ops::where(ops::is_inf(x), 0, ops::exp(a * ops::log(x) - x - ops::lgamma(a)) / fraction);
  return ops::where(a < 0, NAN, ops::where(upper ? is_far(in) : ~is_far(in), smaller, 1 - smaller));
}

ops::Array log_beta(const ops::Array& a, const ops::Array& b) {
  const ops::Array low = ops::minimum(a, b);
  const ops::Array high = ops::maximum(a, b);
  // For a large one, Stirling's series gives the difference of two terms that would cancel.
  const auto rest = [](const ops::Array& x) {
    const ops::Array step = 1 / ops::square(x);
    return (1.0 / 12 - step * (1.0 / 360 - step * (1.0 / 1260 - step * (1.0 / 1680)))) / x;
  };
  const ops::Array is_far = (high >= 24) & (low > 0);
  const ops::Array far = ops::where(is_far, high, 24);
  const ops::Array gap = ops::where(is_far, low, 1);
  const ops::Array series = gap * (1 - ops::log(far)) - (far + gap - 0.5) * ops::log1p(gap / far) +
                            (rest(far) - rest(far + gap));
  return ops::lgamma(low) + ops::where(is_far, series, ops::lgamma(high) - ops::lgamma(a + b));
}

ops::Array beta_part(const ops::Arrays& given) {
  const ops::Array mirrored = given[2] > (given[0] + 1) / (given[0] + given[1] + 2);
  const ops::Array a = ops::where(mirrored, given[1], given[0]);
  const ops::Array b = ops::where(mirrored, given[0], given[1]);
  const ops::Array x = ops::where(mirrored, 1 - given[2], given[2]);
  const ops::Array fraction = continued_fraction(
      {a, b, x}, ops::full(x.graph(), x.type(), 1), [](const ops::Arrays& in, const ops::Array& k) {
        const ops::Array m = ops::floor(k * 0.5);
        const ops::Array top =
            ops::where(ops::equal(m * 2, k), m * (in[1] - m), -(in[0] + m) * (in[0] + in[1] + m));
        return std::pair(top * in[2] / ((in[0] + k - 1) * (in[0] + k)),
                         ops::full(k.graph(), k.type(), 1));
      });
  const ops::Array part =
      ops::exp(a * ops::log(x) + b * ops::log1p(-x) - log_beta(a, b)) / (a * fraction);
  return ops::where((a < 0) | (b < 0), NAN, ops::where(mirrored, 1 - part, part));
}

using Integrand = std::function<ops::Array(const ops::Arrays&)>;

/// An integral up to the last operand. A loop has no reverse mode, so the slopes by the others come
/// from forward mode.
Array integral(std::string_view name, const Arrays& operands, const Integrand& body,
               const Integrand& density) {
  const auto derivative = [=](const ops::Arrays& in, const ops::Array& result,
                              const ops::Tangents& tangents) {
    Graph& graph = result.graph();
    const auto slope = [&](std::size_t by) {
      if (by + 1 == in.size()) return density(in);
      const Subgraph whole =
          ops::trace(graph, ops::types_of(in),
                     [&](Graph&, const ops::Arrays& in) { return ops::Arrays{body(in)}; });
      ops::Tangents unit(in.size());
      unit[by] = ops::full(graph, result.type(), 1);
      return *transforms::jvp(graph, *whole, in, unit).tangents[0];
    };
    ops::Tangent sum;
    for (std::size_t i = 0; i < in.size(); ++i) {
      if (tangents[i]) sum = ops::add_tangents(sum, *tangents[i] * slope(i));
    }
    return sum;
  };
  return operation(name, [&] {
    const Kind kind = inexact(promoted(operands));
    std::vector<Sizes> shapes;
    for (const Array& x : operands) shapes.push_back(x.shape());
    ops::Arrays in;
    for (const Array& x : operands) {
      in.push_back(
          ops::broadcast_to(real_as(x, widened(kind)), to_shape(broadcast_shapes(shapes))));
    }
    const ops::Array result = ops::composite_of(std::string(name), in, {}, body);
    return as(array_of(ops::with_derivative(result, derivative)), kind);
  });
}

Array incomplete_gamma(std::string_view name, const Array& a, const Array& x, bool upper) {
  return integral(
      name, {a, x}, [=](const ops::Arrays& in) { return gamma_part(in, upper); },
      [=](const ops::Arrays& in) {
        return ops::exp((in[0] - 1) * ops::log(in[1]) - in[1] - ops::lgamma(in[0])) *
               (upper ? -1 : 1);
      });
}

// These two state their slopes, because the scaled functions have a corner at 0 that they have not.
ops::Array bessel_i1(const ops::Array& x);

ops::Array bessel_i0(const ops::Array& x) {
  return ops::with_slope(
      "i0", x, [](const ops::Array& x) { return ops::bessel_i0e(x) * ops::exp(ops::abs(x)); },
      [](const ops::Array& x, const ops::Array& /*y*/) { return bessel_i1(x); });
}

ops::Array bessel_i1(const ops::Array& x) {
  return ops::with_slope(
      "i1", x, [](const ops::Array& x) { return ops::bessel_i1e(x) * ops::exp(ops::abs(x)); },
      [](const ops::Array& x, const ops::Array& y) {
        const ops::Array tiny = ops::abs(x) < ops::epsilon(x.dtype());
        return bessel_i0(x) - ops::where(tiny, 0.5, y / ops::where(tiny, 1, x));
      });
}

/// a log(shift + b).
Array times_log(std::string_view name, const Array& a, const Array& b, int shift) {
  const auto log = [=](const ops::Array& x) { return shift == 0 ? ops::log(x) : ops::log1p(x); };
  const auto value = [=](const ops::Arrays& in) {
    return ops::where(ops::equal(in[0], 0) & ~ops::is_nan(in[1]), 0, in[0] * log(in[1]));
  };
  const auto slopes = [=](const ops::Arrays& in, const ops::Array& /*result*/) {
    return ops::Arrays{log(in[1]), in[0] / (in[1] + shift)};
  };
  return of_floats(name, a, b, [&](const ops::Array& x, const ops::Array& y) {
    return ops::with_slopes(std::string(name), {x, y}, value, slopes);
  });
}

}  // namespace

Array erf(const Array& x) { return of_floats("erf", x, ops::erf); }
Array erfc(const Array& x) { return of_floats("erfc", x, ops::erfc); }
Array erfcx(const Array& x) { return of_floats("erfcx", x, ops::erfcx); }
Array erfinv(const Array& x) { return of_floats("erfinv", x, ops::erf_inv); }
Array ndtr(const Array& x) { return of_floats("ndtr", x, ops::ndtr); }
Array log_ndtr(const Array& x) { return of_floats("log_ndtr", x, ops::log_ndtr); }
Array ndtri(const Array& x) { return of_floats("ndtri", x, ops::ndtri); }

Array logit(const Array& x) {
  return of_floats("logit", x, [](const ops::Array& p) { return ops::log(p / (1 - p)); });
}

Array gamma(const Array& x) {
  return operation("gamma", [&] { return gammasgn(x) * exp(gammaln(x)); });
}
Array gammaln(const Array& x) { return of_floats("gammaln", x, ops::lgamma); }
Array digamma(const Array& x) { return of_floats("digamma", x, ops::digamma); }

Array gammasgn(const Array& x) {
  return of_floats("gammasgn", x, [](const ops::Array& x) {
    const ops::Array below = ops::floor(x);
    const ops::Array negative =
        ops::sign_bit(x) & (ops::equal(x, 0) | ops::not_equal(below % 2, 0));
    return ops::where(ops::is_nan(x) | ((x < 0) & ops::equal(x, below)), NAN,
                      1 - 2 * ops::cast(negative, x.dtype()));
  });
}

Array polygamma(const Array& n, const Array& x) {
  return operation("polygamma", [&] {
    const Array order = as(maximum(n, 1), inexact(kind_of(x)));
    const Array size = round(exp(gammaln(order + 1))) * zeta(order + 1, x);
    return where(n == 0, digamma(x), where(n % 2 == 1, size, -size));
  });
}

Array multigammaln(const Array& x, int d) {
  return operation("multigammaln", [&] {
    const Array steps = arange(d, inexact(kind_of(x)).dtype) / 2;
    return sum(gammaln(expand_dims(x, -1) - steps), -1) +
           0.25 * d * (d - 1) * std::log(std::numbers::pi);
  });
}

Array poch(const Array& a, const Array& b) {
  return operation("poch", [&] {
    return gammasgn(a + b) * gammasgn(a) *
           exp(gammaln(a + b) - gammaln(as(a, inexact(promoted({a, b})))));
  });
}

Array beta(const Array& a, const Array& b) {
  return operation("beta",
                   [&] { return gammasgn(a) * gammasgn(b) * gammasgn(a + b) * exp(betaln(a, b)); });
}

Array betaln(const Array& a, const Array& b) { return of_floats("betaln", a, b, log_beta); }
Array zeta(const Array& s, const Array& q) { return of_floats("zeta", s, q, ops::zeta); }
Array gammainc(const Array& a, const Array& x) { return incomplete_gamma("gammainc", a, x, false); }
Array gammaincc(const Array& a, const Array& x) {
  return incomplete_gamma("gammaincc", a, x, true);
}

Array betainc(const Array& a, const Array& b, const Array& x) {
  return integral("betainc", {a, b, x}, beta_part, [](const ops::Arrays& in) {
    return ops::exp((in[0] - 1) * ops::log(in[2]) + (in[1] - 1) * ops::log1p(-in[2]) -
                    log_beta(in[0], in[1]));
  });
}

Array i0(const Array& x) { return of_floats("i0", x, bessel_i0); }
Array i0e(const Array& x) { return of_floats("i0e", x, ops::bessel_i0e); }
Array i1(const Array& x) { return of_floats("i1", x, bessel_i1); }
Array i1e(const Array& x) { return of_floats("i1e", x, ops::bessel_i1e); }

Array xlogy(const Array& a, const Array& b) { return times_log("xlogy", a, b, 0); }
Array xlog1py(const Array& a, const Array& b) { return times_log("xlog1py", a, b, 1); }
Array entr(const Array& x) {
  return operation("entr", [&] { return where(x < 0, -kInfinity, -xlogy(x, x)); });
}

Array rel_entr(const Array& a, const Array& b) {
  return operation("rel_entr", [&] {
    const Array plain = (a > 0) & (b > 0);
    const Kind kind = inexact(promoted({a, b}));
    const Array p = where(plain, as(a, kind), 1);
    const Array edge = where((a == 0) & (b >= 0), 0, where(isnan(a + b), NAN, kInfinity));
    return where(plain, p * (log(p) - log(where(plain, as(b, kind), 1))), edge);
  });
}

Array kl_div(const Array& a, const Array& b) {
  return operation("kl_div", [&] { return rel_entr(a, b) - a + b; });
}

}  // namespace treadle::special
