"""Trees of arrays in safetensors files."""

import os
from collections.abc import Mapping
from dataclasses import astuple
from typing import Any

import numpy as np

from treadle import _core
from treadle.tree_util import tree_leaves, tree_leaves_with_path, tree_structure

type Path = str | os.PathLike[str]

_NUMBERS = {int: np.int64, float: np.float64, bool: np.bool_, complex: np.complex128}


def _named(tree: Any) -> list[tuple[str, Any]]:
    return [
        (".".join(str(astuple(key)[0]) for key in path), _NUMBERS.get(type(x), lambda x: x)(x))
        for path, x in tree_leaves_with_path(tree)
    ]


def save_checkpoint(path: Path, tree: Any, notes: Mapping[str, str] | None = None) -> None:
    """Writes a tree's arrays and numbers. `path` then holds all of them, or what it held before."""
    _core.training.save_checkpoint(os.fspath(path), _named(tree), dict(notes or {}))


def load_checkpoint(path: Path, like: Any = None) -> Any:
    """The saved tree, which must have the structure, types and shapes of `like`.

    Without that, it gives a dict of all the arrays in any safetensors file.
    """
    if like is None:
        return dict(_core.training.load_all(os.fspath(path)))
    arrays = _core.training.load_like(os.fspath(path), _named(like))
    pairs = zip(arrays, tree_leaves(like), strict=True)
    return tree_structure(like).unflatten(x.item() if type(m) in _NUMBERS else x for x, m in pairs)


def checkpoint_notes(path: Path) -> dict[str, str]:
    """The notes that were saved beside the arrays."""
    return _core.training.checkpoint_notes(os.fspath(path))
