#include <numbers>

#include "numpy/support.h"
#include "ops/logarithms.h"
#include "ops/rules.h"
#include "treadle/nn.h"
#include "treadle/special.h"
#include "treadle/training.h"

namespace treadle::losses {
namespace {

using namespace numpy;  // NOLINT(*-using-namespace): the whole file is written in it.

/// Along the last axis, which the labels have with size 1. So has the result.
ops::Array cross_entropy(const ops::Array& logits, const ops::Array& labels) {
  const auto shifted = [](const ops::Array& x) { return x - ops::max(x, {-1}, ops::kKeepDims); };
  const auto body = [=](const ops::Array& x, const ops::Array& at) {
    const ops::Array below = shifted(x);
    // The label's logit is read from the operand, so that no shifted copy is stored.
    const ops::Array chosen = ops::take_along_axis(x, at, -1) - ops::max(x, {-1}, ops::kKeepDims);
    return ops::log_sum_exp_shifted(below, {-1}, ops::kKeepDims) - chosen;
  };
  const auto derivative = [](const ops::Arrays& in, const ops::Array&, const ops::Tangents& t) {
    // Looking the labels up checks them, also where nobody asks for the loss itself.
    const ops::Array classes = ops::iota(in[0].graph(), in[0].size(-1));
    const ops::Array is_label = ops::equal(classes, ops::take(classes, in[1], 0));
    const ops::Array slope = ops::softmax(in[0]) - ops::cast(is_label, in[0].dtype());
    return ops::sum(slope * t[0].value(), {-1}, ops::kKeepDims);
  };
  return ops::with_derivative(ops::composite("cross_entropy", {logits, labels}, {}, body),
                              derivative);
}

/// The same for labels without that axis, computed in f32 at least.
Array cross_entropy(const Array& logits, const Array& labels) {
  const ops::Array wide = real_as(logits, widened(kind_of(logits)));
  const Array loss = array_of(cross_entropy(wide, value_of(expand_dims(labels, -1)).data));
  return astype(squeeze(loss, -1), logits.dtype());
}

void require_floats(const Array& x, std::string_view what) {
  if (!is_float(x.dtype().real) || x.dtype().complex)
    fail(ErrorKind::argument, "the ", what, " must be floats, but are ", x.type());
}

Array errors_of(const Array& predictions, const std::optional<Array>& targets) {
  require_floats(predictions, "predictions");
  if (!targets) return predictions;
  if (targets->shape() != predictions.shape()) {
    fail(ErrorKind::argument, "the predictions ", predictions.type(), " and the targets ",
         targets->type(), " must have one shape. Reshape or broadcast one of them");
  }
  return predictions - *targets;
}

/// weights * logarithms, in which a weight of 0 cancels even an infinity.
Array weighted(const Array& weights, const Array& logarithms) {
  return weights * where((weights == 0) & isinf(logarithms), 0, logarithms);
}

}  // namespace

Array softmax_cross_entropy_with_integer_labels(const Array& logits, const Array& labels, int axis,
                                                const std::optional<Array>& mask) {
  return operation("softmax_cross_entropy_with_integer_labels", [&] {
    require_floats(logits, "logits");
    const Array rows = moveaxis(logits, {axis}, {-1});
    const Sizes examples(rows.shape().begin(), rows.shape().end() - 1);
    if (!is_integer(labels.dtype().real) || labels.shape() != examples) {
      fail(ErrorKind::argument, "the labels ", labels.type(),
           " must be integers, one for each row of the logits ", logits.type(),
           ". For probabilities, use softmax_cross_entropy");
    }
    if (!mask) return cross_entropy(rows, labels);
    const bool by_example = mask->rank() + 1 == logits.rank() && mask->shape() == examples;
    const Array whole = by_example ? expand_dims(*mask, axis) : *mask;
    const Array allowed = moveaxis(broadcast_to(whole, logits.shape()), {axis}, {-1});
    // An example with no class is padding. Neither its logits nor its label need make sense.
    const Array counts = any(allowed, -1);
    const Array hidden = astype(where(expand_dims(counts, -1), -kInfinity, 0), rows.dtype());
    return where(counts, cross_entropy(where(allowed, rows, hidden), where(counts, labels, 0)), 0);
  });
}

Array softmax_cross_entropy(const Array& logits, const Array& labels, const Over& axes,
                            const std::optional<Array>& mask) {
  return operation("softmax_cross_entropy", [&] {
    require_floats(logits, "logits");
    return -sum(weighted(labels, nn::log_softmax(logits, axes, mask)), axes, {.where = mask});
  });
}

Array kl_divergence(const Array& log_predictions, const Array& targets, const Over& axes,
                    const std::optional<Array>& mask) {
  return operation("kl_divergence", [&] {
    const Array logarithms = log(where(targets == 0, 1, targets));
    return sum(weighted(targets, logarithms - log_predictions), axes, {.where = mask});
  });
}

Array sigmoid_binary_cross_entropy(const Array& logits, const Array& labels) {
  return operation("sigmoid_binary_cross_entropy", [&] {
    require_floats(logits, "logits");
    const Array truth = astype(labels, logits.dtype());
    return weighted(truth, nn::softplus(-logits)) + weighted(1 - truth, nn::softplus(logits));
  });
}

Array hinge_loss(const Array& scores, const Array& targets) {
  return operation("hinge_loss", [&] { return maximum(1 - scores * targets, 0); });
}

Array squared_error(const Array& predictions, const std::optional<Array>& targets) {
  return operation("squared_error", [&] { return square(errors_of(predictions, targets)); });
}

Array huber_loss(const Array& predictions, const std::optional<Array>& targets,
                 const Array& delta) {
  return operation("huber_loss", [&] {
    const Array size = abs(targets ? predictions - *targets : predictions);
    const Array near = minimum(size, delta);
    return near * (size - 0.5 * near);
  });
}

Array log_cosh(const Array& predictions, const std::optional<Array>& targets) {
  return operation("log_cosh", [&] {
    const Array errors = targets ? predictions - *targets : predictions;
    return logaddexp(errors, -errors) - std::numbers::ln2;
  });
}

Array cosine_similarity(const Array& a, const Array& b, const Array& epsilon, const Over& axes) {
  return operation("cosine_similarity", [&] {
    const auto unit = [&](const Array& x) {
      return x / sqrt(maximum(sum(square(x), axes, {.keep_dims = true}), epsilon));
    };
    return sum(unit(a) * unit(b), axes);
  });
}

Array smooth_labels(const Array& labels, const Array& alpha, int axis) {
  return operation("smooth_labels",
                   [&] { return (1 - alpha) * labels + alpha / Array(labels.size(axis)); });
}

}  // namespace treadle::losses
