#include "ops/nn.h"

#include <numbers>

#include "ops/elementwise.h"
#include "ops/linalg.h"
#include "ops/reductions.h"
#include "ops/views.h"

namespace treadle::ops {
namespace {

/// A composite of one operand, whose `body` works in the compute type.
Array widened(std::string name, const Array& x, std::vector<prim::Attribute> attributes,
              const std::function<Array(const Array&)>& body) {
  return composite(std::move(name), {x}, std::move(attributes),
                   [&](const Array& x) { return cast(body(widen(x)), x.dtype()); });
}

}  // namespace

Array relu(const Array& x) { return maximum(x, 0); }

Array silu(const Array& x) {
  return widened("silu", x, {}, [](const Array& x) { return x * sigmoid(x); });
}

Array gelu(const Array& x) {
  return widened("gelu", x, {},
                 [](const Array& x) { return x * 0.5 * (erf(x * (1 / std::numbers::sqrt2)) + 1); });
}

Array gelu_tanh(const Array& x) {
  return widened("gelu_tanh", x, {}, [](const Array& x) {
    // (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its precision for negative u.
    constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return x * sigmoid(x * (square(x) * (kSlope * 0.044715) + kSlope));
  });
}

Array softplus(const Array& x) {
  return widened("softplus", x, {}, [](const Array& x) { return relu(x) + log1p(exp(-abs(x))); });
}

Array softmax(const Array& x, int axis) {
  axis = normalize_axis(axis, x.rank());
  return widened("softmax", x, {{"axis", axis}}, [=](const Array& x) {
    const Array weights = exp(x - max(x, {axis}, kKeepDims));
    return weights / sum(weights, {axis}, kKeepDims);
  });
}

Array log_softmax(const Array& x, int axis) {
  axis = normalize_axis(axis, x.rank());
  return widened("log_softmax", x, {{"axis", axis}}, [=](const Array& x) {
    const Array shifted = x - max(x, {axis}, kKeepDims);
    return shifted - log(sum(exp(shifted), {axis}, kKeepDims));
  });
}

Array standardize(const Array& x, const Axes& axes, double epsilon) {
  // Two passes, since the mean of squares less the squared mean cancels when the mean is large.
  const Array wide = widen(x);
  const Array centred = wide - mean(wide, axes, kKeepDims);
  return cast(centred * rsqrt(mean(square(centred), axes, kKeepDims) + epsilon), x.dtype());
}

Array layer_norm(const Array& x, const Array& weight, const std::optional<Array>& bias,
                 double epsilon, int axis) {
  axis = normalize_axis(axis, x.rank());
  Arrays operands{x, weight};
  if (bias) operands.push_back(*bias);
  return composite_of(
      "layer_norm", operands, {{"axis", axis}, {"epsilon", epsilon}}, [&](const Arrays& in) {
        const Array scaled =
            standardize(widen(in[0]), axis_range(axis, x.rank()), epsilon) * widen(in[1]);
        return cast(bias ? scaled + widen(in[2]) : scaled, x.dtype());
      });
}

Array rms_norm(const Array& x, const Array& weight, double epsilon, int axis) {
  axis = normalize_axis(axis, x.rank());
  return composite("rms_norm", {x, weight}, {{"axis", axis}, {"epsilon", epsilon}},
                   [=](const Array& x, const Array& weight) {
                     const Array wide = widen(x);  // Squares overflow f16 from 256 up.
                     const Array power = mean(square(wide), axis_range(axis, x.rank()), kKeepDims);
                     const Array unit = wide * rsqrt(power + epsilon);
                     return cast(cast(unit, compute_type(weight.dtype())) * widen(weight),
                                 weight.dtype());
                   });
}

Array attention(const Array& query, const Array& key, const Array& value, double scale,
                const std::optional<Array>& bias) {
  Arrays operands{query, key, value};
  if (bias) operands.push_back(*bias);
  return composite_of("attention", operands, {{"scale", scale}}, [&](const Arrays& in) {
    const Array scores = widen(matmul(in[0], swap_axes(in[1], -1, -2))) * scale;
    const Array weights = softmax(bias ? scores + cast(in[3], scores.dtype()) : scores);
    return matmul(cast(weights, value.dtype()), in[2]);
  });
}

}  // namespace treadle::ops
