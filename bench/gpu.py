"""The CUDA rows: f16, beside PyTorch replayed as a CUDA graph, with tensors kept on the GPU."""

import argparse
import copy
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray

import models
import treadle
import zoo
from timing import Timing, checked_error, chosen, interleave, table
from turns import describe, in_turns

TOLERANCES = {"f16": 1e-2, "f32": 1e-4}
PEERS = ("eager", "compiled")
ROWS = {
    "minilm-1": ("minilm", 1),
    "bert-1": ("bert", 1),
    "resnet50-1": ("resnet50", 1),
    "mobilenetv2-1": ("mobilenetv2", 1),
    "efficientnet_b0-1": ("efficientnet_b0", 1),
    "convnext_tiny-1": ("convnext_tiny", 1),
    "bert-64": ("bert", 64),
    "resnet50-64": ("resnet50", 64),
}
"""Each row's model and batch size. Text has 128 tokens."""

CHECKED_SAMPLES = 2
"""How many samples, from the end of a batch, onnxruntime computes."""


class PlainEncoder(torch.nn.Module):
    """A BERT encoder written out, with one projection and no mask, which is PyTorch's best."""

    def __init__(self, bert: torch.nn.Module) -> None:
        super().__init__()
        self.heads = bert.config.num_attention_heads
        self.embeddings = bert.embeddings
        self.layers = bert.encoder.layer
        for layer in self.layers:
            parts = (
                layer.attention.self.query,
                layer.attention.self.key,
                layer.attention.self.value,
            )
            layer.qkv = torch.nn.Linear(parts[0].in_features, 3 * parts[0].out_features)
            layer.qkv.weight.data = torch.cat([part.weight for part in parts])
            layer.qkv.bias.data = torch.cat([part.bias for part in parts])

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        batch, length = input_ids.shape
        tables = self.embeddings
        x: torch.Tensor = tables.word_embeddings(input_ids) + tables.token_type_embeddings.weight[0]
        x = tables.LayerNorm(x + tables.position_embeddings.weight[:length])
        for layer in self.layers:
            q, k, v = layer.qkv(x).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
            mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v)
            output = layer.attention.output
            x = output.LayerNorm(x + output.dense(mixed.transpose(1, 2).flatten(2)))
            wide = torch.nn.functional.gelu(layer.intermediate.dense(x))
            x = layer.output.LayerNorm(x + layer.output.dense(wide))
        return x


def build_peer(
    name: str, tensors: dict[str, torch.Tensor], dtype: torch.dtype
) -> tuple[torch.nn.Module, list[torch.Tensor]]:
    """A model and its inputs, channels-last, and without the masks: those hide nothing."""
    model = models.build(name)
    tensors = {key: x for key, x in tensors.items() if not key.endswith("_mask")}
    if zoo.MODELS[name].name == "BertModel":
        model = PlainEncoder(model.model)
    elif getattr(model, "keywords", None):
        model.keywords = list(tensors)

    def laid_out(x: torch.Tensor) -> torch.Tensor:
        x = x.to(dtype) if x.is_floating_point() else x
        return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x

    for parameter in model.cuda().to(dtype).parameters():
        parameter.data = laid_out(parameter.data)
    return model, [laid_out(x.cuda()) for x in tensors.values()]


def frozen(model: torch.nn.Module) -> Callable[..., torch.Tensor]:
    return torch.compile(copy.deepcopy(model), dynamic=False, options={"freezing": True})


