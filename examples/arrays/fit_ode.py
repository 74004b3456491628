"""Fits the rates of a predator and prey model, by Gauss-Newton steps through an RK4 solver."""

from functools import partial
from typing import Any

import treadle as jax
import treadle.numpy as jnp


def lotka_volterra(y: Any, rates: Any) -> Any:
    prey, predators = y
    birth, hunting, death, feeding = rates
    return jnp.stack([prey * (birth - hunting * predators), predators * (feeding * prey - death)])


@partial(jax.jit, static_argnames="steps")
def solve(rates: Any, start: Any, dt: float = 0.02, steps: int = 200) -> Any:
    def step(y: Any, _: None) -> Any:
        k1 = lotka_volterra(y, rates)
        k2 = lotka_volterra(y + dt / 2 * k1, rates)
        k3 = lotka_volterra(y + dt / 2 * k2, rates)
        k4 = lotka_volterra(y + dt * k3, rates)
        y = y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return y, y

    return jax.lax.scan(step, start, length=steps)[1]


def residuals(rates: Any, starts: Any, observed: Any) -> Any:
    return (jax.vmap(solve, in_axes=(None, 0))(rates, starts) - observed).ravel()


@jax.jit
def fit(rates: Any, starts: Any, observed: Any) -> Any:
    def improve(state: Any) -> Any:
        rates, _, count = state
        jacobian = jax.jacfwd(residuals)(rates, starts, observed)
        errors = residuals(rates, starts, observed)
        change = jnp.linalg.solve(jacobian.T @ jacobian, jacobian.T @ errors)
        return rates - change, jnp.abs(change).max(), count + 1

    def unsettled(state: Any) -> Any:
        return (state[1] > 1e-4) & (state[2] < 50)

    return jax.lax.while_loop(unsettled, improve, (rates, jnp.inf, 0))[0]


def main() -> dict[str, Any]:
    starts = jnp.array([[1.0, 1.0], [2.0, 1.0], [1.5, 2.5]])
    observed = jax.vmap(solve, in_axes=(None, 0))(jnp.array([1.5, 1.0, 3.0, 1.0]), starts)
    observed += 0.02 * jax.random.normal(jax.random.key(0), observed.shape)
    guess = jnp.array([1.3, 0.9, 2.7, 1.1])
    slope = jax.grad(lambda rates: jnp.mean(residuals(rates, starts, observed) ** 2))(guess)
    return {"slope at the guess": slope, "rates": fit(guess, starts, observed)}


if __name__ == "__main__":
    print(main())
