#include "onnx/operators.h"
#include "ops/moments.h"

namespace treadle::onnx {
namespace {

double epsilon(const Call& call) { return call.real("epsilon", 1e-5); }

/// An input with a number for each channel of `x`, in the compute type of `x`.
Array per_channel(const Call& call, int input, const Array& x) {
  const Array values = cast(call[input], compute_type(x.dtype()));
  // In opsets 7 and 8, BatchNormalization may have a number for each place too.
  if (!call.flag("spatial", true)) return values;
  require(values.rank() == 1 && call.guards().equal(values.size(0), x.size(1)), "the parameter ",
          values.type(), " does not fit the channels of ", x.type());
  return along(values, 1, x.rank());
}

/// Before opset 13, these operators treat all the axes from "axis" on as one.
Operator over_axis(std::string_view type, Array (*body)(const Array& x, int axis)) {
  return {type, [body](const Call& call) {
            const Array x = call[0];
            if (call.opset() >= 13) return body(x, call.axis(x.rank(), -1));
            return reshape(body(merge_axes(x, call.axis(x.rank(), 1), x.rank()), -1), x.shape());
          }};
}

Array hardmax(const Array& x, int axis) {
  if (x.size(axis) == 0) return x;
  const Array positions = iota(x.graph(), x.size(axis), axis, x.rank());
  return cast(equal(positions, arg_reduce(Fn::max, x, axis, kKeepDims)), x.dtype());
}

Arrays batch_normalization(const Call& call) {
  const Array x = call[0];
  // The mean goes first: scaled, a large one would cancel what was rounded.
  Array centred = widen(x) - per_channel(call, 3, x);
  Array variance = per_channel(call, 4, x);
  Arrays running;
  // Before opset 14, asking for the statistics is what turns training on.
  if (call.opset() < 14 ? call.wants(1) : call.flag("training_mode")) {
    Axes axes = axis_range(0, call.flag("spatial", true) ? x.rank() : 1);
    std::erase(axes, 1);
    const Moments own = moments(widen(x), axes);
    centred = own.centred;
    variance = own.variance;
    const double momentum = call.real("momentum", 0.9);
    const auto updated = [&](const Array& old, const Array& now) {
      return old * momentum + cast(reshape(now, old.shape()), old.dtype()) * (1 - momentum);
    };
    running = {updated(call[3], own.mean), updated(call[4], variance)};
    for (const Array& now : {own.mean, variance}) {
      running.push_back(cast(reshape(now, call[3].shape()), call[3].dtype()));
    }
  }
  const Array scale = per_channel(call, 1, x) / sqrt(variance + epsilon(call));
  running.insert(running.begin(), cast(centred * scale + per_channel(call, 2, x), x.dtype()));
  return running;
}

Arrays layer_normalization(const Call& call) {
  const Array x = call[0];
  const int axis = call.axis(x.rank(), -1);
  const Array result = layer_norm(x, call[1], call.maybe(2), epsilon(call), axis);
  if (call.output_count() == 1) return {result};
  const DType stash = call.dtype("stash_type", DType::f32);
  const Moments own = moments(widen(x), axis_range(axis, x.rank()));
  return {result, cast(own.mean, stash), cast(rsqrt(own.variance + epsilon(call)), stash)};
}

Array instance_normalization(const Call& call) {
  const Array x = call[0];
  const Array unit = standardize(widen(x), axis_range(2, x.rank()), epsilon(call));
  return cast(unit * per_channel(call, 1, x) + per_channel(call, 2, x), x.dtype());
}

Array group_normalization(const Call& call) {
  const Array x = call[0];
  const Dim groups = call.integer("num_groups");
  const Array grouped = split_axis(widen(x), 1, {groups, x.size(1) / groups});
  Array unit = standardize(grouped, axis_range(2, grouped.rank()), epsilon(call));
  // Until opset 21 the scale and bias had a number for each group.
  if (call.guards().equal(call[1].count(), x.size(1))) unit = reshape(unit, x.shape());
  const Array result = unit * per_channel(call, 1, unit) + per_channel(call, 2, unit);
  return cast(reshape(result, x.shape()), x.dtype());
}

Array lp_normalization(const Call& call) {
  const Array x = widen(call[0]);
  const int axis = call.axis(x.rank(), -1);
  const std::int64_t order = call.integer("p", 2);
  require(order == 1 || order == 2, "p must be 1 or 2");
  const Array norm =
      order == 1 ? sum(abs(x), {axis}, kKeepDims) : sqrt(sum(square(x), {axis}, kKeepDims));
  return cast(where(equal(norm, 0), 0, x / norm), call[0].dtype());
}

Array local_response_normalization(const Call& call) {
  const Array x = widen(call[0]);
  const Dim size = call.integer("size");
  const Array energy = mean(windows(pad(square(x), 1, (size - 1) / 2, size / 2), 1, size), {2});
  const Array level = energy * call.real("alpha", 1e-4) + call.real("bias", 1);
  return cast(x / power(level, call.real("beta", 0.75)), call[0].dtype());
}

Array mean_variance_normalization(const Call& call) {
  const Array x = widen(call[0]);
  Axes axes = call.find("axes") != nullptr ? call.axes(-1, x.rank()) : Axes{0, 2, 3};
  if (axes.empty()) axes = axis_range(0, x.rank());
  const Moments own = moments(x, axes);
  return cast(own.centred / (sqrt(own.variance) + call.real("epsilon", 1e-9)), call[0].dtype());
}

}  // namespace

Operators normalization_operators() {
  return {
      {"BatchNormalization", batch_normalization},
      {"GroupNormalization", group_normalization},
      {"InstanceNormalization", instance_normalization},
      {"LRN", local_response_normalization},
      {"LayerNormalization", layer_normalization},
      {"LpNormalization", lp_normalization},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"RMSNormalization",
       [](const Call& call) {
         return rms_norm(call[0], call[1], epsilon(call), call.axis(call[0].rank(), -1));
       }},
      over_axis("Hardmax", hardmax),
      over_axis("LogSoftmax", log_softmax),
      over_axis("Softmax", softmax),
  };
}

}  // namespace treadle::onnx
