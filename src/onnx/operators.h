#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "onnx/call.h"

namespace treadle::onnx {

/// What a node's outputs are. A converter may leave off those that the node does not ask for.
struct Outputs {
  // NOLINTBEGIN(*-explicit-*)
  Outputs(const Array& only) : values(1, only) {}
  Outputs(const Arrays& each) : values(each.begin(), each.end()) {}
  Outputs(Values values) : values(std::move(values)) {}
  // NOLINTEND(*-explicit-*)

  Values values;
};

/// A row of the table of operators. One converter serves every opset.
struct Operator {
  std::string_view type;
  std::function<Outputs(const Call&)> convert;
  /// If set, `convert` gives only a sequence, its work so far. This then takes that before the
  /// node's inputs, in a statement of its own, so that a stage can end between the two.
  std::shared_ptr<const Operator> rest = {};
};
using Operators = std::vector<Operator>;

/// Null if the operator is not supported.
const Operator* find_operator(std::string_view type);

// The table's parts, each in the file of that name under operators/.
Operators attention_operators();
Operators block_operators();
Operators control_operators();
Operators conversion_operators();
Operators sequence_operators();
Operators convolution_operators();
Operators elementwise_operators();
Operators indexing_operators();
Operators microsoft_operators();
Operators microsoft_attention_operators();
Operators normalization_operators();
Operators optimizer_operators();
Operators quantization_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators region_operators();
Operators resize_operators();
Operators selection_operators();
Operators shape_operators();
Operators spectral_operators();
Operators stateful_operators();

// What several parts share.
/// The same operator, which refuses more than so many `inputs`, and other `attributes` unless they
/// are off. Those of com.microsoft gain both without a new version.
Operator only(const Operator& known, int inputs, std::vector<std::string_view> attributes);

template <class Number>
Array vector_of(const Call& call, DType dtype, const std::vector<Number>& numbers) {
  std::vector<Scalar> elements;
  for (const Number number : numbers) elements.push_back(Scalar::of(dtype, number));
  return constant(call.graph(), Literal::of(dtype, {std::ssize(elements)}, elements));
}

/// The parts of `x` along `axis` that have these sizes.
Arrays split(const Array& x, int axis, const Shape& sizes);
/// A position in a sequence, counted from the front. `spare` is 1 if it may be the end.
std::int64_t sequence_position(std::int64_t given, std::int64_t size, int spare);
/// The convolution that the attributes of a Conv node describe, plus any bias.
Array convolve(const Call& call, const Array& x, const Array& weight,
               const std::optional<Array>& bias);

}  // namespace treadle::onnx
