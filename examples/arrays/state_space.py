"""A diagonal state-space layer in three equal forms, trained to delay its input."""

import dataclasses
from typing import Any

import treadle as jax
import treadle.numpy as jnp


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    log_decay: Any
    frequency: Any
    readout: Any
    log_step: Any

    def discretize(self) -> tuple[Any, Any]:
        poles = -jnp.exp(self.log_decay) + 1j * self.frequency
        a = jnp.exp(poles * jnp.exp(self.log_step))
        return a, (a - 1) / poles


def recurrent(layer: Layer, u: Any) -> Any:
    a, b = layer.discretize()

    def step(state: Any, x: Any) -> Any:
        state = a * state + b * x
        return state, (layer.readout @ state).real

    return jax.lax.scan(step, jnp.zeros_like(a), u)[1]


def parallel(layer: Layer, u: Any) -> Any:
    a, b = layer.discretize()
    steps = jnp.broadcast_to(a, (u.shape[0], a.size)), jnp.outer(u, b)
    states = jax.lax.associative_scan(lambda p, q: (q[0] * p[0], q[0] * p[1] + q[1]), steps)[1]
    return (states @ layer.readout).real


def convolved(layer: Layer, u: Any) -> Any:
    a, b = layer.discretize()
    length = u.shape[0]
    kernel = (jnp.exp(jnp.log(a) * jnp.arange(length)[:, None]) @ (layer.readout * b)).real
    spectrum = jnp.fft.rfft(kernel, 2 * length) * jnp.fft.rfft(u, 2 * length)
    return jnp.fft.irfft(spectrum, 2 * length)[:length]


def loss(layer: Layer, batch: Any) -> Any:
    delayed = jnp.pad(batch, ((0, 0), (3, 0)))[:, :-3]
    return jnp.mean((jax.vmap(recurrent, (None, 0))(layer, batch) - delayed) ** 2)


@jax.jit
def train(layer: Layer, batch: Any) -> Layer:
    def step(_: Any, layer: Layer) -> Layer:
        return jax.tree.map(lambda p, g: p - 0.02 * g.conj(), layer, jax.grad(loss)(layer, batch))

    return jax.lax.fori_loop(0, 50, step, layer)


def main() -> dict[str, Any]:
    first, second = jax.random.split(jax.random.key(2))
    real, imag = jax.random.normal(first, (2, 8))
    layer = Layer(
        jnp.zeros(8), jnp.pi * jnp.arange(8.0), real + 1j * imag, jnp.log(jnp.float32(0.1))
    )
    batch = jax.random.normal(second, (4, 150))
    trained = train(layer, batch)
    forms = {
        f.__name__: jax.jit(f)(trained, batch[0])[-4:] for f in (recurrent, parallel, convolved)
    }
    return {"loss before": loss(layer, batch), "loss after": loss(trained, batch), **forms}


if __name__ == "__main__":
    print(main())
