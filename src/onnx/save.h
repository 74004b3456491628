#pragma once

#include <map>
#include <string>

#include "onnx/model.h"

namespace treadle::onnx {

/// Writes the model's file anew, with `weights` for those of their names, whose types and shapes
/// they must have. Tensors that were external go to one file, `path` with ".data" added, and with
/// `external` so do all large ones.
void save(const Model& model, const std::string& path,
          const std::map<std::string, Literal>& weights, bool external);

}  // namespace treadle::onnx
