"""Pretrained models on the CPU, as programs use them, beside onnxruntime on as many threads."""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import treadle
from fresh_start import Start, open_session, start
from timing import Timing, checked_error, chosen, interleave, table

Arrays = dict[str, NDArray[Any]]
Run = Callable[[Arrays], Arrays]

TOLERANCE = 1e-4
STEPS = 8
random = np.random.default_rng()


def normal(*shape: int) -> NDArray[np.float32]:
    return random.standard_normal(shape, np.float32)


def past(layers: int, heads: int, length: int, part: str = "") -> Arrays:
    names = (f"{layer}.{part}{kind}" for layer in range(layers) for kind in ("key", "value"))
    return {f"past_key_values.{name}": normal(1, heads, length, 64) for name in names}


def gpt2_feeds(length: int, before: int) -> Arrays:
    return past(12, 12, before) | {
        "input_ids": random.integers(0, 50000, (1, length)),
        "attention_mask": np.ones((1, before + length), np.int64),
        "position_ids": np.arange(before, before + length)[None],
    }


def whisper_feeds(before: int) -> Arrays:
    cache = past(4, 6, before, "decoder.") | past(4, 6, 1500, "encoder.")
    return cache | {"input_ids": random.integers(0, 50000, (1, 1))}


@dataclass(frozen=True)
class Job:
    model: str
    feeds: Callable[[], Arrays]
    steps: int = 1
    """More than one are the steps of a decoder, each of which is given the last one's cache."""

    def run(self, run: Run, feeds: Arrays) -> Arrays:
        feeds = dict(feeds)
        for _ in range(self.steps - 1):
            for name, value in run(feeds).items():
                if name.startswith("present"):
                    feeds[name.replace("present", "past_key_values")] = value
            if "position_ids" in feeds:
                feeds["position_ids"] = feeds["position_ids"] + 1
                feeds["attention_mask"] = np.ones((1, feeds["position_ids"].item() + 1), np.int64)
        return run(feeds)


JOBS = {
    "gpt2-prompt-64": Job("gpt2", partial(gpt2_feeds, 64, 0)),
    "gpt2-token-after-64": Job("gpt2", partial(gpt2_feeds, 1, 64), STEPS),
    "gpt2-token-after-900": Job("gpt2", partial(gpt2_feeds, 1, 900), STEPS),
    "whisper-encoder": Job("whisper_encoder", lambda: {"input_features": normal(1, 80, 3000)}),
    "whisper-prompt-4": Job(
        "whisper_decoder",
        lambda: {
            "input_ids": random.integers(0, 50000, (1, 4)),
            "encoder_hidden_states": normal(1, 1500, 384),
        },
    ),
    "whisper-token-after-32": Job("whisper_decoder_with_past", partial(whisper_feeds, 32), STEPS),
    "vit": Job("vit", lambda: {"pixel_values": normal(1, 3, 224, 224)}),
    "detr-480x640": Job("detr", lambda: {"pixel_values": normal(1, 3, 480, 640)}),
    "wav2vec2-4s": Job("wav2vec2", lambda: {"input_values": normal(1, 64000)}),
}


def model_file(name: str, arguments: argparse.Namespace) -> Path:
    path: Path = arguments.models / f"{name}.{arguments.exporter}.onnx"
    if path.exists():
        return path
    import hub_models  # Only exporting needs PyTorch.

    return hub_models.export(name, arguments.exporter, arguments.models)


def cpu() -> treadle.DeviceInfo:
    return next(device for device in treadle.devices() if device.name == "cpu")


def by_name(session: Any) -> Run:
    names = [port.name for port in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))


def do_job(name: str, feeds: Arrays, session: Any) -> None:
    JOBS[name].run(by_name(session), feeds)


@dataclass(frozen=True)
class Row:
    name: str
    error: float
    compilations: int
    floor_ms: float
    """Over all kernels, the longer of their arithmetic at the peak and their memory traffic."""
    times: dict[str, Timing]
    """For each step."""
    starts: dict[str, Start]

    @property
    def ratio(self) -> float:
        return self.times["onnxruntime"].median_ms / self.times["treadle"].median_ms


def measure_row(name: str, path: Path, rounds: int) -> Row:
    job, runtimes = JOBS[name], ("treadle", "onnxruntime")
    feeds, threads = job.feeds(), cpu().cores
    whole_job = partial(do_job, name, feeds)
    with tempfile.TemporaryDirectory() as empty:
        starts = {each: start(each, path, feeds, threads, empty, whole_job)[0] for each in runtimes}
    sessions = {runtime: open_session(runtime, path, threads) for runtime in runtimes}
    calls = {runtime: partial(job.run, by_name(sessions[runtime]), feeds) for runtime in runtimes}
    actual, expected = calls["treadle"](), calls["onnxruntime"]()
    error = max(checked_error(f"{name}'s {k}", actual[k], expected[k], TOLERANCE) for k in expected)
    times = {
        runtime: Timing(timing.median_ms / job.steps, timing.spread)
        for runtime, timing in interleave(calls, rounds).items()
    }
    ours, peak = sessions["treadle"], treadle.measure_device("cpu")
    floor = sum(max(step.flops / peak.flops, step.bytes / peak.bytes) for step in ours.plan().steps)
    return Row(name, error, ours.compilations, floor * 1e3, times, starts)


@dataclass(frozen=True)
class Report:
    machine: str
    rows: list[Row]

    def __str__(self) -> str:
        header = ["Work", "Treadle, ms", "onnxruntime, ms", "Ratio", "Floor, ms", "Error"]
        header += ["Programs", "First result, s (onnxruntime)", "Peak memory, MiB (onnxruntime)"]
        lines = []
        for row in self.rows:
            ours, peer = row.starts.values()
            line = [row.name, *map(str, row.times.values()), f"{row.ratio:.2f}x"]
            line += [f"{row.floor_ms:.1f}", f"{row.error:.0e}", str(row.compilations)]
            line.append(f"{ours.first_result_s:.1f} ({peer.first_result_s:.1f})")
            lines.append([*line, f"{ours.peak_mib:.0f} ({peer.peak_mib:.0f})"])
        mean = statistics.geometric_mean(row.ratio for row in self.rows)
        lines.append(["Geometric mean", "", "", f"{mean:.2f}x", *[""] * 5])
        return f"{self.machine}\n\n{table(header, lines)}"


def measure(arguments: argparse.Namespace) -> Report:
    rows = []
    for name in chosen(list(JOBS), arguments.rows):
        print(f"measuring {name}", file=sys.stderr)
        rows.append(measure_row(name, model_file(JOBS[name].model, arguments), arguments.rounds))
    version = sys.modules["onnxruntime"].__version__
    return Report(f"{cpu().description}, {cpu().cores} threads; onnxruntime {version}", rows)
