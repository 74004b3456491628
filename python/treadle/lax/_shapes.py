"""Making arrays, moving their elements, and slices."""

import enum
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from treadle import _core
from treadle import numpy as tnp
from treadle._core import Array
from treadle._errors import ArgumentError
from treadle.numpy._support import ArrayLike, DTypeLike, as_array, from_front, fused, named, native

# fmt: off
__all__ = [
    "GatherDimensionNumbers", "GatherScatterMode", "ScatterDimensionNumbers", "broadcast",
    "broadcast_in_dim", "broadcast_shapes", "broadcasted_iota", "collapse", "concatenate",
    "dynamic_index_in_dim", "dynamic_slice", "dynamic_slice_in_dim", "dynamic_update_index_in_dim",
    "dynamic_update_slice", "dynamic_update_slice_in_dim", "empty", "expand_dims", "full",
    "full_like", "gather", "index_in_dim", "iota", "pad", "reshape", "rev", "scatter",
    "scatter_add", "scatter_max", "scatter_min", "scatter_mul", "scatter_sub", "slice",
    "slice_in_dim", "split", "squeeze", "stack", "tile", "transpose",
]
# fmt: on

type _Ints = Sequence[int]

full = tnp.full
full_like = tnp.full_like
broadcast_shapes = tnp.broadcast_shapes
empty = tnp.empty
stack = tnp.stack
tile = tnp.tile


def iota(dtype: DTypeLike, size: int) -> Array:
    return native.iota(size, dtype)


@fused
def broadcasted_iota(dtype: DTypeLike, shape: _Ints, dimension: int) -> Array:
    return broadcast_in_dim(iota(dtype, shape[dimension]), shape, (dimension,))


def broadcast(operand: ArrayLike, sizes: _Ints) -> Array:
    return native.broadcast_to(operand, (*sizes, *tnp.shape(operand)))


@fused
def broadcast_in_dim(operand: ArrayLike, shape: _Ints, broadcast_dimensions: _Ints) -> Array:
    added = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return native.broadcast_to(native.expand_dims(operand, added), shape)


@fused
def reshape(operand: ArrayLike, new_sizes: _Ints, dimensions: _Ints | None = None) -> Array:
    return tnp.reshape(operand if dimensions is None else transpose(operand, dimensions), new_sizes)


def collapse(operand: Array, start_dimension: int, stop_dimension: int | None = None) -> Array:
    axes = range(operand.ndim)[start_dimension:stop_dimension]
    merged = tnp.size(operand, axes)
    return operand.reshape(*operand.shape[: axes.start], merged, *operand.shape[axes.stop :])


def transpose(operand: ArrayLike, permutation: _Ints) -> Array:
    return native.transpose(operand, permutation)


def rev(operand: ArrayLike, dimensions: _Ints) -> Array:
    return native.flip(operand, dimensions)


def squeeze(array: ArrayLike, dimensions: _Ints) -> Array:
    return native.squeeze(array, dimensions)


def expand_dims(array: ArrayLike, dimensions: _Ints) -> Array:
    return native.expand_dims(array, dimensions)


def concatenate(operands: Sequence[ArrayLike], dimension: int) -> Array:
    return native.concatenate(operands, dimension)


def split(operand: ArrayLike, sizes: _Ints, axis: int = 0) -> list[Array]:
    if sum(sizes) != tnp.shape(operand)[axis]:
        raise ArgumentError(f"{sizes} do not add up to axis {axis} of {tnp.shape(operand)}")
    return tnp.split(operand, [*itertools.accumulate(sizes[:-1])], axis)


def pad(operand: ArrayLike, padding_value: ArrayLike, padding_config: Sequence[_Ints]) -> Array:
    gaps = [config[2] for config in padding_config]
    return _core.lax.pad(operand, padding_value, padding_config, gaps)


def slice_in_dim(
    operand: ArrayLike,
    start_index: int | None,
    limit_index: int | None,
    stride: int = 1,
    axis: int = 0,
) -> Array:
    x = as_array(operand)
    axis = from_front(axis, x.ndim)
    size = x.shape[axis]
    bounds = (
        0 if start_index is None else start_index,
        size if limit_index is None else limit_index,
    )
    start, stop = (bound + size if bound < 0 else bound for bound in bounds)
    if not 0 <= start <= stop <= size or stride < 1:
        raise ArgumentError(f"{start}:{stop}:{stride} is not inside axis {axis} of {x.shape}")
    return x[(*[tnp.s_[:]] * axis, tnp.s_[start:stop:stride])]


def slice(
    operand: ArrayLike, start_indices: _Ints, limit_indices: _Ints, strides: _Ints | None = None
) -> Array:
    x = as_array(operand)
    steps = (1,) * x.ndim if strides is None else strides
    for axis, *span in zip(range(x.ndim), start_indices, limit_indices, steps, strict=True):
        x = slice_in_dim(x, span[0], span[1], span[2], axis)
    return x


def index_in_dim(operand: ArrayLike, index: int, axis: int = 0, keepdims: bool = True) -> Array:
    x = as_array(operand)
    return x[(*[tnp.s_[:]] * from_front(axis, x.ndim), index, *[None] * keepdims)]


