"""Batching, shapes without values, and calls back into Python."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from treadle import _core
from treadle._core import flat
from treadle._errors import ArgumentError
from treadle._flat import Flat, Function, leaves_like, wraps
from treadle.tree_util import broadcast_prefix, tree_flatten


def _axes(name: str, axes: Any, tree: Any) -> list[int | None]:
    """An axis for each leaf of `tree`."""
    try:
        found = broadcast_prefix(axes, tree, lambda axis: axis is None)
    except ArgumentError as error:
        raise ArgumentError(f"vmap's {name}, {axes!r}, do not fit the values: {error}") from None
    if not all(axis is None or isinstance(axis, int | np.integer) for axis in found):
        raise TypeError(f"vmap's {name} must hold integers and None, but got {axes!r}")
    return found


def vmap(
    fun: Function,
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Any = None,
    axis_size: int | None = None,
) -> Function:
    """Applies `fun` to each example along an axis of its arguments, as one computation.

    `in_axes` and `out_axes` are axes, or trees of them. None marks what is the same for all
    examples. Arguments given by name are mapped along their first axis. `axis_name` has no effect.
    """
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    @wraps(fun)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, arguments = tree_flatten((args, kwargs))
        axes = _axes("in_axes", in_axes, args)
        pairs = list(zip(leaves, axes + [0] * (len(leaves) - len(axes)), strict=True))
        nestings = []

        def one(example: list[Any]) -> Any:
            arrays = iter(example)
            args, kwargs = arguments.unflatten(x if at is None else next(arrays) for x, at in pairs)
            result = fun(*args, **kwargs)
            results, nesting = tree_flatten(result)
            nestings.append(nesting)
            return zip(results, _axes("out_axes", out_axes, result), strict=True)

        results = flat.vmap(one, [pair for pair in pairs if pair[1] is not None], axis_size)
        return nestings[0].unflatten(results)

    return mapped


@dataclasses.dataclass(init=False, unsafe_hash=True)
class ShapeDtypeStruct:
    """The type of an array."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    weak_type: bool

    def __init__(self, shape: Sequence[int], dtype: Any, *, weak_type: bool = False) -> None:
        self.shape, self.dtype, self.weak_type = tuple(shape), np.dtype(dtype), weak_type

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def _type_of(x: Any) -> ShapeDtypeStruct:
    if not hasattr(x, "shape"):
        x = _core.as_array(x)
    return ShapeDtypeStruct(x.shape, x.dtype, weak_type=getattr(x, "weak_type", False))


def eval_shape(fun: Function, *args: Any, **kwargs: Any) -> Any:
    """The types of the results of `fun`. Nothing is computed, and arguments may be just types."""
    f = Flat(lambda args, kwargs: fun(*args, **kwargs), (args, kwargs))
    types = flat.eval_shape(f, [_type_of(leaf) for leaf in f.leaves])
    return f.results.unflatten(ShapeDtypeStruct(*both, weak_type=weak) for *both, weak in types)


def pure_callback(
    callback: Function, result_shape_dtypes: Any, *args: Any, vmap_method: Any = None, **kwargs: Any
) -> Any:
    """Has a program call a Python function that has no effects, and gives arrays of stated types.

    It has no derivative unless `custom_jvp` or `custom_vjp` gives it one. Whatever `vmap_method`
    says, `vmap` calls it once for each example.
    """
    leaves, arguments = tree_flatten((args, kwargs))
    types, results = tree_flatten(result_shape_dtypes)

    def call(arrays: list[Any]) -> list[Any]:
        args, kwargs = arguments.unflatten(map(np.asarray, arrays))
        return leaves_like(results, callback(*args, **kwargs), "a callback's result", "its types")

    return results.unflatten(flat.pure_callback(call, [_type_of(x) for x in types], leaves))
