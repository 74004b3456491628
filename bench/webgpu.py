"""The WebGPU rows: f32 on an NVIDIA GPU's Vulkan driver, beside PyTorch on CUDA without TF32."""

import argparse
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import torch

import gpu
import treadle
from timing import Timing, checked_error, interleave, table
from turns import in_turns

DEVICE = "webgpu"
MODELS = [model for model, batch in gpu.ROWS.values() if batch == 1]
SHAPE = (16384, 4096)
"""Of a sweep's operands: several times the GPU's cache."""

SWEEPS: dict[str, tuple[str, Callable[..., torch.Tensor]]] = {
    "relu": ("z = Relu(x)", torch.relu),
    "add": ("z = Add(x, y)", torch.add),
    "gelu": ("z = Gelu(x)", torch.nn.functional.gelu),
    "sum": ("z = ReduceSum(x)", lambda x: x.sum((0, 1), keepdim=True)),
    "row maxima": (
        "a = Constant<value_ints = [1]>() z = ReduceMax(x, a)",
        lambda x: x.amax(1, keepdim=True),
    ),
    "column sums": (
        "a = Constant<value_ints = [0]>() z = ReduceSum(x, a)",
        lambda x: x.sum(0, keepdim=True),
    ),
    "softmax": ("z = Softmax(x)", lambda x: x.softmax(1)),
}


def checked_session(
    what: str, body: str, peer: Callable[..., torch.Tensor], shape: tuple[int, int]
) -> tuple[treadle.InferenceSession, dict[str, treadle.Tensor], list[torch.Tensor]]:
    """A session for the ONNX text `body`, its feeds, and the same on CUDA."""
    given = {name: torch.rand(shape, device="cuda") - 0.3 for name in "xy"[: 1 + ("y)" in body)]}
    inputs = ", ".join(f"float{list(shape)} {name}" for name in given)
    header = '<ir_version: 9, opset_import: ["" : 20]>'
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => (float[?, ?] z) {{ {body} }}")
    session = treadle.InferenceSession(model.SerializeToString(), DEVICE)
    feeds = {name: treadle.Tensor(x.cpu().numpy(), DEVICE) for name, x in given.items()}
    actual = torch.from_numpy(np.asarray(session.run(None, feeds)[0]))
    checked_error(what, actual[-256:], peer(*given.values())[-256:].cpu(), 1e-4)
    return session, feeds, list(given.values())


def copy_bandwidth() -> float:
    """Bytes read and written in a second, by CUDA's own copy."""
    source, target = torch.randn(2, *SHAPE, device="cuda")
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(21)]
    for mark in marks:
        target.copy_(source)
        mark.record()
    torch.cuda.synchronize()
    milliseconds = statistics.median(map(torch.cuda.Event.elapsed_time, marks[:-1], marks[1:]))
    return float(2e3 * source.nbytes / milliseconds)


def measure_sweep(name: str) -> float:
    """Bytes of the operands and the result in a second of the device's time."""
    body, peer = SWEEPS[name]
    session, feeds, tensors = checked_session(name, body, peer, SHAPE)
    moved = sum(tensor.nbytes for tensor in (*tensors, peer(*tensors)))
    return float(moved / sum(step.seconds for step in session.profile(feeds, 21).steps))


def measure_matmul(rounds: int) -> dict[str, float]:
    """TFLOP/s at 4096³."""
    size = 4096
    session, feeds, tensors = checked_session("matmul", "z = MatMul(x, y)", torch.mm, (size, size))
    calls: dict[str, Callable[[], object]] = {
        "Treadle": partial(session.run, None, feeds),
        "cuBLAS": gpu.as_graph(partial(torch.mm, *tensors)),
    }
    times = interleave(calls, rounds, turn=0.05)
    return {name: 2e-9 * size**3 / timing.median_ms for name, timing in times.items()}


def make_peer(name: str, tensors: dict[str, torch.Tensor], compiled: bool) -> Callable[[], object]:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    peer, inputs = gpu.build_peer(name, tensors, torch.float32)
    return gpu.as_graph(partial(gpu.frozen(peer) if compiled else peer, *inputs))


@dataclass(frozen=True)
class Row:
    name: str
    error: float
    times: dict[str, Timing]
    kernels: int


def prepare_model(name: str, arguments: argparse.Namespace) -> Callable[[], Row]:
    case = gpu.make_case(name, 1, arguments)
    on_gpu = {key: treadle.Tensor(array, DEVICE) for key, array in case.on_host.items()}
    session = treadle.InferenceSession(case.path, DEVICE)
    error = case.error(name, session.run(None, case.on_host)[0], 1e-4)
    calls: dict[str, Callable[[], object]] = {
        "treadle": partial(session.run, None, on_gpu),
        "from host": partial(session.run, None, case.on_host),
        "peer": make_peer(name, case.tensors, arguments.compile),
    }
    kernels = len(session.plan().steps)
    return lambda: Row(name, error, interleave(calls, arguments.rounds, turn=0.05), kernels)


@dataclass(frozen=True)
class Report:
    machine: str
    peer: str
    rows: list[Row]
    bandwidths: dict[str, float]
    matmul_tflops: dict[str, float]

    def __str__(self) -> str:
        parts = [self.machine]
        if self.rows:
            header = ["Model", "Treadle, ms", f"{self.peer} + graph, ms", "Time over the peer's"]
            header += ["From and to the host, ms", "Kernels", "Error"]
            lines = [
                [
                    *(row.name, str(row.times["treadle"]), str(row.times["peer"])),
                    f"{row.times['treadle'].median_ms / row.times['peer'].median_ms:.2f}",
                    *(str(row.times["from host"]), str(row.kernels), f"{row.error:.0e}"),
                ]
                for row in self.rows
            ]
            parts.append(table(header, lines))
        if self.bandwidths:
            lines = [
                [name, f"{rate / 1e12:.2f}", f"{rate / self.bandwidths['copy']:.0%}"]
                for name, rate in self.bandwidths.items()
            ]
            parts.append(table(["Sweep", "TB/s", "Of a copy"], lines))
        if self.matmul_tflops:
            lines = [[name, f"{rate:.1f}"] for name, rate in self.matmul_tflops.items()]
            parts.append(table(["4096³ matmul", "TFLOP/s"], lines))
        return "\n\n".join(parts)


def measure_models(names: list[str], arguments: argparse.Namespace) -> list[Row]:
    """Those that did not fail. The others have said why."""
    results = in_turns({name: partial(prepare_model, name, arguments) for name in names})
    return [row for row in results.values() if isinstance(row, Row)]


def measure(arguments: argparse.Namespace) -> Report:
    names = gpu.chosen_rows([*MODELS, "sweeps", "matmul"], arguments, DEVICE)
    rows = measure_models([name for name in names if name in MODELS], arguments)
    bandwidths = {}
    if "sweeps" in names:
        bandwidths = {"copy": copy_bandwidth(), **{name: measure_sweep(name) for name in SWEEPS}}
    matmul = measure_matmul(arguments.rounds) if "matmul" in names else {}
    machine = f"{torch.cuda.get_device_name()}; PyTorch {torch.__version__}"
    return Report(machine, "Compiled" if arguments.compile else "Eager", rows, bandwidths, matmul)
