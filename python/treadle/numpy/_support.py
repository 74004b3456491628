"""What the modules of the library share."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from treadle import _core
from treadle._core import Array
from treadle._errors import ArgumentError, UnsupportedError

type ArrayLike = Array | np.ndarray[Any, Any] | np.generic | complex
type DTypeLike = Any
type Axes = int | Sequence[int] | None
type Shape = int | Sequence[int]

native = _core.numpy
as_array = _core.as_array

# The types that stand for an array.
ARRAYS = (Array, float, int, np.ndarray, np.generic, complex, _core.Size, _core.Tensor)


class Unary(Protocol):
    def __call__(self, x: ArrayLike, /) -> Array: ...


class Binary(Protocol):
    def __call__(self, x: ArrayLike, y: ArrayLike, /) -> Array: ...


def named[F](function: F, name: str) -> F:
    function.__name__ = function.__qualname__ = name  # type: ignore[attr-defined]
    return function


def unary(compute: Any) -> Unary:
    """A plain Python function for a C++ one, which transforms can name and inspect."""
    return named(lambda x: compute(x), compute.__name__)


def binary(compute: Any) -> Binary:
    return named(lambda x, y: compute(x, y), compute.__name__)


def fused[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Makes one operation of a function that gives an array, or a tuple or list of them."""

    @functools.wraps(function)
    def wrapper(*arguments: P.args, **options: P.kwargs) -> Any:
        container: Any = None

        def body() -> Any:
            nonlocal container
            result = function(*arguments, **options)
            container = type(result) if isinstance(result, tuple | list) else None
            return result if container else (result,)

        results = native.fused(function.__name__, body)
        return container(results) if container else results[0]

    return wrapper


def as_tuple(sizes: Any) -> tuple[Any, ...]:
    """Sizes or axes, of which one may stand alone."""
    if isinstance(sizes, tuple | list):
        return tuple(sizes)
    alone = isinstance(sizes, int | _core.Size) or getattr(sizes, "ndim", None) == 0
    return (sizes,) if alone else tuple(sizes)


def from_front(axis: int, rank: int) -> int:
    if not -rank <= operator.index(axis) < rank:
        raise ArgumentError(f"axis {axis} is out of range for rank {rank}")
    return operator.index(axis) % rank


def flat_unless(x: ArrayLike, axis: int | None) -> tuple[Array, int]:
    """With no axis, NumPy works on the flattened array."""
    return (native.reshape(x, (-1,)), 0) if axis is None else (as_array(x), axis)


def together(parts: Any) -> list[Any]:
    """Gives plain numbers the type of the arrays among them, before a reshape rounds them."""
    parts = list(parts)
    arrays = [x for x in parts if isinstance(x, Array | np.ndarray)]
    return [
        native.astype(x, native.result_type([x, *arrays])[0])
        if arrays and type(x) in (float, complex)
        else x
        for x in parts
    ]


def choose[T](name: str, given: Any, choices: dict[Any, T]) -> T:
    if given not in choices:
        raise ArgumentError(f"the {name} {given!r} is not one of {[*choices]}")
    return choices[given]


def no_out(out: None) -> None:
    if out is not None:
        raise UnsupportedError("arrays are immutable, so `out` must be None. Use the result")
