"""Linear filters, with SciPy's meaning. They are scans, so transforms apply to them."""

from typing import Any

import numpy as np

from treadle import _core
from treadle._core import Array
from treadle.numpy import asarray, atleast_1d, atleast_2d, result_type

__all__ = ["lfilter", "sosfilt"]

native = _core.signal


def beside(values: Any, x: Array) -> Array:
    """Plain numbers, and lists of them, take the signal's precision."""
    if hasattr(values, "dtype"):
        return asarray(values)
    leaves = np.asarray(values, object).flat if isinstance(values, list | tuple) else [values]
    return asarray(values, result_type(x, 1.0, *leaves))


def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """Filters `x` by the numerator `b` and the denominator `a`.

    With an initial state `zi`, it gives the output and the final state.
    """
    x = asarray(x)
    state = None if zi is None else beside(zi, x)
    results = native.lfilter(atleast_1d(beside(b, x)), atleast_1d(beside(a, x)), x, axis, state)
    return results[0] if zi is None else results


def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """Filters `x` by a cascade of second-order sections.

    With an initial state `zi`, it gives the output and the final state.
    """
    x = asarray(x)
    state = None if zi is None else beside(zi, x)
    results = native.sosfilt(atleast_2d(beside(sos, x)), x, axis, state)
    return results[0] if zi is None else results
