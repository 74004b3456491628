"""One program on several ranks, which `mpirun` starts. Without it there is one rank.

All ranks must make the same exchanges in the same order, with equal shapes. Each takes an array or
a tree of them, and a gradient through it is that of the sum of all ranks' values.
"""

from collections.abc import Callable
from typing import Any, Literal

from treadle import _derivatives, numpy  # noqa: F401 (it gives arrays their methods)
from treadle._core import distributed as _ranks
from treadle._errors import ArgumentError
from treadle._flat import Function, wraps
from treadle.tree_util import broadcast_prefix, tree_flatten

__all__ = [
    "all_gather",
    "all_reduce",
    "average_gradients",
    "barrier",
    "broadcast",
    "local_rank",
    "rank",
    "reduce_scatter",
    "size",
    "transport",
    "value_and_grad",
]

_REDUCTIONS = ("sum", "mean", "max", "min")


def rank() -> int:
    """This process's number, from 0. The first call of anything here waits for all ranks."""
    return int(_ranks.rank())


def size() -> int:
    """How many ranks there are."""
    return int(_ranks.size())


def local_rank() -> int:
    """The number among the ranks on this machine. The device "cuda" is the GPU of that number."""
    return int(_ranks.local_rank())


def transport(device: str | None = None) -> str:
    """What carries arrays on `device`: "nccl", "mpi", or without mpirun "none". All must ask."""
    return str(_ranks.transport(device or ""))


def barrier() -> None:
    """Returns once every rank has called it."""
    _ranks.barrier()


def _on_leaves(exchange: Callable[..., Any], x: Any, *options: Any) -> Any:
    leaves, nesting = tree_flatten(x)
    return nesting.unflatten(exchange(leaves, *options))


def _reduction(op: str) -> int:
    if op not in _REDUCTIONS:
        raise ArgumentError(f"op must be one of {', '.join(_REDUCTIONS)}, but is {op!r}")
    return _REDUCTIONS.index(op)


def all_reduce(x: Any, op: Literal["sum", "mean", "max", "min"] = "sum") -> Any:
    """Combines the ranks' arrays element by element, and gives every rank the result."""
    return _on_leaves(_ranks.all_reduce, x, _reduction(op))


def all_gather(x: Any, axis: int = 0) -> Any:
    """Concatenates the ranks' arrays along `axis`. Scalars become a vector."""
    return _on_leaves(_ranks.all_gather, x, axis)


def reduce_scatter(x: Any, axis: int = 0, op: Literal["sum", "mean"] = "sum") -> Any:
    """Reduces, cuts the result into equal parts along `axis`, and gives each rank its own."""
    return _on_leaves(_ranks.reduce_scatter, x, axis, _reduction(op))


def broadcast(x: Any, root: int = 0) -> Any:
    """Gives every rank the arrays of `root`. Of the others' only the types count."""
    return _on_leaves(_ranks.broadcast, x, root)


def average_gradients(gradients: Any, sharded: Any = False) -> Any:
    """From the gradient of each rank's loss, that of their mean.

    Under `jit` the arrays travel in buckets, each as soon as the backward pass has made it.
    `sharded` is a bool, or a tree of them like the top of `gradients`. It marks the parameters of
    which each rank holds a part of its own. All others are the same on every rank.
    """
    try:
        shards = [bool(flag) for flag in broadcast_prefix(sharded, gradients)]
    except ArgumentError as error:
        raise ArgumentError(f"sharded, {sharded!r}, does not fit the gradients: {error}") from None
    return _on_leaves(_ranks.average_gradients, gradients, shards)


def value_and_grad(
    fun: Function, argnums: _derivatives.Argnums = 0, has_aux: bool = False, *, sharded: Any = False
) -> Function:
    """As `treadle.value_and_grad`, for the mean of `fun` over the ranks.

    With each rank's share of a batch, that is data-parallel training. Auxiliary data stays each
    rank's own. `sharded` is that of `average_gradients`.
    """
    own = _derivatives.value_and_grad(fun, argnums, has_aux)

    @wraps(fun)
    def averaged(*args: Any, **kwargs: Any) -> Any:
        result, gradient = own(*args, **kwargs)
        value = result[0] if has_aux else result
        value, gradient = average_gradients((value, gradient), (False, sharded))
        return (value, result[1]) if has_aux else value, gradient

    return averaged
