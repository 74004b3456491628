#include "compiler/toom_cook.h"

#include <algorithm>
#include <cmath>
#include <iterator>

namespace treadle {
namespace {

/// Magnitudes on both sides of 1 lose less to rounding than the usual 1 and 2 do.
std::vector<double> finite_points(int count) {
  const ToomCook::Matrix magnitudes{{1}, {0.625, 1.5}, {0.375, 1, 1.75}};
  std::vector<double> points(count % 2, 0.0);
  for (const double magnitude : magnitudes.at(count / 2 - 1))
    points.insert(points.end(), {magnitude, -magnitude});
  return points;
}

}  // namespace

ToomCook::ToomCook(int tile, int taps) : output(tile) {
  if (taps == 1) {
    for (int i = 0; i < tile; ++i) input.emplace_back(tile)[i] = 1;
    filter.assign(tile, {1});
    output = input;
    return;
  }
  const std::vector<double> points = finite_points(tile + taps - 2);
  for (std::size_t j = 0; j <= points.size(); ++j) {
    const bool finite = j < points.size();
    const auto power = [&](int exponent, int highest) {
      return finite ? std::pow(points[j], exponent) : static_cast<double>(exponent == highest);
    };
    std::vector<double> polynomial(points.size() + 1);  // Zero at every other point.
    polynomial[0] = 1;
    double value = 1;
    for (std::size_t other = 0; other < points.size(); ++other) {
      if (other == j) continue;
      for (std::size_t i = polynomial.size(); i-- > 0;) {
        polynomial[i] = (i > 0 ? polynomial[i - 1] : 0) - points[other] * polynomial[i];
      }
      if (finite) value *= points[j] - points[other];
    }
    input.push_back(polynomial);
    filter.emplace_back();
    for (int tap = 0; tap < taps; ++tap) filter.back().push_back(power(tap, taps - 1) / value);
    for (int i = 0; i < tile; ++i) output[i].push_back(power(i, tile - 1));
  }
}

ToomCook::ToomCook(int tile, int taps, int stride) : output(tile) {
  for (int phase = 0; phase < stride; ++phase) {
    const auto spread = [&](const std::vector<double>& row, int length) {
      std::vector<double> wide(length);
      for (std::size_t i = 0; i < row.size(); ++i) wide[phase + i * stride] = row[i];
      return wide;
    };
    const ToomCook own(tile, (taps - phase + stride - 1) / stride);
    for (const auto& row : own.input) input.push_back(spread(row, stride * (tile - 1) + taps));
    for (const auto& row : own.filter) filter.push_back(spread(row, taps));
    for (int i = 0; i < tile; ++i) std::ranges::copy(own.output[i], std::back_inserter(output[i]));
  }
}

}  // namespace treadle
