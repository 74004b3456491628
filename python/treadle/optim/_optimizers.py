"""The optimizers and their parts. The states nest as those of Optax do."""

import functools
from typing import Any, NamedTuple

from treadle.optim._base import (
    EmptyState,
    GradientTransformation,
    ScalarOrSchedule,
    Schedule,
    chain,
    identity,
    native,
    on_trees,
)
from treadle.optim._wrappers import masked

# fmt: off
__all__ = [
    "EmaState", "ScaleByAdamState", "ScaleByLionState", "ScaleByRmsState", "ScaleByRssState",
    "ScaleByScheduleState", "TraceState", "adagrad", "adam", "adamw", "add_decayed_weights", "clip",
    "clip_by_global_norm", "ema", "lamb", "lion", "nadam", "nadamw", "rmsprop", "scale",
    "scale_by_adam", "scale_by_learning_rate", "scale_by_lion", "scale_by_rms", "scale_by_rss",
    "scale_by_schedule", "scale_by_trust_ratio", "sgd", "trace",
]
# fmt: on


class ScaleByAdamState(NamedTuple):
    count: Any
    mu: Any
    nu: Any


class ScaleByLionState(NamedTuple):
    count: Any
    mu: Any


class EmaState(NamedTuple):
    count: Any
    ema: Any


class ScaleByScheduleState(NamedTuple):
    count: Any


class TraceState(NamedTuple):
    trace: Any


class ScaleByRmsState(NamedTuple):
    nu: Any


class ScaleByRssState(NamedTuple):
    sum_of_squares: Any


def _with_rate(make: Any, rate: ScalarOrSchedule) -> GradientTransformation:
    state = ScaleByScheduleState(0) if callable(rate) else EmptyState()
    return on_trees(make(rate), lambda _: state)


def scale(step_size: Any) -> GradientTransformation:
    return _with_rate(native.scale, step_size)


def scale_by_schedule(step_size_fn: Schedule) -> GradientTransformation:
    return scale(step_size_fn)


def scale_by_learning_rate(
    learning_rate: ScalarOrSchedule = None, *, flip_sign: bool = True
) -> GradientTransformation:
    if learning_rate is None:
        return identity()
    return _with_rate(native.scale_by_learning_rate if flip_sign else native.scale, learning_rate)


def add_decayed_weights(
    weight_decay: ScalarOrSchedule = 0.0, mask: Any = None
) -> GradientTransformation:
    decay = _with_rate(native.add_decayed_weights, weight_decay)
    return decay if mask is None else masked(decay, mask)


def clip(max_delta: Any) -> GradientTransformation:
    return on_trees(native.clip(max_delta))


def clip_by_global_norm(max_norm: Any) -> GradientTransformation:
    return on_trees(native.clip_by_global_norm(max_norm))


def trace(
    decay: Any, nesterov: bool = False, accumulator_dtype: Any = None
) -> GradientTransformation:
    return on_trees(native.trace(decay, nesterov, accumulator_dtype), TraceState)


def ema(decay: Any, debias: bool = True, accumulator_dtype: Any = None) -> GradientTransformation:
    return on_trees(native.ema(decay, debias, accumulator_dtype), lambda p: EmaState(0, p))


