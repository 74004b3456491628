"""What JAX is no oracle for: 64 bits, indices out of range, symbolic sizes and last digits."""

import math
import statistics

import numpy as np
import pytest

import treadle
import treadle.numpy as jnp
from treadle.scipy import special

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def test_64_bits_stay_and_plain_numbers_have_32():
    wide = jnp.asarray(np.array([1.0, 3.0]))
    np.testing.assert_array_equal(
        wide * 0.1 + 2**40, np.array([1.0, 3.0]) * 0.1 + 2**40, strict=True
    )
    assert (jnp.asarray(np.arange(2)) / 3).dtype == jnp.mean(np.arange(2)).dtype == np.float64
    assert (wide * 1j).dtype == np.complex128
    assert jnp.zeros(2, jnp.int64).sum().dtype == np.int64
    assert jnp.array([1.5]).dtype == jnp.linspace(0, 1).dtype == np.float32
    assert jnp.arange(3).dtype == jnp.argmax(wide).dtype == np.int32


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.array([[1, 0.1], [0, x[0]]]),
        lambda xp, x: xp.hstack([0.1, xp.append(x, 0.1)]),
        lambda xp, x: xp.diff(xp.pad(x, 1, constant_values=0.1), prepend=0.1),
        lambda xp, x: xp.full(2, 0.1, x.dtype) + xp.full_like(x, 0.1).clip(0, 0.7),
        lambda xp, x: (
            xp.logspace(0.1, 0.7, 3, dtype=x.dtype) * xp.geomspace(0.1, 3, 3, dtype=x.dtype)
        ),
        lambda xp, x: xp.linspace(0.1, 0.7, 4, dtype=x.dtype) + xp.arange(0.1, 0.45, 0.1, x.dtype),
        lambda xp, x: xp.interp(0.4, x, x * x) + xp.quantile(x, 0.1) + x**0.1,
    ],
)
def test_plain_numbers_beside_64_bits_are_not_rounded(call):
    x = np.array([0.3, 0.9])
    np.testing.assert_allclose(call(jnp, jnp.asarray(x)), call(np, x), rtol=1e-14, strict=True)


@pytest.mark.parametrize(
    "use",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, i].T,
        lambda x, i: x.at[i].set(1),
        lambda x, i: x.at[1, i].add(1),
        lambda x, i: jnp.take(x, i, 0),
        lambda x, i: jnp.take_along_axis(x, jnp.full((3, 1), i), 1),
    ],
)
def test_an_index_out_of_range_is_an_error(use):
    for function in (use, treadle.jit(use)):
        for index in (4, -5):
            with pytest.raises(treadle.ArgumentError, match="out of range"):
                function(jnp.asarray(X), index)


def test_errors_say_what_to_do():
    x = jnp.asarray(X)
    with pytest.raises(TypeError, match=r"x\.at\[i\]\.set"):
        x[0] = 1
    with pytest.raises(IndexError, match="where"):
        treadle.jit(lambda x: x[x > 1])(x)
    with pytest.raises(IndexError, match="dynamic_slice"):
        treadle.jit(lambda x, i: x[i : i + 2])(x, 1)
    with pytest.raises(treadle.ArgumentError, match=r"reshape.*\[3, 4\].*\[5, -1\]"):
        x.reshape(5, -1)
    with pytest.raises(treadle.ArgumentError, match="initial"):
        x[:0].max()


def test_updates_that_meet_are_applied_in_order():
    updated = jnp.zeros(3).at[jnp.array([1, 2, 1, 7, 1])].set(jnp.arange(5.0), mode="drop")
    assert updated.tolist() == [0, 4, 1]


def test_one_trace_serves_every_length():
    traces = []

    def function(xp, x):
        traces.append(xp)
        steps = xp.concatenate([x[:1], x[1:] - x[:-1]]) * xp.arange(x.shape[0])[:, None]
        padded = xp.pad(xp.roll(steps, 1, 0), ((1, 1), (0, 0)), mode="edge")
        return xp.cumsum(padded[::-1].reshape(-1)) / x.shape[0] + x.var() + x[-1, 0]

    compiled = treadle.jit(lambda x: function(jnp, x))
    for length in range(5, 11):
        x = np.random.default_rng(length).normal(size=(length, 3)).astype(np.float32)
        np.testing.assert_allclose(compiled(x), function(np, x), rtol=1e-4, atol=1e-4)
    assert traces.count(jnp) <= 2


NORMAL = statistics.NormalDist()
SHARES = np.concatenate([np.geomspace(1e-30, 0.4, 150), np.linspace(0.51, 0.999, 50)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("function", "exact", "points"),
    [
        (special.erfc, math.erfc, np.linspace(-4, 9, 200)),
        (special.ndtri, NORMAL.inv_cdf, SHARES),
        (special.gammaln, lambda x: math.lgamma(x), np.r_[1e-20, 0.01:0.5:40j, 3:200:159j]),
        (jnp.i0, np.i0, np.linspace(-20, 20, 200)),
        (jnp.sinh, math.sinh, np.r_[-80:80:150j, 1e-20:1e-3:50j]),
        (jnp.arccos, math.acos, np.linspace(-1, 1, 200)),
        (jnp.arcsinh, math.asinh, np.geomspace(1e-30, 1e30, 200)),
        (lambda x: x**1.75, lambda x: x**1.75, np.geomspace(1e-20, 1e20, 200)),
        (lambda x: jnp.fmod(x, 0.75), lambda x: math.fmod(x, 0.75), np.geomspace(1e-3, 1e30, 200)),
        (jnp.cbrt, np.cbrt, np.geomspace(1e-30, 1e30, 200)),
        (jnp.exp2, np.exp2, np.linspace(-120, 120, 200)),
        (jnp.log10, np.log10, np.geomspace(1e-30, 1e30, 200)),
        (lambda x: jnp.arctan2(x, -0.75), lambda x: math.atan2(x, -0.75), np.linspace(-9, 9, 200)),
    ],
)
def test_special_functions_are_right_to_a_few_last_places(function, exact, points, dtype):
    x = points.astype(dtype)
    expected = [exact(float(point)) for point in x]
    np.testing.assert_allclose(function(x), expected, rtol=16 * np.finfo(dtype).eps)


def test_logarithms_of_powers_of_their_base_are_whole():
    counts = np.arange(-30, 31)
    np.testing.assert_array_equal(jnp.log2(np.float32(2.0**counts)), counts)
    np.testing.assert_array_equal(jnp.log10(np.float32(10.0**counts)), counts)
    np.testing.assert_array_equal(jnp.exp2(np.float32(counts)), 2.0**counts)
