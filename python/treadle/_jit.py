"""Compiled functions."""

import functools
import inspect
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from treadle import _core
from treadle._devices import Device, device_name
from treadle._errors import ArgumentError
from treadle._transforms import ShapeDtypeStruct
from treadle.tree_util import tree_map

type Positions = int | Sequence[int] | None
type Names = str | Iterable[str] | None


def parameters(fun: Any, positions: Positions, names: Names) -> tuple[list[int], tuple[str, ...]]:
    """Some of a function's parameters, both by position and by name."""
    numbers = [positions] if isinstance(positions, int) else list(positions or ())
    words = (names,) if isinstance(names, str) else tuple(names or ())
    if not numbers and not words:
        return numbers, words
    try:
        declared = list(inspect.signature(fun).parameters.values())
    except (TypeError, ValueError):  # A built-in function may have no signature.
        return numbers, words
    kinds = {parameter.kind for parameter in declared}
    positional = [p.name for p in declared if p.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD]
    valid = range(-len(positional), len(positional))
    unknown: list[Any] = []
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        unknown += [number for number in numbers if number not in valid]
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        unknown += [word for word in words if all(word != p.name for p in declared)]
    if unknown:
        raise ArgumentError(f"{fun} has no parameter {unknown[0]!r}: its own are {positional}")
    return (
        numbers + [positional.index(word) for word in words if word in positional],
        words + tuple(positional[number] for number in numbers if 0 <= number < len(positional)),
    )


def _stand_in(leaf: Any) -> Any:
    return np.zeros(leaf.shape, leaf.dtype) if isinstance(leaf, ShapeDtypeStruct) else leaf


class Jitted(_core.Dispatcher):
    """A function that is compiled for the types of its arguments when it first meets them."""

    __wrapped__: Callable[..., Any]

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"

    def inspect(self, *args: Any, **kwargs: Any) -> str:
        """The kernels and the arena of a call with these arguments, and the form of each loop."""
        return _core.describe_plan(self.plan(*args, **kwargs))

    def lower(self, *args: Any, **kwargs: Any) -> Any:
        """`lower(...).compile()` compiles ahead of the first call, and gives this function."""

        def compile_now() -> Jitted:
            arrays, named = tree_map(_stand_in, (args, kwargs))
            self.plan(*arrays, **named)
            return self

        return types.SimpleNamespace(compile=compile_now)


def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: Positions = None,
    static_argnames: Names = None,
    donate_argnums: Positions = None,
    donate_argnames: Names = None,
    device: Device | None = None,
    backend: str | None = None,
    precision: str = "f32",
    symbolic: bool = True,
    tune: bool = False,
    keep_unused: bool = False,
    inline: bool = False,
) -> Any:
    """Compiles a function of arrays and trees of them. With no function, it gives a decorator.

    Static arguments are passed as they are, and each value gets code of its own. The results may
    take the memory of donated arguments, which a call deletes. Once a size has varied, one more
    program serves all its values, unless `symbolic` is off. `precision` and `tune` are as for a
    session. `keep_unused` and `inline` have no effect.
    """

    def decorate(fun: Callable[..., Any]) -> Jitted:
        if not callable(fun):
            raise TypeError(f"jit needs a function, but got {fun!r}")
        static = parameters(fun, static_argnums, static_argnames)
        donated = parameters(fun, donate_argnums, donate_argnames)
        if both := {*static[0], *static[1]} & {*donated[0], *donated[1]}:
            raise ArgumentError(f"an argument cannot be both static and donated: {both}")
        place = device_name(device or backend)
        jitted = Jitted(*static, *donated, place, precision, symbolic, tune)
        return functools.update_wrapper(jitted, fun, updated=())  # type: ignore[return-value]

    return decorate if fun is None else decorate(fun)
