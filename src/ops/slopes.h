#pragma once

#include <functional>
#include <string>

#include "ops/array.h"

/// Element-wise functions of floats that state their derivatives, because those of their bodies
/// would be inexact, or undefined at a branch. Operands broadcast together, and the functions that
/// are passed here see them in their compute type.
namespace treadle::ops {

/// `slopes` gives the partial derivative by each operand.
Array with_slopes(std::string name, const Arrays& operands,
                  const std::function<Array(const Arrays&)>& body,
                  std::function<Arrays(const Arrays& operands, const Array& result)> slopes);

Array with_slope(std::string name, const Array& x, const std::function<Array(const Array&)>& body,
                 std::function<Array(const Array& x, const Array& result)> slope);

}  // namespace treadle::ops
