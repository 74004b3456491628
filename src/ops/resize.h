#pragma once

#include <optional>

#include "ops/array.h"

namespace treadle::ops {

/// How to make up the elements between those of an array.
struct Interpolation {
  enum class Kind : std::uint8_t { nearest, linear, cubic };
  enum class Rounding : std::uint8_t { half_down, half_up, down, up };

  Kind kind = Kind::linear;
  Rounding rounding = Rounding::half_down;  ///< For `nearest`.
  double cubic_coefficient = -0.75;
  /// Whether neighbours past an end are left out, instead of repeating the last element.
  bool exclude_outside = false;
  /// Above 1, stretches the filter to average over that many elements, against aliasing.
  double stretch = 1;
};

/// Samples `axis` of `x` at `positions`, a vector of floats that counts elements.
Array resample(const Array& x, int axis, const Array& positions, const Interpolation& how);

/// What lies outside the array, for `grid_sample`.
enum class Outside : std::uint8_t { zeros, border, reflection };

/// Samples [batch, channels, space...] at the points of `grid`, which is [batch, positions...,
/// coordinate]. Coordinates run from -1 to 1, and the first is along the last axis.
Array grid_sample(const Array& x, const Array& grid, Interpolation::Kind kind, Outside outside,
                  bool align_corners);

}  // namespace treadle::ops
