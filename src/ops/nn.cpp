#include "ops/nn.h"

#include <numbers>

#include "ops/elementwise.h"
#include "ops/logarithms.h"
#include "ops/moments.h"
#include "ops/reductions.h"
#include "ops/rules.h"
#include "ops/slopes.h"

namespace treadle::ops {
namespace {

/// A composite of one operand, whose `body` works in the compute type. So does `derivative`, which
/// takes the operand, the result and the operand's tangent.
Array widened(std::string name, const Array& x, std::vector<prim::Attribute> attributes,
              const std::function<Array(const Array&)>& body,
              std::function<Array(const Array&, const Array&, const Array&)> derivative) {
  return with_derivative(
      composite(std::move(name), {x}, std::move(attributes),
                [&](const Array& x) { return cast(body(widen(x)), x.dtype()); }),
      [derivative = std::move(derivative)](const Arrays& in, const Array& y, const Tangents& t) {
        return cast(derivative(widen(in[0]), widen(y), widen(t[0].value())), y.dtype());
      });
}

/// The slope of x * sigmoid(u), given that of u.
Array gated_slope(const Array& x, const Array& u, const Operand& inner) {
  const Array gate = sigmoid(u);
  return gate + gate * (1 - gate) * x * inner;
}

Array normal_cdf(const Array& x) { return 0.5 * (erf(x * (1 / std::numbers::sqrt2)) + 1); }

}  // namespace

Array relu(const Array& x) {
  // The slope at 0 is 0. Asking the result lets reverse mode forget the operand.
  return with_derivative(composite("relu", {x}, {}, [](const Array& x) { return maximum(x, 0); }),
                         [](const Arrays&, const Array& y, const Tangents& t) {
                           return where(y > 0, t[0].value(), 0);
                         });
}

Array silu(const Array& x) {
  return with_slope(
      "silu", x, [](const Array& x) { return x * sigmoid(x); },
      [](const Array& x, const Array&) { return gated_slope(x, x, 1); });
}

Array gelu(const Array& x) {
  constexpr double kPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return with_slope(
      "gelu", x, [](const Array& x) { return x * normal_cdf(x); },
      [](const Array& x, const Array&) {
        return normal_cdf(x) + x * kPeak * exp(square(x) * -0.5);
      });
}

Array gelu_tanh(const Array& x) {
  // (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its precision for negative u.
  constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = kLinear * 0.044715;
  static constexpr auto kInner = [](const Array& x) { return x * (square(x) * kCubic + kLinear); };
  return with_slope(
      "gelu_tanh", x, [](const Array& x) { return x * sigmoid(kInner(x)); },
      [](const Array& x, const Array&) {
        return gated_slope(x, kInner(x), square(x) * (3 * kCubic) + kLinear);
      });
}

Array softplus(const Array& x) {
  return with_slope(
      "softplus", x, [](const Array& x) { return relu(x) + log1p(exp(-abs(x))); },
      [](const Array& x, const Array&) { return sigmoid(x); });
}

Array softmax(const Array& x, int axis) {
  axis = normalize_axis(axis, x.rank());
  return widened(
      "softmax", x, {{"axis", axis}},
      [=](const Array& x) {
        const Array weights = exp(x - max(x, {axis}, kKeepDims));
        return weights / sum(weights, {axis}, kKeepDims);
      },
      [=](const Array&, const Array& y, const Array& t) {
        return y * (t - sum(y * t, {axis}, kKeepDims));
      });
}

Array log_softmax(const Array& x, int axis) {
  axis = normalize_axis(axis, x.rank());
  return widened(
      "log_softmax", x, {{"axis", axis}},
      [=](const Array& x) {
        const Array shifted = x - max(x, {axis}, kKeepDims);
        return shifted - log_sum_exp_shifted(shifted, {axis}, kKeepDims);
      },
      [=](const Array& x, const Array&, const Array& t) {
        return t - sum(softmax(x, axis) * t, {axis}, kKeepDims);
      });
}

Moments moments(const Array& x, const Axes& axes) {
  // Two passes, since the mean of squares less the squared mean cancels when the mean is large. The
  // second also finds what rounding left of the mean, which beside a small variance is no trifle.
  const Array rough = mean(x, axes, kKeepDims);
  const Array rest = mean(x - rough, axes, kKeepDims);
  const Array variance = mean(square(x - rough), axes, kKeepDims) - square(rest);
  return {rough + rest, maximum(variance, 0), x - rough - rest};
}

Array standardize(const Array& x, const Axes& axes, double epsilon) {
  const auto scale = [=](const Array& x) { return rsqrt(moments(x, axes).variance + epsilon); };
  return widened(
      "standardize", x, {}, [=](const Array& x) { return moments(x, axes).centred * scale(x); },
      [=](const Array& x, const Array& y, const Array& t) {
        const Array scaled = t * scale(x);
        return scaled - mean(scaled, axes, kKeepDims) - y * mean(y * scaled, axes, kKeepDims);
      });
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

}  // namespace treadle::ops
