#pragma once

#include <memory>
#include <optional>

#include "formats/tensors.h"

namespace treadle::onnx {

/// Reads one serialised `TensorProto`, as in ONNX's test data. Nothing if the file is not one.
std::optional<formats::StoredTensor> read_tensor_file(
    const std::shared_ptr<const formats::File>& file);

}  // namespace treadle::onnx
