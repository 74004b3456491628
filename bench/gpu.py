"""The CUDA rows: f16, beside PyTorch replayed as a CUDA graph, with tensors kept on the GPU."""

import argparse
import copy
import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

import models
import treadle
import zoo
from timing import Timing, checked_error, interleave, table

TOLERANCES = {"f32": 1e-4, "f16": 1e-2}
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

    def forward(self, input_ids: torch.Tensor, _all_ones: torch.Tensor) -> torch.Tensor:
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


def for_peer(tensor: torch.Tensor, dtype: torch.dtype = torch.float16) -> torch.Tensor:
    is_image = tensor.is_floating_point()
    return tensor.to(dtype, memory_format=torch.channels_last) if is_image else tensor


def build_peer(name: str, dtype: torch.dtype = torch.float16) -> torch.nn.Module:
    model = models.build(name)
    if zoo.MODELS[name].name == "BertModel":
        model = PlainEncoder(model.model)
    model.to(memory_format=torch.channels_last)
    return model.cuda().to(dtype)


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
class Row:
    name: str
    errors: dict[str, float]
    times: dict[str, Timing]
    kernels: int
    first_result_s: float

    def beside(self, peer: str) -> list[str]:
        if peer not in self.times:
            return ["", ""]
        ratio = self.times[peer].median_ms / self.times["treadle"].median_ms
        return [str(self.times[peer]), f"{ratio:.2f}x"]


def measure_row(name: str, path: Path, arguments: argparse.Namespace) -> Row:
    model, batch = ROWS[name]
    tensors = models.feeds(model, batch)
    on_host = {key: tensor.numpy() for key, tensor in tensors.items()}
    on_gpu = {key: tensor.cuda() for key, tensor in tensors.items()}
    last = slice(-CHECKED_SAMPLES, None)
    oracle = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    expected = oracle.run(None, {key: array[last] for key, array in on_host.items()})[0]
    del oracle

    errors, sessions = {}, {}
    for precision, limit in TOLERANCES.items():
        start = time.perf_counter()
        sessions[precision] = treadle.InferenceSession(path, "cuda", precision)
        actual = np.asarray(sessions[precision].run(None, on_gpu)[0])
        first_result = time.perf_counter() - start
        errors[precision] = checked_error(f"{name} in {precision}", actual[last], expected, limit)
    ours = sessions["f16"]

    peer = build_peer(model)
    inputs = [for_peer(tensor) for tensor in on_gpu.values()]
    peers = {"eager": as_graph(partial(peer, *inputs))}
    if arguments.compile:
        compiled = torch.compile(copy.deepcopy(peer), dynamic=False, options={"freezing": True})
        peers["compiled"] = as_graph(partial(compiled, *inputs))
    for key, call in peers.items():
        checked_error(f"PyTorch's {key} {name}", call()[last].cpu(), expected, 0.1)

    calls: dict[str, Callable[[], object]] = {
        "treadle": partial(ours.run, None, on_gpu),
        "from host": partial(ours.run, None, on_host),
        "f32": partial(sessions["f32"].run, None, on_gpu),
        **peers,
    }
    times = interleave(calls, arguments.rounds, turn=0.05)
    return Row(name, errors, times, len(ours.plan().steps), first_result)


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


@dataclass(frozen=True)
class Report:
    machine: str
    rows: list[Row]
    matmul_tflops: dict[str, float]

    def __str__(self) -> str:
        parts = [self.machine]
        if self.rows:
            header = ["Model-batch", "Treadle, ms", "Eager + graph, ms", "Ratio"]
            header += ["Compiled + graph, ms", "Ratio"]
            lines = [
                [
                    row.name,
                    str(row.times["treadle"]),
                    *row.beside("eager"),
                    *row.beside("compiled"),
                ]
                for row in self.rows
            ]
            parts.append(table(header, lines))
            header = [
                "Model-batch",
                "From and to the host, ms",
                "In f32, ms",
                "Kernels",
            ]
            header += ["First result, s", "Error in f32", "Error in f16"]
            lines = [
                [
                    *(row.name, str(row.times["from host"]), str(row.times["f32"])),
                    *(str(row.kernels), f"{row.first_result_s:.1f}"),
                    *(f"{error:.0e}" for error in row.errors.values()),
                ]
                for row in self.rows
            ]
            parts.append(table(header, lines))
        if self.matmul_tflops:
            lines = [[name, f"{rate:.0f}"] for name, rate in self.matmul_tflops.items()]
            parts.append(table(["4096³ matmul", "TFLOP/s"], lines))
        return "\n\n".join(parts)


def export_all(names: set[str], arguments: argparse.Namespace) -> dict[str, Path]:
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        export = partial(
            models.export, batch=1, exporter=arguments.exporter, folder=arguments.models
        )
        paths = pool.map(export, names)
        return dict(zip(names, paths, strict=True))


def chosen_rows(names: list[str], arguments: argparse.Namespace, device: str) -> list[str]:
    """Those that the command line asks for. It exits unless `device` and CUDA are there."""
    for part in arguments.rows:
        if not any(part in name for name in names):
            raise SystemExit(f'no row matches "{part}". The rows are: {", ".join(names)}')
    try:
        treadle.resolve_device(device)
    except treadle.DeviceError as error:
        raise SystemExit(error) from None
    if not torch.cuda.is_available():
        raise SystemExit("this build of PyTorch has no CUDA; install one that has")
    return [name for name in names if any(part in name for part in arguments.rows or [""])]


def measure(arguments: argparse.Namespace) -> Report:
    names = chosen_rows([*ROWS, "matmul"], arguments, "cuda")
    torch.backends.cudnn.benchmark = True

    paths = export_all({ROWS[name][0] for name in names if name in ROWS}, arguments)
    rows, matmul = [], {}
    for name in names:
        print(f"measuring {name}", file=sys.stderr)
        if name == "matmul":
            matmul = measure_matmul(arguments.rounds)
        else:
            rows.append(measure_row(name, paths[ROWS[name][0]], arguments))
    return Report(f"{torch.cuda.get_device_name()}; PyTorch {torch.__version__}", rows, matmul)
