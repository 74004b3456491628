"""Products, convolutions, and reductions of axes and of windows."""

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from treadle import _core
from treadle import numpy as tnp
from treadle._core import Array
from treadle._errors import ArgumentError
from treadle.lax import _elementwise
from treadle.numpy._support import ArrayLike, DTypeLike, as_array, choose, fused, named, native

# fmt: off
__all__ = [
    "ConvDimensionNumbers", "DotDimensionNumbers", "Precision", "PrecisionLike", "approx_max_k",
    "approx_min_k", "argmax", "argmin", "batch_matmul", "conv", "conv_dimension_numbers",
    "conv_general_dilated", "conv_general_dilated_patches", "conv_transpose",
    "conv_with_general_padding", "cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum", "dot",
    "dot_general", "padtype_to_pads", "reduce", "reduce_max", "reduce_min", "reduce_prod",
    "reduce_sum", "reduce_window", "sort", "sort_key_val", "top_k",
]
# fmt: on

type _Ints = Sequence[int]
type _Padding = str | Sequence[_Ints]


class Precision(enum.Enum):
    """Accepted and ignored: products always have the highest."""

    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2


PrecisionLike = Any
DotDimensionNumbers = Any


def dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: Any,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    return native.tensordot(lhs, rhs, *dimension_numbers, preferred_element_type)


def dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
    *,
    dimension_numbers: Any = None,
) -> Array:
    numbers = dimension_numbers or (((-1,), (0,)), ((), ()))
    return dot_general(lhs, rhs, numbers, precision, preferred_element_type)


def batch_matmul(lhs: ArrayLike, rhs: ArrayLike, precision: Any = None) -> Array:
    return tnp.matmul(lhs, rhs)


class ConvDimensionNumbers(NamedTuple):
    """Each lists the axes for the batch (or the outputs), the channels and then space."""

    lhs_spec: _Ints
    rhs_spec: _Ints
    out_spec: _Ints


def conv_dimension_numbers(
    lhs_shape: _Ints, rhs_shape: _Ints, dimension_numbers: Any
) -> ConvDimensionNumbers:
    if dimension_numbers is None:
        return ConvDimensionNumbers(*[tuple(range(len(lhs_shape)))] * 3)
    if not isinstance(dimension_numbers[0], str):
        return ConvDimensionNumbers(*dimension_numbers)
    space = [letter for letter in dimension_numbers[1] if letter not in "OI"]
    specs = []
    for text, first in zip(dimension_numbers, ("NC", "OI", "NC"), strict=True):
        if sorted(text) != sorted([*first, *space]) or len(text) != len(lhs_shape):
            raise ArgumentError(
                f"{dimension_numbers} do not name the axes of {lhs_shape} and {rhs_shape}"
            )
        specs.append(tuple(text.index(letter) for letter in (*first, *space)))
    return ConvDimensionNumbers(*specs)


def _reach(sizes: _Ints, dilations: _Ints | None) -> list[int]:
    pairs = zip(sizes, dilations or [1] * len(sizes), strict=True)
    return [(size - 1) * dilation + 1 for size, dilation in pairs]