def as_graph(function: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    """A call that replays `function` and waits for its result."""
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            function()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        result = function()
    stream = torch.cuda.current_stream()

    def replay(_keep_alive: object = function) -> torch.Tensor:
        graph.replay()
        stream.synchronize()
        return result

    return replay


@dataclass(frozen=True)
class Case:
    """An exported model, an input, and onnxruntime's result for its last samples."""

    path: Path
    tensors: dict[str, torch.Tensor]
    on_host: dict[str, NDArray[Any]]
    expected: NDArray[Any]

    def error(self, what: str, actual: Any, limit: float) -> float:
        return checked_error(what, np.asarray(actual)[-len(self.expected) :], self.expected, limit)


def make_case(model: str, batch: int, arguments: argparse.Namespace) -> Case:
    path = models.export(model, batch, arguments.exporter, arguments.models)
    tensors = models.feeds(model, batch)
    on_host = {key: tensor.numpy() for key, tensor in tensors.items()}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    oracle = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    last = {key: array[-CHECKED_SAMPLES:] for key, array in on_host.items()}
    return Case(path, tensors, on_host, oracle.run(None, last)[0])


@dataclass
class Row:
    errors: dict[str, float] = field(default_factory=dict)
    times: dict[str, Timing] = field(default_factory=dict)
    first_result_s: dict[str, float] = field(default_factory=dict)
    kernels: int = 0
    failures: dict[str, str] = field(default_factory=dict)

    def ratio(self, peer: str) -> float:
        return self.times[peer].median_ms / self.times["f16"].median_ms


class Contest:
    """A row's runtimes. One that fails is noted, and the others go on."""

    def __init__(self, model: str, batch: int, arguments: argparse.Namespace) -> None:
        self.case = make_case(model, batch, arguments)
        self.rounds = arguments.rounds
        self.row = Row()
        self.calls: dict[str, Callable[[], object]] = {}
        torch.backends.cudnn.benchmark = True
        peer, inputs = build_peer(model, self.case.tensors, torch.float16)
        self.attempt("eager", self.add_peer, partial(peer, *inputs))
        if arguments.compile:
            self.attempt("compiled", self.add_peer, partial(frozen(peer), *inputs))

    def attempt(self, name: str, add: Callable[..., None], *more: object) -> None:
        try:
            add(name, *more)
        except (Exception, SystemExit) as error:
            self.row.failures[name] = describe(error)

    def add_peer(self, name: str, function: Callable[[], torch.Tensor]) -> None:
        start = time.perf_counter()
        with torch.no_grad():
            actual = function().cpu()
        self.row.first_result_s[name] = time.perf_counter() - start
        self.row.errors[name] = self.case.error("the result", actual, 0.25)
        self.calls[name] = as_graph(function)

    def add_session(self, precision: str) -> None:
        on_gpu = {key: tensor.cuda() for key, tensor in self.case.tensors.items()}
        start = time.perf_counter()
        session = treadle.InferenceSession(self.case.path, "cuda", precision)
        actual = np.asarray(session.run(None, on_gpu)[0])
        self.row.first_result_s[precision] = time.perf_counter() - start
        # Some networks with random weights magnify rounding so much that no runtime keeps the
        # tolerance. Such a row fails, but is timed if PyTorch is about as far off.
        tolerance = TOLERANCES[precision]
        excused = 2 * self.row.errors.get("eager", 0) if precision == "f16" else 0
        error = self.case.error("the result", actual, max(tolerance, excused))
        self.row.errors[precision] = error
        if error > tolerance:
            self.row.failures[precision] = f"an error of {error:.1e}, above {tolerance:.0e}"
        self.calls[precision] = partial(session.run, None, on_gpu)
        if precision == "f16":
            self.calls["from host"] = partial(session.run, None, self.case.on_host)
            self.row.kernels = len(session.plan().steps)

    def __call__(self) -> Row:
        for precision in TOLERANCES:
            self.attempt(precision, self.add_session)
        self.row.times = interleave(self.calls, self.rounds, turn=0.05, pause=0)
        return self.row


def measure_matmul(rounds: int) -> dict[str, float]:
    """TFLOP/s at 4096³ in f16."""
    size = 4096
    a, b = torch.randn(2, size, size, dtype=torch.float16, device="cuda")
    matrix = f"float16[{size}, {size}]"
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    model = onnx.parser.parse_model(
        f"{header} g ({matrix} a, {matrix} b) => ({matrix} c) {{ c = MatMul(a, b) }}"
    )
    ours = partial(treadle.InferenceSession(model.SerializeToString(), "cuda").run, None)
    expected = (a.float() @ b.float()).cpu()
    checked_error("the matmul", ours({"a": a, "b": b})[0], expected, 1e-3)
    torch.backends.cuda.preferred_blas_library("cublaslt")
    calls: dict[str, Callable[[], object]] = {
        "treadle": partial(ours, {"a": a, "b": b}),
        "cuBLASLt": as_graph(lambda: a @ b),
    }
    times = interleave(calls, rounds, turn=0.05)
    return {name: 2e-9 * size**3 / timing.median_ms for name, timing in times.items()}


def cells(values: Mapping[str, object], keys: Iterable[str], form: str = "") -> list[str]:
    return [format(values[key], form) if key in values else "" for key in keys]


@dataclass(frozen=True)
class Report:
    machine: str
    rows: dict[str, Row]
    matmul_tflops: dict[str, float]

    def beside(self, peer: str) -> dict[str, float]:
        timed = {name: row for name, row in self.rows.items() if {"f16", peer} <= set(row.times)}
        return {name: row.ratio(peer) for name, row in timed.items()}

    def ratios(self) -> dict[str, dict[str, float]]:
        return {f"PyTorch, {peer}": self.beside(peer) for peer in filter(self.beside, PEERS)}

    def time_table(self) -> str:
        header = ["Model-batch", "Treadle, ms"]
        lines = [[name, *cells(row.times, ["f16"])] for name, row in self.rows.items()]
        means = ["Geometric mean", ""]
        for peer in filter(self.beside, PEERS):
            ratios = {name: f"{ratio:.2f}x" for name, ratio in self.beside(peer).items()}
            header += [f"{peer.capitalize()} + graph, ms", "Ratio"]
            for line, (name, row) in zip(lines, self.rows.items(), strict=True):
                line += cells(row.times, [peer]) + cells(ratios, [name])
            mean = statistics.geometric_mean(self.beside(peer).values())
            means += [f"{len(ratios)} of {len(self.rows)} rows", f"{mean:.2f}x"]
        return table(header, [*lines, means])

    def detail_table(self) -> str:
        header = ["Model-batch", "From and to the host, ms", "In f32, ms", "Kernels"]
        header += ["First result, s", "Compiled, s", "Error in f32", "In f16", "Eager, in f16"]
        lines = [
            [
                *(name, *cells(row.times, ["from host", "f32"]), str(row.kernels)),
                *cells(row.first_result_s, ["f16", "compiled"], ".1f"),
                *cells(row.errors, ["f32", "f16", "eager"], ".0e"),
            ]
            for name, row in self.rows.items()
        ]
        return table(header, lines)

    def __str__(self) -> str:
        parts = [self.machine]
        if self.rows:
            parts += [self.time_table(), self.detail_table()]
        failures = [
            [name, *failure] for name, row in self.rows.items() for failure in row.failures.items()
        ]
        if failures:
            parts.append(table(["Model-batch", "What failed", "Why"], failures))
        if self.matmul_tflops:
            lines = [[name, f"{rate:.0f}"] for name, rate in self.matmul_tflops.items()]
            parts.append(table(["4096³ matmul", "TFLOP/s"], lines))
        return "\n\n".join(parts)


def chosen_rows(names: list[str], arguments: argparse.Namespace, device: str) -> list[str]:
    """Those that the command line asks for. It exits unless `device` and CUDA are there."""
    names = chosen(names, arguments.rows)
    try:
        treadle.resolve_device(device)
    except treadle.DeviceError as error:
        raise SystemExit(error) from None
    if not torch.cuda.is_available():
        raise SystemExit("this build of PyTorch has no CUDA; install one that has")
    return names


def measure(arguments: argparse.Namespace) -> Report:
    listed = zoo.LISTS.get(arguments.suite)
    known = {f"{name}-1": (name, 1) for name in listed} if listed else ROWS
    names = chosen_rows([*known] if listed else [*known, "matmul"], arguments, "cuda")
    jobs = {name: partial(Contest, *known[name], arguments) for name in names if name in known}
    rows = {
        name: Row(failures={"all": row}) if isinstance(row, str) else row
        for name, row in in_turns(jobs).items()
    }
    matmul = measure_matmul(arguments.rounds) if "matmul" in names else {}
    return Report(f"{torch.cuda.get_device_name()}; PyTorch {torch.__version__}", rows, matmul)
