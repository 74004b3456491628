#pragma once

#include <optional>

#include "treadle/checkpoint_file.h"
#include "treadle/numpy/types.h"
#include "treadle/optim.h"

/// All that training needs besides treadle/arrays.h. docs/training.md is the manual.
namespace treadle {

/// Each gives a loss for each example, as in Optax. Where a `mask` is false, a class takes no part.
namespace losses {

/// Its gradient needs only the logits and a number for each example. No probabilities are stored.
TREADLE_API Array softmax_cross_entropy_with_integer_labels(const Array& logits,
                                                            const Array& labels, int axis = -1,
                                                            const std::optional<Array>& mask = {});
/// The labels are probabilities.
TREADLE_API Array softmax_cross_entropy(const Array& logits, const Array& labels,
                                        const numpy::Over& axes = -1,
                                        const std::optional<Array>& mask = {});
TREADLE_API Array kl_divergence(const Array& log_predictions, const Array& targets,
                                const numpy::Over& axes = -1,
                                const std::optional<Array>& mask = {});
TREADLE_API Array sigmoid_binary_cross_entropy(const Array& logits, const Array& labels);
/// The targets are -1 or 1.
TREADLE_API Array hinge_loss(const Array& scores, const Array& targets);

/// The targets must have the shape of the predictions. Without them, those are the errors.
TREADLE_API Array squared_error(const Array& predictions, const std::optional<Array>& targets = {});
TREADLE_API Array huber_loss(const Array& predictions, const std::optional<Array>& targets = {},
                             const Array& delta = 1.0);
TREADLE_API Array log_cosh(const Array& predictions, const std::optional<Array>& targets = {});
/// A squared norm counts as `epsilon` at least.
TREADLE_API Array cosine_similarity(const Array& a, const Array& b, const Array& epsilon = 0.0,
                                    const numpy::Over& axes = -1);

/// Moves probabilities by `alpha` towards the even distribution.
TREADLE_API Array smooth_labels(const Array& labels, const Array& alpha, int axis = -1);

}  // namespace losses

namespace nn {

/// Zeroes each element with probability `rate`, and scales the others up to keep the mean.
TREADLE_API Array dropout(const Array& key, const Array& x, const Array& rate);

struct Normalizing {
  /// Whether to use the batch's own statistics, and to move the running ones towards them.
  bool training = true;
  Array momentum = 0.9;  ///< How much of the running statistics stays.
  double epsilon = 1e-5;
  int axis = -1;  ///< That of the channels.
};
struct Normalized {
  Array output;
  Array mean;  ///< These two are the next running statistics.
  Array variance;
};
/// As ONNX defines it. All but `x` have one element for each channel.
TREADLE_API Normalized batch_norm(const Array& x, const Array& weight, const Array& bias,
                                  const Array& mean, const Array& variance,
                                  const Normalizing& how = {});

}  // namespace nn
}  // namespace treadle
