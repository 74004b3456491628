// Rounding, the functions of floats, and the parts of floats and of complex numbers.

#include <cmath>
#include <numbers>

#include "numpy/support.h"
#include "ops/approximation.h"
#include "ops/rules.h"
#include "ops/slopes.h"
#include "ops/special.h"
#include "treadle/lax.h"
#include "treadle/nn.h"

namespace treadle::numpy {
namespace {

using std::numbers::ln2;
using std::numbers::pi;

Array analytic(std::string_view name, Fn fn, const Array& x) {
  if (!x.dtype().complex) {
    return of_floats(name, x, [=](const ops::Array& data) { return ops::map(fn, {data}); });
  }
  return operation(
      name, [&] { return array_of(ops::map_complex(fn, complex_as(x, kind_of(x))), x.is_weak()); });
}

Array rounded(std::string_view name, const Array& x, const RealFunction& function) {
  return is_float(x.dtype().real) ? of_floats(name, x, function) : x;
}

ops::Array truncated(const ops::Array& x) { return ops::where(x < 0, ops::ceil(x), ops::floor(x)); }

/// A test of floats, which holds of a complex number if the results for its parts `combine` to
/// true.
Array test(std::string_view name, const Array& x, const RealFunction& holds, Fn combine) {
  return operation(name, [&] {
    const auto [real, imag] = complex_as(x, inexact(kind_of(x)));
    return x.dtype().complex ? ops::map(combine, {holds(real), holds(imag)}) : holds(real);
  });
}

struct Format {
  int mantissa;
  int bias;
  DType integer;
};

Format format_of(const ops::Array& x) {
  return x.dtype() == DType::f64 ? Format{52, 1023, DType::i64} : Format{23, 127, DType::i32};
}

/// x * 2^exponent, for an exponent of at most `steps` times the greatest of a normal number.
ops::Array times_power_of_two(ops::Array x, const ops::Array& exponent, int steps) {
  const auto [mantissa, bias, integer] = format_of(x);
  const int most = steps * (bias - 1);
  ops::Array rest = ops::cast(ops::clip(ops::cast(exponent, x.dtype()), -most, most), integer);
  for (; steps > 0; --steps) {
    const ops::Array step = steps == 1 ? rest : rest / steps;
    rest = rest - step;
    x = x *
        ops::apply(prim::Bitcast{x.dtype()}, {ops::map(Fn::shift_left, {step + bias, mantissa})});
  }
  return x;
}

/// The exponent that leaves a magnitude from 0.5 up to 1, or 0 if there is none.
ops::Array exponent_of(const ops::Array& given) {
  const ops::Array x = ops::abs(ops::stop_gradient(given));
  const auto [mantissa, bias, integer] = format_of(x);
  const ops::Array tiny = x < std::ldexp(1.0, 1 - bias);
  const ops::Array normal = ops::where(tiny, x * std::ldexp(1.0, mantissa), x);
  const ops::Array field =
      ops::map(Fn::shift_right, {ops::apply(prim::Bitcast{integer}, {normal}), mantissa});
  const ops::Array exponent = ops::where(tiny, field - mantissa, field) - (bias - 1);
  return ops::cast(ops::where(ops::is_finite(x) & (x > 0), exponent, 0), DType::i32);
}

/// A logarithm to a whole base, which is exact at the powers of that base.
Array logarithm(std::string_view name, const Array& x, double base) {
  const double scale = 1 / std::log(base);
  if (x.dtype().complex) return operation(name, [&] { return log(x) * scale; });
  const auto value = [=](const ops::Array& x) {
    const ops::Array rough = ops::log(x) * scale;
    const ops::Array whole = ops::round(rough);
    if (base != 2) {
      const ops::Array slack = ops::abs(whole) * ops::epsilon(x.dtype());
      return ops::where(ops::abs(rough - whole) <= slack, whole, rough);
    }
    const auto [mantissa, bias, integer] = format_of(x);
    const ops::Array fraction =
        ops::apply(prim::Bitcast{integer}, {x}) & ((std::int64_t{1} << mantissa) - 1);
    return ops::where(ops::equal(fraction, 0), whole, rough);
  };
  return of_floats(name, x, [&](const ops::Array& data) {
    return ops::with_slope(std::string(name), data, value,
                           [=](const ops::Array& x, const ops::Array&) { return scale / x; });
  });
}

}  // namespace

Array floor(const Array& x) { return rounded("floor", x, ops::floor); }
Array ceil(const Array& x) { return rounded("ceil", x, ops::ceil); }
Array trunc(const Array& x) { return rounded("trunc", x, truncated); }

Array round(const Array& x, int decimals) {
  return moved("round", x, [=](const ops::Array& data) {
    if (!is_float(data.dtype())) {
      if (decimals < 0) fail(ErrorKind::unsupported, "integers are not rounded to tens");
      return data;
    }
    if (decimals == 0) return ops::round(data);
    const double scale = std::pow(10.0, decimals);
    return ops::cast(ops::round(ops::widen(data) * scale) / scale, data.dtype());
  });
}

Array sqrt(const Array& x) { return analytic("sqrt", Fn::sqrt, x); }
Array cbrt(const Array& x) { return of_floats("cbrt", x, ops::cbrt); }
Array exp(const Array& x) { return analytic("exp", Fn::exp, x); }
Array expm1(const Array& x) { return analytic("expm1", Fn::expm1, x); }
Array log(const Array& x) { return analytic("log", Fn::log, x); }
Array log2(const Array& x) { return logarithm("log2", x, 2); }
Array log10(const Array& x) { return logarithm("log10", x, 10); }
Array log1p(const Array& x) { return analytic("log1p", Fn::log1p, x); }
Array sin(const Array& x) { return analytic("sin", Fn::sin, x); }
Array cos(const Array& x) { return analytic("cos", Fn::cos, x); }
Array tan(const Array& x) { return analytic("tan", Fn::tan, x); }
Array arcsin(const Array& x) { return analytic("arcsin", Fn::asin, x); }
Array arccos(const Array& x) { return analytic("arccos", Fn::acos, x); }
Array arctan(const Array& x) { return analytic("arctan", Fn::atan, x); }
Array sinh(const Array& x) { return analytic("sinh", Fn::sinh, x); }
Array cosh(const Array& x) { return analytic("cosh", Fn::cosh, x); }
Array tanh(const Array& x) { return analytic("tanh", Fn::tanh, x); }
Array arcsinh(const Array& x) { return analytic("arcsinh", Fn::asinh, x); }
Array arccosh(const Array& x) { return analytic("arccosh", Fn::acosh, x); }
Array arctanh(const Array& x) { return analytic("arctanh", Fn::atanh, x); }

Array exp2(const Array& x) {
  if (x.dtype().complex) return operation("exp2", [&] { return exp(x * ln2); });
  return of_floats("exp2", x, [](const ops::Array& data) {
    const ops::Array near = ops::clip(data, -2000, 2000);
    const ops::Array whole = ops::round(near);
    return times_power_of_two(ops::exp((near - whole) * ln2), whole, 2);
  });
}

Array sinc(const Array& x) {
  return operation("sinc", [&] {
    const Kind kind = inexact(kind_of(x));
    const Array angle = as(x, widened(kind)) * pi;
    // Near 0 the quotient's derivatives cancel, and a series has them all.
    const Array near = abs(angle) < 0.25;
    const Array far = where(near, 1, angle);
    const Array step = square(where(near, angle, 0));
    Array series = 1;
    for (int k = 12; k > 0; k -= 2) series = 1 - series * step / (k * (k + 1));
    return as(where(near, series, sin(far) / far), kind);
  });
}

Array deg2rad(const Array& x) {
  return of_floats("deg2rad", x, [](const ops::Array& data) { return data * (pi / 180); });
}

Array rad2deg(const Array& x) {
  return of_floats("rad2deg", x, [](const ops::Array& data) { return data * (180 / pi); });
}

Array arctan2(const Array& a, const Array& b) { return of_floats("arctan2", a, b, ops::atan2); }
Array hypot(const Array& a, const Array& b) { return of_floats("hypot", a, b, ops::hypot); }
Array logaddexp(const Array& a, const Array& b) {
  return of_floats("logaddexp", a, b, ops::log_add_exp);
}

Array logaddexp2(const Array& a, const Array& b) {
  return of_floats("logaddexp2", a, b, [](const ops::Array& x, const ops::Array& y) {
    return ops::log_add_exp(x * ln2, y * ln2) * (1 / ln2);
  });
}

Array heaviside(const Array& a, const Array& b) {
  return of_floats("heaviside", a, b, [](const ops::Array& x, const ops::Array& middle) {
    return ops::where(ops::equal(x, 0), middle, ops::maximum(ops::sign(ops::stop_gradient(x)), 0));
  });
}

Array isnan(const Array& x) { return test("isnan", x, ops::is_nan, Fn::bit_or); }
Array isinf(const Array& x) { return test("isinf", x, ops::is_inf, Fn::bit_or); }
Array isfinite(const Array& x) { return test("isfinite", x, ops::is_finite, Fn::bit_and); }

Array signbit(const Array& x) {
  return operation("signbit", [&] { return ops::sign_bit(real_as(x, inexact(kind_of(x)))); });
}

Array copysign(const Array& a, const Array& b) {
  return of_floats("copysign", a, b, ops::copy_sign);
}

Array nextafter(const Array& a, const Array& b) {
  return operation("nextafter", [&] {
    const Kind kind = inexact(promoted({a, b}));
    const ops::Array from = real_as(a, kind);
    return Value{ops::next_after(from, real_as(b, kind)), false, kind.weak};
  });
}

Array ldexp(const Array& a, const Array& b) {
  return of_floats("ldexp", a, [&](const ops::Array& data) {
    if (is_float(b.dtype().real)) fail(ErrorKind::argument, "the exponent must be an integer");
    return times_power_of_two(data, value_of(b).data, 3);
  });
}

Arrays frexp(const Array& x) {
  return operations("frexp", [&] {
    const Array exponent = array_of(exponent_of(real_as(x, widened(inexact(kind_of(x))))));
    return Arrays{ldexp(x, -exponent), exponent};
  });
}

Array nan_to_num(const Array& x, const Array& nan, const std::optional<Array>& positive,
                 const std::optional<Array>& negative) {
  if (!is_float(x.dtype().real)) return x;
  return moved("nan_to_num", x, [&](const ops::Array& data) {
    const DType dtype = data.dtype();
    const double most = Scalar{dtype, Scalar::of(dtype, kInfinity).bits - 1}.to_double();
    const auto replaced = [&](const ops::Array& which, const Array& by, const ops::Array& rest) {
      return ops::where(which, real_as(by, {dtype}), rest);
    };
    return replaced(
        ops::is_nan(data), nan,
        replaced(ops::equal(data, kInfinity), positive.value_or(most),
                 replaced(ops::equal(data, -kInfinity), negative.value_or(-most), data)));
  });
}

Array complex(const Array& real, const Array& imag) {
  return operation("complex", [&] {
    const Kind kind = widened(inexact(promoted({real, imag})));
    return array_of({real_as(real, kind), real_as(imag, kind)}, kind.weak);
  });
}

Array real(const Array& x) {
  if (!x.dtype().complex) return x;
  return operation("real",
                   [&] { return Value{complex_as(x, kind_of(x)).real, false, x.is_weak()}; });
}

Array imag(const Array& x) {
  return operation("imag",
                   [&] { return Value{complex_as(x, kind_of(x)).imag, false, x.is_weak()}; });
}

Array conj(const Array& x) {
  if (!x.dtype().complex) return x;
  return operation("conj", [&] { return complex(real(x), -imag(x)); });
}

Array angle(const Array& x) {
  return operation("angle", [&] { return arctan2(imag(x), real(x)); });
}

}  // namespace treadle::numpy

namespace treadle {

Array nn::sigmoid(const Array& x) { return numpy::analytic("sigmoid", Fn::sigmoid, x); }

Array lax::rsqrt(const Array& x) {
  if (!x.dtype().complex) return numpy::of_floats("rsqrt", x, ops::rsqrt);
  return array::operation("rsqrt", [&] { return 1 / numpy::sqrt(x); });
}

Array lax::round(const Array& x) {
  return numpy::rounded("round", x, [](const ops::Array& data) {
    const ops::Array whole = numpy::truncated(data);
    return ops::where(ops::abs(data - whole) >= 0.5, whole + ops::sign(data), whole);
  });
}

}  // namespace treadle
