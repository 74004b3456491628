#include "onnx/operators.h"

namespace treadle::onnx {
namespace {

/// A scale or zero point that is for the whole of `x`, or for each slice along `axis`.
Array along_or_whole(const Array& parameter, int axis, const Array& x) {
  if (parameter.count() == 1) return reshape(parameter, {});
  return parameter.rank() == 1 ? along(parameter, axis, x.rank()) : parameter;
}

/// An input of QuantizeLinear or DequantizeLinear, made to broadcast against the first.
Array parameter(const Call& call, int input) {
  const Array x = call[0];
  if (call[input].count() == 1) return reshape(call[input], {});
  const int axis = call.axis(x.rank(), 1);
  const std::int64_t block = call.integer("block_size", 0);
  if (block == 0) return along(call[input], axis, x.rank());
  return slice(repeat(call[input], axis, block), axis, 0, x.size(axis));
}

/// Rounds `steps`, a float, and shifts it by the zero point. The cast saturates.
Array quantize(const Array& steps, const Array& zero_point) {
  return cast(round(steps) + cast(zero_point, steps.dtype()), zero_point.dtype());
}

Array quantize_linear(const Call& call) {
  const Array scale = parameter(call, 1);
  const DType precision = call.dtype("precision", scale.dtype());
  const Array zero_point =
      call.has(2) ? parameter(call, 2)
                  : constant(call.graph(), Scalar::of(call.dtype("output_dtype", DType::u8), 0));
  return quantize(widen(cast(call[0], precision) / cast(scale, precision)), zero_point);
}

Array dequantize_linear(const Call& call) {
  const Array scale = widen(parameter(call, 1));
  Array steps = cast(call[0], scale.dtype());
  if (call.has(2)) steps = steps - cast(parameter(call, 2), scale.dtype());
  return cast(steps * scale, call.dtype("output_dtype", call[1].dtype()));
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

/// An input in i32, less the zero point in another, which may vary along `axis`.
Array centred(const Call& call, int input, int zero_point, int axis) {
  const Array x = cast(call[input], DType::i32);
  return call.has(zero_point) ? x - cast(along_or_whole(call[zero_point], axis, x), DType::i32) : x;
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
       [](const Call& call) {
         return convolve(call, centred(call, 0, 2, 1), centred(call, 1, 3, 0), {});
       }},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger",
       [](const Call& call) { return matmul(centred(call, 0, 2, -2), centred(call, 1, 3, -1)); }},
      {"QLinearConv",
       [](const Call& call) {
         const Array sums =
             convolve(call, centred(call, 0, 2, 1), centred(call, 3, 5, 0), call.maybe(8));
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
