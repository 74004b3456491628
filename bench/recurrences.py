"""Recurrences, each written once as a plain scan, beside the fastest that each peer offers."""

import argparse
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.signal

import cells
import treadle
from timing import Timing, checked_error, interleave, table

TOLERANCE = 1e-3
random = np.random.default_rng()

type Peer = Callable[..., Callable[[], Any] | None]
"""Takes the device and the arguments, and gives a call, if it runs on that device."""


def normal(*shape: int) -> Any:
    return random.standard_normal(shape, np.float32)


def decays(*shape: int) -> Any:
    return random.uniform(0.8, 1, shape).astype(np.float32)


def lowpass(order: int) -> Any:
    return scipy.signal.butter(order, 0.1, output="sos").astype(np.float32)


# A program takes the package, `treadle` or `jax`, and then its arguments.


def cascade(m: Any, sections: Any, x: Any) -> Any:
    def step(states: Any, sample: Any) -> Any:
        after = []
        for (b0, b1, b2, _, a1, a2), (s1, s2) in zip(rows, states, strict=True):
            y = b0 * sample + s1
            after.append((b1 * sample - a1 * y + s2, b2 * sample - a2 * y))
            sample = y
        return after, sample

    rows = [list(row) for row in sections]
    rest = m.numpy.zeros(x.shape[1:])
    return m.lax.scan(step, [(rest, rest)] * len(rows), x)[1]


def biquad_by_hand(m: Any, sections: Any, x: Any) -> Any:
    def combine(early: Any, late: Any) -> Any:
        (a, b, c, d, u, v), (e, f, g, h, s, t) = early, late
        matrix = e * a + f * c, e * b + f * d, g * a + h * c, g * b + h * d
        return *matrix, e * u + f * v + s, g * u + h * v + t

    b0, b1, b2, _, a1, a2 = sections[0]
    shape = (len(x), *(1,) * (x.ndim - 1))
    matrix = [m.numpy.full(shape, entry) for entry in (-a1, 1.0, -a2, 0.0)]
    states = m.lax.associative_scan(combine, (*matrix, (b1 - a1 * b0) * x, (b2 - a2 * b0) * x))
    return b0 * x + m.numpy.concatenate([m.numpy.zeros_like(x[:1]), states[4][:-1]])


def gated(m: Any, a: Any, x: Any) -> Any:
    def step(h: Any, inputs: Any) -> Any:
        h = inputs[0] * h + inputs[1]
        return h, h

    return m.lax.scan(step, m.numpy.zeros_like(x[0]), (a, x))[1]


def gated_by_hand(m: Any, a: Any, x: Any) -> Any:
    return m.lax.associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (a, x))[1]


def lorenz(m: Any, rates: Any, start: Any) -> Any:
    def slope(s: Any) -> Any:
        x, y, z = s
        return m.numpy.stack([rates[0] * (y - x), x * (rates[1] - z) - y, x * y - rates[2] * z])

    def step(s: Any, _: None) -> Any:
        k1 = slope(s)
        k2 = slope(s + dt / 2 * k1)
        k3 = slope(s + dt / 2 * k2)
        k4 = slope(s + dt * k3)
        return s + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

    dt = 0.0005
    return m.lax.scan(step, start, length=2000)[0]


def returns(m: Any, rewards: Any, done: Any) -> Any:
    def step(later: Any, inputs: Any) -> Any:
        now = inputs[0] + m.numpy.where(inputs[1], 0, 0.99 * later)
        return now, now

    return m.lax.scan(step, m.numpy.zeros_like(rewards[0]), (rewards, done), reverse=True)[1]


def selective(m: Any, rates: Any, dt: Any, b: Any, c: Any, x: Any) -> Any:
    def step(h: Any, inputs: Any) -> Any:
        dt, b, c, x = inputs
        h = m.numpy.exp(-dt[:, None] * rates) * h + (dt * x)[:, None] * b
        return h, h @ c

    return m.lax.scan(step, m.numpy.zeros_like(rates), (dt, b, c, x))[1]


def state_space(m: Any, a: Any, b: Any, c: Any, u: Any) -> Any:
    return m.lax.scan(lambda x, u: (a @ x + b * u, c @ x), m.numpy.zeros_like(b), u)[1]


