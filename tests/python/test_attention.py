"""What attention promises beyond its values, which the operation table checks."""

import jax
import numpy as np
import pytest

import treadle

KEYS, WIDTH = 600, 16
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def spelled_out(lib, query, key, value, seen, penalty=-np.inf):
    scores = lib.numpy.where(seen, query @ key.swapaxes(-1, -2) / 4, penalty)
    return lib.nn.softmax(scores) @ value


def below(lib, rows, position):
    return lib.numpy.arange(KEYS) <= lib.numpy.arange(rows)[:, None] + position


MASKS = {
    "comparison": below,
    "negation": lambda lib, rows, position: (
        ~(lib.numpy.arange(KEYS) - position > lib.numpy.arange(rows)[:, None])
    ),
    "triangle": lambda lib, rows, _: lib.numpy.tril(lib.numpy.ones((rows, KEYS), bool), 290),
    "constant": lambda _, rows, __: np.tri(rows, KEYS, 290, bool),
    "product": lambda lib, rows, position: below(lib, rows, position) * 2.0 > 1,
}


@pytest.mark.parametrize(
    ("mask", "rows", "penalty"),
    [(mask, 30, -np.inf) for mask in MASKS] + [("comparison", 1, -1e30), ("product", 30, -1e9)],
)
def test_keys_after_the_last_visible_one_are_never_read(device, mask, rows, penalty):
    def attend(lib, query, key, value, position):
        return spelled_out(lib, query, key, value, MASKS[mask](lib, rows, position), penalty)

    arguments = (
        normal(4, rows, WIDTH),
        normal(4, KEYS, WIDTH),
        normal(4, KEYS, WIDTH),
        np.int32(290),
    )
    expected = np.asarray(jax.jit(lambda *x: attend(jax, *x))(*arguments))
    for cache in arguments[1:3]:
        cache[:, 290 + rows :] = np.nan
    actual = treadle.jit(lambda *x: attend(treadle, *x), device=device)(*arguments)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_decoding_reads_a_donated_cache_in_place(device):
    def step(lib, cache, query, fresh, position):
        cache = cache.at[:, np.arange(2), position].set(fresh)
        return cache, lib.nn.dot_product_attention(
            query, cache[0], cache[1], key_value_seq_lengths=position + 1
        )

    ours = treadle.jit(lambda *x: step(treadle, *x), donate_argnums=0, device=device)
    expected = normal(2, 2, KEYS, 2, WIDTH)
    cache = treadle.device_put(expected, device)
    for position in np.int32([[0, 300], [1, KEYS - 1]]):
        arguments = normal(2, 1, 6, WIDTH), normal(2, 2, 2, WIDTH), position
        assert ours.plan(cache, *arguments).arena_bytes < expected.nbytes / 10
        cache, actual = ours(cache, *arguments)
        expected, result = jax.jit(lambda *x: step(jax, *x))(expected, *arguments)
        np.testing.assert_allclose(actual, result, atol=1e-5)


def test_blocks_write_their_gradients_side_by_side_and_keep_each_result_once(device):
    def gradients(lib):
        def loss(blocks, x):
            for gain, projection, out in blocks:
                mixed = (lib.nn.standardize(x) * gain) @ projection
                heads = (a.reshape(len(x), 448, -1, WIDTH) for a in lib.numpy.split(mixed, 3, -1))
                seen = lib.nn.dot_product_attention(*heads, local_window_size=(100, 0))
                x += seen.reshape(x.shape) @ out
            return (x * x).mean()

        return lib.grad(loss)

    batch, layers = (10, 3) if device == "cpu" else (1, 1)
    blocks = [(normal(32), normal(32, 96) / 6, normal(32, 32) / 6) for _ in range(layers)]
    arguments = blocks, normal(batch, 448, 32)
    ours = treadle.jit(gradients(treadle), device=device)
    plan = ours.plan(*arguments)
    assert not any("concat" in step.label for step in plan.steps)
    if device == "cpu":
        first = next(i for i, step in enumerate(plan.steps) if step.label == "attention")
        assert sum(v.first_step == first and v.shape[-1] > 1 for v in plan.values) == 1
    expected = jax.jit(gradients(jax))(*arguments)
    for got, wanted in zip(*map(jax.tree.leaves, (ours(*arguments), expected)), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4 * abs(wanted).max())


@pytest.mark.parametrize("shared", [1, 2])
def test_gradients_store_no_scores_and_repeat_their_bits(device, shared):
    def gradients(lib):
        def loss(*x):
            return lib.numpy.sin(lib.nn.dot_product_attention(*x, is_causal=True)).sum()

        return lib.grad(loss, (0, 1, 2))

    arguments = [normal(1, KEYS, heads, WIDTH) for heads in (2, shared, shared)]
    ours = treadle.jit(gradients(treadle), device=device)
    assert ours.plan(*arguments).arena_bytes < KEYS * KEYS * 2
    expected = jax.jit(gradients(jax))(*arguments)
    for first, second, wanted in zip(ours(*arguments), ours(*arguments), expected, strict=True):
        np.testing.assert_array_equal(first, second)
        np.testing.assert_allclose(first, wanted, atol=2e-5)
