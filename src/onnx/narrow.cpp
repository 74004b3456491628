#include "onnx/narrow.h"

#include <algorithm>
#include <ranges>

#include "onnx/packing.h"

namespace treadle::onnx {
namespace {

Value from_bytes(const Array& bytes, DType dtype) {
  return Narrow{from_low_bits(bytes, dtype), dtype};
}

}  // namespace

Value holding(const Array& held, DType dtype) {
  return is_narrow(dtype) ? Value(Narrow{held, dtype}) : held;
}

Value input_of(Graph& graph, const TensorType& type) {
  if (!is_narrow(type.dtype)) return input(graph, type);
  return from_bytes(input(graph, {DType::u8, type.shape}), type.dtype);
}

Value constant_of(Graph& graph, const Literal& literal) {
  if (!is_narrow(literal.dtype())) return constant(graph, literal);
  return from_bytes(constant(graph, retyped(literal, DType::u8)), literal.dtype());
}

Value weight_of(Graph& graph, const Body& body, std::string_view name, const Literal& kept) {
  const Array bytes = constant(graph, kept);
  const auto found = body.packed.find(name);
  if (found == body.packed.end()) return bytes;
  const auto& [dtype, shape] = found->second;
  Array codes = unpack_bits(bytes, bit_width(dtype));
  if (codes.count() != product(shape)) codes = slice(codes, 0, 0, product(shape));
  return from_bytes(reshape(codes, shape), dtype);
}

Operator moving(const Operator& plain, std::vector<int> data, int typed) {
  return {plain.type, [convert = plain.convert, data = std::move(data), typed](const Call& call) {
            const int first = data.empty() ? 0 : data[0];
            if (!call.has(first) || !std::holds_alternative<Narrow>(call.values()[first])) {
              return convert(call);
            }
            const DType dtype = call.type_of(first);
            Values inputs = call.values();
            for (int i = 0; i < std::ssize(inputs); ++i) {
              if (!call.has(i) || (!data.empty() && std::ranges::count(data, i) == 0)) continue;
              require(call.type_of(i) == dtype, "it cannot mix ", dtype, " and ", call.type_of(i));
              inputs[i] = call.held(i);
            }
            Outputs outputs = convert(call.with(inputs));
            for (Value& output : outputs.values | std::views::take(typed)) {
              output = Narrow{std::get<Array>(output), dtype};
            }
            return outputs;
          }};
}

}  // namespace treadle::onnx
