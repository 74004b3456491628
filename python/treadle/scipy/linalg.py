"""Factorisations and solves, as in `jax.scipy.linalg`.

`overwrite_a`, `overwrite_b` and `check_finite` are accepted, and mean nothing here.
"""

from collections.abc import Callable
from typing import Any

import treadle.numpy as tnp
from treadle import _core
from treadle._core import Array
from treadle.numpy._support import ArrayLike, as_array, choose, fused

# fmt: off
__all__ = [
    "block_diag", "cho_factor", "cho_solve", "cholesky", "det", "inv", "lu", "lu_factor",
    "lu_solve", "qr", "solve", "solve_triangular",
]
# fmt: on

_TRANSPOSED = {0: 0, "N": 0, 1: 1, "T": 1, 2: 2, "C": 2}


def _for_vectors(solver: Callable[[Any], Array], a: ArrayLike, b: ArrayLike) -> Array:
    """Here a right side with one axis less than the matrices is a batch of vectors."""
    if as_array(b).ndim != as_array(a).ndim - 1:
        return solver(b)
    return tnp.squeeze(solver(tnp.expand_dims(b, -1)), -1)


def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    return _core.linalg.cholesky(a, not lower, False)


def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    return cholesky(a, lower), lower


@fused
def cho_solve(
    c_and_lower: tuple[ArrayLike, bool],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    factor, lower = c_and_lower
    return _for_vectors(lambda side: _core.linalg.cho_solve(factor, side, not lower), factor, b)


@fused
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
) -> Array:
    how = (lower, unit_diagonal, choose("trans", trans, _TRANSPOSED), True)
    return _for_vectors(lambda side: _core.linalg.solve_triangular(a, side, how), a, b)


@fused
def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
) -> Array:
    if choose("assume_a", assume_a, {"gen": False, "sym": False, "her": False, "pos": True}):
        return cho_solve(cho_factor(a, lower), b)
    return _core.linalg.solve(a, b)


def inv(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return _core.linalg.inv(a)


def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    return _core.linalg.det(a)


def lu_factor(
    a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, Array]:
    return _core.linalg.lu(a)[:2]


@fused
def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    factors, pivots = map(as_array, lu_and_piv)
    order = _core.linalg.lu_pivots_to_permutation(pivots, factors.shape[-1])
    transposed = choose("trans", trans, _TRANSPOSED) != 0
    return _for_vectors(
        lambda side: _core.linalg.lu_solve(factors, order, side, transposed), factors, b
    )


@fused
def lu(
    a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    """P, L and U, whose product is `a`. With `permute_l`, the first two are multiplied."""
    factors, _, order = _core.linalg.lu(a)
    rows, count = factors.shape[-2], min(factors.shape[-2:])
    p = (order[..., None, :] == tnp.arange(rows)[:, None]).astype(factors.dtype)
    lower = tnp.tril(factors, -1)[..., :count] + tnp.eye(rows, count, dtype=factors.dtype)
    upper = tnp.triu(factors)[..., :count, :]
    return (p @ lower, upper) if permute_l else (p, lower, upper)


def qr(
    a: ArrayLike, overwrite_a: bool = False, lwork: Any = None, mode: str = "full"
) -> tuple[Array, ...]:
    q, r = _core.linalg.qr(a, choose("mode", mode, {"full": True, "r": True, "economic": False}))
    return (r,) if mode == "r" else (q, r)


@fused
def block_diag(*arrs: ArrayLike) -> Array:
    blocks = [tnp.atleast_2d(block) for block in arrs] or [tnp.zeros((1, 0))]
    widths = [block.shape[1] for block in blocks]
    return tnp.concatenate(
        [
            tnp.pad(block, ((0, 0), (sum(widths[:i]), sum(widths[i + 1 :]))))
            for i, block in enumerate(blocks)
        ]
    )
