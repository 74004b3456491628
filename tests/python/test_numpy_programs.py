"""Programs as one writes them for JAX, which must give the same results in Treadle."""

import functools
import math

import jax
import jax.scipy.special
import numpy as np
import pytest

import treadle


def data(*shape, scale=1.0):
    return np.random.default_rng(shape).normal(0, scale, shape).astype(np.float32)


def convolutional_classifier(jax, jnp):
    params = {"conv": data(3, 3, 1, 4, scale=0.3), "w": data(64, 5, scale=0.1), "b": jnp.zeros(5)}
    images, labels = data(6, 8, 8, 1), jnp.array([0, 3, 1, 4, 2, 2])

    def loss(params):
        x = jax.lax.conv_general_dilated(
            images, params["conv"], (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        x = (x - x.mean((0, 1, 2))) * jax.lax.rsqrt(x.var((0, 1, 2)) + 1e-5)
        window = (1, 2, 2, 1)
        x = jax.lax.reduce_window(jax.nn.relu(x), -jnp.inf, jax.lax.max, window, window, "VALID")
        logits = x.reshape(x.shape[0], -1) @ params["w"] + params["b"]
        accuracy = jnp.mean(jnp.argmax(logits, -1) == labels)
        return -jax.nn.log_softmax(logits)[jnp.arange(len(labels)), labels].mean(), accuracy

    @jax.jit
    def step(params, moments, count):
        (value, accuracy), grads = jax.value_and_grad(loss, has_aux=True)(params)
        moments = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, moments, grads)
        rate = 0.1 * (1 + jnp.cos(jnp.pi * count / 10)) / (1 - 0.9**count)
        return jax.tree.map(lambda p, m: p - rate * m, params, moments), moments, value, accuracy

    moments = jax.tree.map(jnp.zeros_like, params)
    for count in range(1, 4):
        params, moments, *report = step(params, moments, count)
    return params, report


def decoder_with_a_cache(jax, jnp):
    table, projection = jnp.asarray(data(11, 8)), data(8, 24, scale=0.4)

    def rotate(x, position):
        angles = position * 10000 ** (-jnp.arange(0, 4, 2) / 4)
        turned = (x[..., ::2] + 1j * x[..., 1::2]) * jnp.exp(1j * angles)
        return jnp.stack([turned.real, turned.imag], axis=-1).reshape(x.shape)

    def step(state, position):
        token, keys, values = state
        q, k, v = (x.reshape(2, 4) for x in jnp.split(table[token] @ projection, 3))
        keys = jax.lax.dynamic_update_slice(keys, rotate(k, position)[None], (position, 0, 0))
        values = values.at[position].set(v)
        scores = jnp.einsum("hd,thd->ht", rotate(q, position), keys) / math.sqrt(4)
        scores = jnp.where(jnp.arange(6) <= position, scores, jnp.finfo(scores.dtype).min)
        mixed = jnp.einsum("ht,thd->hd", jax.nn.softmax(scores), values).ravel()
        best, tokens = jax.lax.top_k(table @ jax.nn.gelu(mixed), 3)
        return (tokens[1], keys, values), best

    empty = jnp.zeros((6, 2, 4))
    return jax.lax.scan(step, (jnp.int32(3), empty, empty), jnp.arange(6))


def heat_and_life(jax, jnp):
    x, y = jnp.meshgrid(jnp.linspace(-1, 1, 12), jnp.linspace(-1, 1, 10))

    def diffuse(_, u):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return u.at[1:-1, 1:-1].add(0.2 * (around - 4 * u[1:-1, 1:-1])).at[:, 0].set(1.0)

    heat = jax.lax.fori_loop(0, 20, diffuse, jnp.exp(-4 * (x**2 + y**2)))
    cells = (data(9, 9) > 0.3).astype(np.int32)
    for _ in range(2):
        near = sum(jnp.roll(cells, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) - cells
        cells = ((near == 3) | (cells.astype(bool) & (near == 2))).astype(int)
    return heat, jnp.gradient(heat), cells


def clusters_and_mixtures(jax, jnp):
    points = jnp.asarray(data(40, 2))

    @functools.partial(jax.jit, static_argnums=1)
    def refine(centres, count):
        distances = jnp.sum((points[:, None, :] - centres[None]) ** 2, axis=-1)
        nearest = distances.argmin(1)
        sizes = jnp.bincount(nearest, length=count)
        means = jax.ops.segment_sum(points, nearest, count) / jnp.maximum(sizes, 1)[:, None]
        return means, jax.scipy.special.logsumexp(-distances / 2 + jnp.log(sizes / 40), axis=1)

    centres, likelihood = refine(refine(points[:3], 3)[0], 3)
    unusual = points[likelihood < jnp.percentile(likelihood, 20)]
    return centres, unusual, jnp.cov(unusual.T), float(likelihood.std())


def hidden_markov_model(jax, jnp):
    moves, emissions = (jax.nn.log_softmax(x) for x in (data(3, 3), data(3, 4)))
    seen = jnp.array([0, 3, 1, 1, 2, 0])

    def forward(score, symbol):
        paths = score[:, None] + moves
        return paths.max(axis=0) + emissions[:, symbol], paths.argmax(axis=0)

    def likelihood(moves):
        def step(alpha, symbol):
            return jax.nn.logsumexp(alpha[:, None] + moves, axis=0) + emissions[:, symbol], None

        return jax.nn.logsumexp(jax.lax.scan(step, emissions[:, seen[0]], seen[1:])[0])

    score, pointers = jax.lax.scan(forward, emissions[:, seen[0]], seen[1:])
    _, path = jax.lax.scan(lambda s, p: (p[s], s), jnp.argmax(score), pointers, reverse=True)
    return path, jax.value_and_grad(likelihood)(moves)


def options_and_molecules(jax, jnp):
    def price(spot, volatility):
        d = (jnp.log(spot / 100) + (0.03 + volatility**2 / 2)) / volatility
        cdf = jax.scipy.special.ndtr
        return spot * cdf(d) - 100 * jnp.exp(-0.03) * cdf(d - volatility)

    def energy(positions):
        first, second = jnp.triu_indices(len(positions), k=1)
        gaps = positions[first] - positions[second]
        inverse = 1 / (jnp.sum((gaps - 4 * jnp.round(gaps / 4)) ** 2, -1) + 0.5)
        return 4 * jnp.sum(inverse**6 - inverse**3)

    gamma = jax.vmap(jax.grad(jax.grad(price)), (0, None))(jnp.arange(80.0, 121, 10), 0.2)
    return gamma, jax.jit(jax.value_and_grad(energy))(data(5, 3))


@pytest.mark.parametrize(
    "program",
    [
        convolutional_classifier,
        decoder_with_a_cache,
        heat_and_life,
        clusters_and_mixtures,
        hidden_markov_model,
        options_and_molecules,
    ],
)
def test_only_the_imports_change(program):
    results = (module.tree.leaves(program(module, module.numpy)) for module in (treadle, jax))
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=2e-4, atol=2e-5, strict=True)
