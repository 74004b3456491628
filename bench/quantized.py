"""Quantized models on the CPU, beside onnxruntime on as many threads."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from cpu import DEVICE, Feeds, model_file, open_onnxruntime, open_treadle, random, text_feeds
from timing import Timing, checked_error, chosen, interleave, table

WIDTH = 4096
LAYERS = 8
"""Together, their packed weights are larger than a processor's caches."""


class Images(quantization.CalibrationDataReader):
    def __init__(self) -> None:
        self.images = iter(random.standard_normal((2, 1, 3, 224, 224), np.float32))

    def get_next(self) -> Feeds | None:
        return next(({"image": image} for image in self.images), None)


def dynamic_minilm(_: argparse.Namespace) -> Path:
    return Path(
        huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    )


def static(name: str, form: str, arguments: argparse.Namespace) -> Path:
    """The weights have 7 bits, since without VNNI onnxruntime's sums of 8 would saturate."""
    path: Path = arguments.models / f"{name}.{form}.onnx"
    if not path.exists():
        quantization.quantize_static(
            model_file(name, arguments),
            path,
            Images(),
            quantization.QuantFormat[form],
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    return path


def layers_of_bits(bits: int, level: int, arguments: argparse.Namespace) -> Path:
    """At an accuracy level of 4, a runtime may round the activations to bytes."""
    path: Path = arguments.models / f"nbits{bits}.{level}.onnx"
    sizes = f"K = {WIDTH}, N = {WIDTH}, bits = {bits}, block_size = 32, accuracy_level = {level}"
    nodes = (f"x{i + 1} = com.microsoft.MatMulNBits<{sizes}>(x{i}, w{i}, s)" for i in range(LAYERS))
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
        f"g (float[n, {WIDTH}] x0) => (float[n, {WIDTH}] x{LAYERS}) {{ {' '.join(nodes)} }}"
    )
    for i, node in enumerate(model.graph.node):
        node.input[2] = f"s{i}"
        codes = random.integers(0, 256, (WIDTH, WIDTH // 32, 4 * bits), np.uint8)
        scales = random.standard_normal((WIDTH, WIDTH // 32), np.float32) / (16 << bits)
        for name, weight in ((f"w{i}", codes), (f"s{i}", scales)):
            model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


@dataclass(frozen=True)
class Job:
    model: Callable[[argparse.Namespace], Path]
    length: int = 0
    tolerance: float = 0.1
    """One activation that rounds the other way moves all later ones."""


JOBS = {
    "minilm-dynamic-16": Job(dynamic_minilm, 16),
    "minilm-dynamic-128": Job(dynamic_minilm, 128),
    "resnet50-qdq": Job(partial(static, "resnet50", "QDQ")),
    "resnet50-qlinear": Job(partial(static, "resnet50", "QOperator")),
    "mobilenetv2-qdq": Job(partial(static, "mobilenetv2", "QDQ")),
    "4-bits-1-row": Job(partial(layers_of_bits, 4, 0), 1, 1e-4),
    "4-bits-128-rows": Job(partial(layers_of_bits, 4, 0), 128, 1e-4),
    "4-bits-level-4-1-row": Job(partial(layers_of_bits, 4, 4), 1),
    "4-bits-level-4-128-rows": Job(partial(layers_of_bits, 4, 4), 128),
}


@dataclass(frozen=True)
class Row:
    name: str
    error: float
    times: dict[str, Timing]


def measure_row(name: str, arguments: argparse.Namespace) -> Row:
    job = JOBS[name]
    path = job.model(arguments)
    ours, peer = open_treadle(path), open_onnxruntime(path)
    if "bits" in name:
        feeds: Feeds = {"x0": random.standard_normal((job.length, WIDTH), np.float32)}
    else:
        feeds = text_feeds(1, job.length) if job.length else next(Images())
    calls = {
        "treadle": partial(ours.run, None, feeds),
        "onnxruntime": partial(peer.run, None, feeds),
    }
    error = checked_error(name, calls["treadle"]()[0], calls["onnxruntime"]()[0], job.tolerance)
    return Row(name, error, interleave(calls, arguments.rounds))


@dataclass(frozen=True)
class Report:
    machine: str
    rows: list[Row]

    def __str__(self) -> str:
        lines = []
        for row in self.rows:
            ours, peer = row.times.values()
            ratio = f"{peer.median_ms / ours.median_ms:.2f}x"
            lines.append([row.name, str(ours), str(peer), ratio, f"{row.error:.0e}"])
        header = ["Model", "Treadle, ms", "onnxruntime, ms", "Ratio", "Error"]
        return f"{self.machine}\n\n{table(header, lines)}"


def measure(arguments: argparse.Namespace) -> Report:
    onnxruntime.set_default_logger_severity(3)  # The quantizer leaves unused constants behind.
    rows = []
    for name in chosen(list(JOBS), arguments.rows):
        print(f"measuring {name}", file=sys.stderr)
        rows.append(measure_row(name, arguments))
    machine = f"{DEVICE.description}, {DEVICE.cores} threads; onnxruntime {onnxruntime.__version__}"
    return Report(machine, rows)
