"""Reductions over segments. As in JAX, an element whose segment is out of range is dropped."""

from collections.abc import Callable

from treadle import numpy as tnp
from treadle._core import Array
from treadle.numpy._support import ArrayLike, as_array, named

__all__ = ["segment_max", "segment_min", "segment_prod", "segment_sum"]


def _segments(
    name: str, method: str, identity: Callable[[Array], ArrayLike]
) -> Callable[..., Array]:
    def function(
        data: ArrayLike,
        segment_ids: ArrayLike,
        num_segments: int | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
        bucket_size: int | None = None,
        mode: str | None = None,
    ) -> Array:
        x, ids = as_array(data), as_array(segment_ids)
        count = int(ids.max()) + 1 if num_segments is None else num_segments
        empty = tnp.full((count, *x.shape[ids.ndim :]), identity(x), x.dtype)
        if ids.dtype.kind == "i":
            ids = tnp.where(ids < 0, tnp.int32(0 if mode == "clip" else count), ids)
        return getattr(empty.at[ids], method)(x, mode=mode or "drop", unique_indices=unique_indices)

    return named(function, name)


def _limit(x: Array, upper: bool) -> ArrayLike:
    if x.dtype.kind in "iu":
        return tnp.iinfo(x).max if upper else tnp.iinfo(x).min
    return upper if x.dtype == bool else tnp.inf if upper else -tnp.inf


segment_sum = _segments("segment_sum", "add", lambda x: 0)
segment_prod = _segments("segment_prod", "multiply", lambda x: 1)
segment_max = _segments("segment_max", "max", lambda x: _limit(x, upper=False))
segment_min = _segments("segment_min", "min", lambda x: _limit(x, upper=True))
