#pragma once

#include "treadle/numpy/types.h"

namespace treadle::numpy {

TREADLE_API Array full(const Sizes& shape, const Array& value, AnyType dtype = {});
inline Array zeros(const Sizes& shape, ElementType dtype = default_float()) {
  return full(shape, 0, dtype);
}
inline Array ones(const Sizes& shape, ElementType dtype = default_float()) {
  return full(shape, 1, dtype);
}
/// Has the type of `x`, and is weak if that is.
/// The result lies on the device that `device_put` gave `x`.
TREADLE_API Array full_like(const Array& x, const Array& value, AnyType dtype = {});
inline Array zeros_like(const Array& x) { return full_like(x, 0); }
inline Array ones_like(const Array& x) { return full_like(x, 1); }

/// 0, 1, 2 and so on.
TREADLE_API Array arange(const Size& count, ElementType dtype = default_int());
/// From `start` up to `stop`. The values of all three must be known.
TREADLE_API Array arange(const Array& start, const Array& stop, const Array& step = 1,
                         AnyType dtype = {});
/// Evenly spaced values, along a new first axis.
TREADLE_API Array linspace(const Array& start, const Array& stop, const Size& count,
                           bool endpoint = true, AnyType dtype = {});
TREADLE_API Array geomspace(const Array& start, const Array& stop, const Size& count,
                            bool endpoint = true);

/// Ones on one diagonal. Those above the main one have a positive `offset`.
TREADLE_API Array eye(const Size& rows, const Size& columns, const Array& offset = 0,
                      ElementType dtype = default_float());
inline Array eye(const Size& size) { return eye(size, size); }
/// Zeroes what is above, or below, a diagonal of the last two axes.
TREADLE_API Array tril(const Array& x, const Array& offset = 0);
TREADLE_API Array triu(const Array& x, const Array& offset = 0);
/// A matrix from its diagonal, or the diagonal of a matrix.
TREADLE_API Array diag(const Array& x, int offset = 0);
/// The first `count` powers of each element of a vector, from the highest unless `increasing`.
TREADLE_API Array vander(const Array& x, const Size& count, bool increasing = false);

/// Windows for spectral analysis.
TREADLE_API Array hanning(const Size& count);
TREADLE_API Array hamming(const Size& count);
TREADLE_API Array blackman(const Size& count);
TREADLE_API Array bartlett(const Size& count);
TREADLE_API Array kaiser(const Size& count, const Array& beta);

}  // namespace treadle::numpy
