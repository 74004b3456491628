#pragma once

#include "base/literal.h"
#include "graph/graph.h"

/// Tensors of the narrow types as a file has them: one stream of bits, the lowest first.
namespace treadle::onnx {

/// The shape of the bytes. It keeps the leading axes if each row fills whole bytes.
std::vector<std::int64_t> packed_sizes(DType dtype, std::vector<std::int64_t> sizes);

/// Between a narrow tensor with one element to a byte, and a u8 tensor of its packed bytes.
Literal pack(const Literal& narrow);
Literal unpack(const Literal& bytes, const TensorType& type);

/// The same bytes, shared, as another type of that width.
Literal retyped(const Literal& literal, DType dtype);

}  // namespace treadle::onnx
