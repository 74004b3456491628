"""The factorisations of `jax.lax.linalg`."""

from treadle import _core
from treadle._core import Array
from treadle.numpy._support import ArrayLike, as_array, fused, native

__all__ = ["cholesky", "lu", "lu_pivots_to_permutation", "qr", "triangular_solve"]


def cholesky(x: ArrayLike, *, symmetrize_input: bool = True) -> Array:
    return _core.linalg.cholesky(x, False, symmetrize_input)


def lu(x: ArrayLike) -> tuple[Array, Array, Array]:
    """The two factors in one matrix, the pivots, and the permutation that those add up to."""
    return _core.linalg.lu(x)


def lu_pivots_to_permutation(pivots: ArrayLike, permutation_size: int) -> Array:
    return _core.linalg.lu_pivots_to_permutation(pivots, permutation_size)


def qr(x: ArrayLike, *, full_matrices: bool = True) -> tuple[Array, Array]:
    return _core.linalg.qr(x, full_matrices)


@fused
def triangular_solve(
    a: ArrayLike,
    b: ArrayLike,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    how = (lower, unit_diagonal, int(transpose_a), left_side)
    a = native.conj(a) if conjugate_a else as_array(a)
    if as_array(b).ndim != a.ndim - 1:
        return _core.linalg.solve_triangular(a, b, how)
    axis = -1 if left_side else -2
    return native.squeeze(_core.linalg.solve_triangular(a, native.expand_dims(b, axis), how), axis)
