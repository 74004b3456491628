"""Sorting, searching and sets."""

from typing import Any, NamedTuple

from treadle._core import Array
from treadle.numpy._indexing import take_along_axis
from treadle.numpy._support import ArrayLike, as_array, choose, flat_unless, fused, native

# fmt: off
__all__ = [
    "argpartition", "argsort", "digitize", "intersect1d", "isin", "lexsort", "partition",
    "searchsorted", "setdiff1d", "setxor1d", "sort", "sort_complex", "top_k", "union1d", "unique",
    "unique_all", "unique_counts", "unique_inverse", "unique_values",
]
# fmt: on


@fused
def sort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    stable: bool = True,
    descending: bool = False,
) -> Array:
    return native.sort(*flat_unless(a, axis), descending)


@fused
def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    stable: bool = True,
    descending: bool = False,
) -> Array:
    return native.argsort(*flat_unless(a, axis), descending)


def lexsort(keys: Any, axis: int = -1) -> Array:
    return native.lexsort(keys, axis)


def sort_complex(a: ArrayLike) -> Array:
    return sort(a) + 0j


def top_k(a: ArrayLike, k: int, /, *, axis: int = -1) -> tuple[Array, Array]:
    return native.top_k(a, k, axis)


def argpartition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """A whole sort, which is one of the orders that NumPy allows."""
    return argsort(a, axis)


def partition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    return take_along_axis(a, argpartition(a, kth, axis), axis)


@fused
def searchsorted(
    a: ArrayLike,
    v: ArrayLike,
    side: str = "left",
    sorter: ArrayLike | None = None,
    *,
    method: str = "scan",
) -> Array:
    right = choose("side", side, {"left": False, "right": True})
    return native.searchsorted(a if sorter is None else as_array(a)[sorter], v, right)


@fused
def digitize(
    x: ArrayLike, bins: ArrayLike, right: bool = False, *, method: str | None = None
) -> Array:
    edges = as_array(bins)
    rising = native.searchsorted(edges, x, not right)
    if edges.size == 0:
        return rising
    falling = edges.size - native.searchsorted(edges[::-1], x, not right)
    return native.where(edges[-1] >= edges[0], rising, falling)


@fused
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    method: str = "auto",
) -> Array:
    found = native.isin(element, test_elements)
    return ~found if invert else found


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
    sorted: bool = True,
) -> Any:
    x, along = flat_unless(ar, axis)
    x = native.moveaxis(x, along, 0)
    values, first, inverse, counts = native.unique_rows(
        x.reshape(len(x), -1 if len(x) else 1), size
    )
    if fill_value is not None:
        values = native.where(counts[:, None] > 0, values, native.astype(fill_value, x.dtype))
    values = native.moveaxis(values.reshape(len(values), *x.shape[1:]), 0, along)
    inverse = inverse.reshape(as_array(ar).shape) if axis is None else inverse
    extras = [first] * return_index + [inverse] * return_inverse + [counts] * return_counts
    return (values, *extras) if extras else values


class _UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class _UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class _UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def unique_all(x: ArrayLike, /, **options: Any) -> _UniqueAll:
    return _UniqueAll(*unique(x, True, True, True, **options))


def unique_counts(x: ArrayLike, /, **options: Any) -> _UniqueCounts:
    return _UniqueCounts(*unique(x, return_counts=True, **options))


def unique_inverse(x: ArrayLike, /, **options: Any) -> _UniqueInverse:
    return _UniqueInverse(*unique(x, return_inverse=True, **options))


def unique_values(x: ArrayLike, /, **options: Any) -> Array:
    return unique(x, **options)


def union1d(ar1: ArrayLike, ar2: ArrayLike, **options: Any) -> Array:
    return unique(native.concatenate([as_array(x).ravel() for x in (ar1, ar2)], 0), **options)


def intersect1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    values = unique(ar1)
    return values[isin(values, ar2)]


def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    values = as_array(ar1).ravel() if assume_unique else unique(ar1)
    return values[isin(values, ar2, invert=True)]


def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    return setdiff1d(union1d(ar1, ar2), intersect1d(ar1, ar2))
