// The operators of com.microsoft that onnxruntime's quantizers write. Most are a plain operator
// between DequantizeLinear and QuantizeLinear, in which the compiler finds any integer product.

#include "onnx/operators/microsoft_quantized.h"

#include "ops/narrow.h"
#include "ops/quantized.h"

namespace treadle::onnx {
namespace {

/// The accuracy_level at which MatMulNBits rounds its activations.
constexpr int kBytesSuffice = 4;

/// What the operator `type` makes of `inputs`, with the attributes of `call`.
Values delegate(std::string_view type, const Call& call, const Values& inputs) {
  return find_operator(type)->convert(call.with(inputs)).values;
}

Array first_of(std::string_view type, const Call& call, const Values& inputs) {
  return std::get<Array>(delegate(type, call, inputs).at(0));
}

Value given(const Call& call, int input) {
  return call.has(input) ? call.values()[input] : Value();
}

/// `codes` as floats. A scale or zero point with several elements is for the slices along `axis`.
Array dequantized(const Array& codes, const Array& scale, const std::optional<Array>& zero,
                  int axis = -1) {
  const auto fitted = [&](const Array& parameter) {
    const Array wide = cast(parameter, DType::f32);
    if (wide.count() == 1) return reshape(wide, {});
    return wide.rank() == 1 ? along(wide, axis, codes.rank()) : wide;
  };
  require(is_integer(codes.dtype()), "it takes integers, not ", codes.type());
  const Array steps = cast(codes, DType::f32);
  return (zero ? steps - fitted(*zero) : steps) * fitted(scale);
}

/// The input that its scale and zero point follow.
Array dequantized(const Call& call, int input, int axis = -1) {
  return dequantized(call[input], call[input + 1], call.maybe(input + 2), axis);
}

/// By the scale in that input and the zero point after it, or else in the type of `like`.
Array quantized(const Call& call, const Array& x, int scale, const Array& like) {
  const Array zero = call.maybe(scale + 1).value_or(constant(x.graph(), Scalar{like.dtype(), 0}));
  return first_of("QuantizeLinear", call, {x, call[scale], zero});
}

/// An operator of `count` quantized inputs, which `plain` does on floats.
Operator linear(std::string_view type, std::string_view plain, int count) {
  return {type, [=](const Call& call) {
            const bool turned = call.flag("channels_last");
            Values inputs;
            for (int i = 0; i < count; ++i) {
              const Array x = dequantized(call, 3 * i);
              inputs.emplace_back(turned ? move_axis(x, -1, 1) : x);
            }
            const Array y = first_of(plain, call, inputs);
            return quantized(call, turned ? move_axis(y, 1, -1) : y, 3 * count, call[0]);
          }};
}

Array linear_concat(const Call& call) {
  Values parts;
  for (int input = 2; call.has(input); input += 3) parts.emplace_back(dequantized(call, input));
  return quantized(call, first_of("Concat", call, parts), 0, call[2]);
}

Array linear_softmax(const Call& call) {
  const Array x = dequantized(call, 0);
  const int axis = call.axis(x.rank(), -1);
  const Array rows = call.integer("opset") < 13 ? merge_axes(x, axis, x.rank()) : x;
  return quantized(call, reshape(softmax(rows, axis), x.shape()), 3, call[0]);
}

Array linear_gemm(const Call& call) {
  require(call[0].rank() == 2 && call[3].rank() == 2, "it takes two matrices, not ", call[0].type(),
          " and ", call[3].type());
  const auto turned = [&](int input, std::string_view flag) {
    const Array codes = call.flag(flag) ? swap_axes(call[input], 0, 1) : call[input];
    return dequantized(codes, call[input + 1], call.maybe(input + 2));
  };
  Array y = matmul(turned(0, "transA"), turned(3, "transB"));
  if (call.has(6)) y = y + cast(call[6], DType::f32) * (call[1] * call[4]);
  y = y * call.real("alpha", 1);
  return call.has(7) ? quantized(call, y, 7, call[0]) : y;
}

Array plus_bias(const Array& x, const Call& call, int bias, DType dtype) {
  return cast(call.has(bias) ? widen(x) + widen(call[bias]) : x, dtype);
}

Array integers_to_float(const Call& call) {
  const Array product = matmul(dequantized(call[0], call[2], call.maybe(4), -2),
                               dequantized(call[1], call[3], call.maybe(5)));
  return plus_bias(product, call, 6, call[2].dtype());
}

Array dynamic_product(const Call& call) {
  const Values parts = delegate("DynamicQuantizeLinear", call, {call[0]});
  const Array product = matmul(dequantized(call.with(parts), 0), dequantized(call, 1));
  return plus_bias(product, call, 4, call[0].dtype());
}

Values quantized_attention(const Call& call) {
  const auto factor = [&](int input) {
    return cast(dequantized(call[input], call[input + 3], call.maybe(input + 6)), call[2].dtype());
  };
  return delegate("com.microsoft.Attention", call,
                  {factor(0), factor(1), call[2], given(call, 5), given(call, 8)});
}

Values quantized_embedding(const Call& call) {
  Values inputs{call[0], given(call, 1)};
  for (int input = 2; input < 7; ++input) {
    inputs.push_back(call.has(input)
                         ? dequantized(call[input], call[input + 6], call.maybe(input + 11))
                         : Value());
  }
  inputs.push_back(given(call, 7));
  return delegate("com.microsoft.EmbedLayerNormalization", call, inputs);
}

/// Only the weights are quantized, where onnxruntime also rounds the inputs and each state.
Values quantized_lstm(const Call& call) {
  Values inputs;
  for (int input = 0; input < 8; ++input) inputs.push_back(given(call, input));
  for (const int input : {1, 2}) {
    const auto parameter = [&](int number) {
      return reshape(call[number],
                     {call[input].size(0), 1, call[number].count() / call[input].size(0)});
    };
    inputs[input] = swap_axes(
        dequantized(call[input], parameter(6 + 2 * input), parameter(7 + 2 * input)), 1, 2);
  }
  return delegate("LSTM", call, inputs);
}

Array product_by_bits(const Call& call) {
  const std::int64_t depth = call.integer("K");
  const std::int64_t columns = call.integer("N");
  const std::int64_t block = call.integer("block_size");
  const std::int64_t bits = call.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    fail(ErrorKind::unsupported, "weights of ", bits, " bits are not supported: only 2, 4 and 8");
  if (call.flag("weight_prepacked"))
    fail(ErrorKind::unsupported, "its weights are prepacked for one GPU; quantize without that");
  require(depth > 0 && columns > 0 && block > 0 && block % 8 == 0,
          "K and N must be positive, and block_size a multiple of 8");
  const Dim blocks = ceil_div(depth, block);
  const auto shaped = [&](int input, std::string_view name, const Shape& shape) {
    require(call.guards().equal(call[input].count(), product(shape)), "its ", name, ' ',
            call[input].type(), " should have shape ", shape);
    return reshape(call[input], shape);
  };
  const auto unpacked = [&](int input, std::string_view name, Shape shape) {
    require(call[input].dtype() == DType::u8, "its ", name, " must be uint8");
    const Dim count = shape.back();
    shape.back() = ceil_div(count * bits, 8);
    return slice(unpack_bits(shaped(input, name, shape), static_cast<int>(bits)), -1, 0, count);
  };
  Array codes = unpacked(1, "weights", {columns, blocks, block});
  Array scales = shaped(2, "scales", {columns, blocks});
  Array zeros = full(call.graph(), {DType::u8, {columns, blocks}}, 1 << (bits - 1));
  if (call.has(3)) {
    zeros = is_float(call[3].dtype()) ? shaped(3, "zero points", {columns, blocks})
                                      : unpacked(3, "zero points", {columns, blocks});
  }
  if (call.has(4)) {  // Each weight names its block.
    const Array groups = slice(call[4], 0, 0, depth);
    codes = expand_dims(slice(merge_axes(codes, 1, 3), 1, 0, depth), {2});
    scales = take(scales, groups, 1);
    zeros = take(zeros, groups, 1);
  }
  Array x = call[0];
  require(x.rank() > 0 && call.guards().equal(x.size(-1), depth), x.type(), " does not end in K, ",
          depth);
  if (call.integer("accuracy_level", 0) == kBytesSuffice && !call.has(4))
    x = round_blocks(pad(x, -1, 0, blocks * block - depth), block);
  const Array weights = slice(dequantize_blocks(codes, scales, zeros), 1, 0, x.size(-1));
  return plus_bias(matmul(x, swap_axes(weights, 0, 1)), call, 5, x.dtype());
}

Operator same_as(std::string_view type, std::string_view plain) {
  return {type, [=](const Call& call) { return delegate(plain, call, call.values()); }};
}

}  // namespace

Operators microsoft_quantized_operators() {
  return {
      same_as("com.microsoft.DequantizeLinear", "DequantizeLinear"),
      {"com.microsoft.DynamicQuantizeLSTM", quantized_lstm},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_product},
      {"com.microsoft.MatMulIntegerToFloat", integers_to_float},
      {"com.microsoft.MatMulNBits", product_by_bits},
      {"com.microsoft.QAttention", quantized_attention},
      {"com.microsoft.QEmbedLayerNormalization", quantized_embedding},
      {"com.microsoft.QGemm", linear_gemm},
      linear("com.microsoft.QLinearAdd", "Add", 2),
      linear("com.microsoft.QLinearAveragePool", "AveragePool", 1),
      {"com.microsoft.QLinearConcat", linear_concat},
      linear("com.microsoft.QLinearGlobalAveragePool", "GlobalAveragePool", 1),
      linear("com.microsoft.QLinearLeakyRelu", "LeakyRelu", 1),
      linear("com.microsoft.QLinearMul", "Mul", 2),
      linear("com.microsoft.QLinearSigmoid", "Sigmoid", 1),
      {"com.microsoft.QLinearSoftmax", linear_softmax},
      {"com.microsoft.QLinearWhere",
       [](const Call& call) {
         const Array y = where(call[0], dequantized(call, 1), dequantized(call, 4));
         return quantized(call, y, 7, call[1]);
       }},
      same_as("com.microsoft.QuantizeLinear", "QuantizeLinear"),
  };
}

}  // namespace treadle::onnx
