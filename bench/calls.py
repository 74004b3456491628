"""The costs around an array program, beside JAX's: a cached call, and tracing with compiling."""

import os
import statistics
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from timing import interleave, seconds, table

type Program = tuple[Callable[..., Any], tuple[Any, ...]]

CALLS = 100


def calls(lib: Any) -> dict[str, Callable[[], object]]:
    x = lib.numpy.ones(8)
    host = np.ones(8, np.float32)
    tree = {f"layer{i}": (x + i, x - i) for i in range(10)}
    double = lib.jit(lambda x: x + x)
    scale = lib.jit(lambda x, k, mode: x * k, static_argnums=2)
    update = lib.jit(lambda tree: lib.tree.map(lambda x: x * 2, tree))
    slope = lib.grad(lambda x: lib.numpy.sin(x).sum())
    return {
        "jit, one array": lambda: double(x),
        "jit, a NumPy array": lambda: double(host),
        "jit, a number and a static argument": lambda: scale(x, 0.5, "mode"),
        "jit, a tree of 20 arrays": lambda: update(tree)["layer0"][0],
        "x + x, outside jit": lambda: x + x,
        "grad, outside jit": lambda: slope(x),
    }


def programs(lib: Any, size: int) -> dict[str, Program]:
    """Each `size` gives other kernels, so that no cache helps."""
    jnp = lib.numpy
    x = np.ones((size, size), np.float32)

    def perceptron(weights: Any, x: Any) -> Any:
        for weight in weights:
            x = jnp.tanh(x @ weight)
        return jnp.mean(x**2)

    def smooth(decay: Any, x: Any) -> Any:
        return lib.lax.scan(lambda y, x: (jnp.tanh(decay * y + x),) * 2, x[0], x)[1].sum()

    return {
        "element-wise chain": (lambda x: jnp.tanh(x) * x + jnp.exp(-x * x), (x,)),
        "softmax": (lambda x: lib.nn.softmax(x), (x,)),
        "gradient of a perceptron": (lib.grad(perceptron), ([x] * 4, x)),
        "gradient of a scan": (lib.grad(smooth), (0.5, x)),
    }


def repeated(call: Callable[[], Any]) -> Callable[[], None]:
    def run() -> None:
        for _ in range(CALLS):
            call().block_until_ready()

    return run


def first_call(lib: Any, function: Callable[..., Any], arguments: Any) -> float:
    return seconds(lambda: lib.block_until_ready(lib.jit(function)(*arguments)))


def main() -> None:
    import jax

    import treadle

    libraries = {"treadle": treadle, "jax": jax}
    jax.config.update("jax_platforms", treadle.default_backend())
    rows = []
    each = {name: calls(lib) for name, lib in libraries.items()}
    for row in each["jax"]:
        times = interleave({name: repeated(each[name][row]) for name in each}, 3, turn=0.05)
        rows.append([f"{row}, µs", *(f"{t.median_ms * 1e3 / CALLS:.1f}" for t in times.values())])
    firsts: dict[str, dict[str, list[float]]] = {}
    for size in (64, 96, 128):
        for name, lib in libraries.items():
            for row, program in programs(lib, size).items():
                firsts.setdefault(row, {}).setdefault(name, []).append(first_call(lib, *program))
    for row, taken in firsts.items():
        medians = (f"{statistics.median(times) * 1e3:.0f}" for times in taken.values())
        rows.append([f"first call, {row}, ms", *medians])
    print(table(["", "Treadle", "JAX"], rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["TREADLE_CACHE_DIR"] = empty_cache
        main()
