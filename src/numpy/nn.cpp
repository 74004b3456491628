#include "treadle/nn.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "numpy/support.h"
#include "ops/rules.h"

namespace treadle::nn {
namespace {

using namespace numpy;  // NOLINT(*-using-namespace): the whole file is written in it.

/// Applies `function`, which works along one axis, along all of `axes` together.
Array over_axes(const Array& x, const Over& over, ops::Array (*function)(const ops::Array&, int)) {
  const Axes axes = axes_of(over, x.rank());
  if (axes.size() == 1) {
    return of_floats("softmax", x, [&](const ops::Array& data) { return function(data, axes[0]); });
  }
  const Axes last = axis_range(x.rank() - static_cast<int>(axes.size()), x.rank());
  const Array result = over_axes(merged_last(x, axes), -1, function);
  return moveaxis(reshape(result, moveaxis(x, axes, last).shape()), last, axes);
}

/// What to subtract before exponentials, so that none overflows.
Array shift_for(const Array& x, const Over& axes) {
  const Array most = max(real(x), axes, {.keep_dims = true, .initial = -kInfinity});
  return moved("shift", where(isfinite(most), most, 0), ops::stop_gradient);
}

std::optional<Array> visible_keys(const Size& queries, const Size& keys, const Attending& how) {
  std::optional<Array> mask = how.mask;
  const auto require = [&](const Array& holds) { mask = mask ? logical_and(*mask, holds) : holds; };
  const Array key = positions_along(keys, 3, 4);
  const Array ahead = key - positions_along(queries, 2, 4);
  if (how.causal) require(ahead <= 0);
  if (how.before) require(-ahead <= *how.before);
  if (how.after) require(ahead <= *how.after);
  if (how.key_lengths) require(key < reshape(*how.key_lengths, {-1, 1, 1, 1}));
  return mask;
}

}  // namespace

Array relu(const Array& x) {
  return operation("relu", [&] { return moved("relu", as(x, numeric(kind_of(x))), ops::relu); });
}

Array relu6(const Array& x) {
  return of_floats(
      "relu6", x, [](const ops::Array& data) { return ops::where(data >= 6, 6, ops::relu(data)); });
}

Array silu(const Array& x) { return of_floats("silu", x, ops::silu); }

Array softplus(const Array& x) { return of_floats("softplus", x, ops::softplus); }

Array log_sigmoid(const Array& x) {
  return operation("log_sigmoid", [&] { return -softplus(-x); });
}
Array soft_sign(const Array& x) {
  return operation("soft_sign", [&] { return x / (abs(x) + 1); });
}
Array mish(const Array& x) {
  return operation("mish", [&] { return x * tanh(softplus(x)); });
}

Array selu(const Array& x) {
  return operation("selu", [&] { return 1.0507009873554805 * elu(x, 1.6732632423543772); });
}

Array hard_sigmoid(const Array& x) {
  return operation("hard_sigmoid", [&] { return relu6(x + 3.0) / 6; });
}
Array hard_silu(const Array& x) {
  return operation("hard_silu", [&] { return x * hard_sigmoid(x); });
}
Array hard_tanh(const Array& x) {
  return operation("hard_tanh", [&] { return where(x > 1, 1, where(x < -1, -1, x)); });
}

Array sparse_plus(const Array& x) {
  return operation("sparse_plus",
                   [&] { return where(x <= -1, 0, where(x >= 1, x, square(x + 1) / 4)); });
}

Array sparse_sigmoid(const Array& x) {
  return operation("sparse_sigmoid", [&] { return 0.5 * clip(x + 1, 0, 2); });
}

Array log1mexp(const Array& x) {
  return operation("log1mexp", [&] {
    const Array small = x < std::numbers::ln2;
    return where(small, log(-expm1(-x)), log1p(-exp(-where(small, 1, x))));
  });
}

Array leaky_relu(const Array& x, const Array& slope) {
  return operation("leaky_relu", [&] { return where(x >= 0, x, slope * x); });
}

Array elu(const Array& x, const Array& alpha) {
  return operation("elu", [&] { return where(x > 0, x, alpha * expm1(where(x > 0, 0.0, x))); });
}

Array celu(const Array& x, const Array& alpha) {
  return operation("celu", [&] { return alpha * elu(x / alpha); });
}

Array squareplus(const Array& x, const Array& b) {
  return operation("squareplus", [&] { return (x + sqrt(square(x) + b)) / 2; });
}

Array gelu(const Array& x, bool approximate) {
  return of_floats("gelu", x, approximate ? ops::gelu_tanh : ops::gelu);
}

Array glu(const Array& x, int axis) {
  return operation("glu", [&] {
    if (x.size(axis) % 2 != 0)
      fail(ErrorKind::argument, "axis ", axis, " of ", x.type(), " is odd");
    const Arrays halves = split(x, {x.size(axis) / 2}, axis);
    return halves[0] * sigmoid(halves[1]);
  });
}

Array softmax(const Array& x, const Over& axes, const std::optional<Array>& mask) {
  return operation("softmax", [&] {
    if (!mask) return over_axes(x, axes, ops::softmax);
    return where(*mask, over_axes(where(*mask, x, -kInfinity), axes, ops::softmax), 0);
  });
}

Array log_softmax(const Array& x, const Over& axes, const std::optional<Array>& mask) {
  return operation("log_softmax", [&] {
    if (!mask) return over_axes(x, axes, ops::log_softmax);
    return where(*mask, over_axes(where(*mask, x, -kInfinity), axes, ops::log_softmax), -kInfinity);
  });
}

Array logsumexp(const Array& x, const Over& axes, bool keep_dims,
                const std::optional<Array>& mask) {
  return operation("logsumexp", [&] {
    const Kind kind = inexact(kind_of(x));
    const Array wide = as(mask ? where(*mask, x, -kInfinity) : x, widened(kind));
    const Array shift = shift_for(wide, axes);
    const Array kept = astype(log(sum(exp(wide - shift), axes, {true})) + shift, kind.dtype);
    return keep_dims ? kept : squeeze(kept, axes_of(axes, x.rank()));
  });
}

Arrays weighted_logsumexp(const Array& x, const Array& weights, const Over& axes, bool keep_dims) {
  return operations("logsumexp", [&] {
    const Kind kind = inexact(promoted({x, weights}));
    const Array wide = where(weights != 0, as(x, widened(kind)), -kInfinity);
    const Array shift = shift_for(wide, axes);
    const Array total = sum(weights * exp(wide - shift), axes, {keep_dims});
    const Array size = log(abs(total)) + reshape(shift, total.shape());
    return Arrays{astype(size, kind.dtype.real), astype(sign(total), kind.dtype)};
  });
}

Array standardize(const Array& x, const Over& axes, const Standardizing& how) {
  return operation("standardize", [&] {
    const Kind kind = inexact(kind_of(x));
    const Array wide = as(x, widened(kind));
    const Reducing kept{.keep_dims = true, .where = how.mask};
    const Array centred = wide - (how.mean ? *how.mean : mean(wide, axes, kept));
    const Array variance = how.variance ? *how.variance : mean(square(centred), axes, kept);
    return as(centred * (1 / sqrt(variance + how.epsilon)), kind);
  });
}

Array layer_norm(const Array& x, const Array& weight, const std::optional<Array>& bias,
                 double epsilon) {
  return operation("layer_norm", [&] {
    const Kind kind = inexact(promoted({x, weight, bias.value_or(weight)}));
    const auto shift = bias ? std::optional(real_as(*bias, kind)) : std::nullopt;
    return ops::layer_norm(real_as(x, kind), real_as(weight, kind), shift, epsilon);
  });
}

Array rms_norm(const Array& x, const Array& weight, double epsilon) {
  return operation("rms_norm", [&] {
    const Kind kind = inexact(promoted({x, weight}));
    return ops::rms_norm(real_as(x, kind), real_as(weight, kind), epsilon);
  });
}

Array one_hot(const Array& x, const Size& classes, ElementType dtype, int axis) {
  return operation("one_hot", [&] {
    return astype(expand_dims(x, axis) == positions_along(classes, axis, x.rank() + 1), dtype);
  });
}

Array dot_product_attention(const Array& query, const Array& key, const Array& value,
                            const Attending& how) {
  return operation("dot_product_attention", [&] {
    if (query.rank() != 4 || key.rank() != 4 || value.rank() != 4 || key.size(2) == 0 ||
        query.size(2) % key.size(2) != 0 || key.size(2) != value.size(2)) {
      fail(ErrorKind::argument, "the query ", query.type(), ", key ", key.type(), " and value ",
           value.type(),
           " must be [batch, positions, heads, width], with heads that divide the query's");
    }
    const Kind kind = inexact(promoted({query, key, value}));
    const auto by_head = [&](const Array& x) {
      return real_as(repeat(swapaxes(x, 1, 2), query.size(2) / x.size(2), 1), kind);
    };
    std::optional<Array> bias = how.bias;
    if (const auto mask = visible_keys(query.size(1), key.size(1), how)) {
      // A query that may see nothing must still have finite weights. Others take an infinity, with
      // which their gradients too can skip what is hidden.
      const bool sees_first =
          !how.bias && !how.mask && !how.key_lengths && !how.before && !how.after;
      const double hidden = sees_first ? -kInfinity : -0.7 * std::numeric_limits<float>::max();
      bias = where(*mask, as(bias.value_or(0), widened(kind)), hidden);
    }
    const double scale = how.scale ? *how.scale : 1 / std::sqrt(query.size(3).value());
    const auto added = bias ? std::optional(real_as(*bias, widened(kind))) : std::nullopt;
    Array result = swapaxes(
        array_of(ops::attention(by_head(query), by_head(key), by_head(value), scale, added)), 1, 2);
    if (!how.query_lengths) return result;
    const Array lengths = reshape(*how.query_lengths, {-1, 1, 1, 1});
    return where(positions_along(query.size(1), 1, 4) < lengths, result, 0);
  });
}

}  // namespace treadle::nn
