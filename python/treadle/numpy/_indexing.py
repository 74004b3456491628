"""Reads and updates by position."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treadle._core import Array
from treadle._errors import ArgumentError, UnsupportedError
from treadle.numpy._creation import arange, asarray, meshgrid
from treadle.numpy._support import (
    ArrayLike,
    Shape,
    as_array,
    as_tuple,
    flat_unless,
    from_front,
    fused,
    native,
    no_out,
)
from treadle.numpy._support import choose as _choose

# fmt: off
__all__ = [
    "argwhere", "choose", "compress", "delete", "diag_indices", "diag_indices_from", "extract",
    "fill_diagonal", "flatnonzero", "insert", "ix_", "mask_indices", "nonzero", "place", "put",
    "put_along_axis", "ravel_multi_index", "take", "take_along_axis", "tril_indices",
    "tril_indices_from", "trim_zeros", "triu_indices", "triu_indices_from", "unravel_index",
]
# fmt: on

_MODES = {None: 0, "raise": 0, "promise_in_bounds": 0, "clip": 1, "fill": 2, "drop": 2}
_PLAIN = (int, slice, type(None), type(...), Array)


class IndexingError(ArgumentError, IndexError):
    """A subscript does not fit its array."""


def _subscript(item: Any) -> Any:
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, list | tuple | range):
        return asarray(item, None if len(item) else int)
    return item


class Places:
    """What `x.at[key]` gives. An index out of range is an error unless a mode says otherwise."""

    def __init__(self, array: ArrayLike, key: Any) -> None:
        self._array = array
        items = key if isinstance(key, tuple) else (key,)
        self._key = [item if type(item) in _PLAIN else _subscript(item) for item in items]

    def _call(
        self,
        compute: Any,
        value: Any,
        mode: str | None = None,
        unique_indices: bool = False,
        indices_are_sorted: bool = False,
    ) -> Array:
        places = (self._array, self._key, _choose("mode", mode, _MODES), unique_indices)
        try:
            return compute(places, value)
        except ArgumentError as error:
            bounds = (x for s in self._key if type(s) is slice for x in (s.start, s.stop))
            traced = any(type(x) is Array and x._traced for x in bounds)
            remedy = ". For a slice that starts at a traced position, use lax.dynamic_slice"
            raise IndexingError(f"{error}{remedy if traced else ''}") from None

    def get(self, *, fill_value: ArrayLike | None = None, **options: Any) -> Array:
        return self._call(native.get, fill_value, **options)

    def set(self, values: Any, **options: Any) -> Array:
        return self._call(native.at_set, asarray(values), **options)

    def add(self, values: ArrayLike, **options: Any) -> Array:
        return self._call(native.at_add, values, **options)

    def subtract(self, values: ArrayLike, **options: Any) -> Array:
        return self.add(
            native.negative(native.astype(values, as_array(self._array).dtype)), **options
        )

    def multiply(self, values: ArrayLike, **options: Any) -> Array:
        return self._call(native.at_multiply, values, **options)

    mul = multiply

    def divide(self, values: ArrayLike, **options: Any) -> Array:
        return self._call(native.at_divide, values, **options)

    def power(self, values: ArrayLike, **options: Any) -> Array:
        return self._call(native.at_power, values, **options)

    def min(self, values: ArrayLike, **options: Any) -> Array:
        return self._call(native.at_min, values, **options)

    def max(self, values: ArrayLike, **options: Any) -> Array:
        return self._call(native.at_max, values, **options)

    def apply(self, func: Callable[[Array], Array], **options: Any) -> Array:
        """Applies `func` once, even to an element that is named twice."""
        return self.set(func(self.get(**options)), **options)


def _wrapped(indices: ArrayLike, size: int, mode: str | None) -> tuple[ArrayLike, str | None]:
    return (native.remainder(indices, size), None) if mode == "wrap" else (indices, mode)


@fused
def take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: int | None = None,
    out: None = None,
    mode: str | None = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: ArrayLike | None = None,
) -> Array:
    no_out(out)
    x, axis = flat_unless(a, axis)
    indices, mode = _wrapped(indices, x.shape[from_front(axis, x.ndim)], mode)
    return native.take(x, indices, axis, _choose("mode", mode, _MODES), fill_value)


@fused
def take_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    axis: int | None = -1,
    mode: str | None = None,
    fill_value: ArrayLike | None = None,
) -> Array:
    x, axis = flat_unless(arr, axis)
    return Places(x, native.along_axis(x, indices, axis)).get(mode=mode, fill_value=fill_value)


def _check_copy(inplace: bool) -> None:
    if inplace:
        raise UnsupportedError("arrays are immutable. Pass inplace=False, and use the result")


@fused
def put_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int | None,
    inplace: bool = True,
    *,
    mode: str | None = None,
) -> Array:
    _check_copy(inplace)
    x, axis = flat_unless(arr, axis)
    result = Places(x, native.along_axis(x, indices, axis)).set(values, mode=mode)
    return native.reshape(result, as_array(arr).shape)


def _cycled(values: ArrayLike, count: int) -> Array:
    return take(values, arange(count), mode="wrap")


@fused
def put(
    a: ArrayLike, ind: ArrayLike, v: ArrayLike, mode: str | None = None, *, inplace: bool = True
) -> Array:
    _check_copy(inplace)
    x = as_array(a)
    ind, mode = _wrapped(native.reshape(ind, (-1,)), x.size, mode)
    return Places(x.ravel(), ind).set(_cycled(v, as_array(ind).size), mode=mode).reshape(x.shape)


@fused
def fill_diagonal(
    a: ArrayLike, val: ArrayLike, wrap: bool = False, *, inplace: bool = True
) -> Array:
    _check_copy(inplace)
    if wrap:
        raise UnsupportedError("fill_diagonal does not wrap")
    x = as_array(a)
    count = min(x.shape)
    return Places(x, diag_indices(count, x.ndim)).set(_cycled(val, count), unique_indices=True)


@fused
def choose(a: ArrayLike, choices: Any, out: None = None, mode: str = "raise") -> Array:
    no_out(out)
    shape = native.broadcast_shapes([as_array(x).shape for x in (a, *choices)])
    stacked = native.stack([native.broadcast_to(x, shape) for x in choices], 0)
    which = take(arange(len(choices)), native.broadcast_to(a, shape), mode=mode)
    return take_along_axis(stacked, which[None], 0)[0]


def nonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> tuple[Array, ...]:
    found = native.nonzero(a, size)
    if size is None:
        return found
    fillers = fill_value if isinstance(fill_value, tuple) else (fill_value,) * len(found)
    pairs = zip(found, fillers, strict=True)
    return tuple(native.where(x < 0, 0 if filler is None else filler, x) for x, filler in pairs)


def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    return nonzero(native.reshape(a, (-1,)), size=size, fill_value=fill_value)[0]


def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    return native.stack(nonzero(a, size=size, fill_value=fill_value), 1)


def compress(
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: int | None = None,
    fill_value: ArrayLike = 0,
) -> Array:
    x, axis = flat_unless(a, axis)
    kept = flatnonzero(condition, size=size, fill_value=x.shape[axis])
    return take(x, kept, axis, mode=None if size is None else "fill", fill_value=fill_value)


def extract(
    condition: ArrayLike, arr: ArrayLike, *, size: int | None = None, fill_value: ArrayLike = 0
) -> Array:
    return compress(condition, arr, size=size, fill_value=fill_value)


def delete(
    arr: ArrayLike, obj: Any, axis: int | None = None, assume_unique_indices: bool = False
) -> Array:
    x, axis = flat_unless(arr, axis)
    return take(x, asarray(np.delete(np.arange(x.shape[axis], dtype=np.int32), obj)), axis)


def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Array:
    x, axis = flat_unless(arr, axis)
    axis = from_front(axis, x.ndim)
    places = np.arange(x.shape[axis])[obj] if isinstance(obj, slice) else np.asarray(obj)
    added = asarray(values, x.dtype)
    added = added.reshape((1,) * (x.ndim - added.ndim) + added.shape)
    added = native.moveaxis(added, 0, axis) if places.ndim == 0 else added
    count = added.shape[axis] if places.size == 1 else places.size
    added = native.broadcast_to(added, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    own = np.arange(x.shape[axis], dtype=np.int32)
    order = np.insert(own, places, np.arange(count) + own.size)
    return take(native.concatenate([x, added], axis), order, axis)


def unravel_index(indices: ArrayLike, shape: Shape) -> tuple[Array, ...]:
    return native.unravel_index(indices, as_tuple(shape))


@fused
def ravel_multi_index(
    multi_index: Sequence[ArrayLike], dims: Sequence[int], mode: str = "raise", order: str = "C"
) -> Array:
    step = _choose("order", order, {"C": 1, "F": -1})
    flat = as_array(0)
    for index, size in [*zip(multi_index, dims, strict=True)][::step]:
        flat = flat * size + take(arange(size), index, mode=mode)
    return flat


def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    return tuple(meshgrid(*map(asarray, args), sparse=True, indexing="ij"))


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    return (arange(n),) * ndim


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    return tuple(asarray(x.astype(np.int32), int) for x in np.tril_indices(n, k, m))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
    return tuple(asarray(x.astype(np.int32), int) for x in np.triu_indices(n, k, m))


def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    return diag_indices(as_array(arr).shape[0], as_array(arr).ndim)


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    rows, columns = as_array(arr).shape
    return tril_indices(rows, k, columns)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    rows, columns = as_array(arr).shape
    return triu_indices(rows, k, columns)


def mask_indices(
    n: int, mask_func: Callable[[Array, int], Array], k: int = 0, *, size: int | None = None
) -> tuple[Array, ...]:
    return nonzero(mask_func(native.full((n, n), 1, int), k), size=size)


@fused
def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike, *, inplace: bool = True) -> Array:
    _check_copy(inplace)
    x, chosen = as_array(arr), as_array(mask).ravel() != 0
    values = take(vals, chosen.cumsum() - 1, mode="wrap").astype(x.dtype)
    return native.where(chosen, values, x.ravel()).reshape(x.shape)


def trim_zeros(filt: ArrayLike, trim: str = "fb") -> Array:
    (kept,) = np.asarray(nonzero(filt))
    if kept.size == 0:
        return as_array(filt)[:0]
    first, last = int(kept[0]), int(kept[-1])
    return as_array(filt)[first if "f" in trim else None : last + 1 if "b" in trim else None]
