"""Trees of arrays in safetensors files."""

import os
from collections.abc import Mapping
from dataclasses import astuple
from typing import Any

import numpy as np

from treadle import _core
from treadle._errors import ArgumentError
from treadle.tree_util import tree_leaves, tree_leaves_with_path, tree_structure

type Path = str | os.PathLike[str]

_NUMBERS = {int: np.int64, float: np.float64, bool: np.bool_, complex: np.complex128}


def _named(tree: Any) -> list[tuple[str, Any]]:
    named = []
    for path, leaf in tree_leaves_with_path(tree):
        name = ".".join(str(astuple(key)[0]) for key in path)
        if isinstance(leaf, str | bytes) or (type(leaf) is int and not -(2**63) <= leaf < 2**63):
            raise ArgumentError(
                f'"{name}" is {leaf!r:.50}, but a checkpoint holds arrays and numbers of 64 bits. '
                "Put text into the notes"
            )
        named.append((name, _NUMBERS.get(type(leaf), lambda x: x)(leaf)))
    return named


def save_checkpoint(path: Path, tree: Any, notes: Mapping[str, str] | None = None) -> None:
    """Writes a tree's arrays and numbers. `path` then holds all of them, or what it held before."""
    for key, note in (notes or {}).items():
        if not isinstance(key, str) or not isinstance(note, str):
            raise ArgumentError(f"notes and their keys are text, unlike {key!r}: {note!r:.50}")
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
