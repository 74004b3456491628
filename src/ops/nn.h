#pragma once

#include <optional>

#include "ops/array.h"

/// Activations, normalisations and attention.
namespace treadle::ops {

Array relu(const Array& x);
Array silu(const Array& x);
Array gelu(const Array& x);
Array gelu_tanh(const Array& x);
Array softplus(const Array& x);

Array softmax(const Array& x, int axis = -1);
Array log_softmax(const Array& x, int axis = -1);

/// Shifts and scales `x` to zero mean and unit variance along `axes`.
Array standardize(const Array& x, const Axes& axes, double epsilon);
/// Standardises the axes from `axis` on, then scales by `weight` and adds any `bias`.
Array layer_norm(const Array& x, const Array& weight, const std::optional<Array>& bias,
                 double epsilon, int axis = -1);
/// Scales `x` to unit root mean square along the axes from `axis` on, then by `weight`.
Array rms_norm(const Array& x, const Array& weight, double epsilon, int axis = -1);

/// softmax(query * key' * scale + bias) * value, on [..., positions, width].
Array attention(const Array& query, const Array& key, const Array& value, double scale,
                const std::optional<Array>& bias = {});

}  // namespace treadle::ops
