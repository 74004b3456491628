"""The CPU rows: f32, beside onnxruntime and OpenVINO on the same number of threads."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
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
import zoo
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
    batch = zoo.MODELS[name].batch
    path = folder / zoo.file_name(name, batch, arguments.exporter)
    if path.exists():
        return path
    import models  # Only exporting needs PyTorch.

    return models.export(name, batch, arguments.exporter, folder)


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


def text_feeds(batch: int, length: int) -> Feeds:
    return {
        "input_ids": random.integers(0, 30522, (batch, length)),
        "attention_mask": np.ones((batch, length), np.int64),
        "token_type_ids": random.integers(0, 2, (batch, length)),
    }


def time_natively(path: Path, feeds: Feeds) -> float:
    """The ms that `treadle bench` finds for `Session::run` in C++."""
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, allow_pickle=False, **feeds)
        command = [
            "treadle",
            "bench",
            str(path),
            "-i",
            file.name,
            "--seconds",
            "0.5",
            "--json",
            "-q",
        ]
        done = subprocess.run([*command, "-d", "cpu"], check=True, capture_output=True)
    return float(json.loads(done.stdout)["median_ms"])


@dataclass(frozen=True)
class Row:
    name: str
    error: float
    times: dict[str, Timing]
    native_ms: float
    floor_ms: float

    def ratio(self, peer: str) -> float:
        return self.times[peer].median_ms / self.times["treadle"].median_ms


def workload(name: str, arguments: argparse.Namespace) -> tuple[Path, Feeds]:
    """A row's file, and fresh random input for it."""
    model, length = ROWS.get(name, (name, 0))
    path = model_file(model, arguments)
    feeds = text_feeds(1, length) if length else zoo.MODELS[model].feeds(zoo.MODELS[model].batch)
    if model != "minilm":
        feeds.pop("token_type_ids", None)
    return path, feeds


def measure_row(name: str, arguments: argparse.Namespace, rates: treadle.DeviceRates) -> Row:
    path, feeds = workload(name, arguments)
    peer = open_onnxruntime(path)
    expected = peer.run(None, feeds)[0]
    request = open_openvino(path, feeds)
    apart = checked_error(f"OpenVINO's {name}", request.infer(feeds)[0], expected, 10 * TOLERANCE)
    ours = open_treadle(path)
    # Some networks with random weights magnify rounding until the peers are that far apart.
    error = checked_error(name, ours.run(None, feeds)[0], expected, max(TOLERANCE, 2 * apart))
    calls = {
        "treadle": partial(ours.run, None, feeds),
        "onnxruntime": partial(peer.run, None, feeds),
        "openvino": partial(request.infer, feeds, share_inputs=True),
    }
    if "avx512_bf16" in Path("/proc/cpuinfo").read_text():
        narrow = treadle.InferenceSession(path, "cpu", "bf16")
        calls["bf16"] = partial(narrow.run, None, feeds)
    times = interleave(calls, arguments.rounds)
    floor = sum(max(s.flops / rates.flops, s.bytes / rates.bytes) for s in ours.plan().steps)
    return Row(name, error, times, time_natively(path, feeds), floor * 1e3)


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
    requests = [text_feeds(batch, length) for batch, length in shapes]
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
    peer.run(None, text_feeds(4, 140))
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


def measure_matmul(rounds: int, peak: float) -> Matmul:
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
    return Matmul(rates["weight"], rates["input"], peak / 1e9)


@dataclass(frozen=True)
class Report:
    machine: str
    rows: list[Row]
    requests: Requests | None
    matmul: Matmul | None

    def ratios(self) -> dict[str, dict[str, float]]:
        return {peer: {row.name: row.ratio(peer) for row in self.rows} for peer in PEERS}

    def model_table(self) -> str:
        header = ["Model", "Treadle, ms", "onnxruntime, ms", "Ratio", "OpenVINO, ms", "Ratio"]
        header += ["From C++, ms", "Floor, ms", "Error", "In bf16, ms"]
        lines = []
        for row in self.rows:
            line = [row.name, str(row.times["treadle"])]
            for peer in PEERS:
                line += [str(row.times[peer]), f"{row.ratio(peer):.2f}x"]
            line += [f"{row.native_ms:.3f}", f"{row.floor_ms:.3f}", f"{row.error:.0e}"]
            lines.append([*line, str(row.times.get("bf16", ""))])
        means = [statistics.geometric_mean(each.values()) for each in self.ratios().values()]
        lines.append(["Geometric mean", "", "", f"{means[0]:.2f}x", "", f"{means[1]:.2f}x"])
        lines[-1] += [""] * 4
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
    rates = treadle.measure_device("cpu")
    # The requests come first, while no kernel of theirs is in any cache.
    names = [*zoo.LISTS.get(arguments.suite, ["requests", *ROWS, "matmul"])]
    for name in chosen(names, arguments.rows):
        print(f"measuring {name}", file=sys.stderr)
        if name == "requests":
            requests = measure_requests(model_file("minilm", arguments))
        elif name == "matmul":
            matmul = measure_matmul(arguments.rounds, rates.flops)
        else:
            rows.append(measure_row(name, arguments, rates))
    versions = (
        f"onnxruntime {onnxruntime.__version__}, OpenVINO {openvino.__version__.split('-')[0]}"
    )
    machine = f"{DEVICE.description}, {DEVICE.cores} threads; {versions}"
    return Report(machine, rows, requests, matmul)
