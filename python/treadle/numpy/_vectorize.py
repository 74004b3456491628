"""Functions that map others over axes."""

import functools
import re
from collections.abc import Callable, Sequence, Set
from typing import Any

import treadle
from treadle._core import Array
from treadle._errors import ArgumentError
from treadle.numpy._support import ArrayLike, as_array, from_front, native

# fmt: off
__all__ = [
    "apply_along_axis", "apply_over_axes", "vectorize",
]
# fmt: on


def _mapped(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    for _ in range(count):
        function = treadle.vmap(function)
    return function


def vectorize(
    pyfunc: Callable[..., Any], *, excluded: Set[Any] = frozenset(), signature: str | None = None
) -> Callable[..., Any]:
    @functools.wraps(pyfunc)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        places = [i for i, x in enumerate(arguments) if i not in excluded and x is not None]
        arrays = [as_array(arguments[i]) for i in places]
        cores = re.findall(r"\((.*?)\)", (signature or "()" * len(arrays)).partition("->")[0])
        cuts = [
            x.ndim - len(re.findall(r"\w+", core)) for x, core in zip(arrays, cores, strict=True)
        ]
        if min(cuts, default=0) < 0:
            raise ArgumentError(f"shapes {[x.shape for x in arrays]} do not fit {signature}")
        pairs = [*zip(arrays, cuts, strict=True)]
        batch = native.broadcast_shapes([x.shape[:cut] for x, cut in pairs])

        def one(*elements: Array) -> Any:
            given = dict(zip(places, elements, strict=True))
            return pyfunc(*(given.get(i, x) for i, x in enumerate(arguments)), **options)

        spread = [native.broadcast_to(x, batch + x.shape[cut:]) for x, cut in pairs]
        return _mapped(one, len(batch))(*spread)

    return wrapper


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *arguments: Any, **options: Any
) -> Array:
    rows = native.moveaxis(arr, axis, -1)
    result = _mapped(lambda row: func1d(row, *arguments, **options), rows.ndim - 1)(rows)
    first = from_front(axis, rows.ndim)
    own = range(rows.ndim - 1, result.ndim)
    return native.moveaxis(result, own, range(first, first + len(own)))


def apply_over_axes(func: Callable[..., Array], a: ArrayLike, axes: Sequence[int]) -> Array:
    x = as_array(a)
    for axis in axes:
        result = func(x, axis=axis)
        x = result if result.ndim == x.ndim else native.expand_dims(result, axis)
    return x
