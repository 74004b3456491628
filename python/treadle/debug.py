"""Looks at values while a compiled function runs."""

import builtins
from collections.abc import Callable
from typing import Any

from treadle._core import flat
from treadle._flat import is_traced
from treadle.tree_util import tree_flatten


def callback(
    callback: Callable[..., Any], *args: Any, ordered: bool = False, **kwargs: Any
) -> None:
    """Calls `callback` each time that the program gets here. Such calls are always in order."""
    leaves, arguments = tree_flatten((args, kwargs))

    def call(arrays: list[Any]) -> None:
        computed = iter(arrays)
        args, kwargs = arguments.unflatten(next(computed) if is_traced(x) else x for x in leaves)
        callback(*args, **kwargs)

    repr(leaves)  # They are kept for later calls, so a symbolic size must give its value now.
    flat.debug_callback(call, [leaf for leaf in leaves if is_traced(leaf)])


def print(fmt: str, *args: Any, ordered: bool = False, **kwargs: Any) -> None:
    """Prints `fmt.format(*args, **kwargs)` each time that the program gets here."""
    callback(lambda args, kwargs: builtins.print(fmt.format(*args, **kwargs)), args, kwargs)
