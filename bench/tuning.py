"""What tuning costs and gains, and where it overrules the cost models."""

import argparse
import importlib
import time
from dataclasses import dataclass
from functools import partial

import numpy as np

import treadle
import zoo
from timing import Timing, checked_error, chosen, interleave, table

ROWS = {
    **{f"{name}-{model.batch}": (name, model.batch) for name, model in zoo.MODELS.items()},
    "bert-64": ("bert", 64),
    "resnet50-64": ("resnet50", 64),
}
USUAL = ["minilm-1", "bert-1", "resnet50-1", "mobilenetv2-1"]
TOLERANCES = {"f32": 2e-4, "f16": 2e-2}


@dataclass(frozen=True)
class Row:
    times: dict[str, Timing]
    tuning_s: float
    again_s: float
    choices: list[list[str]]


def measure_row(name: str, batch: int, arguments: argparse.Namespace) -> Row:
    path = arguments.models / zoo.file_name(name, batch, arguments.exporter)
    if not path.exists():
        importlib.import_module("models").export(name, batch, arguments.exporter, arguments.models)
    device = arguments.device
    precision = "f16" if device == "cuda" else "f32"
    feeds = {key: treadle.Tensor(x, device) for key, x in zoo.MODELS[name].feeds(batch).items()}

    sessions, results, seconds = {}, {}, {}
    for key in ("default", "tuned", "again"):
        start = time.perf_counter()
        sessions[key] = treadle.InferenceSession(path, device, precision, tune=key != "default")
        results[key] = np.asarray(sessions[key].run(None, feeds)[0])
        seconds[key] = time.perf_counter() - start
    checked_error(f"tuned {name}", results["tuned"], results["default"], TOLERANCES[precision])
    checked_error(f"{name} with kept choices", results["again"], results["tuned"], 0)

    calls = {key: partial(sessions[key].run, None, feeds) for key in ("default", "tuned")}
    found = sessions["tuned"].plan().choices
    return Row(
        interleave(calls, arguments.rounds, turn=0.05, pause=0),
        seconds["tuned"],
        seconds["again"],
        [[f"{one.gain:.2f}x", one.work, one.chosen, one.replaced] for one in found],
    )


@dataclass(frozen=True)
class Report:
    rows: dict[str, Row]

    def __str__(self) -> str:
        header = ["Model-batch", "Default, ms", "Tuned, ms", "Gain", "Tuning, s", "Next start, s"]
        lines = [
            [
                *(name, str(row.times["default"]), str(row.times["tuned"])),
                f"{row.times['default'].median_ms / row.times['tuned'].median_ms:.2f}x",
                *(f"{row.tuning_s:.1f}", f"{row.again_s:.2f}"),
            ]
            for name, row in self.rows.items()
        ]
        choices = [[name, *line] for name, row in self.rows.items() for line in row.choices]
        won = table(["Model-batch", "Gain", "Work", "Chosen", "In place of"], choices)
        return f"{table(header, lines)}\n\n{won}"


def measure(arguments: argparse.Namespace) -> Report:
    names = chosen([*ROWS], arguments.rows) if arguments.rows else USUAL
    return Report({name: measure_row(*ROWS[name], arguments) for name in names})
