#pragma once

#include "treadle/numpy/types.h"

/// Activations, normalisations and attention.
namespace treadle::nn {

TREADLE_API Array relu(const Array& x);
TREADLE_API Array relu6(const Array& x);
TREADLE_API Array sigmoid(const Array& x);
TREADLE_API Array log_sigmoid(const Array& x);
TREADLE_API Array softplus(const Array& x);
TREADLE_API Array soft_sign(const Array& x);
TREADLE_API Array silu(const Array& x);
TREADLE_API Array mish(const Array& x);
TREADLE_API Array selu(const Array& x);
TREADLE_API Array hard_sigmoid(const Array& x);
TREADLE_API Array hard_silu(const Array& x);
TREADLE_API Array hard_tanh(const Array& x);
TREADLE_API Array sparse_plus(const Array& x);
TREADLE_API Array sparse_sigmoid(const Array& x);
/// log(1 - exp(-x)).
TREADLE_API Array log1mexp(const Array& x);
TREADLE_API Array leaky_relu(const Array& x, const Array& slope = 0.01);
TREADLE_API Array elu(const Array& x, const Array& alpha = 1.0);
TREADLE_API Array celu(const Array& x, const Array& alpha = 1.0);
TREADLE_API Array squareplus(const Array& x, const Array& b = 4);
/// The approximation is the one by tanh.
TREADLE_API Array gelu(const Array& x, bool approximate = true);
/// The first half of `axis` times the sigmoid of the second.
TREADLE_API Array glu(const Array& x, int axis = -1);

/// Elements where `mask` is false take no part, and have a probability of 0.
TREADLE_API Array softmax(const Array& x, const numpy::Over& axes = -1,
                          const std::optional<Array>& mask = {});
TREADLE_API Array log_softmax(const Array& x, const numpy::Over& axes = -1,
                              const std::optional<Array>& mask = {});
TREADLE_API Array logsumexp(const Array& x, const numpy::Over& axes = {}, bool keep_dims = false,
                            const std::optional<Array>& mask = {});
/// The logarithm of the magnitude of sum(weights * exp(x)), and that sum's sign.
TREADLE_API Arrays weighted_logsumexp(const Array& x, const Array& weights,
                                      const numpy::Over& axes = {}, bool keep_dims = false);

struct Standardizing {
  std::optional<Array> mean;  ///< These two are those of the elements, unless they are given.
  std::optional<Array> variance;
  Array epsilon = 1e-5;
  std::optional<Array> mask;
};
/// Shifts and scales to zero mean and unit variance.
TREADLE_API Array standardize(const Array& x, const numpy::Over& axes = -1,
                              const Standardizing& how = {});
/// Standardises the last axis, then scales by `weight` and adds any `bias`.
TREADLE_API Array layer_norm(const Array& x, const Array& weight,
                             const std::optional<Array>& bias = {}, double epsilon = 1e-5);
/// Scales the last axis to unit root mean square, then by `weight`.
TREADLE_API Array rms_norm(const Array& x, const Array& weight, double epsilon = 1e-6);

/// Adds `axis`, with a 1 at each element's position. One out of range gives only zeros.
TREADLE_API Array one_hot(const Array& x, const Size& classes, ElementType dtype = default_float(),
                          int axis = -1);

struct Attending {
  /// These two broadcast to [batch, heads, queries, keys]. Only keys where the mask holds count.
  std::optional<Array> bias;
  std::optional<Array> mask;
  std::optional<double> scale;  ///< By default, 1 / sqrt(width).
  bool causal = false;
  /// For each of the batch, how many positions are in use. Other queries give zeros.
  std::optional<Array> query_lengths;
  std::optional<Array> key_lengths;
  /// How far before and after its own position a query sees.
  std::optional<Size> before;
  std::optional<Size> after;
};
/// On [batch, positions, heads, width]. Several heads of queries may share one of keys and values.
TREADLE_API Array dot_product_attention(const Array& query, const Array& key, const Array& value,
                                        const Attending& how = {});

}  // namespace treadle::nn
