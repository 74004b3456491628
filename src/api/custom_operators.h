#pragma once

#include "device/target.h"
#include "onnx/model.h"
#include "treadle/session.h"

namespace treadle {

/// Users' operators as rows of the importer's table, whose kernels are made for `target`.
onnx::CustomOperators custom_operators(const SessionOptions& options, const Target& target);

}  // namespace treadle
