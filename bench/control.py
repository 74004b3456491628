"""What a step of a replayed loop costs, beside `jax.jit`. Each program is written for both."""

import argparse
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from timing import checked_error, interleave, table

Program = tuple[Callable[..., Any], tuple[Any, ...]]
STEPS = 1000


def normal(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def scalar_while(lib: Any) -> Program:
    def f(x: Any, limit: Any) -> Any:
        return lib.lax.while_loop(
            lambda s: s[0] < limit, lambda s: (s[0] + 1, s[1] / 2 + 1), (0, x)
        )[1]

    return f, (normal(), np.int32(STEPS))


def stencil(lib: Any) -> Program:
    def step(_: Any, u: Any) -> Any:
        p = lib.numpy.pad(u, 1)
        return (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]) / 4

    return lambda u: lib.lax.fori_loop(0, STEPS, step, u), (normal(256, 256),)


def row_updates(lib: Any) -> Program:
    def f(table: Any, rows: Any) -> Any:
        return lib.lax.scan(lambda t, i: (t.at[i].set(t[i - 1] / 2 + 1), None), table, rows)[0]

    return f, (normal(4096, 256), np.arange(STEPS, dtype=np.int32) * 3 + 1)


def sorted_state(lib: Any) -> Program:
    def step(best: Any, x: Any) -> Any:
        best = lib.numpy.sort(lib.numpy.concatenate([best, x]))[-32:]
        return best, best[0]

    return lambda best, xs: lib.lax.scan(step, best, xs)[1], (normal(32), normal(STEPS, 32))


def branch_in_scan(lib: Any) -> Program:
    def f(w: Any, h: Any, picks: Any) -> Any:
        def step(h: Any, pick: Any) -> Any:
            return lib.lax.cond(
                pick > 0, lambda h: lib.numpy.tanh(h @ w + 1), lambda h: h / 2, h
            ), None

        return lib.lax.scan(step, h, picks)[0]

    return f, (normal(128, 128) / 32, normal(8, 128), normal(STEPS))


def prepared(lib: Any, device: Any, program: Callable[[Any], Program]) -> Callable[[], Any]:
    function, arguments = program(lib)
    jitted, resident = lib.jit(function), lib.device_put(arguments, device)
    return lambda: jitted(*resident).block_until_ready()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    treadle, jax = map(importlib.import_module, ("treadle", "jax"))
    jax.config.update("jax_default_matmul_precision", "highest")
    rows = []
    for program in (scalar_while, stencil, row_updates, sorted_state, branch_in_scan):
        calls = {
            "treadle": prepared(treadle, options.device, program),
            "jax": prepared(jax, jax.devices(options.device)[0], program),
        }
        checked_error(program.__name__, calls["treadle"](), calls["jax"](), 1e-4)
        ours, theirs = (
            t.median_ms * 1e3 / STEPS for t in interleave(calls, options.rounds).values()
        )
        rows.append([program.__name__, f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.1f}x"])
    print(table(["loop", "µs a step", "JAX", "speed-up"], rows))


if __name__ == "__main__":
    main()