def padtype_to_pads(
    in_shape: _Ints, window_shape: _Ints, window_strides: _Ints, padding: str
) -> list[tuple[int, int]]:
    extra = choose("padding", padding.upper(), {"VALID": None, "SAME": 0, "SAME_LOWER": 1})
    pads = []
    for size, window, stride in zip(in_shape, window_shape, window_strides, strict=True):
        total = 0 if extra is None else max((size - 1) // stride * stride + window - size, 0)
        before = (total + (extra or 0)) // 2
        pads.append((before, total - before))
    return pads


def _sliding(
    sizes: _Ints, window: _Ints, strides: _Ints, padding: _Padding, spread: Any, dilation: Any
) -> tuple[Any, ...]:
    if isinstance(padding, str):
        padding = padtype_to_pads(sizes, _reach(window, dilation), strides, padding)
    return strides, padding, () if spread is None else spread, () if dilation is None else dilation


@fused
def conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: _Ints,
    padding: _Padding,
    lhs_dilation: _Ints | None = None,
    rhs_dilation: _Ints | None = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    numbers = conv_dimension_numbers(tnp.shape(lhs), tnp.shape(rhs), dimension_numbers)
    x, weight = tnp.transpose(lhs, numbers.lhs_spec), tnp.transpose(rhs, numbers.rhs_spec)
    if batch_group_count > 1:
        x = tnp.concatenate(tnp.split(x, batch_group_count), 1)
    sliding = _sliding(
        x.shape[2:], weight.shape[2:], window_strides, padding, lhs_dilation, rhs_dilation
    )
    groups = feature_group_count * batch_group_count
    result = _core.lax.conv(x, weight, sliding, groups, preferred_element_type)
    return tnp.moveaxis(result, range(result.ndim), numbers.out_spec)


def conv(
    lhs: ArrayLike, rhs: ArrayLike, window_strides: _Ints, padding: str, **options: Any
) -> Array:
    return conv_general_dilated(lhs, rhs, window_strides, padding, **options)


conv_with_general_padding = conv_general_dilated


def _transposed_pads(reach: int, stride: int, padding: str) -> tuple[int, int]:
    if choose("padding", padding, {"SAME": False, "VALID": True}):
        return reach - 1, stride - 1 + max(reach - stride, 0)
    total = reach + stride - 2
    before = reach - 1 if stride >= reach else (total + 1) // 2
    return before, total - before


@fused
def conv_transpose(
    lhs: ArrayLike,
    rhs: ArrayLike,
    strides: _Ints,
    padding: _Padding,
    rhs_dilation: _Ints | None = None,
    dimension_numbers: Any = None,
    transpose_kernel: bool = False,
    **options: Any,
) -> Array:
    weight = as_array(rhs)
    space = "HWD"[: weight.ndim - 2]
    names = dimension_numbers or (f"N{space}C", f"{space}IO", f"N{space}C")
    numbers = conv_dimension_numbers(tnp.shape(lhs), weight.shape, names)
    outputs, inputs, *axes = numbers.rhs_spec
    if isinstance(padding, str):
        reach = _reach([weight.shape[axis] for axis in axes], rhs_dilation)
        padding = [_transposed_pads(*pair, padding) for pair in zip(reach, strides, strict=True)]
    if transpose_kernel:
        weight = tnp.flip(weight, axes).swapaxes(outputs, inputs)
    ones = [1] * len(axes)
    return conv_general_dilated(
        lhs, weight, ones, padding, strides, rhs_dilation, numbers, **options
    )


@fused
def conv_general_dilated_patches(
    lhs: ArrayLike,
    filter_shape: _Ints,
    window_strides: _Ints,
    padding: _Padding,
    lhs_dilation: _Ints | None = None,
    rhs_dilation: _Ints | None = None,
    dimension_numbers: Any = None,
    precision: Any = None,
) -> Array:
    numbers = conv_dimension_numbers(tnp.shape(lhs), (1, 1, *filter_shape), dimension_numbers)
    x = tnp.transpose(lhs, numbers.lhs_spec)
    strides, pads, *dilations = _sliding(
        x.shape[2:], filter_shape, window_strides, padding, lhs_dilation, rhs_dilation
    )
    sliding = (
        (1, 1, *strides),
        [(0, 0), (0, 0), *pads],
        *(steps and (1, 1, *steps) for steps in dilations),
    )
    seen = _core.lax.windows(x, 0, (1, 1, *filter_shape), sliding)
    places = tnp.moveaxis(seen.reshape(*seen.shape[: x.ndim], -1), -1, 2)
    result = places.reshape(x.shape[0], -1, *places.shape[3:])
    return tnp.moveaxis(result, range(result.ndim), numbers.out_spec)


def _reducer(computation: Any) -> int | None:
    """The number of a `lax::Reducer`, if the function is known to be one."""
    known = (
        (_elementwise.add, tnp.add),
        (_elementwise.mul, tnp.multiply),
        (_elementwise.max, tnp.maximum),
        (_elementwise.min, tnp.minimum),
    )
    return next((i for i, functions in enumerate(known) if computation in functions), None)


def _fold(operands: Any, initial: Any, computation: Callable[..., Any], count: int) -> Any:
    """Combines neighbours over the last `count` axes, until one element is left."""
    several = isinstance(operands, tuple | list)
    combine = computation if several else lambda a, b: (computation(a[0], b[0]),)
    rows = []
    for x, first in zip(
        *((operands, initial) if several else ([operands], [initial])), strict=True
    ):
        kept = x.shape[: x.ndim - count]
        flat = x.reshape(*kept, math.prod(x.shape[len(kept) :]))
        rows.append(tnp.concatenate([tnp.full((*kept, 1), first, x.dtype), flat], -1))
    while rows[0].shape[-1] > 1:
        even = rows[0].shape[-1] // 2 * 2
        merged = combine(*(tuple(x[..., start:even:2] for x in rows) for start in (0, 1)))
        rows = [tnp.concatenate([y, x[..., even:]], -1) for x, y in zip(rows, merged, strict=True)]
    return tuple(x[..., 0] for x in rows) if several else rows[0][..., 0]


def _each(function: Callable[..., Array], operands: Any, *others: Any) -> Any:
    if isinstance(operands, tuple | list):
        return [function(*items) for items in zip(operands, *others, strict=True)]
    return function(operands, *others)


def reduce(
    operands: Any, init_values: Any, computation: Callable[..., Any], dimensions: _Ints
) -> Any:
    if (reducer := _reducer(computation)) is not None:
        function = (native.sum, native.prod, native.max, native.min)[reducer]
        how = (False, as_array(operands).dtype, None, init_values, False)
        return function(operands, dimensions, how)
    last = _each(lambda x: tnp.moveaxis(x, dimensions, range(-len(dimensions), 0)), operands)
    return _fold(last, init_values, computation, len(dimensions))


def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Callable[..., Any],
    window_dimensions: _Ints,
    window_strides: _Ints | None = None,
    padding: _Padding = "VALID",
    base_dilation: _Ints | None = None,
    window_dilation: _Ints | None = None,
) -> Any:
    shape = tnp.shape(operand[0] if isinstance(operand, tuple | list) else operand)
    strides = window_strides or [1] * len(shape)
    sliding = _sliding(shape, window_dimensions, strides, padding, base_dilation, window_dilation)
    if (reducer := _reducer(computation)) is not None:
        return _core.lax.reduce_window(operand, init_value, reducer, window_dimensions, sliding)
    seen = _each(
        lambda x, first: _core.lax.windows(x, first, window_dimensions, sliding),
        operand,
        init_value,
    )
    return _fold(seen, init_value, computation, len(shape))


