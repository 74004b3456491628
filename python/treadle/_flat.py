"""Turns functions of trees into the functions of lists that the library transforms."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from treadle._core import PyTreeDef
from treadle._errors import ArgumentError
from treadle.tree_util import keystr, tree_flatten, tree_leaves_with_path

type Function = Callable[..., Any]


class Flat:
    """A function of the leaves of `args`. Once called, it knows how its results nest."""

    results: PyTreeDef
    aux: PyTreeDef

    def __init__(self, fun: Function, args: Sequence[Any], has_aux: bool = False) -> None:
        self.fun = fun
        self.has_aux = has_aux
        self.leaves, self.arguments = tree_flatten(tuple(args))

    def __call__(self, leaves: list[Any]) -> list[Any]:
        results, self.results = tree_flatten(self.fun(*self.arguments.unflatten(leaves)))
        return results

    def with_aux(self, leaves: list[Any]) -> tuple[list[Any], list[Any]]:
        """Gives the leaves of the value, and those of the auxiliary data that are traced."""
        value, aux = self.fun(*self.arguments.unflatten(leaves)), None
        if self.has_aux:
            value, aux = pair(value, "with has_aux, the function", "its value and other data")
        values, self.results = tree_flatten(value)
        self.aux_leaves, self.aux = tree_flatten(aux)
        return values, [leaf for leaf in self.aux_leaves if is_traced(leaf)]

    def rebuild_aux(self, arrays: list[Any]) -> Any:
        computed = iter(arrays)
        return self.aux.unflatten(next(computed) if is_traced(x) else x for x in self.aux_leaves)


def is_traced(value: Any) -> bool:
    return getattr(value, "_traced", False) is True


def pair(result: Any, who: str, parts: str) -> Any:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ArgumentError(f"{who} must give a pair, {parts}, but it gives {result!r}")
    return result


def leaves_like(treedef: PyTreeDef, tree: Any, what: str, other: str) -> list[Any]:
    """The leaves of a tree that must nest as `treedef` says."""
    leaves, given = tree_flatten(tree)
    if given != treedef:
        raise ArgumentError(f"{what} must nest like {other}, {treedef}, but got {given}")
    return leaves


def leaf_names(treedef: PyTreeDef) -> Callable[[int], str]:
    """Gives the path of a leaf, for errors."""
    return lambda position: keystr(
        tree_leaves_with_path(treedef.unflatten(range(treedef.num_leaves)))[position][0]
    )


def fix_others(
    fun: Function, positions: Sequence[int], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Function, list[Any]]:
    """`fun` as a function of the arguments at `positions` alone, and those."""
    if any(not -len(args) <= position < len(args) for position in positions):
        raise ArgumentError(
            f"argnums is {tuple(positions)}, but the call has {len(args)} positional arguments"
        )
    if len({position % len(args) for position in positions}) != len(positions):
        raise ArgumentError(f"argnums names an argument twice: {tuple(positions)}")

    def fixed(*chosen: Any) -> Any:
        merged = list(args)
        for position, value in zip(positions, chosen, strict=True):
            merged[position] = value
        return fun(*merged, **kwargs)

    return fixed, [args[position] for position in positions]


def wraps(fun: Function) -> Callable[[Function], Function]:
    if not callable(fun):
        raise TypeError(f"a transform needs a function, but got {fun!r}")
    return functools.wraps(fun, updated=())
