#include "ops/fourier.h"

#include <cmath>
#include <numbers>

#include "ops/approximation.h"
#include "ops/elementwise.h"
#include "ops/views.h"

namespace treadle::ops {
namespace {

Complex each_part(const Complex& z, const std::function<Array(const Array&)>& change) {
  return {change(z.real), change(z.imag)};
}

/// Taylor's series of cos or sin from the term of `power` on, divided by that power of the angle.
/// It takes the square of an angle of up to an eighth of a turn.
Approximation rest_of_series(int power) {
  return {0, std::numbers::pi * std::numbers::pi / 16, [=](long double square) {
            long double sum = 0;
            for (int n = power + 20; n >= power; n -= 2)
              sum = -1 / std::tgamma(n + 1.0L) - square * sum;
            return sum;
          }};
}

/// Real samples as the operand of a transform, with `together` of them along a last axis.
Array grouped(const Array& samples, int axis, std::int64_t length, std::int64_t together) {
  return move_axis(split_axis(samples, axis, {length / together, together}), axis + 1, -1);
}

/// Hartley's transform, the real part less the imaginary part of Fourier's, is its own inverse.
/// This gives all its terms from the first half of Fourier's, for an odd length.
Array hartley_of(const Array& pairs, int axis) {
  const Complex z = parts_of(pairs);
  const Dim half = pairs.size(axis) - 1;
  return concatenate({slice(z.real, axis, 0, 1), slice(z.real - z.imag, axis, 1, half),
                      slice(z.real + z.imag, axis, half, half, -1)},
                     axis);
}

/// The even and the odd samples of a real signal of 2 `half`, taken as one complex signal, have a
/// transform that follows from the real one by this step, and the other way round. Term k of
/// `mirrored` is term `half` - k of `z`.
Complex butterflies(const Complex& z, const Complex& mirrored, int axis, std::int64_t half,
                    int sign) {
  const Array k = iota(z.real.graph(), z.real.size(axis), axis, z.real.rank());
  const Complex turn = unit_roots((2 * k + half) * sign, 4 * half, z.real.dtype());
  return z + conjugate(mirrored) + turn * (z - conjugate(mirrored));
}

}  // namespace

Complex unit_roots(const Array& turns, std::int64_t period, DType dtype) {
  // Whole quarters come off exactly, and leave a small angle with a small error.
  const Array within = mod(turns, Operand(period).in(turns.graph(), DType::i64));
  const Array quarters = (8 * within + period) / (2 * period);
  const Array angle = cast(4 * within - quarters * period, compute_type(dtype)) *
                      (std::numbers::pi / 2 / static_cast<double>(period));
  // Series for so small an angle are a fraction of the code of a sine, which must take any.
  static const Approximation kCosine = rest_of_series(2);
  static const Approximation kSine = rest_of_series(3);
  const Array square = angle * angle;
  const Array cosine = 1 + square * kCosine(square);
  const Array sine = angle + angle * square * kSine(square);
  const Array even = equal(quarters & 1, 0);
  return each_part({where(even, cosine, -sine), where(even, sine, cosine)}, [&](const Array& part) {
    return cast(where(equal(quarters & 2, 0), part, -part), dtype);
  });
}

Array fourier(const Array& pairs, int axis, bool inverse) {
  return ops::apply(prim::Fourier{normalize_axis(axis, pairs.rank() - 1), inverse}, {pairs});
}

Array real_fourier(const Array& samples, int axis) {
  axis = normalize_axis(axis, samples.rank());
  const std::int64_t length = samples.guards().pin(samples.size(axis));
  return ops::apply(prim::Fourier{.axis = axis, .real = true},
                    {grouped(samples, axis, length, 2 - length % 2)});
}

Array untangle_fourier(const Array& pairs, int axis) {
  const std::int64_t half = pairs.guards().pin(pairs.size(axis));
  const Complex z = each_part(parts_of(pairs), [&](const Array& part) {
    return concatenate({part, slice(part, axis, 0, 1)}, axis) * 0.5;
  });
  const Complex mirrored = each_part(z, [&](const Array& part) { return flip(part, axis); });
  return paired(butterflies(z, mirrored, axis, half, -1));
}

Array inverse_real_fourier(const Array& pairs, int axis, std::int64_t length) {
  axis = normalize_axis(axis, pairs.rank() - 1);
  if (length % 2 == 1) {
    const Array terms = ops::apply(prim::Stored{}, {hartley_of(pairs, axis)});
    return hartley_of(real_fourier(terms, axis), axis);
  }
  const std::int64_t half = length / 2;
  Complex z = parts_of(pairs);
  Complex mirrored =
      each_part(z, [&](const Array& part) { return slice(part, axis, half, half, -1); });
  z = each_part(z, [&](const Array& part) { return slice(part, axis, 0, half); });
  // The first and the last term of a real signal's transform are real.
  const Array inner = iota(pairs.graph(), half, axis, z.real.rank()) > 0;
  z.imag = where(inner, z.imag, 0);
  mirrored.imag = where(inner, mirrored.imag, 0);
  const Array samples = fourier(paired(butterflies(z, mirrored, axis, half, 1)), axis, true);
  return merge_axes(move_axis(samples, -1, axis + 1), axis, axis + 2);
}

Array transpose_fourier(const prim::Fourier& primitive, const Array& cotangent,
                        const Shape& operand) {
  const int axis = primitive.axis;
  if (!primitive.real) return fourier(cotangent, axis, !primitive.inverse);
  // The inverse counts each inner term twice, for its mirror image.
  const std::int64_t together = operand.back().value();
  const std::int64_t length = cotangent.guards().pin(operand[axis]) * together;
  const Array k = iota(cotangent.graph(), length / 2 + 1, axis, cotangent.rank());
  const Array terms = where((k > 0) & (2 * k < length), cotangent * 0.5, cotangent);
  return grouped(inverse_real_fourier(terms, axis, length), axis, length, together);
}

}  // namespace treadle::ops
