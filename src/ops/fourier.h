#pragma once

#include "ops/complex.h"

/// Discrete Fourier transforms of any length, none of them scaled. Complex arrays have a last axis
/// of pairs, which `axis` does not count. A symbolic length is pinned.
namespace treadle::ops {

Array fourier(const Array& pairs, int axis, bool inverse = false);
/// The first n / 2 + 1 terms of the transform of n real samples.
Array real_fourier(const Array& samples, int axis);
/// The `length` real samples whose transform starts with the `length` / 2 + 1 terms in `pairs`,
/// times `length`.
Array inverse_real_fourier(const Array& pairs, int axis, std::int64_t length);

/// The linear transpose of `primitive`, applied to a cotangent of its result.
Array transpose_fourier(const prim::Fourier& primitive, const Array& cotangent,
                        const Shape& operand);

/// The result of a `real` transform, from the complex one of the same pairs.
Array untangle_fourier(const Array& pairs, int axis);

/// e^(2 pi i `turns` / `period`), for i64 `turns`.
Complex unit_roots(const Array& turns, std::int64_t period, DType dtype);

}  // namespace treadle::ops
