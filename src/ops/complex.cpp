#include "ops/complex.h"

#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/special.h"
#include "ops/views.h"

namespace treadle::ops {
namespace {

Array sin(const Array& x) { return map(Fn::sin, {x}); }
Array cos(const Array& x) { return map(Fn::cos, {x}); }

Complex real_number(const Complex& like, double value) {
  const TensorType type{like.real.dtype(), {}};
  return {full(like.real.graph(), type, value), full(like.real.graph(), type, 0)};
}
Complex operator+(const Complex& z, double shift) { return {z.real + shift, z.imag}; }
Complex operator*(const Complex& z, double scale) { return {z.real * scale, z.imag * scale}; }
Complex times_i(const Complex& z) { return {-z.imag, z.real}; }
Complex over_i(const Complex& z) { return {z.imag, -z.real}; }

/// `size * factor`, where a factor of 0 wins over a size that has overflowed.
Array scaled(const Array& size, const Array& factor) {
  return where(is_inf(size) & equal(factor, 0), 0, size) * factor;
}

Complex exp(const Complex& z) {
  const Array size = exp(z.real);
  return {size * cos(z.imag), scaled(size, sin(z.imag))};
}

Complex expm1(const Complex& z) {
  return {expm1(z.real) * cos(z.imag) - 2 * square(sin(z.imag * 0.5)), exp(z).imag};
}

Complex log(const Complex& z) { return {log(hypot(z.real, z.imag)), atan2(z.imag, z.real)}; }

Complex log1p(const Complex& z) {
  const Array small = abs(z.real) + abs(z.imag) < 0.5;
  const Array excess = where(small, z.real * (z.real + 2) + square(z.imag), 0);
  const Complex plain = log(z + 1);
  return {where(small, log1p(excess) * 0.5, plain.real), plain.imag};
}

/// Finds the larger part first, since the formula of the other would cancel.
Complex sqrt(const Complex& z) {
  const Array large = sqrt(hypot(z.real, z.imag) * 0.5 + abs(z.real) * 0.5);
  const Array small = z.imag / (2 * where(equal(large, 0), 1, large));
  const Array below = sign_bit(z.imag);
  return {where(z.real < 0, where(below, -small, small), large),
          where(z.real < 0, where(below, -large, large), small)};
}

Complex sinh(const Complex& z) {
  return {map(Fn::sinh, {z.real}) * cos(z.imag), scaled(map(Fn::cosh, {z.real}), sin(z.imag))};
}

Complex cosh(const Complex& z) {
  return {map(Fn::cosh, {z.real}) * cos(z.imag), scaled(map(Fn::sinh, {z.real}), sin(z.imag))};
}

Complex tanh(const Complex& z) {
  // Past 20 the result is 1 or -1 in any type, and the squares below would overflow.
  const Array near = clip(z.real, -20, 20);
  const Array sine = map(Fn::sinh, {near});
  const Array norm = square(sine) + square(cos(z.imag));
  return {sine * map(Fn::cosh, {near}) / norm, sin(z.imag) * cos(z.imag) / norm};
}

// The inverse sines are in Kahan's form, which is right on both sides of each branch cut.
Complex asin(const Complex& z) {
  const Complex minus = sqrt(-z + 1);
  const Complex plus = sqrt(z + 1);
  return {atan2(z.real, (minus * plus).real), map(Fn::asinh, {(conjugate(minus) * plus).imag})};
}

Complex acos(const Complex& z) {
  const Complex minus = sqrt(-z + 1);
  const Complex plus = sqrt(z + 1);
  return {2 * atan2(minus.real, plus.real), map(Fn::asinh, {(conjugate(plus) * minus).imag})};
}

Complex acosh(const Complex& z) {
  const Complex minus = sqrt(z + -1);
  const Complex plus = sqrt(z + 1);
  return {map(Fn::asinh, {(conjugate(minus) * plus).real}), 2 * atan2(minus.imag, plus.real)};
}

Complex atanh(const Complex& z) { return (log1p(z) - log1p(-z)) * 0.5; }

}  // namespace

Complex parts_of(const Array& pairs) {
  Graph& graph = pairs.graph();
  const auto part = [&](int number) {
    const Node& node = graph[pairs.id()];
    const auto* joined = node.as<prim::Concat>();
    if (joined == nullptr || joined->axis != pairs.rank() - 1 || node.operands.size() != 2 ||
        graph[node.operands[0]].type.shape.back() != 1) {
      return pick(pairs, -1, number);
    }
    const Array column(graph, node.operands[number]);
    const Node& opened = graph[column.id()];
    Shape shape = pairs.shape();
    shape.pop_back();
    return reshape(opened.is<prim::Reshape>() ? Array(graph, opened.operands[0]) : column, shape);
  };
  return {part(0), part(1)};
}

Array paired(const Complex& z) {
  const Shape shape = broadcast_shapes(z.real.shape(), z.imag.shape(), z.real.guards());
  return stack({broadcast_to(z.real, shape), broadcast_to(z.imag, shape)}, -1);
}

Complex operator-(const Complex& z) { return {-z.real, -z.imag}; }
Complex operator+(const Complex& a, const Complex& b) { return {a.real + b.real, a.imag + b.imag}; }
Complex operator-(const Complex& a, const Complex& b) { return {a.real - b.real, a.imag - b.imag}; }
Complex conjugate(const Complex& z) { return {z.real, -z.imag}; }

Complex operator*(const Complex& a, const Complex& b) {
  return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

// Smith's method, with the choice made on the operands so that each division is done once.
Complex operator/(const Complex& a, const Complex& b) {
  const Array steep = abs(b.real) < abs(b.imag);
  const auto turned = [&](const Complex& z) {
    return Complex{where(steep, z.imag, z.real), where(steep, -z.real, z.imag)};
  };
  const Complex top = turned(a);
  const Complex bottom = turned(b);
  const Array slope = bottom.imag / where(equal(bottom.real, 0), 1, bottom.real);
  const Array divisor = bottom.real + bottom.imag * slope;
  return {(top.real + top.imag * slope) / divisor, (top.imag - top.real * slope) / divisor};
}

Complex map_complex(Fn fn, const Complex& z) {
  switch (fn) {
    case Fn::neg: return -z;
    case Fn::sqrt: return sqrt(z);
    case Fn::exp: return exp(z);
    case Fn::expm1: return expm1(z);
    case Fn::log: return log(z);
    case Fn::log1p: return log1p(z);
    case Fn::sigmoid: return real_number(z, 1) / (exp(-z) + 1);
    case Fn::sin: return over_i(sinh(times_i(z)));
    case Fn::cos: return cosh(times_i(z));
    case Fn::tan: return over_i(tanh(times_i(z)));
    case Fn::sinh: return sinh(z);
    case Fn::cosh: return cosh(z);
    case Fn::tanh: return tanh(z);
    case Fn::asin: return asin(z);
    case Fn::acos: return acos(z);
    case Fn::atan: return over_i(atanh(times_i(z)));
    case Fn::asinh: return over_i(asin(times_i(z)));
    case Fn::acosh: return acosh(z);
    case Fn::atanh: return atanh(z);
    default: fail(ErrorKind::argument, fn, " is not defined on complex numbers");
  }
}

Complex power(const Complex& base, const Complex& exponent) {
  const Array zero = equal(base.real, 0) & equal(base.imag, 0);
  const Complex result = exp(exponent * log({where(zero, 1, base.real), base.imag}));
  const Array vanishes = zero & (not_equal(exponent.real, 0) | not_equal(exponent.imag, 0));
  return {where(vanishes, map(Fn::pow, {0, where(vanishes, exponent.real, 1)}), result.real),
          where(vanishes, 0, result.imag)};
}

}  // namespace treadle::ops
