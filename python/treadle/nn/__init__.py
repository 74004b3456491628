"""Activations, normalisations and attention, as in `jax.nn`."""

from typing import Any

from treadle import _core
from treadle import numpy as tnp
from treadle._core import Array
from treadle.nn import initializers as initializers
from treadle.numpy._support import ArrayLike, Axes, DTypeLike, as_array, as_tuple, fused, unary
from treadle.scipy.special import logsumexp as logsumexp

type _Optional = ArrayLike | None

_nn = _core.nn

identity = tnp.positive
tanh = tnp.tanh
relu = unary(_nn.relu)
relu6 = unary(_nn.relu6)
sigmoid = unary(_nn.sigmoid)
log_sigmoid = unary(_nn.log_sigmoid)
softplus = unary(_nn.softplus)
soft_sign = unary(_nn.soft_sign)
silu = swish = unary(_nn.silu)
mish = unary(_nn.mish)
selu = unary(_nn.selu)
hard_sigmoid = unary(_nn.hard_sigmoid)
hard_silu = hard_swish = unary(_nn.hard_silu)
hard_tanh = unary(_nn.hard_tanh)
sparse_plus = unary(_nn.sparse_plus)
sparse_sigmoid = unary(_nn.sparse_sigmoid)
log1mexp = unary(_nn.log1mexp)


def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    return _nn.leaky_relu(x, negative_slope)


def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    return _nn.elu(x, alpha)


def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    return _nn.celu(x, alpha)


def squareplus(x: ArrayLike, b: ArrayLike = 4) -> Array:
    return _nn.squareplus(x, b)


def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    return _nn.gelu(x, approximate)


def glu(x: ArrayLike, axis: int = -1) -> Array:
    return _nn.glu(x, axis)


def softmax(x: ArrayLike, axis: Axes = -1, where: _Optional = None) -> Array:
    return _nn.softmax(x, axis, where)


def log_softmax(x: ArrayLike, axis: Axes = -1, where: _Optional = None) -> Array:
    return _nn.log_softmax(x, axis, where)


@fused
def logmeanexp(
    x: ArrayLike, axis: Axes = None, where: _Optional = None, keepdims: bool = False
) -> Array:
    total = logsumexp(x, axis, keepdims=keepdims, where=where)
    return total - tnp.log(tnp.ones_like(x, total.dtype).sum(axis, where=where, keepdims=keepdims))


def standardize(
    x: ArrayLike,
    axis: Axes = -1,
    mean: _Optional = None,
    variance: _Optional = None,
    epsilon: ArrayLike = 1e-5,
    where: _Optional = None,
) -> Array:
    return _nn.standardize(x, axis, (mean, variance, epsilon, where))


def layer_norm(
    x: ArrayLike, weight: ArrayLike = 1, bias: _Optional = None, epsilon: float = 1e-5
) -> Array:
    """Standardises the last axis, then scales and shifts. JAX has no such function."""
    return _nn.layer_norm(x, weight, bias, epsilon)


def rms_norm(x: ArrayLike, weight: ArrayLike = 1, epsilon: float = 1e-6) -> Array:
    """Scales the last axis to unit root mean square, then by `weight`. JAX has no such function."""
    return _nn.rms_norm(x, weight, epsilon)


def dropout(key: ArrayLike, x: ArrayLike, rate: ArrayLike) -> Array:
    """Zeroes elements with probability `rate`, and scales up the rest. JAX has no such function."""
    return _core.training.dropout(key, x, rate)


def batch_norm(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike,
    mean: ArrayLike,
    variance: ArrayLike,
    *,
    training: bool = True,
    momentum: ArrayLike = 0.9,
    epsilon: float = 1e-5,
    axis: int = -1,
) -> tuple[Array, Array, Array]:
    """The output, and the next running mean and variance. JAX has no such function."""
    how = (training, momentum, epsilon, axis)
    return _core.training.batch_norm(x, weight, bias, mean, variance, how)


def one_hot(x: Any, num_classes: int, *, dtype: DTypeLike = None, axis: int = -1) -> Array:
    return _nn.one_hot(tnp.asarray(x), num_classes, float if dtype is None else dtype, axis)


@fused
def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: _Optional = None,
    mask: _Optional = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: _Optional = None,
    key_value_seq_lengths: _Optional = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
) -> Array:
    """On [batch, positions, heads, width]. The batch may be left out."""
    window = as_tuple(local_window_size) if local_window_size is not None else (None,)
    if isinstance(scale, Array):
        query, scale = (scale * query).astype(as_array(query).dtype), 1
    how = (
        bias,
        mask,
        scale,
        is_causal,
        query_seq_lengths,
        key_value_seq_lengths,
        window[0],
        window[-1],
    )
    batched = (tnp.array(x, copy=None, ndmin=4) for x in (query, key, value))
    result = _nn.dot_product_attention(*batched, how)
    return result if tnp.ndim(query) == 4 else result[0]
