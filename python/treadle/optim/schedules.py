"""Functions from the count of steps to a value, as in `optax.schedules`."""

from collections.abc import Mapping, Sequence
from typing import Any

from treadle.optim._base import Schedule, native

# fmt: off
__all__ = [
    "constant_schedule", "cosine_decay_schedule", "exponential_decay", "join_schedules",
    "linear_schedule", "piecewise_constant_schedule", "polynomial_schedule",
    "warmup_constant_schedule", "warmup_cosine_decay_schedule", "warmup_exponential_decay_schedule",
]
# fmt: on


def constant_schedule(value: Any) -> Schedule:
    return lambda _: value


def polynomial_schedule(
    init_value: Any, end_value: Any, power: Any, transition_steps: float, transition_begin: int = 0
) -> Schedule:
    return native.polynomial_schedule(
        init_value, end_value, power, transition_steps, transition_begin
    )


def linear_schedule(
    init_value: Any, end_value: Any, transition_steps: float, transition_begin: int = 0
) -> Schedule:
    return polynomial_schedule(init_value, end_value, 1, transition_steps, transition_begin)


def cosine_decay_schedule(
    init_value: Any, decay_steps: float, alpha: Any = 0.0, exponent: Any = 1.0
) -> Schedule:
    return native.cosine_decay_schedule(init_value, decay_steps, alpha, exponent)


def exponential_decay(
    init_value: Any,
    transition_steps: float,
    decay_rate: float,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: Any = None,
) -> Schedule:
    return native.exponential_decay(
        init_value, transition_steps, decay_rate, transition_begin, staircase, end_value
    )


def piecewise_constant_schedule(
    init_value: Any, boundaries_and_scales: Mapping[int, float] | None = None
) -> Schedule:
    return native.piecewise_constant_schedule(init_value, (boundaries_and_scales or {}).items())


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[float]) -> Schedule:
    return native.join_schedules(schedules, boundaries)


def warmup_constant_schedule(init_value: Any, peak_value: Any, warmup_steps: float) -> Schedule:
    return linear_schedule(init_value, peak_value, warmup_steps)


def warmup_cosine_decay_schedule(
    init_value: Any,
    peak_value: Any,
    warmup_steps: float,
    decay_steps: float,
    end_value: Any = 0.0,
    exponent: Any = 1.0,
) -> Schedule:
    return native.warmup_cosine_decay_schedule(
        init_value, peak_value, warmup_steps, decay_steps, end_value, exponent
    )


def warmup_exponential_decay_schedule(
    init_value: Any,
    peak_value: Any,
    warmup_steps: float,
    transition_steps: float,
    decay_rate: float,
    transition_begin: int = 0,
    staircase: bool = False,
    end_value: Any = None,
) -> Schedule:
    rise = linear_schedule(init_value, peak_value, warmup_steps)
    fall = exponential_decay(
        peak_value, transition_steps, decay_rate, transition_begin, staircase, end_value
    )
    return join_schedules([rise, fall], [warmup_steps])
