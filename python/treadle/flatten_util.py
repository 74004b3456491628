"""A tree's arrays as one vector, for optimisers that want one."""

import itertools
from collections.abc import Callable
from typing import Any

from treadle import numpy as tnp
from treadle._array import Array
from treadle.tree_util import tree_flatten


def ravel_pytree(pytree: Any) -> tuple[Array, Callable[[Any], Any]]:
    """The vector, and a function that turns such a vector back into a tree."""
    leaves, treedef = tree_flatten(pytree)
    arrays = [tnp.asarray(leaf) for leaf in leaves]
    types = [(array.shape, array.dtype) for array in arrays]
    bounds = list(itertools.pairwise(itertools.accumulate((x.size for x in arrays), initial=0)))

    def unravel(vector: Any) -> Any:
        return treedef.unflatten(
            tnp.asarray(vector)[start:end].reshape(shape).astype(dtype)
            for (start, end), (shape, dtype) in zip(bounds, types, strict=True)
        )

    return tnp.concatenate([x.ravel() for x in arrays] or [tnp.zeros(0)]), unravel
