#pragma once

#include "ops/array.h"

/// Counter-based random numbers, from Threefry-2x32 with 20 rounds. The streams are JAX's.
///
/// A key is u32[2]. Keys may have leading axes, which then lead the results too.
namespace treadle::ops::random {

/// From an integer scalar.
Array key(const Array& seed);
/// Has `shape` and then an axis of 2.
Array split(const Array& key, const Shape& shape);
Array fold_in(const Array& key, const Array& data);

/// `type` must be unsigned.
Array bits(const Array& key, const TensorType& type);
/// From `low` up to `high`, which broadcast to the type's shape.
Array uniform(const Array& key, const TensorType& type, const Operand& low = 0,
              const Operand& high = 1);
Array normal(const Array& key, const TensorType& type);
/// From `low` up to `high`, or with `closed` to `high` itself. They have a type of 32 or 64 bits,
/// and all three broadcast to `shape`.
Array integers(const Array& key, const Shape& shape, const Array& low, const Array& high,
               const Array& closed);
/// Puts each line along `axis` in an order of its own.
Array shuffle(Array key, Array x, int axis);

/// The logarithm of a gamma variate for each `alpha`, which is f32 or f64. It is differentiable.
Array log_gamma(const Array& key, const Array& alpha);
/// A Poisson variate for each f32 `rate`, as f32.
Array poisson(const Array& key, const Array& rate);

/// The bits of a float type's fraction.
int fraction_bits(DType dtype);

}  // namespace treadle::ops::random
