"""How the benchmarks measure, check and print."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

PAUSE = 0.1
"""Seconds between two runtimes, in which the idle threads of the first stop spinning."""


@dataclass(frozen=True)
class Timing:
    median_ms: float
    spread: float
    """Half the distance between the quartiles, over the median."""

    def __str__(self) -> str:
        return f"{self.median_ms:.3f} ±{self.spread:.0%}"


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def interleave(
    calls: Mapping[str, Callable[[], object]], rounds: int, turn: float = 0.2, pause: float = PAUSE
) -> dict[str, Timing]:
    """Times the calls in turns of `turn` seconds, so that the machine's drift hits all alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(pause)
            call()  # Wakes the threads and refills the caches.
            taken: list[float] = []
            while len(taken) < 3 or sum(taken) < turn:
                taken.append(seconds(call))
            samples[name] += taken
    quartiles = {name: statistics.quantiles(times) for name, times in samples.items()}
    return {
        name: Timing(median * 1e3, (high - low) / 2 / median)
        for name, (low, median, high) in quartiles.items()
    }


def checked_error(what: str, actual: ArrayLike, expected: ArrayLike, limit: float) -> float:
    """The largest error over the largest value. Past `limit` it exits: wrong work is not timed."""
    got, wanted = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    if got.shape != wanted.shape:
        raise SystemExit(f"{what} has shape {got.shape}, not {wanted.shape}")
    error = float(np.abs(got - wanted).max() / np.abs(wanted).max())
    if not error <= limit:
        raise SystemExit(f"{what} has a relative error of {error:.1e}, above {limit:.0e}")
    return error


def chosen(names: Sequence[str], parts: Sequence[str]) -> list[str]:
    """The names that contain one of `parts`, or all. It exits if a part matches none."""
    for part in parts:
        if not any(part in name for name in names):
            raise SystemExit(f'no row matches "{part}". The rows are: {", ".join(names)}')
    return [name for name in names if any(part in name for part in parts or [""])]


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A Markdown table that also lines up as plain text."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
