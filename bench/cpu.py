"""The CPU rows: f32, beside onnxruntime and OpenVINO on the same number of threads."""

import argparse
import statistics
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import openvino
from numpy.typing import NDArray

import treadle
from timing import PAUSE, Timing, checked_error, chosen, interleave, seconds, table

Feeds = dict[str, NDArray[Any]]

TOLERANCE = 1e-4
PEERS = ("onnxruntime", "openvino")
ROWS = {
    "minilm-16": ("minilm", 16),
    "minilm-128": ("minilm", 128),
    "bert-128": ("bert", 128),
    "resnet50": ("resnet50", 0),
    "mobilenetv2": ("mobilenetv2", 0),
    "efficientnet_b0": ("efficientnet_b0", 0),
    "convnext_tiny": ("convnext_tiny", 0),
}
"""Each row's model, and its number of tokens if it takes text."""

DEVICE = next(device for device in treadle.devices() if device.name == "cpu")
random = np.random.default_rng()


def model_file(name: str, arguments: argparse.Namespace) -> Path:
    folder: Path = arguments.models
    if name == "minilm":
        path = folder / "minilm.xenova.onnx"
        if path.exists():
            return path
        return Path(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    if name == "resnet50" and arguments.pretrained:
        name = "resnet50.a1_in1k"
    path = folder / f"{name}.{arguments.exporter}.onnx"
    if path.exists():
        return path
    import models  # Only exporting needs PyTorch.

    return models.export(name, 1, arguments.exporter, folder)


def open_treadle(model: Path | bytes) -> treadle.InferenceSession:
    return treadle.InferenceSession(model, device="cpu")


def open_onnxruntime(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = DEVICE.cores
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def open_openvino(path: Path, feeds: Feeds) -> openvino.InferRequest:
    """Fixes the shapes, which is OpenVINO's best."""
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(feed.shape) for name, feed in feeds.items()})
    config = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": DEVICE.cores,
    }
    return core.compile_model(model, "CPU", config).create_infer_request()


def random_feeds(session: onnxruntime.InferenceSession, batch: int, length: int) -> Feeds:
    available: Feeds = {
        "input_ids": random.integers(0, 30522, (batch, length)),
        "attention_mask": np.ones((batch, length), np.int64),
        "token_type_ids": random.integers(0, 2, (batch, length)),
    }
    if length == 0:
        available["image"] = random.standard_normal((batch, 3, 224, 224), np.float32)
    return {port.name: available[port.name] for port in session.get_inputs()}


@dataclass(frozen=True)
class Row:
    name: str
    error: float
    times: dict[str, Timing]
    first_result_s: dict[str, float]
    arena_over_live: float

    def ratio(self, peer: str) -> float:
        return self.times[peer].median_ms / self.times["treadle"].median_ms


def measure_row(name: str, path: Path, length: int, rounds: int) -> Row:
    start = time.perf_counter()
    peer = open_onnxruntime(path)
    feeds = random_feeds(peer, 1, length)
    expected = peer.run(None, feeds)[0]
    first = {"onnxruntime": time.perf_counter() - start}
    time.sleep(PAUSE)
    start = time.perf_counter()
    ours = open_treadle(path)
    actual = ours.run(None, feeds)[0]
    first["treadle"] = time.perf_counter() - start
    error = checked_error(name, actual, expected, TOLERANCE)

    request = open_openvino(path, feeds)
    checked_error(f"OpenVINO's {name}", request.infer(feeds)[0], expected, 10 * TOLERANCE)
    calls = {
        "treadle": partial(ours.run, None, feeds),
        "onnxruntime": partial(peer.run, None, feeds),
        "openvino": partial(request.infer, feeds, share_inputs=True),
    }
    plan = ours.plan()
    times = interleave(calls, rounds)
    return Row(name, error, times, first, plan.arena_bytes / plan.most_alive_bytes)


@dataclass(frozen=True)
class Requests:
    """400 MiniLM requests of random batch (1-4) and length (3-140)."""

    total_s: dict[str, float]
    """With opening the model, from an empty cache."""
    p99_ms: dict[str, float]
    """After `prepare`, for which onnxruntime gets one request of the largest size."""


