#pragma once

#include "onnx/operators.h"
#include "ops/narrow.h"

/// Where tensors of the narrow types enter and leave a graph. Other types pass through unchanged.
namespace treadle::onnx {

/// A tensor of `dtype`, from what a graph holds for it.
Value holding(const Array& held, DType dtype);

/// These take one element to a byte.
Value input_of(Graph& graph, const TensorType& type);
Value constant_of(Graph& graph, const Literal& literal);

/// An initializer of `body`, or its replacement, from the bytes that it is kept in.
Value weight_of(Graph& graph, const Body& body, std::string_view name, const Literal& kept);

/// The same operator, which only moves elements, for narrow types too. The `data` inputs have one
/// type, and so have the first `typed` outputs. No inputs stand for all.
Operator moving(const Operator& plain, std::vector<int> data, int typed);

}  // namespace treadle::onnx
