#include "base/integer_limits.h"
#include "onnx/narrow.h"

namespace treadle::onnx {
namespace {

/// A scale or zero point that is for the whole of `x`, or for each slice along `axis`.
Array along_or_whole(const Array& parameter, int axis, const Array& x) {
  if (parameter.count() == 1) return reshape(parameter, {});
  return parameter.rank() == 1 ? along(parameter, axis, x.rank()) : parameter;
}

/// An input of QuantizeLinear or DequantizeLinear, made to broadcast against the first.
Array parameter(const Call& call, int input) {
  const Array x = call.held(0);
  const Array given = call.numbers(input);
  if (given.count() == 1) return reshape(given, {});
  const int axis = call.axis(x.rank(), 1);
  const std::int64_t block = call.integer("block_size", 0);
  if (block == 0) return along(given, axis, x.rank());
  return slice(repeat(given, axis, block), axis, 0, x.size(axis));
}

/// Rounds `steps`, a float, and shifts it by the zero point. The cast saturates.
Array quantize(const Array& steps, const Array& zero_point) {
  // Subtracting a zero costs nothing, whereas adding one would have to turn -0 into 0.
  return cast(round(steps) - cast(-cast(zero_point, DType::i32), steps.dtype()),
              zero_point.dtype());
}

Values quantize_linear(const Call& call) {
  const Array scale = parameter(call, 1);
  const DType precision = call.dtype("precision", scale.dtype());
  const DType dtype = call.has(2) ? call.type_of(2) : call.any_dtype("output_dtype", DType::u8);
  Array steps = widen(cast(call[0], precision) / cast(scale, precision));
  if (is_float(dtype)) {
    if (call.has(2)) steps = steps + cast(parameter(call, 2), steps.dtype());
    return {holding(encode(steps, dtype, {.saturate = call.flag("saturate", true)}), dtype)};
  }
  const Array whole =
      quantize(steps, call.has(2) ? parameter(call, 2)
                                  : constant(call.graph(), Scalar{held_type(dtype), 0}));
  if (!is_narrow(dtype)) return {whole};
  return {Narrow{clip(whole, least_of(dtype), greatest_of(dtype)), dtype}};
}

Array dequantize_linear(const Call& call) {
  const Array scale = widen(parameter(call, 1));
  Array steps = cast(call.numbers(0), scale.dtype());
  if (call.has(2)) steps = steps - cast(parameter(call, 2), scale.dtype());
  return cast(steps * scale, call.dtype("output_dtype", call.numbers(1).dtype()));
}

Arrays dynamic_quantize_linear(const Call& call) {
  const Array x = call[0];
  const Axes all = axis_range(0, x.rank());
  const Array low = minimum(min(x, all), 0);
  const Array spread = maximum(max(x, all), 0) - low;
  const Array scale = where(equal(spread, 0), 1, spread / 255);
  const Array zero_point = cast(round(-low / scale), DType::u8);
  return {quantize(x / scale, zero_point), scale, zero_point};
}

/// An input in `dtype`, less the zero point in another, which may vary along `axis`.
Array centred(const Call& call, int input, int zero_point, int axis, DType dtype = DType::i32) {
  const Array x = cast(call[input], dtype);
  return call.has(zero_point) ? x - cast(along_or_whole(call[zero_point], axis, x), dtype) : x;
}

/// The sums of a convolution of bytes. Short ones are exact in f32, in which a depthwise one is
/// faster, having no dot products.
Array integer_convolution(const Call& call, int weight, int weight_zero) {
  constexpr std::int64_t kMostExact = 256;
  const Array filter = call[weight];
  const bool depthwise = filter.rank() > 2 && filter.size(1) == 1 &&
                         (filter.count() - filter.size(0) * kMostExact).range().max <= 0;
  const DType dtype = depthwise ? DType::f32 : DType::i32;
  const Array x = centred(call, 0, 2, 1, dtype);
  return convolve(call, x, centred(call, weight, weight_zero, 0, dtype), {});
}

/// Scales the sums of a QLinear operator, whose factors' scales vary along these axes of the sums.
Array requantize(const Call& call, const Array& sums, int left_axis, int right_axis) {
  const auto scale = [&](int input, int axis) {
    return widen(along_or_whole(call[input], axis, sums));
  };
  const Array factor = scale(1, left_axis) * scale(4, right_axis) / scale(6, left_axis);
  return quantize(cast(sums, factor.dtype()) * factor, along_or_whole(call[7], left_axis, sums));
}

}  // namespace

Operators quantization_operators() {
  return {
      {"ConvInteger",
       [](const Call& call) { return cast(integer_convolution(call, 1, 3), DType::i32); }},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger",
       [](const Call& call) { return matmul(centred(call, 0, 2, -2), centred(call, 1, 3, -1)); }},
      {"QLinearConv",
       [](const Call& call) {
         Array sums = integer_convolution(call, 3, 5);
         if (call.has(8)) sums = sums + along(cast(call[8], sums.dtype()), 1, sums.rank());
         return requantize(call, sums, 1, 1);
       }},
      {"QLinearMatMul",
       [](const Call& call) {
         return requantize(call, matmul(centred(call, 0, 2, -2), centred(call, 3, 5, -1)), -2, -1);
       }},
      {"QuantizeLinear", quantize_linear},
  };
}

}  // namespace treadle::onnx
