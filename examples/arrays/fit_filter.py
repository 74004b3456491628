"""Recovers the coefficients of a biquad from its output, by gradient descent through the filter."""

from typing import Any

import numpy as np

import treadle as jax
import treadle.numpy as jnp


def biquad(c: Any, signal: Any) -> Any:
    """The filter in transposed direct form, written as the plain loop that it is."""
    b, a = c["b"], c["a"]

    def step(z: Any, x: Any) -> Any:
        y = b[0] * x + z[0]
        return (b[1] * x - a[0] * y + z[1], b[2] * x - a[1] * y), y

    return jax.lax.scan(step, (0.0, 0.0), signal)[1]


def loss(c: Any, signal: Any, target: Any) -> Any:
    return jnp.mean((biquad(c, signal) - target) ** 2)


@jax.jit
def descend(c: Any, velocity: Any, signal: Any, target: Any) -> Any:
    error, slope = jax.value_and_grad(loss)(c, signal, target)
    velocity = jax.tree.map(lambda v, g: 0.9 * v - 0.02 * g, velocity, slope)
    return jax.tree.map(jnp.add, c, velocity), velocity, error


def main() -> dict[str, Any]:
    truth = {"b": jnp.array([0.2, 0.3, 0.1]), "a": jnp.array([-0.9, 0.4])}
    signal = jnp.asarray(np.random.default_rng(1).standard_normal(4096, np.float32))
    target = biquad(truth, signal)
    fit = velocity = jax.tree.map(jnp.zeros_like, truth)
    for _ in range(1000):
        fit, velocity, error = descend(fit, velocity, signal, target)
    return {**fit, "loss": error}


if __name__ == "__main__":
    print(main())
