"""The array programs: each is written once, and compiled by Treadle's jit and by JAX's."""

import argparse
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

import treadle
from timing import Timing, checked_error, interleave, seconds, table

TOLERANCE = 1e-4
random = np.random.default_rng()


def normal(*shape: int) -> Any:
    return random.standard_normal(shape, np.float32)


def waves(*shape: int) -> Any:
    return normal(*shape) + 1j * normal(*shape)


def below(limit: int, count: int) -> Any:
    return random.integers(0, limit, count, np.int32)


# A program takes the package, `treadle` or `jax`, and then its arguments.


def chain(m: Any, x: Any, y: Any) -> Any:
    return m.nn.gelu(x * y + 1) * m.numpy.exp(-y * y) + m.numpy.tanh(x)


def adam(m: Any, weights: Any, slope: Any, mean: Any, spread: Any) -> Any:
    mean = 0.9 * mean + 0.1 * slope
    spread = 0.999 * abs(spread) + 0.001 * slope * slope
    return weights - 0.01 * mean / (m.numpy.sqrt(spread) + 1e-8), mean, spread


def layer_norm(m: Any, x: Any, gain: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred * m.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain


def per_example(m: Any, first: Any, second: Any, x: Any) -> Any:
    def loss(weights: Any, example: Any) -> Any:
        return m.nn.logsumexp(m.numpy.tanh(example @ weights[0]) @ weights[1])

    return m.vmap(m.grad(loss), (None, 0))((first / 16, second / 16), x)


def matrix(n: int) -> tuple[Any, ...]:
    return (normal(n, n),)


PROGRAMS: dict[str, tuple[Callable[..., Any], Callable[[int], tuple[Any, ...]]]] = {
    "element-wise chain": (chain, lambda n: matrix(n) + matrix(n)),
    "Adam step": (adam, lambda n: tuple(normal(n, n) for _ in range(4))),
    "softmax": (lambda m, x: m.nn.softmax(x), matrix),
    "layer norm": (layer_norm, lambda n: (normal(n, n), normal(n))),
    "sum of rows": (lambda _, x: x.sum(1), matrix),
    "sum of columns": (lambda _, x: x.sum(0), matrix),
    "sum of all": (lambda _, x: (x * x).sum(), matrix),
    "argmax of rows": (lambda _, x: x.argmax(1), matrix),
    "cumsum of rows": (lambda _, x: x.cumsum(1), matrix),
    "cumsum of columns": (lambda _, x: x.cumsum(0), matrix),
    "transpose": (lambda _, x: x.T, matrix),
    "gather rows": (
        lambda _, x, i: x[i],
        lambda n: (normal(n * n // 64, 64), below(n, n * n // 64)),
    ),
    "scatter-add rows": (
        lambda _, x, i, updates: x.at[i].add(updates),
        lambda n: (normal(n, n), below(n, n), normal(n, n)),
    ),
    "histogram": (
        lambda m, i, weights: m.numpy.zeros(1000).at[i].add(weights),
        lambda n: (below(1000, n * n // 4), normal(n * n // 4)),
    ),
    "sort rows": (lambda m, x: m.numpy.sort(x), lambda n: (normal(n // 4, n),)),
    "argsort one row": (lambda m, x: m.numpy.argsort(x), lambda n: (normal(n * n // 16),)),
    "top 10 of rows": (lambda m, x: m.lax.top_k(x, 10), matrix),
    "FFT of rows": (lambda m, x: m.numpy.fft.fft(x), lambda n: (waves(n // 2, n),)),
    "real FFT of rows": (lambda m, x: m.numpy.fft.rfft(x), matrix),
    "normal numbers": (
        lambda m, key, x: x + m.random.normal(key, x.shape),
        lambda n: (below(1000, 2).astype(np.uint32), normal(n, n)),
    ),
    "per-example gradients": (
        per_example,
        lambda n: (normal(n // 8, 128), normal(128, 10), normal(n // 16, n // 8)),
    ),
}
"""Each program, and its arguments for a size n. Most work on about n x n elements."""

SIZES = {"cpu": (128, 2048), "cuda": (256, 4096)}


@dataclass(frozen=True)
class Row:
    name: str
    size: int
    treadle: Timing
    jax: Timing
    error: float
    first_call_s: float
    jax_first_call_s: float

    @property
    def ratio(self) -> float:
        return self.jax.median_ms / self.treadle.median_ms


@dataclass(frozen=True)
class Report:
    device: str
    jax_version: str
    rows: list[Row]

    def __str__(self) -> str:
        header = ["Program", "n", "Treadle, ms", "JAX, ms", "Ratio", "Error", "First call, s (JAX)"]
        lines = [
            [
                row.name,
                str(row.size),
                str(row.treadle),
                str(row.jax),
                f"{row.ratio:.2f}x",
                f"{row.error:.0e}",
                f"{row.first_call_s:.2f} ({row.jax_first_call_s:.2f})",
            ]
            for row in self.rows
        ]
        mean = statistics.geometric_mean(row.ratio for row in self.rows)
        lines.append(["Geometric mean", "", "", "", f"{mean:.2f}x", "", ""])
        return f"{self.device}, beside JAX {self.jax_version}\n\n{table(header, lines)}"


def as_floats(results: Any) -> list[Any]:
    arrays = [
        np.asarray(result)
        for result in (results if isinstance(results, tuple | list) else [results])
    ]
    return [x.view(np.float32) if np.iscomplexobj(x) else x for x in arrays]


def measure_row(name: str, size: int, arguments: argparse.Namespace) -> Row:
    program, draw = PROGRAMS[name]
    data = draw(size)
    place = jax.devices(arguments.device)[0]
    theirs = partial(jax.jit(partial(program, jax)), *(jax.device_put(x, place) for x in data))
    ours = partial(
        treadle.jit(partial(program, treadle)),
        *(treadle.device_put(x, arguments.device) for x in data),
    )
    first_calls = seconds(ours), seconds(lambda: jax.block_until_ready(theirs()))
    pairs = zip(as_floats(ours()), as_floats(theirs()), strict=True)
    error = max(checked_error(f"{name} of size {size}", *pair, TOLERANCE) for pair in pairs)

    # Treadle's calls return finished results. Waiting for one of JAX's results waits for all.
    several = isinstance(theirs(), tuple | list)
    calls: dict[str, Callable[[], object]] = {
        "treadle": ours,
        "jax": lambda: (theirs()[0] if several else theirs()).block_until_ready(),
    }
    times = interleave(calls, arguments.rounds, turn=0.04, pause=0.01)
    return Row(name, size, times["treadle"], times["jax"], error, *first_calls)


def measure(arguments: argparse.Namespace) -> Report:
    jax.config.update("jax_default_matmul_precision", "highest")
    names = [
        name
        for name in PROGRAMS
        if not arguments.rows or any(part in name for part in arguments.rows)
    ]
    if not names:
        sys.exit(f"no such program. There are: {', '.join(PROGRAMS)}")
    if arguments.device not in SIZES:
        sys.exit(f"JAX does not run on {arguments.device}. Choose one of: {', '.join(SIZES)}")
    sizes = arguments.sizes or SIZES[arguments.device]
    rows = [measure_row(name, size, arguments) for name in names for size in sizes]
    return Report(treadle.resolve_device(arguments.device), jax.__version__, rows)
