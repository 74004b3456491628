// What onnxruntime's optimizers fuse, taken apart again: the compiler fuses by structure.

#include "onnx/narrow.h"
#include "onnx/operators/activations.h"
#include "ops/moments.h"

namespace treadle::onnx {
namespace {

/// The first result of a standard operator on the same inputs and attributes.
Array as_standard(std::string_view type, const Call& call) {
  return tensor_of(find_operator(type)->convert(call).values[0], type);
}

/// `x` plus whichever of these inputs there are, in the compute type.
Array plus(const Array& x, const Call& call, std::initializer_list<int> inputs) {
  Array total = widen(x);
  for (const int input : inputs) {
    if (call.has(input)) total = total + cast(call[input], total.dtype());
  }
  return total;
}

/// The result and the statistics of a norm of `x`, which is rounded to `dtype` only at the end.
Arrays norm_and_statistics(const Array& x, const Array& weight, const std::optional<Array>& bias,
                           bool centred, double epsilon, int axis, DType dtype) {
  const Axes axes = axis_range(axis, x.rank());
  const Moments own = moments(x, axes);
  const Array power = centred ? own.variance : mean(square(x), axes, kKeepDims);
  const Array result =
      centred ? layer_norm(x, weight, bias, epsilon, axis) : rms_norm(x, weight, epsilon, axis);
  return {cast(result, dtype), cast(centred ? own.mean : own.mean * 0, DType::f32),
          cast(rsqrt(power + epsilon), DType::f32)};
}

Operator skip_norm(std::string_view type, bool centred) {
  return {type, [centred](const Call& call) {
            // The bias goes first, where it can join the product that it belongs to.
            const Array total = plus(call[0], call, {centred ? 4 : 3, 1});
            Arrays results =
                norm_and_statistics(total, call[2], centred ? call.maybe(3) : std::nullopt, centred,
                                    call.real("epsilon", 1e-12), total.rank() - 1, call[0].dtype());
            results.push_back(cast(total, call[0].dtype()));
            return results;
          }};
}

Arrays simplified_norm(const Call& call) {
  const Arrays all =
      norm_and_statistics(widen(call[0]), call[1], {}, false, call.real("epsilon", 1e-5),
                          call.axis(call[0].rank(), -1), call[1].dtype());
  return {all[0], all[2]};
}

Arrays embed_and_normalize(const Call& call) {
  const Array words = call[0];
  require(words.rank() == 2, "its ids must be a matrix, not ", words.type());
  const Array places =
      call.has(8) ? take(call[3], call[8], 0) : slice(call[3], 0, 0, words.size(1));
  Array total = widen(take(call[2], words, 0)) + widen(places);
  if (call.has(1)) total = total + widen(take(call[4], call[1], 0));
  const DType dtype = call[2].dtype();
  const Array lengths = call.has(7) ? sum(cast(equal(call[7], 1), DType::i32), {1})
                                    : full(call.graph(), {DType::i32, {words.size(0)}}, 0);
  return {cast(layer_norm(total, call[5], call.maybe(6), call.real("epsilon", 1e-12)), dtype),
          lengths, cast(total, dtype)};
}

/// The norm of diffusion models, of `x` in its compute type.
Array group_norm(const Call& call, const Array& given) {
  const bool last = call.flag("channels_last", true);
  const Array x = last ? move_axis(given, -1, 1) : given;
  const Dim groups = call.integer("groups");
  const Array grouped = split_axis(x, 1, {groups, x.size(1) / groups});
  const Array unit =
      standardize(grouped, axis_range(2, grouped.rank()), call.real("epsilon", 1e-5));
  const auto channels = [&](int input) { return along(cast(call[input], x.dtype()), 1, x.rank()); };
  Array result = reshape(unit, x.shape()) * channels(1) + channels(2);
  if (call.flag("activation")) result = silu(result);
  return cast(last ? move_axis(result, 1, -1) : result, call[0].dtype());
}

Arrays skip_group_norm(const Call& call) {
  require(call.flag("channels_last", true), "its channels must be last");
  const Array skip = call[3].rank() == 2 ? expand_dims(call[3], {1, 2}) : call[3];
  const Array total = plus(call[0], call, {4}) + widen(skip);
  return {group_norm(call, total), cast(total, call[0].dtype())};
}

/// An activation of the first input plus any second.
Operator biased(std::string_view type, Array (*activation)(const Array& x)) {
  return {type, [activation](const Call& call) {
            return cast(activation(plus(call[0], call, {1})), call[0].dtype());
          }};
}

Array bias_split_gelu(const Call& call) {
  const Array x = plus(call[0], call, {1});
  const Arrays halves = split(x, -1, Shape(2, x.size(-1) / 2));
  return cast(halves[0] * gelu(halves[1]), call[0].dtype());
}

Array fused_matmul(const Call& call) {
  const auto factor = [&](int input, std::string_view name) {
    Array x = call[input];
    if (call.flag(cat("transBatch", name))) x = move_axis(x, 0, -2);
    return call.flag(cat("trans", name)) && x.rank() > 1 ? swap_axes(x, -1, -2) : x;
  };
  const Array product = matmul(factor(0, "A"), factor(1, "B"));
  return call.real("alpha", 1) == 1 ? product : product * call.real("alpha");
}

/// The activation that a fused convolution or product names, with its `given` parameters or else
/// those in attributes of their own.
Array activated(const Call& call, const Array& x, std::vector<double> given = {}) {
  const auto name = call.get<std::string>("activation", "");
  if (name.empty()) return x;
  const Activation& named = activation_named(name);
  if (given.empty()) given.push_back(call.real("activation_alpha", named.defaults[0]));
  given.push_back(call.real("activation_beta", named.defaults[1]));
  return named.apply(x, given[0], given[1]);
}

Array fused_convolution(const Call& call) {
  const Array result = as_standard("Conv", call);
  return activated(call, call.has(3) ? result + call[3] : result,
                   call.get<std::vector<double>>("activation_params", std::vector<double>()));
}

Array fused_gemm(const Call& call) { return activated(call, as_standard("Gemm", call)); }

/// Gathers first, so that only the rows that are asked for are unpacked and scaled.
Array gather_quantized(const Call& call) {
  const int rank = call.held(0).rank();
  const int axis = normalize_axis(call.integer("gather_axis", 0), rank);
  const int blocked = normalize_axis(call.integer("quantize_axis", 1), rank);
  const bool bytes = call.type_of(0) == DType::u8;
  const std::int64_t bits = bytes ? call.integer("bits", 4) : 8;
  require(bits == 8 || ((bits == 2 || bits == 4) && axis != rank - 1),
          "it takes 2, 4 or 8 bits, and does not gather along packed bytes");
  const std::int64_t given = call.integer("block_size", 128);
  const Dim block = given == 0 ? call.held(0).size(blocked) : given;
  // An index out of range gives zeros.
  const Dim count = call.held(0).size(axis);
  const Array inside = (call[1] >= -count) & (call[1] < count);
  const Array rows = where(inside, where(call[1] < 0, call[1] + count, call[1]), 0);

  const DType wide = compute_type(call[2].dtype());
  const auto gathered = [&](int input, const Array& places) {
    const Array held = call.held(input);
    const Array taken = take(held, held.size(axis) == 1 ? places * 0 : places, axis);
    const bool packed = bytes && input != 2;
    return cast(
        packed ? unpack_bits(taken, static_cast<int>(bits)) : decode(taken, call.type_of(input)),
        wide);
  };
  const Array codes = gathered(0, rows);
  const auto parameter = [&](int input) {
    if (axis == blocked) return gathered(input, rows / block);
    const int moved = blocked > axis ? blocked + rows.rank() - 1 : blocked;
    return slice(repeat(gathered(input, rows), moved, block), moved, 0, codes.size(moved));
  };
  const Operand zero = call.has(3) ? Operand(parameter(3)) : bytes ? 1 << (bits - 1) : 0;
  const Array shown = expand_dims(inside, axis_range(rows.rank(), codes.rank() - axis));
  return cast(where(shown, (codes - zero) * parameter(2), 0), call[2].dtype());
}

}  // namespace

Operators microsoft_operators() {
  return {
      {"SimplifiedLayerNormalization", simplified_norm},
      {"com.microsoft.EmbedLayerNormalization", embed_and_normalize},
      {"com.microsoft.GroupNorm",
       [](const Call& call) { return group_norm(call, widen(call[0])); }},
      {"com.microsoft.SkipGroupNorm", skip_group_norm},
      skip_norm("com.microsoft.SkipLayerNormalization", true),
      skip_norm("com.microsoft.SkipSimplifiedLayerNormalization", false),

      {"com.microsoft.BiasAdd",
       [](const Call& call) { return cast(plus(call[0], call, {1, 2}), call[0].dtype()); }},
      biased("com.microsoft.BiasGelu", gelu),
      {"com.microsoft.BiasSplitGelu", bias_split_gelu},
      biased("com.microsoft.FastGelu", gelu_tanh),
      biased("com.microsoft.Gelu", gelu),
      {"com.microsoft.QuickGelu",
       [](const Call& call) {
         const Array x = widen(call[0]);
         return cast(x * sigmoid(x * call.real("alpha", 1.702)), call[0].dtype());
       }},

      {"com.microsoft.FusedConv", fused_convolution},
      {"com.microsoft.FusedGemm", fused_gemm},
      {"com.microsoft.FusedMatMul", fused_matmul},
      {"com.microsoft.GatherBlockQuantized", gather_quantized},
      {"com.microsoft.GemmFastGelu",
       [](const Call& call) {
         return cast(gelu_tanh(plus(matmul(call[0], call[1]), call, {2})), call[0].dtype());
       }},
      {"com.microsoft.TransposeMatMul", fused_matmul},
  };
}

}  // namespace treadle::onnx
