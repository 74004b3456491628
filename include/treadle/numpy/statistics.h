#pragma once

#include <cstdint>

#include "treadle/numpy/types.h"

/// Statistics, and calculus on samples.
namespace treadle::numpy {

/// What a quantile is when it falls between two elements.
enum class Between : std::uint8_t { linear, lower, higher, midpoint, nearest };

/// The axes of `q` come first in the result.
TREADLE_API Array quantile(const Array& x, const Array& q, const Over& axes = {},
                           bool keep_dims = false, Between between = Between::linear,
                           bool skip_nan = false);
inline Array median(const Array& x, const Over& axes = {}, bool keep_dims = false) {
  return quantile(x, 0.5, axes, keep_dims, Between::midpoint);
}

/// The mean under `weights`, which broadcast to `x`, and the sum of those.
TREADLE_API Arrays average(const Array& x, const Array& weights, const Over& axes = {},
                           bool keep_dims = false);
/// Of the rows of a matrix. Each column may stand for several `repeats`, and have a weight.
TREADLE_API Array cov(const Array& x, const Array& correction = 1,
                      const std::optional<Array>& repeats = {},
                      const std::optional<Array>& weights = {});
TREADLE_API Array corrcoef(const Array& x);

/// The edges of `bins` equal bins from the scalar `low` to `high`, which are parted if they meet.
TREADLE_API Array bin_edges(const Array& low, const Array& high, const Size& bins);
/// The total weight of the points in each cell of a grid, or its density. There is an array of
/// `coordinates` and a vector of `edges` for each axis, whose last bin includes its end.
TREADLE_API Array histogram(const Arrays& coordinates, const Arrays& edges,
                            const Array& weights = 1.0, bool density = false);

/// Each element less the one before, `times` over.
TREADLE_API Array diff(const Array& x, int times = 1, int axis = -1);
/// For these two, `spacing` is the distance between samples, or an array of their positions.
TREADLE_API Array gradient(const Array& y, const Array& spacing = 1, int axis = -1);
TREADLE_API Array trapezoid(const Array& y, const Array& spacing = 1, int axis = -1);
/// Adds multiples of `period` so that no step is larger than half of it, or than `jump`.
TREADLE_API Array unwrap(const Array& x, const Array& period, const Array& jump = 0, int axis = -1);
/// The line through the points of the ascending `xs` and of `ys`, at `x`. Past each end it stays
/// level, unless it is to go on straight.
TREADLE_API Array interp(const Array& x, const Array& xs, const Array& ys, bool extend_left = false,
                         bool extend_right = false);

/// Polynomials have their highest coefficient first.
TREADLE_API Array polyval(const Array& coefficients, const Array& x);
TREADLE_API Array polyder(const Array& coefficients);
TREADLE_API Array polyint(const Array& coefficients, const Array& constant = 0);

}  // namespace treadle::numpy