def measure_requests(path: Path) -> Requests:
    peer = open_onnxruntime(path)
    shapes = np.random.default_rng(0).integers((1, 3), (4, 140), (400, 2), endpoint=True)
    requests = [random_feeds(peer, batch, length) for batch, length in shapes]
    result = Requests({}, {})
    for name, open_session in (("treadle", open_treadle), ("onnxruntime", open_onnxruntime)):
        time.sleep(PAUSE)
        start = time.perf_counter()
        session = open_session(path)
        for feeds in requests:
            session.run(None, feeds)
        result.total_s[name] = time.perf_counter() - start
        del session

    ours = open_treadle(path)
    ours.prepare({"batch_size": (1, 4), "sequence_length": (3, 140)})
    peer.run(None, random_feeds(peer, 4, 140))
    for name, session in (("treadle", ours), ("onnxruntime", peer)):
        time.sleep(PAUSE)
        times = [seconds(partial(session.run, None, feeds)) for feeds in requests]
        result.p99_ms[name] = float(np.percentile(times, 99)) * 1e3
    for feeds in requests[::40]:
        checked_error("a request", ours.run(None, feeds)[0], peer.run(None, feeds)[0], TOLERANCE)
    return result


@dataclass(frozen=True)
class Matmul:
    """1024³ in f32, in GFLOP/s."""

    by_weight: float
    by_input: float
    peak: float


def measure_matmul(rounds: int) -> Matmul:
    size = 1024
    a, b = random.standard_normal((2, size, size), np.float32)
    matrix = f"float[{size}, {size}]"
    text = '<ir_version: 8, opset_import: ["" : 17]> g ({}) => ({} c) {{ c = MatMul(a, b) }}'
    by_input = onnx.parser.parse_model(text.format(f"{matrix} a, {matrix} b", matrix))
    by_weight = onnx.parser.parse_model(text.format(f"{matrix} a", matrix))
    by_weight.graph.initializer.append(onnx.numpy_helper.from_array(b, "b"))
    calls = {
        "weight": partial(open_treadle(by_weight.SerializeToString()).run, None, {"a": a}),
        "input": partial(open_treadle(by_input.SerializeToString()).run, None, {"a": a, "b": b}),
    }
    expected = a @ b
    for name, call in calls.items():
        checked_error(f"the matmul by {name}", call()[0], expected, TOLERANCE)
    rates = {name: 2e-6 * size**3 / t.median_ms for name, t in interleave(calls, rounds).items()}
    return Matmul(rates["weight"], rates["input"], treadle.measure_device("cpu").flops / 1e9)


@dataclass(frozen=True)
class Report:
    machine: str
    rows: list[Row]
    requests: Requests | None
    matmul: Matmul | None

    def model_table(self) -> str:
        header = ["Model", "Treadle, ms", "onnxruntime, ms", "Ratio", "OpenVINO, ms", "Ratio"]
        header += ["Error", "First result, s (onnxruntime)", "Arena / live"]
        lines = []
        for row in self.rows:
            line = [row.name, str(row.times["treadle"])]
            for peer in PEERS:
                line += [str(row.times[peer]), f"{row.ratio(peer):.2f}x"]
            first = "{treadle:.2f} ({onnxruntime:.2f})".format_map(row.first_result_s)
            lines.append([*line, f"{row.error:.0e}", first, f"{row.arena_over_live:.3f}"])
        means = [statistics.geometric_mean(row.ratio(peer) for row in self.rows) for peer in PEERS]
        lines.append(["Geometric mean", "", "", f"{means[0]:.2f}x", "", f"{means[1]:.2f}x"])
        lines[-1] += [""] * 3
        return table(header, lines)

    def __str__(self) -> str:
        parts = [self.machine]
        if self.rows:
            parts.append(self.model_table())
        if self.requests:
            header = ["400 MiniLM requests", "All, from an empty cache, s", "p99, prepared, ms"]
            lines = [
                [name, f"{total:.2f}", f"{self.requests.p99_ms[name]:.1f}"]
                for name, total in self.requests.total_s.items()
            ]
            parts.append(table(header, lines))
        if self.matmul:
            header = ["1024³ matmul", "GFLOP/s", f"Of the peak, {self.matmul.peak:.0f}"]
            rates = {"by a weight": self.matmul.by_weight, "by an input": self.matmul.by_input}
            lines = [[k, f"{v:.0f}", f"{v / self.matmul.peak:.0%}"] for k, v in rates.items()]
            parts.append(table(header, lines))
        return "\n\n".join(parts)


def measure(arguments: argparse.Namespace) -> Report:
    rows, requests, matmul = [], None, None
    # The requests come first, while no kernel is in any cache.
    for name in chosen(["requests", *ROWS, "matmul"], arguments.rows):
        print(f"measuring {name}", file=sys.stderr)
        if name == "requests":
            requests = measure_requests(model_file("minilm", arguments))
        elif name == "matmul":
            matmul = measure_matmul(arguments.rounds)
        else:
            model, length = ROWS[name]
            rows.append(measure_row(name, model_file(model, arguments), length, arguments.rounds))
    versions = f"onnxruntime {onnxruntime.__version__}, OpenVINO {openvino.__version__}"
    machine = f"{DEVICE.description}, {DEVICE.cores} threads; {versions}"
    return Report(machine, rows, requests, matmul)
