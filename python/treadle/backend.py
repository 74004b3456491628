"""Treadle as a back end of `onnx.backend`, which needs the onnx package."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from treadle import DeviceError, InferenceSession, UnsupportedError, resolve_device

Model = onnx.ModelProto | InferenceSession | bytes | str | os.PathLike[str]


class TreadleRep(BackendRep):
    """A prepared model."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._inputs = [port.name for port in session.get_inputs()]
        self._results: Any = namedtupledict("Outputs", [p.name for p in session.get_outputs()])

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Takes inputs by name, in the model's order, or one alone. Results go by either too."""
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(given) != len(self._inputs):
                raise ValueError(f"the model takes the inputs {self._inputs}, but got {len(given)}")
            inputs = dict(zip(self._inputs, given, strict=True))
        results: tuple[Any, ...] = self._results(*self.session.run(None, inputs))
        return results


class TreadleBackend(Backend):
    """A device is "CPU", "CUDA" or "CUDA:1" as in ONNX, or any of Treadle's."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            resolve_device(device.lower())
        except (DeviceError, ValueError):
            return False
        return True

    @classmethod
    def is_compatible(cls, model: Model, device: str = "CPU", **options: Any) -> bool:
        try:
            cls.prepare(model, device, **options)
        except (DeviceError, UnsupportedError):
            return False
        return True

    @classmethod
    def prepare(cls, model: Model, device: str = "CPU", **options: Any) -> TreadleRep:
        """Of the options, `precision` counts. Others, such as a test's tolerances, are ignored."""
        if isinstance(model, InferenceSession):
            return TreadleRep(model)
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return TreadleRep(
            InferenceSession(source, device=device.lower(), precision=options.get("precision"))
        )

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[Any, tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, in the newest opset unless `opset_version` is given."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        feeds = {name: np.asarray(value) for name, value in inputs.items()}
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        version = options.get("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        # A session can be asked for any value, so the node's need no declared types.
        anything = helper.make_node("Constant", [], [" "], value_int=0)
        output = helper.make_tensor_value_info(" ", onnx.TensorProto.INT64, [])
        opsets = {"": onnx.defs.onnx_opset_version(), node.domain: version}
        model = helper.make_model(
            helper.make_graph([node, anything], node.op_type, ports, [output]),
            opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()],
        )
        names = list(filter(None, node.output))
        results = cls.prepare(model, device, **options).session.run(names, feeds)
        return namedtupledict("Outputs", names)(*results)


is_compatible = TreadleBackend.is_compatible
prepare = TreadleBackend.prepare
run = run_model = TreadleBackend.run_model
run_node = TreadleBackend.run_node
supports_device = TreadleBackend.supports_device
