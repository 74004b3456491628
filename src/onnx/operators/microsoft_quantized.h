#pragma once

#include "onnx/operators.h"

namespace treadle::onnx {

/// One more part of the table of operators.
Operators microsoft_quantized_operators();

}  // namespace treadle::onnx