def scale_by_adam(
    b1: Any = 0.9,
    b2: Any = 0.999,
    eps: Any = 1e-8,
    eps_root: Any = 0.0,
    mu_dtype: Any = None,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    part = native.scale_by_adam((b1, b2, eps, eps_root, mu_dtype, nesterov))
    return on_trees(part, lambda p: ScaleByAdamState(0, p, p))


def scale_by_rms(
    decay: Any = 0.9, eps: Any = 1e-8, initial_scale: Any = 0.0, eps_in_sqrt: bool = True
) -> GradientTransformation:
    return on_trees(native.scale_by_rms(decay, eps, initial_scale, eps_in_sqrt), ScaleByRmsState)


def scale_by_rss(initial_accumulator_value: Any = 0.1, eps: Any = 1e-7) -> GradientTransformation:
    return on_trees(native.scale_by_rss(initial_accumulator_value, eps), ScaleByRssState)


def scale_by_lion(b1: Any = 0.9, b2: Any = 0.99, mu_dtype: Any = None) -> GradientTransformation:
    return on_trees(native.scale_by_lion(b1, b2, mu_dtype), lambda p: ScaleByLionState(0, p))


def scale_by_trust_ratio(
    min_norm: Any = 0.0, trust_coefficient: Any = 1.0, eps: Any = 0.0
) -> GradientTransformation:
    return on_trees(native.scale_by_trust_ratio(min_norm, trust_coefficient, eps))


def sgd(
    learning_rate: ScalarOrSchedule,
    momentum: Any = None,
    nesterov: bool = False,
    accumulator_dtype: Any = None,
) -> GradientTransformation:
    first = identity() if momentum is None else trace(momentum, nesterov, accumulator_dtype)
    return chain(first, scale_by_learning_rate(learning_rate))


def adam(
    learning_rate: ScalarOrSchedule,
    b1: Any = 0.9,
    b2: Any = 0.999,
    eps: Any = 1e-8,
    eps_root: Any = 0.0,
    mu_dtype: Any = None,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    return chain(
        scale_by_adam(b1, b2, eps, eps_root, mu_dtype, nesterov=nesterov),
        scale_by_learning_rate(learning_rate),
    )


def adamw(
    learning_rate: ScalarOrSchedule,
    b1: Any = 0.9,
    b2: Any = 0.999,
    eps: Any = 1e-8,
    eps_root: Any = 0.0,
    mu_dtype: Any = None,
    weight_decay: ScalarOrSchedule = 1e-4,
    mask: Any = None,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """With a mask, a tree of booleans or a function that gives one, only those parameters decay."""
    return chain(
        scale_by_adam(b1, b2, eps, eps_root, mu_dtype, nesterov=nesterov),
        add_decayed_weights(weight_decay, mask),
        scale_by_learning_rate(learning_rate),
    )


nadam = functools.partial(adam, nesterov=True)
nadamw = functools.partial(adamw, nesterov=True)


def rmsprop(
    learning_rate: ScalarOrSchedule,
    decay: Any = 0.9,
    eps: Any = 1e-8,
    initial_scale: Any = 0.0,
    eps_in_sqrt: bool = True,
    *,
    momentum: Any = None,
    nesterov: bool = False,
) -> GradientTransformation:
    return chain(
        scale_by_rms(decay, eps, initial_scale, eps_in_sqrt),
        scale_by_learning_rate(learning_rate),
        identity() if momentum is None else trace(momentum, nesterov),
    )


def adagrad(
    learning_rate: ScalarOrSchedule, initial_accumulator_value: Any = 0.1, eps: Any = 1e-7
) -> GradientTransformation:
    return chain(
        scale_by_rss(initial_accumulator_value, eps), scale_by_learning_rate(learning_rate)
    )


def lion(
    learning_rate: ScalarOrSchedule,
    b1: Any = 0.9,
    b2: Any = 0.99,
    mu_dtype: Any = None,
    weight_decay: ScalarOrSchedule = 1e-3,
    mask: Any = None,
) -> GradientTransformation:
    return chain(
        scale_by_lion(b1, b2, mu_dtype),
        add_decayed_weights(weight_decay, mask),
        scale_by_learning_rate(learning_rate),
    )


def lamb(
    learning_rate: ScalarOrSchedule,
    b1: Any = 0.9,
    b2: Any = 0.999,
    eps: Any = 1e-6,
    eps_root: Any = 0.0,
    weight_decay: ScalarOrSchedule = 0.0,
    mask: Any = None,
) -> GradientTransformation:
    return chain(
        scale_by_adam(b1, b2, eps, eps_root),
        add_decayed_weights(weight_decay, mask),
        scale_by_trust_ratio(),
        scale_by_learning_rate(learning_rate),
    )
