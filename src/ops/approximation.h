#pragma once

#include <functional>
#include <vector>

#include "ops/array.h"

namespace treadle::ops {

/// A smooth function on an interval, as a Chebyshev series. It is fitted to a slow definition in
/// extended precision, so one definition serves every type and there is no table to get wrong.
class Approximation {
 public:
  Approximation(double low, double high, const std::function<long double(long double)>& function);

  /// Sums as many terms as the type of `x` can show. Outside the interval the result is arbitrary.
  Array operator()(const Array& x) const;

 private:
  double low_;
  double high_;
  std::vector<double> coefficients_;
};

/// The distance from 1 to the next float.
double epsilon(DType dtype);

}  // namespace treadle::ops
