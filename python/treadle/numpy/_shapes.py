"""Functions that only move elements."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle._core import Array
from treadle._errors import ArgumentError
from treadle.numpy._creation import arange, asarray
from treadle.numpy._indexing import take
from treadle.numpy._reductions import max as _max
from treadle.numpy._reductions import mean
from treadle.numpy._reductions import min as _min
from treadle.numpy._statistics import median
from treadle.numpy._support import (
    ArrayLike,
    Axes,
    DTypeLike,
    Shape,
    as_array,
    as_tuple,
    choose,
    flat_unless,
    from_front,
    fused,
    native,
    no_out,
    together,
)

# fmt: off
__all__ = [
    "append", "array_split", "atleast_1d", "atleast_2d", "atleast_3d", "block", "broadcast_arrays",
    "broadcast_shapes", "broadcast_to", "column_stack", "concat", "concatenate", "diagonal",
    "dsplit", "dstack", "expand_dims", "flip", "fliplr", "flipud", "hsplit", "hstack",
    "matrix_transpose", "moveaxis", "ndim", "pad", "permute_dims", "ravel", "repeat", "reshape",
    "resize", "roll", "rollaxis", "rot90", "shape", "size", "split", "squeeze", "stack", "swapaxes",
    "tile", "trace", "transpose", "unstack", "vsplit", "vstack",
]
# fmt: on

type _Parts = Sequence[ArrayLike] | Array


def shape(a: Any) -> tuple[int, ...]:
    return a.shape if hasattr(a, "shape") else asarray(a).shape


def ndim(a: Any) -> int:
    return len(shape(a))


def size(a: Any, axis: Axes = None) -> int:
    return math.prod(shape(a) if axis is None else (shape(a)[i] for i in as_tuple(axis)))


def reshape(a: ArrayLike, shape: Shape, order: str = "C", *, copy: bool | None = None) -> Array:
    if choose("order", order, {"C": True, "F": False}):
        return native.reshape(a, as_tuple(shape))
    return transpose(native.reshape(transpose(a), as_tuple(shape)[::-1]))


def ravel(a: ArrayLike, order: str = "C") -> Array:
    return reshape(a, -1, order)


def squeeze(a: ArrayLike, axis: Axes = None) -> Array:
    return native.squeeze(a, axis)


def expand_dims(a: ArrayLike, axis: int | Sequence[int]) -> Array:
    return native.expand_dims(a, as_tuple(axis))


def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    return native.transpose(a, axes)


permute_dims = transpose


def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    return native.swapaxes(a, axis1, axis2)


def matrix_transpose(x: ArrayLike, /) -> Array:
    return swapaxes(x, -1, -2)


def moveaxis(a: ArrayLike, source: Axes, destination: Axes) -> Array:
    return native.moveaxis(a, source, destination)


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    start += ndim(a) if start < 0 else 0
    return moveaxis(a, axis, start - (start > from_front(axis, ndim(a))))


def flip(m: ArrayLike, axis: Axes = None) -> Array:
    return native.flip(m, axis)


def fliplr(m: ArrayLike) -> Array:
    return flip(m, 1)


def flipud(m: ArrayLike) -> Array:
    return flip(m, 0)


@fused
def rot90(m: ArrayLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    for _ in range(k % 4):
        m = swapaxes(flip(m, axes[1]), *axes)
    return as_array(m)


@fused
def roll(a: ArrayLike, shift: ArrayLike | Sequence[int], axis: Axes = None) -> Array:
    if axis is None:
        return reshape(roll(ravel(a), shift, 0), shape(a))
    shifts, axes = as_tuple(shift), as_tuple(axis)
    (count,) = broadcast_shapes(len(shifts), len(axes))
    for i in range(count):
        a = native.roll(a, shifts[i % len(shifts)], axes[i % len(axes)])
    return as_array(a)


def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return native.diagonal(a, offset, axis1, axis2)


@fused
def trace(
    a: ArrayLike,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: DTypeLike = None,
    out: None = None,
) -> Array:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)


def broadcast_shapes(*shapes: Shape) -> tuple[int, ...]:
    return native.broadcast_shapes(map(as_tuple, shapes))


def broadcast_to(array: ArrayLike, shape: Shape) -> Array:
    return native.broadcast_to(array, as_tuple(shape))


@fused
def broadcast_arrays(*args: ArrayLike) -> list[Array]:
    common = broadcast_shapes(*map(shape, args))
    return [broadcast_to(x, common) for x in args]


def _at_least(arrays: Sequence[Any], *added: tuple[int, ...]) -> Any:
    """`added` has the new axes for each rank that is too low."""
    raised = [
        expand_dims(x, added[x.ndim]) if x.ndim < len(added) else x for x in map(asarray, arrays)
    ]
    return raised[0] if len(raised) == 1 else raised


def atleast_1d(*arys: ArrayLike) -> Any:
    return _at_least(arys, (0,))


def atleast_2d(*arys: ArrayLike) -> Any:
    return _at_least(arys, (0, 1), (0,))


def atleast_3d(*arys: ArrayLike) -> Any:
    return _at_least(arys, (0, 1, 2), (0, 2), (2,))


def _converted(parts: _Parts, dtype: DTypeLike) -> Any:
    return parts if dtype is None else [native.astype(x, dtype) for x in parts]


def concatenate(arrays: _Parts, axis: int | None = 0, dtype: DTypeLike = None) -> Array:
    if axis is None:
        return concatenate([ravel(x) for x in together(arrays)], 0, dtype)
    return native.concatenate(_converted(arrays, dtype), axis)


concat = concatenate


def stack(arrays: _Parts, axis: int = 0, out: None = None, dtype: DTypeLike = None) -> Array:
    no_out(out)
    if isinstance(arrays, Array | np.ndarray):
        return moveaxis(asarray(arrays, dtype), 0, axis)
    return native.stack(_converted(arrays, dtype), axis)


@fused
def hstack(tup: _Parts, dtype: DTypeLike = None) -> Array:
    parts = [atleast_1d(x) for x in together(tup)]
    return concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0, dtype)


@fused
def vstack(tup: _Parts, dtype: DTypeLike = None) -> Array:
    return concatenate([atleast_2d(x) for x in together(tup)], 0, dtype)


@fused
def dstack(tup: _Parts, dtype: DTypeLike = None) -> Array:
    return concatenate([atleast_3d(x) for x in together(tup)], 2, dtype)


@fused
def column_stack(tup: _Parts) -> Array:
    return concatenate([_at_least([x], (0, 1), (1,)) for x in together(tup)], 1)


@fused
def block(arrays: Any) -> Array:
    def join(item: Any) -> tuple[Array, int]:
        if not isinstance(item, list):
            return as_array(item), 0
        parts, depths = zip(*map(join, together(item)), strict=True)
        if len(set(depths)) != 1:
            raise ArgumentError("the lists of blocks differ in depth")
        rank = max(depths[0] + 1, *(x.ndim for x in parts))
        raised = [expand_dims(x, range(rank - x.ndim)) for x in parts]
        return concatenate(raised, -depths[0] - 1), depths[0] + 1

    return join(arrays)[0]


@fused
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    cuts = indices_or_sections
    if not isinstance(cuts, list | tuple) and ndim(cuts) == 0:
        if int(cuts) < 1:
            raise ArgumentError(f"an array cannot be split into {cuts} parts")
        length = shape(ary)[from_front(axis, ndim(ary))]
        each, longer = length // int(cuts), length % int(cuts)
        cuts = [i * each + min(i, longer) for i in range(1, int(cuts))]
    return list(
        native.split(ary, cuts if isinstance(cuts, list | tuple) else np.asarray(cuts), axis)
    )


def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    parts = array_split(ary, indices_or_sections, axis)
    evenly = not isinstance(indices_or_sections, list | tuple) and ndim(indices_or_sections) == 0
    if evenly and parts[0].shape != parts[-1].shape:
        raise ArgumentError(
            f"axis {axis} of shape {shape(ary)} does not split into {len(parts)} equal parts. "
            "Use array_split"
        )
    return parts


def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, 0 if ndim(ary) == 1 else 1)


def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, 0)


def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    return split(ary, indices_or_sections, 2)


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    return tuple(moveaxis(x, axis, 0))


def tile(A: ArrayLike, reps: Shape) -> Array:
    return native.tile(A, as_tuple(reps))


def repeat(
    a: ArrayLike, repeats: Any, axis: int | None = None, *, total_repeat_length: int | None = None
) -> Array:
    x, axis = flat_unless(a, axis)
    if total_repeat_length is None and ndim(repeats) == 0:
        return native.repeat(x, repeats, axis)
    if total_repeat_length is None:
        total_repeat_length = int(np.broadcast_to(np.asarray(repeats), x.shape[axis]).sum())
    return native.repeat_each(x, asarray(repeats), axis, total_repeat_length)


@fused
def resize(a: ArrayLike, new_shape: Shape) -> Array:
    return reshape(take(a, arange(math.prod(as_tuple(new_shape))), mode="wrap"), new_shape)


_PAD_MODES = (
    "constant",
    "edge",
    "reflect",
    "symmetric",
    "wrap",
    "reflect odd",
    "symmetric odd",
    "linear_ramp",
)
_STATISTICS = {"maximum": _max, "minimum": _min, "mean": mean, "median": median}


def _pairs(given: Any, rank: int) -> list[tuple[Any, Any]]:
    """A value for each end of each axis, from one value, one pair, or a pair for each axis."""

    def is_sequence(value: Any) -> bool:
        return isinstance(value, list | tuple) or bool(getattr(value, "ndim", False))

    def items(value: Any) -> list[Any]:
        value = value.tolist() if isinstance(value, np.ndarray) else value
        return list(value) if is_sequence(value) else [value]

    rows = [items(row) for row in items(given)]
    if len(rows) == 2 and not any(map(is_sequence, items(given))):
        rows = [items(given)]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise ArgumentError(f"{given} is not one pair, or a pair for each of {rank} axes")
    return [(row[0], row[-1]) for row in (rows * rank)[:rank]]


def _pad_by_statistic(x: Array, axis: int, widths: Any, lengths: Any, statistic: Any) -> Array:
    x = moveaxis(x, axis, 0)
    ends = [x[: lengths[0]], x[None if lengths[1] is None else -lengths[1] :]]
    values = [statistic(end, 0, keepdims=True) for end in ends]
    before, after = (
        native.repeat(asarray(value.round(), x.dtype) if x.dtype.kind in "iu" else value, width, 0)
        for value, width in zip(values, widths, strict=True)
    )
    return moveaxis(concatenate([before, x, after]), 0, axis)


@fused
def pad(
    array: ArrayLike,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = 0,
    end_values: Any = 0,
    stat_length: Any = None,
    reflect_type: str = "even",
) -> Array:
    x = as_array(array)
    widths = _pairs(pad_width, x.ndim)
    if mode in _STATISTICS:
        for axis, lengths in enumerate(_pairs(stat_length, x.ndim)):
            x = _pad_by_statistic(x, axis, widths[axis], lengths, _STATISTICS[mode])
        return x
    mode += choose("reflect_type", reflect_type, {"even": "", "odd": " odd"})
    number = choose("mode", mode, {"empty": 0} | {name: i for i, name in enumerate(_PAD_MODES)})
    values = _pairs(end_values if mode == "linear_ramp" else constant_values, x.ndim)
    if all(value is values[0][0] for pair in values for value in pair):
        return native.pad(x, widths, number, values[0][0] if values else 0)
    for axis, end in itertools.product(range(x.ndim), range(2)):
        margins = [[0, 0] for _ in widths]
        margins[axis][end] = widths[axis][end]
        x = native.pad(x, margins, number, values[axis][end])
    return x
