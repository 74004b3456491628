"""Start-up, memory and the cost of a call on the CPU, beside onnxruntime on as many threads."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import cpu
import treadle
import zoo
from fresh_start import Start, start
from timing import checked_error, chosen, interleave, seconds, table

CALLS = 100
RELU = '<ir_version: 9, opset_import: ["": 18]> one (float[8] x) => (float[8] y) { y = Relu(x) }'
WAYS = ("empty cache", "warm cache", "compiled file")


@dataclass(frozen=True)
class Row:
    name: str
    starts: dict[str, Start]
    """Through Python, for onnxruntime and in each of the `WAYS`."""
    commands_s: dict[str, float]
    """The whole process of `treadle run`."""
    arena_over_live: float


def measure_row(name: str, arguments: argparse.Namespace, folder: Path) -> Row:
    path, feeds = cpu.workload(name, arguments)
    compiled, inputs, threads = folder / "model.treadle", folder / "feeds.npz", cpu.DEVICE.cores
    treadle.compile_model(path, compiled, "cpu", inputs=feeds, threads=threads)
    np.savez(inputs, allow_pickle=False, **feeds)
    expected = cpu.open_onnxruntime(path).run(None, feeds)[0]

    def from_python(runtime: str, model: Path, cache: str) -> Start:
        figures, result = start(runtime, model, feeds, threads, cache)
        checked_error(name, result, expected, cpu.TOLERANCE)
        return figures

    def from_shell(model: Path, cache: str) -> float:
        command = ["treadle", "run", str(model), "-i", str(inputs), "-d", "cpu", "-q"]
        variables = os.environ | {"TREADLE_CACHE_DIR": cache}
        return seconds(
            lambda: subprocess.run(command, env=variables, check=True, stdout=subprocess.DEVNULL)
        )

    starts: dict[str, list[Start]] = {way: [] for way in ("onnxruntime", *WAYS)}
    commands: dict[str, list[float]] = {way: [] for way in WAYS}
    for _ in range(arguments.rounds):
        one, other, unused = (tempfile.mkdtemp(dir=folder) for _ in range(3))
        starts["onnxruntime"].append(from_python("onnxruntime", path, unused))
        turns = [(path, one, other), (path, one, other), (compiled, unused, unused)]
        for way, (model, python_cache, shell_cache) in zip(WAYS, turns, strict=True):
            starts[way].append(from_python("treadle", model, python_cache))
            commands[way].append(from_shell(model, shell_cache))
    session = cpu.open_treadle(compiled)
    session.run(None, feeds)
    plan = session.plan()
    return Row(
        name,
        {way: sorted(each)[len(each) // 2] for way, each in starts.items()},
        {way: statistics.median(each) for way, each in commands.items()},
        plan.arena_bytes / plan.most_alive_bytes,
    )


def python_calls(runtime: Any, model: Path) -> dict[str, Callable[[], object]]:
    session = runtime.InferenceSession(model)
    x = np.linspace(-1, 1, 8, dtype=np.float32)
    feeds, options = {"x": x}, runtime.RunOptions()
    values = {"x": runtime.OrtValue.ortvalue_from_numpy(x)}
    y = runtime.OrtValue.ortvalue_from_shape_and_type([8], np.float32)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", values["x"])
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal([y.numpy(), *session.run(None, feeds)], [x.clip(0)] * 2)
    return {
        "run": lambda: session.run(None, feeds),
        "run, with names and options": lambda: session.run(["y"], feeds, options),
        "run_with_ort_values": lambda: session.run_with_ort_values(["y"], values),
        "run_with_iobinding": lambda: session.run_with_iobinding(binding),
    }


def repeated(call: Callable[[], object]) -> Callable[[], None]:
    def run() -> None:
        for _ in range(CALLS):
            call()

    return run


def measure_calls(rounds: int, folder: Path) -> dict[str, dict[str, float]]:
    """The µs that a call of a model with one operation takes, by kind of call and by runtime."""
    model = folder / "relu.onnx"
    onnx.save(onnx.parser.parse_model(RELU), model)
    each = {runtime.__name__: python_calls(runtime, model) for runtime in (treadle, onnxruntime)}
    calls = {}
    for kind in each["treadle"]:
        times = interleave({name: repeated(each[name][kind]) for name in each}, rounds, turn=0.05)
        calls[kind] = {name: timing.median_ms * 1e3 / CALLS for name, timing in times.items()}
    library = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*"))
    done = subprocess.run(["bench_call", model, library], check=True, capture_output=True)
    return calls | {"run, from C++": json.loads(done.stdout)}


@dataclass(frozen=True)
class Report:
    machine: str
    rows: list[Row]
    calls_us: dict[str, dict[str, float]]

    def start_table(self) -> str:
        header = ["First result, ms", "onnxruntime", *(f"{way} (treadle run)" for way in WAYS)]
        header += ["Peak, MiB (onnxruntime)", "Arena / live"]
        lines = []
        for row in self.rows:
            first = {way: each.first_result_s * 1e3 for way, each in row.starts.items()}
            line = [row.name, f"{first['onnxruntime']:.1f}"]
            line += [f"{first[way]:.1f} ({row.commands_s[way] * 1e3:.0f})" for way in WAYS]
            peaks = [row.starts[way].peak_mib for way in (WAYS[0], "onnxruntime")]
            lines.append([*line, "{:.0f} ({:.0f})".format(*peaks), f"{row.arena_over_live:.3f}"])
        ours, peer = (
            statistics.median(row.starts[way].import_s for row in self.rows) * 1e3
            for way in (WAYS[1], "onnxruntime")
        )
        imports = f"Before that, importing takes {ours:.0f} ms (onnxruntime {peer:.0f})."
        return f"{table(header, lines)}\n\n{imports}"

    def __str__(self) -> str:
        parts = [self.machine, self.start_table()] if self.rows else [self.machine]
        if self.calls_us:
            lines = []
            for kind, both in self.calls_us.items():
                ours, peer = both["treadle"], both["onnxruntime"]
                lines.append([kind, f"{ours:.2f}", f"{peer:.2f}", f"{peer / ours:.1f}x"])
            parts.append(table(["One operation, µs", "Treadle", "onnxruntime", "Ratio"], lines))
        return "\n\n".join(parts)


def measure(arguments: argparse.Namespace) -> Report:
    rows, calls = [], {}
    for name in chosen([*cpu.ROWS, *zoo.WIDE, "calls"], arguments.rows):
        print(f"measuring {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            if name == "calls":
                calls = measure_calls(arguments.rounds, Path(folder))
            else:
                rows.append(measure_row(name, arguments, Path(folder)))
    threads = f"{cpu.DEVICE.description}, {cpu.DEVICE.cores} threads"
    return Report(f"{threads}; onnxruntime {onnxruntime.__version__}", rows, calls)
