"""Times a data-parallel step, to show how much of the exchange the backward pass hides.

Run it as `mpirun -n 2 python bench/distributed.py`. slow_link.c imitates a network.
"""

import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

import treadle
import treadle.numpy as jnp
from timing import seconds, table
from treadle import distributed

LAYERS, WIDTH, ROWS = 16, 512, 128
ROUNDS = 16


def loss(weights: Any, x: Any) -> Any:
    for w in weights:
        x = jnp.tanh(x @ w)
    return jnp.mean(x * x)


def stepper(average: Callable[[Any], Any]) -> Callable[[], None]:
    @treadle.jit(donate_argnums=0)
    def step(weights: Any, x: Any) -> Any:
        gradient = average(treadle.grad(loss)(weights, x))
        return treadle.tree.map(lambda w, g: w - 0.01 * g, weights, gradient)

    drawn = np.random.default_rng(0).normal(0, WIDTH**-0.5, (LAYERS, WIDTH, WIDTH))
    weights = [jnp.array(w, jnp.float32) for w in drawn]
    x = jnp.array(np.random.default_rng(distributed.rank()).normal(size=(ROWS, WIDTH)), jnp.float32)

    def call() -> None:
        weights[:] = step(weights, x)

    return call


def main() -> None:
    calls = {
        "no exchange": stepper(lambda gradient: gradient),
        "after the backward pass": stepper(lambda g: distributed.all_reduce(g, "mean")),
        "overlapped": stepper(distributed.average_gradients),
    }
    # Every rank must make as many calls, so they are counted and not timed in turns.
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            distributed.barrier()
            times[name].append(seconds(call) * 1e3)
    rows = [
        [name, *(f"{ms:.1f}" for ms in statistics.quantiles(taken[1:]))]
        for name, taken in times.items()
    ]
    if distributed.rank() == 0:
        print(f"{distributed.size()} ranks, by {distributed.transport()}")
        print(table(["Step", "First quartile, ms", "Median", "Third quartile"], rows))


if __name__ == "__main__":
    main()
