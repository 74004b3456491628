"""ONNX models as functions of arrays."""

import os
from collections.abc import Mapping
from typing import Any

from treadle._array import Array
from treadle._core import NodeArg, flat
from treadle._errors import ArgumentError


class ModelFunction:
    """An ONNX model, from a path or its bytes, as a function that every transform takes."""

    def __init__(self, model: str | os.PathLike[str] | bytes) -> None:
        load = flat.ModelFunction
        self._model = load.from_bytes(model) if isinstance(model, bytes) else load(os.fspath(model))
        self.inputs: list[NodeArg] = self._model.inputs()
        self.outputs: list[NodeArg] = self._model.outputs()

    def weights(self) -> dict[str, Array]:
        """A copy of the model's floating-point weights."""
        return self._model.weights()

    def save(
        self,
        path: str | os.PathLike[str],
        weights: Mapping[str, Any] | None = None,
        *,
        external_data: bool = False,
    ) -> None:
        """Writes the model as ONNX, with `weights` for those of the same names.

        Tensors that were external go to one file, `path` with ".data" added. With `external_data`,
        all large ones do.
        """
        self._model.save(os.fspath(path), dict(weights or {}), external_data)

    def __call__(self, *args: Any, weights: Mapping[str, Any] | None = None, **named: Any) -> Any:
        """Takes the inputs in order or by name. Gives the only output, or a tuple of them.

        `weights` stand in for those of the same names, so that a derivative can be taken by them.
        """
        rest = [port.name for port in self.inputs[len(args) :]]
        if {*rest} != {*named}:
            raise ArgumentError(f"the model still needs the inputs {rest}, but got {[*named]}")
        results = self._model.call([*args, *(named[name] for name in rest)], dict(weights or {}))
        return results[0] if len(results) == 1 else tuple(results)
