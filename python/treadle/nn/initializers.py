"""Initialisers of weights, as in `jax.nn.initializers`. Each takes a key, a shape and a type."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import treadle
from treadle import numpy as tnp
from treadle._core import Array
from treadle._errors import ArgumentError
from treadle.numpy._support import ArrayLike, DTypeLike, as_tuple, choose

type Initializer = Callable[..., Array]
type _Axes = int | Sequence[int]

# The standard deviation of a standard normal variable that is kept between -2 and 2.
_TRUNCATED_DEVIATION = math.sqrt(
    1 - 4 * math.exp(-2) / math.sqrt(math.tau) / math.erf(math.sqrt(2))
)


def _initializer(draw: Callable[[Any, Any, Any], Array], default: DTypeLike) -> Initializer:
    def initialize(key: Any, shape: Sequence[int], dtype: DTypeLike = default) -> Array:
        return draw(key, as_tuple(shape), tnp.result_type(float if dtype is None else dtype))

    return initialize


def constant(value: ArrayLike, dtype: DTypeLike = None) -> Initializer:
    return _initializer(lambda key, shape, dtype: tnp.full(shape, value, dtype), dtype)


zeros = constant(0)
ones = constant(1)


def uniform(scale: float = 1e-2, dtype: DTypeLike = None) -> Initializer:
    return _initializer(lambda *given: treadle.random.uniform(*given) * scale, dtype)


def normal(stddev: float = 1e-2, dtype: DTypeLike = None) -> Initializer:
    return _initializer(lambda *given: treadle.random.normal(*given) * stddev, dtype)


def truncated_normal(
    stddev: float = 1e-2, dtype: DTypeLike = None, lower: float = -2.0, upper: float = 2.0
) -> Initializer:
    def draw(key: Any, shape: Any, dtype: Any) -> Array:
        return treadle.random.truncated_normal(key, lower, upper, shape, dtype) * stddev

    return _initializer(draw, dtype)


def variance_scaling(
    scale: float,
    mode: str,
    distribution: str,
    in_axis: _Axes = -2,
    out_axis: _Axes = -1,
    batch_axis: _Axes = (),
    dtype: DTypeLike = None,
) -> Initializer:
    def draw(key: Any, shape: Any, dtype: Any) -> Array:
        if in_axis == -2 and len(shape) < 2:
            raise ArgumentError(f"a weight of shape {shape} has no inputs and outputs")
        inputs, outputs, batch = (
            math.prod(shape[i] for i in as_tuple(axes)) for axes in (in_axis, out_axis, batch_axis)
        )
        fan_in, fan_out = math.prod(shape) / outputs / batch, math.prod(shape) / inputs / batch
        fans = {
            "fan_in": fan_in,
            "fan_out": fan_out,
            "fan_avg": (fan_in + fan_out) / 2,
            "fan_geo_avg": math.sqrt(fan_in * fan_out),
        }
        deviation = math.sqrt(scale / choose("mode", mode, fans))
        draws: dict[str, Initializer] = {
            "truncated_normal": truncated_normal(deviation / _TRUNCATED_DEVIATION),
            "normal": normal(deviation),
            "uniform": lambda *_: (
                treadle.random.uniform(key, shape, dtype, -1) * (deviation * 3**0.5)
            ),
        }
        return choose("distribution", distribution, draws)(key, shape, dtype)

    return _initializer(draw, dtype)


glorot_uniform = xavier_uniform = functools.partial(variance_scaling, 1.0, "fan_avg", "uniform")
glorot_normal = xavier_normal = functools.partial(
    variance_scaling, 1.0, "fan_avg", "truncated_normal"
)
lecun_uniform = functools.partial(variance_scaling, 1.0, "fan_in", "uniform")
lecun_normal = functools.partial(variance_scaling, 1.0, "fan_in", "truncated_normal")
he_uniform = kaiming_uniform = functools.partial(variance_scaling, 2.0, "fan_in", "uniform")
he_normal = kaiming_normal = functools.partial(variance_scaling, 2.0, "fan_in", "truncated_normal")


def orthogonal(scale: float = 1.0, column_axis: int = -1, dtype: DTypeLike = None) -> Initializer:
    def draw(key: Any, shape: Any, dtype: Any) -> Array:
        others = list(shape)
        columns = others.pop(column_axis)
        matrix = treadle.random.orthogonal(key, math.prod(others), (), dtype, columns)
        return tnp.moveaxis(matrix.reshape(*others, columns), -1, column_axis) * scale

    return _initializer(draw, dtype)