def dynamic_slice(
    operand: ArrayLike,
    start_indices: Any,
    slice_sizes: _Ints,
    *,
    allow_negative_indices: Any = True,
) -> Array:
    return _core.lax.dynamic_slice(operand, start_indices, slice_sizes)


def dynamic_update_slice(
    operand: ArrayLike, update: ArrayLike, start_indices: Any, *, allow_negative_indices: Any = True
) -> Array:
    return _core.lax.dynamic_update_slice(operand, update, start_indices)


def _replaced(values: Sequence[Any], axis: int, value: Any) -> list[Any]:
    axis = from_front(axis, len(values))
    return [*values[:axis], value, *values[axis + 1 :]]


def dynamic_slice_in_dim(
    operand: ArrayLike, start_index: ArrayLike, slice_size: int, axis: int = 0, **options: Any
) -> Array:
    shape = tnp.shape(operand)
    starts = _replaced([0] * len(shape), axis, start_index)
    return dynamic_slice(operand, starts, _replaced(shape, axis, slice_size), **options)


@fused
def dynamic_index_in_dim(
    operand: ArrayLike, index: ArrayLike, axis: int = 0, keepdims: bool = True, **options: Any
) -> Array:
    kept = dynamic_slice_in_dim(operand, index, 1, axis, **options)
    return kept if keepdims else kept.squeeze(axis)


def dynamic_update_slice_in_dim(
    operand: ArrayLike, update: ArrayLike, start_index: ArrayLike, axis: int, **options: Any
) -> Array:
    starts = _replaced([0] * tnp.ndim(operand), axis, start_index)
    return dynamic_update_slice(operand, update, starts, **options)


@fused
def dynamic_update_index_in_dim(
    operand: ArrayLike, update: ArrayLike, index: ArrayLike, axis: int, **options: Any
) -> Array:
    block = update if tnp.ndim(update) == tnp.ndim(operand) else expand_dims(update, (axis,))
    return dynamic_update_slice_in_dim(operand, block, index, axis, **options)


class GatherScatterMode(enum.StrEnum):
    CLIP = "clip"
    FILL_OR_DROP = "fill"
    PROMISE_IN_BOUNDS = "promise_in_bounds"


class GatherDimensionNumbers(NamedTuple):
    offset_dims: _Ints
    collapsed_slice_dims: _Ints
    start_index_map: _Ints
    operand_batching_dims: _Ints = ()
    start_indices_batching_dims: _Ints = ()


class ScatterDimensionNumbers(NamedTuple):
    update_window_dims: _Ints
    inserted_window_dims: _Ints
    scatter_dims_to_operand_dims: _Ints
    operand_batching_dims: _Ints = ()
    scatter_indices_batching_dims: _Ints = ()


def _places(x: Array, indices: Array, numbers: Sequence[_Ints], window: _Ints, mode: Any) -> Any:
    """XLA's way to name windows of `x`, whose sizes are `window`, as one array for each axis."""
    window_axes, dropped, indexed, batched, partners = map(list, numbers)
    rank = len(window_axes) + indices.ndim - 1
    others = [axis for axis in range(rank) if axis not in window_axes]
    kept = [axis for axis in range(x.ndim) if axis not in dropped + batched]
    lines = {
        axis: (place, size) for axis, place, size in zip(kept, window_axes, window, strict=True)
    }
    lines |= {axis: (others[i], x.shape[axis]) for axis, i in zip(batched, partners, strict=True)}
    starts = expand_dims(indices, window_axes)
    positions = []
    for axis, size in enumerate(x.shape):
        place, length = lines.get(axis, (0, 1))
        position = tnp.arange(length).reshape([length if i == place else 1 for i in range(rank)])
        if axis in indexed:
            start = starts[..., indexed.index(axis)] + tnp.int32(0)
            inside = start.clip(0, size - length)
            position += inside if mode == "clip" else tnp.where(start == inside, start, size)
        positions.append(position)
    return x.at[tuple(tnp.broadcast_arrays(starts[..., 0], *positions)[1:])]


@fused
def gather(
    operand: ArrayLike,
    start_indices: ArrayLike,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: _Ints,
    *,
    mode: str | None = None,
    **options: Any,
) -> Array:
    dropped = (*dimension_numbers.collapsed_slice_dims, *dimension_numbers.operand_batching_dims)
    window = [size for axis, size in enumerate(slice_sizes) if axis not in dropped]
    places = _places(as_array(operand), as_array(start_indices), dimension_numbers, window, mode)
    return places.get(mode=mode, **options)


def _scatter(name: str, method: str) -> Any:
    def function(
        operand: ArrayLike,
        scatter_indices: ArrayLike,
        updates: ArrayLike,
        dimension_numbers: ScatterDimensionNumbers,
        *,
        mode: str | None = None,
        **options: Any,
    ) -> Array:
        window = [tnp.shape(updates)[axis] for axis in dimension_numbers.update_window_dims]
        places = _places(
            as_array(operand), as_array(scatter_indices), dimension_numbers, window, mode
        )
        return getattr(places, method)(updates, mode=mode, **options)

    return fused(named(function, name))


scatter = _scatter("scatter", "set")
scatter_add = _scatter("scatter_add", "add")
scatter_sub = _scatter("scatter_sub", "subtract")
scatter_mul = _scatter("scatter_mul", "multiply")
scatter_min = _scatter("scatter_min", "min")
scatter_max = _scatter("scatter_max", "max")
