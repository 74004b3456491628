// Arithmetic, comparisons, logic and bits.

#include <cmath>

#include "numpy/support.h"
#include "ops/rules.h"
#include "ops/special.h"
#include "treadle/lax.h"

namespace treadle::numpy {
namespace {

using Binary = std::function<ops::Array(const ops::Array&, const ops::Array&)>;

Array on_reals(std::string_view name, const Array& a, const Array& b, Kind kind,
               const Binary& function) {
  return operation(name, [&] {
    const ops::Array left = real_as(a, kind);
    const ops::Array result = function(left, real_as(b, kind));
    return Value{result, false, kind.weak && result.dtype() != DType::boolean};
  });
}

Array mapped(std::string_view name, Fn fn, const Array& a, const Array& b, Kind kind) {
  return on_reals(name, a, b, kind,
                  [=](const ops::Array& x, const ops::Array& y) { return ops::map(fn, {x, y}); });
}

Array on_pairs(std::string_view name, const Array& a, const Array& b, Kind kind,
               ops::Complex (*function)(const ops::Complex&, const ops::Complex&)) {
  return operation(name, [&] {
    const ops::Complex left = complex_as(a, kind);
    return array_of(function(left, complex_as(b, kind)), kind.weak);
  });
}

/// A complex array with a real one, which acts on each part alone.
Array scaled(std::string_view name, Fn fn, const Array& z, const Array& x, Kind kind) {
  return operation(name, [&] {
    const auto [real, imag] = complex_as(z, kind);
    const ops::Array factor = real_as(x, {kind.dtype.real});
    return array_of({ops::map(fn, {real, factor}), ops::map(fn, {imag, factor})}, kind.weak);
  });
}

Array compare(std::string_view name, Fn fn, const Array& a, const Array& b) {
  const Kind kind = promoted({a, b});
  if (!kind.dtype.complex) {
    return mapped(name, fn, a, b, accepts(fn, kind.dtype.real) ? kind : Kind{DType::i32});
  }
  return operation(name, [&] {
    const ops::Complex x = complex_as(a, kind);
    const ops::Complex y = complex_as(b, kind);
    return ops::where(ops::equal(x.real, y.real), ops::map(fn, {x.imag, y.imag}),
                      ops::map(fn, {x.real, y.real}));
  });
}

Array extreme(std::string_view name, Fn fn, const Array& a, const Array& b) {
  const Kind kind = promoted({a, b});
  if (kind.dtype.complex) {
    return operation(name, [&] { return where(fn == Fn::max ? a > b : a < b, a, b); });
  }
  const Fn on_booleans = fn == Fn::max ? Fn::bit_or : Fn::bit_and;
  return mapped(name, kind.dtype == DType::boolean ? on_booleans : fn, a, b, kind);
}

Array logical(std::string_view name, Fn fn, const Array& a, const Array& b) {
  return operation(name, [&] { return ops::map(fn, {truth_of(a), truth_of(b)}); });
}

/// Whether the remainder of a truncating division must wrap to have the divisor's sign.
ops::Array wraps(const ops::Array& rest, const ops::Array& b) {
  return ops::not_equal(rest, 0) & ops::not_equal(rest < 0, b < 0);
}

/// Squares and multiplies.
Array whole_power(const Array& x, std::uint64_t count) {
  if (count <= 1) return count == 0 ? ones_like(x) : x;
  const Array half = whole_power(x, count / 2);
  return count % 2 == 0 ? half * half : half * half * x;
}

Array fixed_power(const Array& x, std::int64_t exponent) {
  const Kind kind = numeric(kind_of(x));
  if (!kind.is_inexact() && exponent < 0) {
    fail(ErrorKind::argument, "integers have no negative powers. Convert them to floats");
  }
  const auto bits = static_cast<std::uint64_t>(exponent);
  const Array product = whole_power(as(x, widened(kind)), exponent < 0 ? -bits : bits);
  return as(exponent < 0 ? 1 / product : product, kind);
}

/// Euclid's algorithm.
ops::Array common_divisor(const ops::Array& a, const ops::Array& b) {
  if (!is_integer(a.dtype())) fail(ErrorKind::argument, "it needs integers, not ", a.dtype());
  Graph& graph = a.graph();
  const Shape shape = ops::broadcast_shapes(a.shape(), b.shape(), a.guards());
  const ops::Arrays pair{ops::broadcast_to(ops::abs(a), shape),
                         ops::broadcast_to(ops::abs(b), shape)};
  const auto unfinished = [](Graph&, const ops::Arrays& in) {
    return ops::Arrays{ops::max(ops::not_equal(in[1], 0), axis_range(0, in[1].rank()))};
  };
  const auto step = [](Graph&, const ops::Arrays& in) {
    return ops::Arrays{ops::where(ops::equal(in[1], 0), in[0], in[1]), in[0] % in[1]};
  };
  const auto types = ops::types_of(pair);
  return ops::apply_all(
      graph, prim::While{ops::trace(graph, types, unfinished), ops::trace(graph, types, step)},
      pair)[0];
}

/// The bits of an integer without a sign, in 32 bits at least.
ops::Array bits_of(const ops::Array& x) {
  if (!is_integer(x.dtype())) fail(ErrorKind::argument, "it needs integers, not ", x.dtype());
  const int width = bit_width(x.dtype());
  return ops::cast(ops::cast(x, *find_dtype('u', width)), width == 64 ? DType::u64 : DType::u32);
}

/// Adds neighbouring fields of 1, 2, 4 and more bits.
ops::Array count_ones(ops::Array bits) {
  for (int field = 1; field < bit_width(bits.dtype()); field *= 2) {
    const std::uint64_t mask = ~std::uint64_t{0} / ((std::uint64_t{1} << field) + 1);
    bits = (bits & mask) + (ops::map(Fn::shift_right, {bits, field}) & mask);
  }
  return bits;
}

}  // namespace

Array negative(const Array& x) {
  return moved("negative", x, [&](const ops::Array& data) { return -data; });
}

Array abs(const Array& x) {
  return operation("abs", [&] {
    if (x.dtype().complex) return hypot(real(x), imag(x));
    const bool has_sign = is_signed(x.dtype().real) || is_float(x.dtype().real);
    return has_sign ? moved("abs", x, ops::abs) : x;
  });
}

Array sign(const Array& x) {
  return operation("sign", [&] {
    if (x.dtype().complex) return x / where(x == 0, 1, abs(x));
    return moved("sign", x,
                 [](const ops::Array& data) { return ops::sign(ops::stop_gradient(data)); });
  });
}

Array square(const Array& x) {
  return operation("square", [&] { return fixed_power(x, 2); });
}

Array reciprocal(const Array& x) {
  return operation("reciprocal", [&] { return 1 / x; });
}

Array add(const Array& a, const Array& b) {
  const Kind kind = promoted(kind_of(a), kind_of(b));
  if (kind.dtype.complex) return on_pairs("add", a, b, kind, ops::operator+);
  return mapped("add", kind.dtype == DType::boolean ? Fn::bit_or : Fn::add, a, b, kind);
}

Array subtract(const Array& a, const Array& b) {
  const Kind kind = promoted(kind_of(a), kind_of(b));
  if (kind.dtype.complex) return on_pairs("subtract", a, b, kind, ops::operator-);
  return mapped("subtract", Fn::sub, a, b, kind);
}

Array multiply(const Array& a, const Array& b) {
  const Kind kind = promoted(kind_of(a), kind_of(b));
  if (!kind.dtype.complex) {
    return mapped("multiply", kind.dtype == DType::boolean ? Fn::bit_and : Fn::mul, a, b, kind);
  }
  if (!a.dtype().complex) return scaled("multiply", Fn::mul, b, a, kind);
  if (!b.dtype().complex) return scaled("multiply", Fn::mul, a, b, kind);
  return on_pairs("multiply", a, b, kind, ops::operator*);
}

Array divide(const Array& a, const Array& b) {
  const Kind kind = inexact(promoted(kind_of(a), kind_of(b)));
  if (!kind.dtype.complex) return mapped("divide", Fn::div, a, b, kind);
  if (!b.dtype().complex) return scaled("divide", Fn::div, a, b, kind);
  return on_pairs("divide", a, b, kind, ops::operator/);
}

Array floor_divide(const Array& a, const Array& b) {
  const auto quotient = [](const ops::Array& x, const ops::Array& y) {
    const ops::Array rest = x % y;
    const bool whole = is_integer(x.dtype());
    const ops::Array truncated = whole ? x / y : ops::round((x - rest) / y);
    return ops::where(wraps(rest, y), truncated - 1, truncated);
  };
  return on_reals("floor_divide", a, b, numeric(promoted({a, b})), quotient);
}

Array remainder(const Array& a, const Array& b) {
  return on_reals("remainder", a, b, numeric(promoted({a, b})), ops::mod);
}

Array fmod(const Array& a, const Array& b) {
  return mapped("fmod", Fn::rem, a, b, numeric(promoted({a, b})));
}

Array power(const Array& a, const Array& b) {
  return operation("power", [&] {
    Kind kind = numeric(promoted({a, b}));
    kind.weak = kind.weak && (b.is_weak() || !is_integer(b.dtype().real));
    if (const std::optional<Number> exponent = b.number()) {
      if (exponent->kind == Number::Kind::integer) return fixed_power(a, exponent->integer);
      // The exponents that need no logarithm. Others stay data, so that one kernel serves them all.
      const double value = exponent->real;
      if (exponent->kind == Number::Kind::real && std::abs(value) <= 8) {
        if (std::trunc(value) == value) return fixed_power(as(a, kind), std::llround(value));
        if (std::abs(value) == 0.5 && !kind.dtype.complex) {
          return of_floats("power", as(a, kind),
                           [&](const ops::Array& x) { return ops::power(x, value); });
        }
      }
    }
    if (kind.dtype.complex) return on_pairs("power", a, b, kind, ops::power);
    return on_reals("power", a, b, kind,
                    [](const ops::Array& x, const ops::Array& y) { return ops::power(x, y); });
  });
}

Array maximum(const Array& a, const Array& b) { return extreme("maximum", Fn::max, a, b); }
Array minimum(const Array& a, const Array& b) { return extreme("minimum", Fn::min, a, b); }

Array fmax(const Array& a, const Array& b) {
  return operation("fmax", [&] { return where((a > b) | isnan(b), a, b); });
}

Array fmin(const Array& a, const Array& b) {
  return operation("fmin", [&] { return where((a < b) | isnan(b), a, b); });
}

Array gcd(const Array& a, const Array& b) {
  return on_reals("gcd", a, b, promoted({a, b}), common_divisor);
}

Array lcm(const Array& a, const Array& b) {
  return operation("lcm", [&] { return abs(a * lax::div(b, gcd(a, b))); });
}

Array clip(const Array& x, const std::optional<Array>& low, const std::optional<Array>& high) {
  return operation("clip", [&] {
    const Array raised = low ? maximum(*low, x) : x;
    return high ? minimum(*high, raised) : raised;
  });
}

Array where(const Array& condition, const Array& yes, const Array& no) {
  return operation("where", [&] {
    const Kind kind = promoted(kind_of(yes), kind_of(no));
    const ops::Array holds = truth_of(condition);
    if (!kind.dtype.complex) {
      const ops::Array first = real_as(yes, kind);
      return array_of(Value{ops::where(holds, first, real_as(no, kind)), false, kind.weak});
    }
    const ops::Complex a = complex_as(yes, kind);
    const ops::Complex b = complex_as(no, kind);
    return array_of({ops::where(holds, a.real, b.real), ops::where(holds, a.imag, b.imag)},
                    kind.weak);
  });
}

Array equal(const Array& a, const Array& b) { return compare("equal", Fn::equal, a, b); }
Array not_equal(const Array& a, const Array& b) {
  return compare("not_equal", Fn::not_equal, a, b);
}
Array less(const Array& a, const Array& b) { return compare("less", Fn::less, a, b); }
Array less_equal(const Array& a, const Array& b) {
  return compare("less_equal", Fn::less_equal, a, b);
}
Array greater(const Array& a, const Array& b) { return compare("greater", Fn::less, b, a); }
Array greater_equal(const Array& a, const Array& b) {
  return compare("greater_equal", Fn::less_equal, b, a);
}

Array isclose(const Array& a, const Array& b, const Array& relative, const Array& absolute,
              bool equal_nan) {
  return operation("isclose", [&] {
    const Kind kind = widened(inexact(promoted({a, b})));
    const Array x = as(a, kind);
    const Array y = as(b, kind);
    const Array close = (a == b) | (isfinite(y) & (abs(x - y) <= absolute + relative * abs(y)));
    return equal_nan ? close | (isnan(x) & isnan(y)) : close;
  });
}

Array logical_not(const Array& x) {
  return operation("logical_not", [&] { return ~truth_of(x); });
}
Array logical_and(const Array& a, const Array& b) {
  return logical("logical_and", Fn::bit_and, a, b);
}
Array logical_or(const Array& a, const Array& b) { return logical("logical_or", Fn::bit_or, a, b); }
Array logical_xor(const Array& a, const Array& b) {
  return logical("logical_xor", Fn::bit_xor, a, b);
}

Array invert(const Array& x) { return moved("invert", x, ops::operator~); }

Array bitwise_count(const Array& x) {
  return operation("bitwise_count", [&] {
    return ops::cast(count_ones(bits_of(real_as(abs(x), numeric(kind_of(x))))), DType::u8);
  });
}

Array bitwise_and(const Array& a, const Array& b) {
  return mapped("bitwise_and", Fn::bit_and, a, b, promoted({a, b}));
}
Array bitwise_or(const Array& a, const Array& b) {
  return mapped("bitwise_or", Fn::bit_or, a, b, promoted({a, b}));
}
Array bitwise_xor(const Array& a, const Array& b) {
  return mapped("bitwise_xor", Fn::bit_xor, a, b, promoted({a, b}));
}
Array left_shift(const Array& a, const Array& b) {
  return mapped("left_shift", Fn::shift_left, a, b, numeric(promoted({a, b})));
}
Array right_shift(const Array& a, const Array& b) {
  return mapped("right_shift", Fn::shift_right, a, b, numeric(promoted({a, b})));
}

}  // namespace treadle::numpy

namespace treadle::lax {

Array div(const Array& a, const Array& b) {
  const numpy::Kind kind = numpy::promoted({a, b});
  return kind.is_inexact() ? a / b : numpy::mapped("div", Fn::div, a, b, kind);
}

Array clz(const Array& x) {
  return numpy::moved("clz", x, [](const ops::Array& data) {
    ops::Array bits = numpy::bits_of(data);
    const int width = bit_width(data.dtype());
    for (int step = 1; step < width; step *= 2)
      bits = bits | ops::map(Fn::shift_right, {bits, step});
    return width - ops::cast(numpy::count_ones(bits), data.dtype());
  });
}

}  // namespace treadle::lax
