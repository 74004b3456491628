"""ONNX operators that Python functions compute."""

import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from treadle._errors import ArgumentError

_Arrays = list[NDArray[Any]]


@dataclass(frozen=True)
class HostOperator:
    """A function that a session calls on the host, whatever its device.

    `function` takes copies of the node's inputs and, by name, its attributes. It returns an array,
    or a tuple with one for each output.

    `outputs` takes a `(dtype, shape)` for each input, and the attributes, and returns a list with
    such a pair for each output. Without it, every output is like the first input.

    With `in_place`, nothing is copied: `function` takes views of the inputs and then of the
    outputs, which it fills. It must not keep any of them.
    """

    function: Callable[..., Any]
    outputs: Callable[..., Iterable[tuple[DTypeLike, Sequence[int]]]] | None = None
    in_place: bool = False

    def _infer(
        self, inputs: list[tuple[np.dtype[Any], list[int]]], attributes: dict[str, Any]
    ) -> list[tuple[NDArray[Any], list[int]]]:
        assert self.outputs is not None
        types = self.outputs(*((dtype, tuple(shape)) for dtype, shape in inputs), **attributes)
        return [(np.empty(0, dtype), [operator.index(n) for n in shape]) for dtype, shape in types]

    def _call(self, inputs: _Arrays, outputs: _Arrays, attributes: dict[str, Any]) -> None:
        if self.in_place:
            self._lend(inputs, outputs, attributes)
            return
        returned = self.function(*(x.copy() for x in inputs), **attributes)
        results = returned if isinstance(returned, tuple | list) else (returned,)
        if len(results) != len(outputs):
            raise ArgumentError(
                f"{self._name()} returned {len(results)} arrays, not {len(outputs)}"
            )
        for output, result in zip(outputs, map(np.asarray, results), strict=True):
            if (result.dtype, result.shape) != (output.dtype, output.shape):
                raise ArgumentError(
                    f"{self._name()} returned {result.dtype}{list(result.shape)} for an output of "
                    f"{output.dtype}{list(output.shape)}. Convert it, or declare `outputs`"
                )
            output[...] = result

    def _lend(self, inputs: _Arrays, outputs: _Arrays, attributes: dict[str, Any]) -> None:
        for view in inputs:
            view.flags.writeable = False
        references = list(map(sys.getrefcount, inputs + outputs))
        self.function(*inputs, *outputs, **attributes)
        if list(map(sys.getrefcount, inputs + outputs)) != references:
            raise ArgumentError(f"{self._name()} kept a view that is no longer valid. Keep a copy")

    def _name(self) -> str:
        return f"host operator {getattr(self.function, '__name__', self.function)}"


def adapt(
    operators: Mapping[str, HostOperator | Callable[..., Any]],
) -> list[tuple[str, str, HostOperator]]:
    """The domain, name and operator of each entry, whose key is "domain.Name" or "Name"."""
    adapted = []
    for key, given in dict(operators).items():
        host = given if isinstance(given, HostOperator) else HostOperator(given)
        if not isinstance(key, str) or not callable(host.function):
            raise ArgumentError(f"host_operators maps names to functions, not {key!r} to {given!r}")
        domain, _, name = key.rpartition(".")
        adapted.append((domain, name, host))
    return adapted
