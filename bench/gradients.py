"""Gradients of typical programs, beside `jax.jit`. Each is written once, for either module."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import numpy as np

import treadle
from arrays import Report, Row
from timing import checked_error, interleave, seconds

Program = tuple[Callable[..., Any], tuple[Any, ...]]
RNG = np.random.default_rng()
TOLERANCE = 1e-2
"""A rounding can flip a unit of `relu` or the winner of a pool, and so change a whole term."""


def normal(*shape: int, scale: float = 1) -> Any:
    return (RNG.standard_normal(shape) * scale).astype(np.float32)


def dense(*widths: int) -> list[Any]:
    return [(normal(a, b, scale=a**-0.5), normal(b, scale=0.1)) for a, b in pairwise(widths)]


def cross_entropy(lib: Any, logits: Any, labels: Any) -> Any:
    return -lib.numpy.take_along_axis(lib.nn.log_softmax(logits), labels[..., None], -1).mean()


def classifier(lib: Any) -> Callable[..., Any]:
    def loss(layers: Any, x: Any, labels: Any) -> Any:
        for w, b in layers[:-1]:
            x = lib.nn.relu(x @ w + b)
        return cross_entropy(lib, x @ layers[-1][0] + layers[-1][1], labels)

    return loss


def labels(*shape: int) -> Any:
    return RNG.integers(0, 10, shape, dtype=np.int32)


def mlp(lib: Any) -> Program:
    return lib.grad(classifier(lib)), (dense(784, 256, 10), normal(64, 784), labels(64))


def wide_mlp(lib: Any) -> Program:
    return lib.grad(classifier(lib)), (dense(1024, 1024, 1024, 10), normal(512, 1024), labels(512))


def per_example(lib: Any) -> Program:
    f = lib.vmap(lib.grad(classifier(lib)), (None, 0, 0))
    return f, (dense(128, 128, 10), normal(128, 128), labels(128))


def clipped_mean(lib: Any) -> Program:
    def f(layers: Any, x: Any, y: Any) -> Any:
        def clipped(x: Any, y: Any) -> Any:
            g = lib.grad(classifier(lib))(layers, x, y)
            norm = lib.numpy.sqrt(sum((a * a).sum() for a in lib.tree.leaves(g)))
            return lib.tree.map(lambda a: a / lib.numpy.maximum(norm, 1), g)

        return lib.tree.map(lambda a: a.mean(0), lib.vmap(clipped)(x, y))

    return f, (dense(784, 256, 10), normal(64, 784), labels(64))


def conv_net(lib: Any) -> Program:
    def loss(p: Any, x: Any, y: Any) -> Any:
        for w, stride in zip(p[0], (1, 1, 2), strict=True):
            x = lib.lax.conv_general_dilated(
                x, w, (stride, stride), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            x = lib.nn.relu(x)
            if stride == 1:
                x = lib.lax.reduce_window(
                    x, -np.inf, lib.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"
                )
        return cross_entropy(lib, x.mean((1, 2)) @ p[1], y)

    filters = [normal(3, 3, a, b, scale=(9 * a) ** -0.5) for a, b in ((3, 32), (32, 64), (64, 128))]
    return lib.grad(loss), ((filters, normal(128, 10)), normal(32, 32, 32, 3), labels(32))


def transformer(lib: Any) -> Program:
    xp = lib.numpy

    def loss(p: Any, x: Any) -> Any:
        for qkv, out, up, down in p:
            q, k, v = xp.split((lib.nn.standardize(x) @ qkv).reshape(4, 256, 12, 64), 3, 2)
            weights = lib.nn.softmax(xp.einsum("bqhd,bkhd->bhqk", q, k) / 8)
            x = x + xp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape) @ out
            x = x + lib.nn.gelu(lib.nn.standardize(x) @ up) @ down
        return (x * x).mean()

    sizes = ((256, 768), (256, 256), (256, 1024), (1024, 256))
    return lib.grad(loss), (
        [[normal(a, b, scale=a**-0.5) for a, b in sizes] for _ in range(2)],
        normal(4, 256, 256),
    )


def embedding(lib: Any) -> Program:
    def loss(table: Any, tokens: Any) -> Any:
        return lib.numpy.tanh(table[tokens].mean(1)).sum()

    return lib.grad(loss), (normal(10000, 128), RNG.integers(0, 10000, (256, 64), dtype=np.int32))


def hessian(lib: Any) -> Program:
    def loss(w: Any, x: Any) -> Any:
        return lib.nn.softplus(x @ w).mean() + (w * w).sum()

    return lib.hessian(loss), (normal(256, scale=0.1), normal(2048, 256))


def lstm(lib: Any) -> Program:
    def loss(p: Any, xs: Any) -> Any:
        def step(state: Any, x: Any) -> Any:
            i, f, g, o = lib.numpy.split(x @ p[0] + state[0] @ p[1] + p[2], 4, -1)
            c = lib.nn.sigmoid(f) * state[1] + lib.nn.sigmoid(i) * lib.numpy.tanh(g)
            h = lib.nn.sigmoid(o) * lib.numpy.tanh(c)
            return (h, c), h

        zeros = lib.numpy.zeros((16, 128))
        return (lib.lax.scan(step, (zeros, zeros), xs)[1] ** 2).mean()

    return lib.grad(loss), (
        (normal(128, 512, scale=0.1), normal(128, 512, scale=0.1), normal(512)),
        normal(128, 16, 128),
    )


def gated_sum(lib: Any) -> Program:
    def loss(a: Any, x: Any) -> Any:
        return (lib.lax.scan(lambda h, s: (s[0] * h + s[1],) * 2, x[0], (a, x))[1] ** 2).sum()

    return lib.grad(loss, (0, 1)), (np.tanh(normal(4096, 1024)), normal(4096, 1024))


def pendulums(lib: Any) -> Program:
    def loss(damping: Any, angle: Any) -> Any:
        def step(s: Any, _: Any) -> Any:
            speed = s[1] - 0.01 * (lib.numpy.sin(s[0]) + damping * s[1])
            return (s[0] + 0.01 * speed, speed), None

        return (lib.lax.scan(step, (angle, angle * 0), length=1000)[0][0] ** 2).sum()

    return lib.grad(loss, (0, 1)), (np.float32(0.3), normal(1024, scale=0.5))


PROGRAMS = [
    mlp,
    wide_mlp,
    per_example,
    clipped_mean,
    conv_net,
    transformer,
    embedding,
    hessian,
    lstm,
    gated_sum,
    pendulums,
]


def measure_row(program: Callable[[Any], Program], device: str, rounds: int) -> Row:
    f, data = program(treadle)
    ours = partial(treadle.jit(f), *treadle.device_put(data, device))
    compiled = partial(jax.jit(program(jax)[0]), *jax.device_put(data, jax.devices(device)[0]))

    def theirs() -> Any:
        return jax.block_until_ready(compiled())

    first_calls = seconds(ours), seconds(theirs)
    pairs = zip(treadle.tree.leaves(ours()), jax.tree.leaves(theirs()), strict=True)
    error = max(checked_error(program.__name__, *pair, TOLERANCE) for pair in pairs)
    times = interleave({"treadle": ours, "jax": theirs}, rounds, turn=0.04, pause=0.01)
    size = sum(x.size for x in jax.tree.leaves(data))
    return Row(program.__name__, size, times["treadle"], times["jax"], error, *first_calls)


def measure(arguments: argparse.Namespace) -> Report:
    jax.config.update("jax_default_matmul_precision", "highest")
    chosen = [p for p in PROGRAMS if any(part in p.__name__ for part in arguments.rows or [""])]
    if not chosen:
        sys.exit(f"no such program. There are: {', '.join(p.__name__ for p in PROGRAMS)}")
    rows = [measure_row(program, arguments.device, arguments.rounds) for program in chosen]
    return Report(treadle.resolve_device(arguments.device), jax.__version__, rows)
