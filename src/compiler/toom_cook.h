#pragma once

#include <vector>

namespace treadle {

/// The transforms that make `tile` outputs of a convolution from `taps` weights with fewer
/// multiplications: evaluate at some points and at infinity, multiply, and interpolate.
struct ToomCook {
  using Matrix = std::vector<std::vector<double>>;

  Matrix input;
  Matrix filter;
  Matrix output;

  ToomCook(int tile, int taps);
  /// Elements that are equal modulo the stride meet only taps that are, so each such phase is a
  /// plain convolution with points of its own.
  ToomCook(int tile, int taps, int stride);
};

}  // namespace treadle
