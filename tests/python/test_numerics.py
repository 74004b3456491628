"""Fourier transforms, linear algebra and random numbers, against NumPy, SciPy and JAX."""

import jax
import jax.scipy.linalg
import numpy as np
import pytest
import scipy.linalg

import treadle
import treadle.numpy as tnp
from sampling import EVERYTHING, sample

random = np.random.default_rng(7)
slow = pytest.mark.skipif(not EVERYTHING, reason="slow; ./dev test --all runs it")


def more(*cases):
    return [
        pytest.param(*case if isinstance(case, tuple) else [case], marks=slow) for case in cases
    ]


def normal(*shape, dtype=np.float32):
    x = random.standard_normal(shape)
    return (x + 1j * random.standard_normal(shape) if np.dtype(dtype).kind == "c" else x).astype(
        dtype
    )


def positive_definite(*shape, dtype=np.float32):
    a = normal(*shape, shape[-1], dtype=dtype)
    return a @ a.conj().mT / shape[-1] + np.eye(shape[-1], dtype=dtype)


def on(device, function, *arguments):
    sample(device, 6)
    return treadle.jit(function)(*(treadle.device_put(x, device) for x in arguments))


def assert_close(actual, expected, ulps=50):
    """To within so many roundings of the largest element."""
    for got, wanted in zip(treadle.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        got, wanted = np.asarray(got), np.asarray(wanted)
        assert got.shape == wanted.shape
        if got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
        else:
            limit = (
                ulps * float(jax.numpy.finfo(got.dtype).eps) * np.nanmax(np.abs(wanted), initial=0)
            )
            np.testing.assert_allclose(got.astype(complex), wanted.astype(complex), 0, float(limit))


@pytest.mark.parametrize(
    ("length", "dtype"),
    [
        (1 << 17, np.float32),
        (10007, np.float64),
        *more((4096, np.float32), (73920, np.float64), (80018, np.float32), (3**11, np.float32)),
    ],
)
def test_long_fourier_transforms(device, length, dtype):
    x = normal(2, length, dtype=dtype)
    terms = np.fft.rfft(x.astype(float))

    def transforms(x):
        return tnp.fft.ifft(x), tnp.fft.rfft(x), tnp.fft.irfft(tnp.fft.rfft(x), length)

    assert_close(on(device, transforms, x), (np.fft.ifft(x.astype(float)), terms, x), ulps=8)


def test_fourier_signatures(device):
    def calls(fft, x, z):
        return [
            fft.fft(z, 7, 0, "ortho"),
            fft.ifftn(z, (4, 3), (2, 0), "forward"),
            fft.rfft2(x),
            fft.irfftn(z),
            fft.hfft(z, 9),
            fft.ihfft(x, axis=1),
            fft.fftshift(z),
            fft.ifftshift(x, 1),
            fft.fftfreq(5, 0.1),
            fft.rfftfreq(6),
        ]

    x, z = normal(2, 5, 6), normal(2, 5, 6, dtype=np.complex64)
    assert_close(on(device, lambda *given: calls(tnp.fft, *given), x, z), calls(np.fft, x, z))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((5, 3), np.float32),
        ((2, 40), np.float64),
        *more(((0,), np.float32), ((1,), np.float32), ((2, 9), np.float32), ((230,), np.float32)),
    ],
)
def test_factorisations(device, shape, dtype):
    a, b = normal(*shape, shape[-1], dtype=dtype), normal(shape[-1], 2, dtype=dtype)
    s = positive_definite(*shape, dtype=dtype)

    def calls(m, a, s, b):
        solve = m.numpy.linalg.solve
        return [
            solve(a, b),
            m.numpy.linalg.slogdet(a),
            m.numpy.linalg.det(s / 2),
            m.numpy.linalg.cholesky(s),
            m.lax.linalg.lu(a),
        ]

    with jax.enable_x64():
        expected = calls(jax, *(x.astype(float) for x in (a, s, b)))
    assert_close(
        on(device, lambda *given: calls(treadle, *given), a, s, b), expected, 1000 + shape[-1] * 100
    )


@pytest.mark.parametrize("shape", [(3, 5), *more(((5, 3),), ((70, 35),), ((35, 70),))])
def test_oblong_factorisations(device, shape):
    def calls(linalg, a):
        return linalg.lu(a), linalg.qr(a), linalg.qr(a, mode="economic")

    a = normal(*shape)
    assert_close(
        on(device, lambda a: calls(treadle.scipy.linalg, a), a), calls(scipy.linalg, a), 500
    )