def moving_variance(m: Any, x: Any) -> Any:
    def step(state: Any, sample: Any) -> Any:
        mean = 0.99 * state[0] + 0.01 * sample
        variance = 0.99 * state[1] + 0.01 * (sample - mean) ** 2
        return (mean, variance), variance

    return m.vmap(lambda row: m.lax.scan(step, (0.0, 1.0), row)[1])(x)


def envelope(m: Any, x: Any) -> Any:
    def step(level: Any, sample: Any) -> Any:
        size = abs(sample)
        level += m.numpy.where(size > level, 0.1, 0.001) * (size - level)
        return level, level

    return m.lax.scan(step, m.numpy.zeros_like(x[0]), x)[1]


def pendulums(m: Any, angles: Any) -> Any:
    def step(_: Any, state: Any) -> Any:
        speed = state[1] - 0.001 * m.numpy.sin(state[0])
        return state[0] + 0.001 * speed, speed

    return m.lax.fori_loop(0, 2000, step, (angles, m.numpy.zeros_like(angles)))[0]


def lstm(m: Any, w: Any, r: Any, biases: Any, x: Any) -> Any:
    def step(state: Any, x: Any) -> Any:
        i, o, f, g = m.numpy.split(x @ w.T + state[0] @ r.T + bias, 4, axis=-1)
        memory = m.nn.sigmoid(f) * state[1] + m.nn.sigmoid(i) * m.numpy.tanh(g)
        h = m.nn.sigmoid(o) * m.numpy.tanh(memory)
        return (h, memory), h

    bias = biases.reshape(2, -1).sum(0)
    rest = m.numpy.zeros((x.shape[1], r.shape[1]))
    return m.lax.scan(step, (rest, rest), x)[1]


def lstm_layer(device: str, *data: Any) -> Callable[[], Any]:
    """The weights are constants here, and cuDNN computes in f16."""
    return (cells.in_onnxruntime if device == "cpu" else cells.in_cudnn)("LSTM", *data)


def scipy_filter(device: str, sections: Any, x: Any) -> Callable[[], Any] | None:
    return partial(scipy.signal.sosfilt, sections, x, axis=0) if device == "cpu" else None


def torchaudio_filter(device: str, sections: Any, x: Any) -> Callable[[], Any] | None:
    if device == "cpu" or len(sections) > 1:
        return None
    import torch
    import torchaudio

    row, waves = torch.tensor(sections[0]).cuda(), torch.tensor(x.T.copy()).cuda()

    def call() -> Any:
        y = torchaudio.functional.lfilter(waves, row[3:], row[:3], clamp=False)
        torch.cuda.synchronize()
        return y

    return call


@dataclass(frozen=True)
class Work:
    program: Callable[..., Any]
    draw: Callable[[bool], tuple[Any, ...]]
    """The arguments, given whether they are for a GPU."""
    by_hand: Callable[..., Any] | None = None
    """The same as an associative scan."""
    peers: dict[str, Peer] = field(default_factory=dict)


FILTERS: dict[str, Peer] = {"SciPy": scipy_filter, "torchaudio": torchaudio_filter}
WORK = {
    "biquad, 1 channel": Work(
        cascade, lambda _: (lowpass(2), normal(480_000)), biquad_by_hand, FILTERS
    ),
    "biquad, 64 channels": Work(
        cascade, lambda _: (lowpass(2), normal(480_000, 64)), biquad_by_hand, FILTERS
    ),
    "h = a·h + x": Work(
        gated,
        lambda gpu: (decays(4096, 8192 if gpu else 1024), normal(4096, 8192 if gpu else 1024)),
        gated_by_hand,
    ),
    "Lorenz by RK4": Work(
        lorenz, lambda _: (np.array([10, 28, 8 / 3], np.float32), normal(3, 4096))
    ),
    "LSTM, 256 wide": Work(
        lstm, lambda _: cells.draw("LSTM", 256, 1, 512), None, {"onnxruntime or cuDNN": lstm_layer}
    ),
    "other: 8 biquads, stereo": Work(
        cascade, lambda _: (lowpass(16), normal(240_000, 2)), None, FILTERS
    ),
    "other: discounted returns": Work(
        returns, lambda _: (normal(100_000, 12), normal(100_000, 12) > 2)
    ),
    "other: selective scan": Work(
        selective,
        lambda _: (
            decays(512, 16),
            decays(2048, 512) / 9,
            normal(2048, 16),
            normal(2048, 16),
            normal(2048, 512),
        ),
    ),
    "other: dense state of 8": Work(
        state_space, lambda _: (normal(8, 8) / 5, normal(8), normal(8), normal(200_000))
    ),
    "other: moving variance": Work(moving_variance, lambda _: (normal(10, 100_000),)),
    "other: envelope follower": Work(envelope, lambda _: (normal(100_000, 32),)),
    "other: pendulums": Work(pendulums, lambda _: (normal(1000),)),
}


