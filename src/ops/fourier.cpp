#include "ops/fourier.h"

#include <numbers>

#include "ops/elementwise.h"
#include "ops/views.h"

namespace treadle::ops {
namespace {

Complex each_part(const Complex& z, const std::function<Array(const Array&)>& change) {
  return {change(z.real), change(z.imag)};
}

Array with_no_imaginary_part(const Array& x) { return paired({x, full(x.graph(), x.type(), 0)}); }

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
  const Array cosine = map(Fn::cos, {angle});
  const Array sine = map(Fn::sin, {angle});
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
  if (length % 2 == 1)
    return slice(fourier(with_no_imaginary_part(samples), axis), axis, 0, length / 2 + 1);
  const Array pairs = move_axis(split_axis(samples, axis, {length / 2, 2}), axis + 1, -1);
  return ops::apply(prim::Fourier{.axis = axis, .real = true}, {pairs});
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
  const std::int64_t half = length / 2;
  Complex z = parts_of(pairs);
  const auto from_the_end = [&](const Array& part) { return slice(part, axis, half, half, -1); };
  if (length % 2 == 1) {
    const Complex whole{concatenate({z.real, from_the_end(z.real)}, axis),
                        concatenate({z.imag, -from_the_end(z.imag)}, axis)};
    return parts_of(fourier(paired(whole), axis, true)).real;
  }
  Complex mirrored = each_part(z, from_the_end);
  z = each_part(z, [&](const Array& part) { return slice(part, axis, 0, half); });
  // The first and the last term of a real signal's transform are real.
  const Array inner = iota(pairs.graph(), half, axis, z.real.rank()) > 0;
  z.imag = where(inner, z.imag, 0);
  mirrored.imag = where(inner, mirrored.imag, 0);
  const Array samples = fourier(paired(butterflies(z, mirrored, axis, half, 1)), axis, true);
  return merge_axes(move_axis(samples, -1, axis + 1), axis, axis + 2);
}

Array transpose_fourier(const prim::Fourier& primitive, const Array& cotangent) {
  const int axis = primitive.axis;
  if (!primitive.real) return fourier(cotangent, axis, !primitive.inverse);
  // The inverse counts each inner term twice, for its mirror image.
  const std::int64_t half = cotangent.guards().pin(cotangent.size(axis)) - 1;
  const Array k = iota(cotangent.graph(), half + 1, axis, cotangent.rank());
  const Array terms = where((k > 0) & (k < half), cotangent * 0.5, cotangent);
  const Array samples = inverse_real_fourier(terms, axis, 2 * half);
  return move_axis(split_axis(samples, axis, {half, 2}), axis + 1, -1);
}

}  // namespace treadle::ops
