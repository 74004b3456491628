#include "ops/approximation.h"

#include <cmath>
#include <numbers>

#include "ops/elementwise.h"

namespace treadle::ops {

Approximation::Approximation(double low, double high,
                             const std::function<long double(long double)>& function)
    : low_(low), high_(high) {
  constexpr int kTerms = 48;
  std::vector<long double> sums(kTerms);
  for (int node = 0; node < kTerms; ++node) {
    const long double angle = std::numbers::pi_v<long double> * (node + 0.5L) / kTerms;
    const long double value = function(low + (high - low) * (std::cos(angle) + 1) / 2);
    for (int k = 0; k < kTerms; ++k) sums[k] += value * std::cos(k * angle) * 2 / kTerms;
  }
  sums[0] /= 2;
  coefficients_.assign(sums.begin(), sums.end());
}

Array Approximation::operator()(const Array& x) const {
  const double negligible = std::abs(coefficients_[0]) * epsilon(x.dtype()) / 8;
  std::size_t last = coefficients_.size() - 1;
  while (last > 2 && std::abs(coefficients_[last]) < negligible) --last;

  // Clenshaw's recurrence.
  const Array t = map(Fn::fma, {x, 2 / (high_ - low_), (low_ + high_) / (low_ - high_)});
  const Array twice = t + t;
  Array later = full(x.graph(), x.type(), coefficients_[last]);
  Array sum = map(Fn::fma, {twice, later, coefficients_[last - 1]});
  for (std::size_t k = last - 1; k-- > 0;) {
    const Array next = map(Fn::fma, {k == 0 ? t : twice, sum, coefficients_[k] - later});
    later = sum;
    sum = next;
  }
  return sum;
}

double epsilon(DType dtype) {
  switch (dtype) {
    case DType::f16: return 0x1p-10;
    case DType::bf16: return 0x1p-7;
    case DType::f32: return 0x1p-23;
    default: return 0x1p-52;
  }
}

}  // namespace treadle::ops