def _running(compute: Any) -> Callable[..., Array]:
    def function(operand: ArrayLike, axis: int = 0, reverse: bool = False) -> Array:
        if not reverse:
            return compute(operand, axis)
        return tnp.flip(compute(tnp.flip(operand, axis), axis), axis)

    return fused(named(function, compute.__name__))


cumsum = _running(native.cumsum)
cumprod = _running(native.cumprod)
cummax = _running(native.cummax)
cummin = _running(native.cummin)
cumlogsumexp = _running(native.cumlogsumexp)


def _reduction(name: str, compute: Any) -> Callable[..., Array]:
    def function(operand: ArrayLike, axes: _Ints) -> Array:
        return compute(operand, axes, (False, as_array(operand).dtype, None, None, False))

    return named(function, name)


reduce_sum = _reduction("reduce_sum", native.sum)
reduce_prod = _reduction("reduce_prod", native.prod)
reduce_max = _reduction("reduce_max", native.max)
reduce_min = _reduction("reduce_min", native.min)


def argmax(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    return tnp.argmax(operand, axis).astype(index_dtype)


def argmin(operand: ArrayLike, axis: int, index_dtype: DTypeLike) -> Array:
    return tnp.argmin(operand, axis).astype(index_dtype)


def top_k(operand: ArrayLike, k: int, *, axis: int = -1) -> tuple[Array, Array]:
    return native.top_k(operand, k, axis)


def approx_max_k(
    operand: ArrayLike, k: int, reduction_dimension: int = -1, recall_target: float = 0.95
) -> tuple[Array, Array]:
    """Is exact."""
    return top_k(operand, k, axis=reduction_dimension)


@fused
def approx_min_k(
    operand: ArrayLike, k: int, reduction_dimension: int = -1, recall_target: float = 0.95
) -> tuple[Array, Array]:
    """Is exact."""
    values, positions = top_k(native.negative(operand), k, axis=reduction_dimension)
    return -values, positions


@fused
def sort(operand: Any, dimension: int = -1, is_stable: bool = True, num_keys: int = 1) -> Any:
    if not isinstance(operand, tuple | list):
        return tnp.sort(operand, dimension)
    order = tnp.lexsort(operand[:num_keys][::-1], dimension)
    return tuple(tnp.take_along_axis(x, order, dimension) for x in operand)


def sort_key_val(
    keys: ArrayLike, values: ArrayLike, dimension: int = -1, is_stable: bool = True
) -> tuple[Array, Array]:
    return sort((keys, values), dimension)
