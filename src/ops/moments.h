#pragma once

#include "ops/array.h"

namespace treadle::ops {

struct Moments {
  Array mean;  ///< It keeps the axes with size 1, as does the variance.
  Array variance;
  Array centred;  ///< The operand less its mean, and more exact than that subtraction.
};

/// Of `x`, which has a compute type, along `axes`. A large mean costs no precision.
Moments moments(const Array& x, const Axes& axes);

}  // namespace treadle::ops
