#pragma once

#include <span>

#include "device/target.h"
#include "onnx/model.h"
#include "treadle/custom_operator.h"

namespace treadle {

/// Users' operators as rows of the importer's table, whose kernels are made for `target`.
onnx::CustomOperators custom_operators(std::span<const CustomOperator> operators,
                                       const Target& target);

}  // namespace treadle
