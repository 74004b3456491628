"""Products. Each takes a `precision` and ignores it, since it has the highest already."""

import string
from typing import Any

from treadle._core import Array
from treadle.numpy._support import (
    ArrayLike,
    DTypeLike,
    as_array,
    as_tuple,
    choose,
    fused,
    native,
    no_out,
)

# fmt: off
__all__ = [
    "convolve", "correlate", "cross", "dot", "einsum", "inner", "kron", "matmul", "matvec", "outer",
    "tensordot", "vdot", "vecdot", "vecmat",
]
# fmt: on

_OVERLAPS = {"full": 0, "same": 1, "valid": 2}


def matmul(
    a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: DTypeLike = None
) -> Array:
    return native.matmul(a, b, preferred_element_type)


def dot(
    a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: DTypeLike = None
) -> Array:
    return native.dot(a, b, preferred_element_type)


def tensordot(
    a: ArrayLike,
    b: ArrayLike,
    axes: Any = 2,
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else [*map(as_tuple, axes)]
    return native.tensordot(a, b, pairs, ((), ()), preferred_element_type)


@fused
def vdot(a: ArrayLike, b: ArrayLike, **options: Any) -> Array:
    return dot(native.conj(a).ravel(), as_array(b).ravel(), **options)


def inner(a: ArrayLike, b: ArrayLike, **options: Any) -> Array:
    return tensordot(a, b, (-1, -1) if as_array(a).ndim and as_array(b).ndim else 0, **options)


@fused
def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1, **options: Any) -> Array:
    a, b = (native.moveaxis(x, axis, -1) for x in (x1, x2))
    return einsum("...i,...i", native.conj(a), b, **options)


def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    return einsum("...ij,...j->...i", x1, x2)


def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    return einsum("...i,...ij->...j", native.conj(x1), x2)


def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    optimize: Any = "auto",
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    if not isinstance(subscripts, str):
        given = (subscripts, *operands)
        letters = string.ascii_uppercase + string.ascii_lowercase

        def spelled(labels: Any) -> str:
            return "".join("..." if label is ... else letters[label] for label in labels)

        subscripts = ",".join(map(spelled, given[1::2]))
        subscripts += "->" + spelled(given[-1]) if len(given) % 2 else ""
        operands = given[:-1:2]
    return native.einsum(subscripts, operands, preferred_element_type)


def outer(a: ArrayLike, b: ArrayLike, out: None = None) -> Array:
    no_out(out)
    return native.outer(a, b)


def kron(a: ArrayLike, b: ArrayLike) -> Array:
    return native.kron(a, b)


@fused
def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = native.moveaxis(a, axisa, -1), native.moveaxis(b, axisb, -1)
    result = native.cross(x, y)
    return result if x.shape[-1] == y.shape[-1] == 2 else native.moveaxis(result, -1, axisc)


def convolve(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "full",
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    return native.convolve(a, v, choose("mode", mode, _OVERLAPS), preferred_element_type)


def correlate(
    a: ArrayLike,
    v: ArrayLike,
    mode: str = "valid",
    *,
    precision: Any = None,
    preferred_element_type: DTypeLike = None,
) -> Array:
    return native.correlate(a, v, choose("mode", mode, _OVERLAPS), preferred_element_type)
