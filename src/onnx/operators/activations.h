#pragma once

#include <array>

#include "onnx/operators.h"

namespace treadle::onnx {

/// A function of one tensor that attributes can name, as those of recurrent layers and of fused
/// products do.
struct Activation {
  std::string_view name;
  Array (*apply)(const Array& x, double alpha, double beta);
  int parameters = 0;
  std::array<double, 2> defaults = {};
};

/// The case of the name does not matter. Throws if there is none.
const Activation& activation_named(std::string_view name);

}  // namespace treadle::onnx
