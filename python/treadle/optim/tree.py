"""Arithmetic on whole trees, as in `optax.tree`."""

from typing import Any

from treadle import numpy as tnp
from treadle.optim._base import global_norm
from treadle.tree_util import tree_map

norm = global_norm


def cast(tree: Any, dtype: Any) -> Any:
    """With a `dtype` of None, the tree as it is."""
    return tree if dtype is None else tree_map(lambda x: tnp.astype(x, dtype), tree)


def zeros_like(tree: Any, dtype: Any = None) -> Any:
    return tree_map(lambda x: tnp.zeros_like(x, dtype), tree)


def add(tree_x: Any, tree_y: Any) -> Any:
    return tree_map(tnp.add, tree_x, tree_y)


def scale(scalar: Any, tree: Any) -> Any:
    return tree_map(lambda x: tnp.multiply(scalar, x), tree)
