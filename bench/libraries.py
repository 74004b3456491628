"""Single products and convolutions on a GPU: generated kernels beside cuBLAS and cuDNN.

The compiler's choice of a library rests on these figures. Run it as `./dev exec python
bench/libraries.py`, with a build of PyTorch that has CUDA.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import torch
from onnx import helper

import treadle
from gpu import as_graph
from timing import checked_error, interleave, table

TYPES = {"f16": torch.float16, "f32": torch.float32, "f64": torch.float64}
TOLERANCES = {"f16": 5e-3, "f32": 1e-4, "f64": 1e-12}
PRODUCTS = [
    (1, 4096, 4096, 4096),
    (1, 2048, 2048, 2048),
    (1, 1024, 1024, 1024),
    (1, 512, 512, 512),
    (1, 256, 256, 256),
    (1, 1001, 1003, 1005),
    (1, 8192, 768, 3072),
    (1, 8192, 3072, 768),
    (1, 8192, 1024, 256),
    (1, 16384, 1024, 64),
    (1, 32768, 64, 512),
    (1, 128, 3072, 768),
    (1, 16, 4096, 4096),
    (1, 256, 256, 32768),
    (32, 512, 512, 512),
]
"""Batch, rows, columns and depth."""
CONVOLUTIONS = [
    (64, 224, 3, 64, 7, 2),
    (64, 56, 64, 64, 3, 1),
    (64, 28, 128, 128, 3, 1),
    (64, 14, 256, 256, 3, 1),
    (64, 7, 512, 512, 3, 1),
    (64, 28, 256, 256, 3, 2),
    (64, 56, 64, 256, 1, 1),
    (64, 14, 1024, 256, 1, 1),
    (1, 56, 64, 64, 3, 1),
    (1, 14, 256, 256, 3, 1),
    (1, 256, 128, 128, 3, 1),
]
"""Batch, side, input channels, output channels, filter side and stride."""


@dataclass(frozen=True)
class Work:
    name: str
    dtype: str
    flops: int
    nodes: list[onnx.NodeProto]
    feeds: dict[str, torch.Tensor]
    weights: dict[str, torch.Tensor]
    peers: list[Callable[[], torch.Tensor]]
    """Ways to ask the library, of which the fastest counts."""

    def open(self, libraries: bool) -> treadle.InferenceSession:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(f"float{self.dtype[1:]}"))
        graph = helper.make_graph(
            self.nodes,
            "work",
            [helper.make_tensor_value_info(k, element, v.shape) for k, v in self.feeds.items()],
            [helper.make_tensor_value_info("y", element, None)],
            [onnx.numpy_helper.from_array(v.cpu().numpy(), k) for k, v in self.weights.items()],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
        session = treadle.InferenceSession(model.SerializeToString(), "cuda", libraries=libraries)
        session.prepare({})
        return session


def product(dtype: str, batch: int, rows: int, columns: int, depth: int) -> Work:
    a = torch.randn(batch, rows, depth, dtype=TYPES[dtype], device="cuda")
    b = torch.randn(batch, depth, columns, dtype=TYPES[dtype], device="cuda")
    name, flops = f"{batch} of {rows}x{columns}x{depth}", 2 * batch * rows * columns * depth
    nodes = [helper.make_node("MatMul", ["a", "b"], ["y"])]
    peer = partial(torch.matmul, a.squeeze(0), b.squeeze(0))
    return Work(name, dtype, flops, nodes, {"a": a, "b": b}, {}, [peer])


def convolution(
    dtype: str, batch: int, side: int, inputs: int, outputs: int, taps: int, stride: int
) -> Work:
    """Treadle's images are channels-last, as they are inside a model. cuDNN gets both layouts."""
    x = torch.randn(batch, side, side, inputs, dtype=TYPES[dtype], device="cuda")
    w = torch.randn(outputs, inputs, taps, taps, dtype=TYPES[dtype], device="cuda")
    nodes = [
        helper.make_node("Transpose", ["x"], ["image"], perm=[0, 3, 1, 2]),
        helper.make_node("Conv", ["image", "w"], ["z"], strides=[stride] * 2, pads=[taps // 2] * 4),
        helper.make_node("Transpose", ["z"], ["y"], perm=[0, 2, 3, 1]),
    ]

    def peer(layout: torch.memory_format) -> Callable[[], torch.Tensor]:
        image, filters = (t.contiguous(memory_format=layout) for t in (x.permute(0, 3, 1, 2), w))
        return lambda: torch.conv2d(image, filters, None, stride, taps // 2).permute(0, 2, 3, 1)

    name = f"{taps}x{taps}/{stride} of {batch}x{side}x{side}, {inputs} to {outputs}"
    flops = 2 * batch * (side // stride) ** 2 * w.numel()
    peers = [peer(torch.channels_last), peer(torch.contiguous_format)]
    return Work(name, dtype, flops, nodes, {"x": x}, {"w": w}, peers)


def all_work() -> Iterator[Work]:
    for dtype in TYPES:
        yield from (product(dtype, *sizes) for sizes in PRODUCTS)
    for dtype in TYPES:
        yield from (convolution(dtype, *sizes) for sizes in CONVOLUTIONS)


def measure(work: Work, sessions: list[treadle.InferenceSession]) -> list[str]:
    calls: dict[str, Callable[[], object]] = {}
    expected = work.peers[0]()
    for name, session in zip(("generated", "default"), sessions, strict=True):
        calls[name] = partial(session.run, None, work.feeds)
        actual = torch.from_dlpack(session.run(None, work.feeds)[0])
        error = (actual.reshape(expected.shape) - expected).abs().max() / expected.abs().max()
        checked_error(f"{work.name}, {name}", 1 + float(error), 1, TOLERANCES[work.dtype])
    calls |= {f"peer {number}": as_graph(peer) for number, peer in enumerate(work.peers)}
    times = [t.median_ms * 1e3 for t in interleave(calls, 2, turn=0.004, pause=0).values()]
    figures = [times[0], times[1], min(times[2:])]
    rates = (f"{time:.0f} ({work.flops / time / 1e6:.0f})" for time in figures)
    return [work.dtype, work.name, *rates, f"{figures[2] / figures[1]:.2f}x"]


def main() -> None:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    work = list(all_work())
    with ThreadPoolExecutor() as pool:
        sessions = pool.map(lambda each: [each.open(False), each.open(True)], work)
    rows = list(map(measure, work, sessions))
    print(table(["Type", "Work", "Generated, µs (TFLOP/s)", "Default", "Library", "Ratio"], rows))


if __name__ == "__main__":
    main()