@pytest.mark.parametrize("dtype", [np.float32, *more(np.complex64)])
def test_linalg_signatures(dtype):
    def calls(m, s, b):
        linalg, lower = m.scipy.linalg, m.lax.linalg
        ruined = s + m.numpy.tril(s * np.nan, -1)
        results = [
            linalg.solve_triangular(ruined, b, "C"),
            linalg.solve_triangular(s, b[:, 0], 1, lower=True, unit_diagonal=True),
            lower.triangular_solve(ruined, b.T, conjugate_a=True),
            linalg.cho_solve(linalg.cho_factor(s), b),
            m.numpy.linalg.matrix_power(s, -2),
            [m.numpy.linalg.norm(b, order) for order in (None, 1, -np.inf)],
            [m.numpy.linalg.norm(b, order, 0) for order in (0, 3, np.inf)],
            linalg.block_diag(s, b),
        ]
        return (
            results
            if dtype == np.complex64
            else [results, linalg.lu_solve(linalg.lu_factor(s[::-1]), b, 1)]
        )

    s, b = positive_definite(3, dtype=dtype), normal(3, 2, dtype=dtype)
    assert_close(
        on("cpu", lambda *given: calls(treadle, *given), s, b),
        jax.jit(calls, static_argnums=0)(jax, s, b),
    )


def test_a_matrix_that_is_not_positive_definite_gives_nan():
    both = np.array([[[1, 2], [2, 1]], [[4, 0], [0, 1]]], np.float32)
    np.testing.assert_array_equal(
        tnp.linalg.cholesky(both), [[[np.nan, 0], [np.nan, np.nan]], [[2, 0], [0, 1]]]
    )


DIFFERENTIABLE = {
    "solve": lambda a: tnp.linalg.solve(a, a.T * a),
    "cholesky": lambda a: treadle.scipy.linalg.cholesky(a, lower=True),
    "lu": lambda a: treadle.lax.linalg.lu(a[::-1, 1:])[0],
    "triangular": lambda a: treadle.scipy.linalg.solve_triangular(a, a),
    "slogdet": lambda a: tnp.linalg.slogdet(a)[1],
    "qr": lambda a: tnp.concatenate(tnp.linalg.qr(a[:, 1:])),
    "fourier": lambda a: tnp.fft.irfft(tnp.fft.fft(tnp.fft.rfft(a, 4), axis=0) ** 2),
    "sort": lambda a: tnp.sort(a * tnp.arange(1, len(a) + 1)),
}


@pytest.mark.parametrize("size", [3, *more(8)])
@pytest.mark.parametrize(
    "name", ["solve", "cholesky", "fourier", *more("lu", "triangular", "slogdet", "qr", "sort")]
)
def test_derivatives_match_differences(name, size):
    a, direction = positive_definite(size, dtype=float), normal(size, size, dtype=float)

    def total(a):
        return tnp.sin(DIFFERENTIABLE[name](a)).sum()

    def orders(a):
        value, slope = treadle.value_and_grad(total)(a)
        return value, slope, treadle.jvp(treadle.grad(total), (a,), (direction,))[1]

    step = 1e-7
    values, slopes, curvatures = map(
        np.asarray,
        on("cpu", treadle.vmap(orders), np.stack([a + k * step * direction for k in (0, 1, -1)])),
    )
    np.testing.assert_allclose(
        (values[1] - values[2]) / (2 * step), (slopes[0] * direction).sum(), 1e-4
    )
    assert_close(curvatures[0], (slopes[1] - slopes[2]) / (2 * step), 1e11)