@dataclass(frozen=True)
class Row:
    name: str
    treadle: Timing
    peers: dict[str, Timing]
    error: float

    @property
    def best(self) -> str:
        return min(self.peers, key=lambda peer: self.peers[peer].median_ms)

    @property
    def ratio(self) -> float:
        return self.peers[self.best].median_ms / self.treadle.median_ms


@dataclass(frozen=True)
class Report:
    device: str
    jax_version: str
    rows: list[Row]

    def __str__(self) -> str:
        header = ["Work", "Treadle, ms", "Fastest peer", "Its ms", "Ratio", "Error"]
        lines = [
            [
                row.name,
                str(row.treadle),
                row.best,
                str(row.peers[row.best]),
                f"{row.ratio:.1f}x",
                f"{row.error:.0e}",
            ]
            for row in self.rows
        ]
        others = [
            row.ratio
            for row in self.rows
            if row.name.startswith("other") and "gradient" not in row.name
        ]
        if others:
            lines.append(
                [
                    "Geometric mean of the others",
                    "",
                    "",
                    "",
                    f"{statistics.geometric_mean(others):.1f}x",
                    "",
                ]
            )
        return f"{self.device}, beside JAX {self.jax_version}\n\n{table(header, lines)}"


def gradient_of(program: Callable[..., Any]) -> Callable[..., Any]:
    """The gradient of the sum of squares, by every argument that has one."""

    def gradient(m: Any, *arguments: Any) -> Any:
        floats = tuple(i for i, x in enumerate(arguments) if x.dtype == np.float32)
        return m.grad(lambda *given: (program(m, *given) ** 2).sum(), floats)(*arguments)

    return gradient


def measure_row(name: str, gradient: bool, arguments: argparse.Namespace) -> Row:
    work = WORK[name]
    gpu = arguments.device != "cpu"
    data = work.draw(gpu)
    wrap = gradient_of if gradient else lambda program: program
    ours = partial(
        treadle.jit(partial(wrap(work.program), treadle)),
        *(treadle.device_put(x, arguments.device) for x in data),
    )
    theirs = [jax.device_put(x, jax.devices("cuda" if gpu else "cpu")[0]) for x in data]

    def in_jax(program: Callable[..., Any]) -> Callable[[], Any]:
        compiled = jax.jit(partial(wrap(program), jax))
        return lambda: jax.block_until_ready(compiled(*theirs))

    # A GPU takes seconds over a long plain scan, so that is timed only if there is nothing else.
    peers = {"JAX, associative": in_jax(work.by_hand)} if work.by_hand else {}
    if not (gpu and peers):
        peers["JAX, scan"] = in_jax(work.program)
    pairs = zip(treadle.tree.leaves(ours()), jax.tree.leaves([*peers.values()][-1]()), strict=True)
    error = max(checked_error(name, *pair, TOLERANCE * (10 if gradient else 1)) for pair in pairs)
    for peer, make in ({} if gradient else work.peers).items():
        if call := make("cuda" if gpu else "cpu", *data):
            peers[peer] = call
    times = interleave({"treadle": ours, **peers}, arguments.rounds, turn=0.05, pause=0.02)
    return Row(name + ", gradient" * gradient, times.pop("treadle"), times, error)


def measure(arguments: argparse.Namespace) -> Report:
    jax.config.update("jax_default_matmul_precision", "highest")
    rows = [
        measure_row(name, gradient, arguments)
        for name in WORK
        for gradient in (False, True)
        if not arguments.rows
        or any(part in name + ", gradient" * gradient + "." for part in arguments.rows)
    ]
    if not rows:
        sys.exit(f"no such recurrence. There are: {', '.join(WORK)}")
    return Report(treadle.resolve_device(arguments.device), jax.__version__, rows)
