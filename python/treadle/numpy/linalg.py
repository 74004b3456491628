"""Linear algebra on the last two axes, as in `jax.numpy.linalg`."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from treadle import _core
from treadle._core import Array
from treadle._errors import ArgumentError, UnsupportedError
from treadle.numpy._products import cross, matmul, outer, tensordot, vecdot
from treadle.numpy._shapes import matrix_transpose
from treadle.numpy._support import ArrayLike, Axes, as_array, as_tuple, choose, fused

# fmt: off
__all__ = [
    "cholesky", "cross", "det", "inv", "matmul", "matrix_norm", "matrix_power", "matrix_transpose",
    "multi_dot", "norm", "outer", "qr", "slogdet", "solve", "tensordot", "vecdot", "vector_norm",
]
# fmt: on


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    return _core.linalg.cholesky(a, upper, symmetrize_input)


def solve(a: ArrayLike, b: ArrayLike) -> Array:
    return _core.linalg.solve(a, b)


def inv(a: ArrayLike) -> Array:
    return _core.linalg.inv(a)


def det(a: ArrayLike) -> Array:
    return _core.linalg.det(a)


def slogdet(a: ArrayLike) -> SlogdetResult:
    return SlogdetResult(*_core.linalg.slogdet(a))


def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    complete = choose("mode", mode, {"reduced": False, "r": False, "complete": True})
    result = QRResult(*_core.linalg.qr(a, complete))
    return result.R if mode == "r" else result


def matrix_power(a: ArrayLike, n: int) -> Array:
    return _core.linalg.matrix_power(a, n)


@fused
def multi_dot(arrays: Sequence[ArrayLike], *, precision: Any = None) -> Array:
    return functools.reduce(matmul, map(as_array, arrays))


def vector_norm(
    x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Array:
    return _core.linalg.vector_norm(x, axis, keepdims, ord)


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)


@fused
def norm(
    x: ArrayLike, ord: float | str | None = None, axis: Axes = None, keepdims: bool = False
) -> Array:
    axes = tuple(range(as_array(x).ndim)) if axis is None else as_tuple(axis)
    if ord is None or (len(axes) == 2 and ord in ("fro", "f")):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if (isinstance(ord, str) and ord != "nuc") or len(axes) not in (1, 2):
        raise ArgumentError(f"there is no norm of order {ord!r} over {len(axes)} axes")
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise UnsupportedError(f"the matrix norm {ord!r} is not supported. Use 'fro', 1 or inf")
    sums = vector_norm(x, axis=axes[0 if abs(ord) == 1 else 1], keepdims=True, ord=1)
    return vector_norm(sums, axis=axes, keepdims=keepdims, ord=math.copysign(math.inf, ord))