LOGITS = normal(4, 7)
WEIGHTS = np.abs(normal(9))
DRAWS = {
    "keys": lambda r, k: [
        r.split(k, (2, 3)),
        r.fold_in(k, 77),
        r.PRNGKey(-5),
        r.PRNGKey(2**31 + 9),
    ],
    "bits": lambda r, k: [r.bits(k, (3, 7), t) for t in (np.uint8, np.uint32)],
    "floats": lambda r, k: [
        r.uniform(k, (4, 7), None, -1, LOGITS**2),
        r.normal(k, (99,)),
        r.bernoulli(k, 0.3, (40,)),
    ],
    "integers": lambda r, k: [r.randint(k, (50,), -7, 1000), r.randint(k, (50,), 0, 256, np.uint8)],
    "orders": lambda r, k: [
        r.permutation(k, 2000),
        r.categorical(k, LOGITS, 0, (3, 7)),
        r.choice(k, 9, (4,), p=WEIGHTS),
    ],
}
RARER_DRAWS = {
    "gamma": lambda r, k: r.gamma(k, WEIGHTS * 2, (3, 9)),
    "narrow": lambda r, k: [
        r.uniform(k, (50,), jax.numpy.bfloat16),
        r.uniform(k, (50,), np.float16),
    ],
    "plain": lambda r, k: [
        getattr(r, name)(k, (30,))
        for name in ("exponential", "gumbel", "laplace", "logistic", "cauchy", "rademacher")
    ],
    "one parameter": lambda r, k: [
        getattr(r, name)(k, WEIGHTS + 1)
        for name in ("lognormal", "pareto", "rayleigh", "loggamma", "chisquare", "t", "dirichlet")
    ],
    "two parameters": lambda r, k: [
        r.truncated_normal(k, -1, WEIGHTS),
        r.beta(k, 2, WEIGHTS),
        r.weibull_min(k, 2, 3, (9,)),
    ],
    "counts": lambda r, k: [r.poisson(k, WEIGHTS * 15, (20, 9)), r.geometric(k, 0.2, (30,))],
    "vectors": lambda r, k: [
        r.multivariate_normal(k, WEIGHTS[:4], LOGITS @ LOGITS.T, (5,)),
        r.orthogonal(k, 3, (2,), m=5),
        r.normal(k, (5,), np.complex64),
    ],
    "choices": lambda r, k: [
        r.choice(k, LOGITS, (2, 3), axis=1),
        r.choice(k, 9, (4,), False),
        r.choice(k, WEIGHTS, (4,), False, WEIGHTS),
        r.categorical(k, LOGITS, shape=(3, 4), replace=False),
        r.permutation(k, LOGITS, 1, independent=True),
        r.permutation(k, LOGITS),
    ],
}


@pytest.mark.parametrize("name", [*DRAWS, *more(*RARER_DRAWS)])
def test_random_numbers_are_those_of_jax(device, name):
    draw = (DRAWS | RARER_DRAWS)[name]
    actual = on(device, lambda key: draw(treadle.random, key), np.uint32([0, 42]))
    expected = jax.jit(lambda key: draw(jax.random, key))(jax.random.PRNGKey(42))
    assert [x.dtype for x in treadle.tree.leaves(actual)] == [
        x.dtype for x in jax.tree.leaves(expected)
    ]
    assert_close(actual, expected, 0 if name == "narrow" else 50)


@slow
def test_wide_random_numbers_and_the_slope_of_gamma():
    def draw(m, key, a):
        slope = m.grad(lambda a: m.random.gamma(key, a, dtype=a.dtype).sum())(a)
        return (
            slope,
            m.random.normal(key, (9,), np.float64),
            m.random.randint(key, (9,), -(2**40), 2**50, np.int64),
        )

    key, a = np.array([1, 2], np.uint32), np.geomspace(0.05, 300, 40)
    with jax.enable_x64():
        assert_close(treadle.jit(lambda: draw(treadle, key, a))(), draw(jax, key, a), 1e8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tnp.fft.rfft(np.ones(4, complex)), "needs real samples"),
        (lambda: tnp.fft.fft(np.ones(4), 0), "positive length"),
        (lambda: tnp.linalg.inv(np.ones((2, 3))), "square matrices"),
        (lambda: tnp.linalg.solve(np.eye(3), np.ones((4, 3))), "does not fit"),
        (lambda: tnp.linalg.det(np.eye(3) * 1j), "real matrices"),
        (lambda: treadle.random.normal(3, (2,)), r"a key is uint32\[2\]"),
        (
            lambda: treadle.random.uniform(treadle.random.key(0), (2,), minval=np.ones((3, 1))),
            "shape",
        ),
        (
            lambda: treadle.random.choice(treadle.random.key(0), 3, (4,), False),
            "without replacement",
        ),
    ],
)
def test_misuse_names_its_cause(call, message):
    with pytest.raises(treadle.Error, match=message):
        call()


def test_many_updates_of_few_bins():
    random = np.random.default_rng(0)
    places = random.integers(-100, 100, 200_003, np.int32)
    expected = np.ones(100, np.int32)
    np.add.at(expected, places, places)
    bins = treadle.numpy.ones(100, np.int32)
    np.testing.assert_array_equal(bins.at[places].add(places), expected)
    places[-1] = 100
    with pytest.raises(treadle.ArgumentError, match="axis 0 of size 100"):
        bins.at[places].add(places)


def test_large_sweeps_of_odd_sizes_match_numpy(every_device):
    """A GPU has no whole vectors there, and its threads take several elements apart."""
    x = normal(2113, 259)

    def sweeps(np, x):
        shifted = np.exp(x - x.max(1, keepdims=True))
        return x[::-1] * 2 + 1, x.max(0), shifted / shifted.sum(1, keepdims=True)

    actual = treadle.jit(lambda x: sweeps(tnp, x))(treadle.device_put(x, every_device))
    for got, expected in zip(actual, sweeps(np, x), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)
