"""Recurrent layers from ONNX files, beside onnxruntime on a CPU and cuDNN on a GPU.

Run it as `./dev exec python bench/cells.py [cpu|cuda]`. A GPU computes in f16.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import treadle
from timing import checked_error, interleave, table

GATES = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2], "RNN": [0]}
"""Where PyTorch's gates lie among ONNX's."""
LAYERS = [
    ("LSTM", 256, 1, 512),
    ("LSTM", 16, 1, 4096),
    ("LSTM", 40, 1, 4096),
    ("LSTM", 128, 1, 512),
    ("LSTM", 512, 1, 256),
    ("LSTM", 1024, 1, 64),
    ("LSTM", 256, 8, 256),
    ("LSTM", 256, 64, 128),
    ("LSTM", 512, 32, 64),
    ("GRU", 256, 1, 512),
    ("GRU", 100, 20, 256),
    ("RNN", 300, 3, 512),
]
"""The kind, the width of both the input and the state, the batch and the steps."""


def as_onnx(kind: str, weights: list[Any], shape: tuple[int, ...]) -> bytes:
    """`weights` are those of the input and of the state, and both biases."""
    options: dict[str, Any] = {"linear_before_reset": 1} if kind == "GRU" else {}
    node = helper.make_node(kind, ["x", *"wrb"], ["y"], hidden_size=weights[1].shape[-1], **options)
    graph = helper.make_graph(
        [node],
        kind,
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(w[None], name) for w, name in zip(weights, "wrb", strict=True)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return bytes(model.SerializeToString())


def in_onnxruntime(kind: str, *data: Any) -> Callable[[], Any]:
    *weights, x = data
    session = onnxruntime.InferenceSession(as_onnx(kind, weights, x.shape))
    return lambda: session.run(None, {"x": x})[0][:, 0]


def in_cudnn(kind: str, *data: Any) -> Callable[[], Any]:
    import torch

    from gpu import as_graph

    *weights, x = data
    layer = getattr(torch.nn, kind)(x.shape[-1], weights[1].shape[-1])
    given = [*weights[:2], *np.split(weights[2], 2)]
    for parameter, weight in zip(layer.parameters(), given, strict=True):
        gates = np.split(weight, len(GATES[kind]))
        parameter.data = torch.tensor(np.concatenate([gates[i] for i in GATES[kind]]))
    layer, steps = layer.cuda().half(), torch.tensor(x).cuda().half()
    return as_graph(lambda: layer(steps)[0])


def draw(kind: str, width: int, batch: int, steps: int) -> tuple[Any, ...]:
    random = np.random.default_rng()
    sums = len(GATES[kind]) * width
    shapes = [(sums, width), (sums, width), (2 * sums,)]
    weights = [(random.uniform(-1, 1, shape) / width**0.5).astype(np.float32) for shape in shapes]
    return *weights, random.standard_normal((steps, batch, width), np.float32)


def measure(device: str, kind: str, width: int, batch: int, steps: int) -> list[str]:
    *weights, x = draw(kind, width, batch, steps)
    on_gpu = device != "cpu"
    model = as_onnx(kind, weights, x.shape)
    session = treadle.InferenceSession(model, device, "f16" if on_gpu else "f32")
    ours = partial(session.run, None, {"x": treadle.device_put(x, device) if on_gpu else x})
    peer = (in_cudnn if on_gpu else in_onnxruntime)(kind, *weights, x)
    expected = peer().cpu() if on_gpu else peer()
    error = checked_error(kind, np.asarray(ours()[0])[:, 0], expected, 1e-2 if on_gpu else 1e-4)
    pause = 0 if on_gpu else 0.05
    times = interleave({"treadle": ours, "peer": peer}, 3, turn=0.02 + pause, pause=pause)
    ratio = times["peer"].median_ms / times["treadle"].median_ms
    sizes = map(str, (width, batch, steps))
    return [kind, *sizes, *map(str, times.values()), f"{ratio:.1f}x", f"{error:.0e}"]


if __name__ == "__main__":
    rows = [measure(sys.argv[1] if sys.argv[1:] else "cpu", *layer) for layer in LAYERS]
    header = ["Layer", "Width", "Batch", "Steps", "Treadle, ms", "Peer, ms", "Ratio", "Error"]
    print(table(header, rows))
