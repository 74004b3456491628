"""Random numbers as pure functions of a key, with the same bits as `jax.random`.

A key is a uint32[2] array, whether it comes from `key` or from `PRNGKey`.
"""

from collections.abc import Callable
from typing import Any

from treadle import _core
from treadle._core import Array
from treadle.numpy._support import ArrayLike, DTypeLike, Shape, as_array, as_tuple, choose, named

# fmt: off
__all__ = [
    "PRNGKey", "bernoulli", "beta", "bits", "categorical", "cauchy", "chisquare", "choice",
    "dirichlet", "exponential", "fold_in", "gamma", "geometric", "gumbel", "key", "key_data",
    "laplace", "loggamma", "logistic", "lognormal", "multivariate_normal", "normal", "orthogonal",
    "pareto", "permutation", "poisson", "rademacher", "randint", "rayleigh", "split", "t",
    "truncated_normal", "uniform", "weibull_min", "wrap_key_data",
]
# fmt: on

_native = _core.random


def _sizes(shape: Shape | None) -> Any:
    return None if shape is None else as_tuple(shape)


def _check_generator(impl: str | None) -> None:
    choose("generator", impl, {None: None, "threefry2x32": None})


def key(seed: ArrayLike, *, impl: str | None = None) -> Array:
    _check_generator(impl)
    return _native.key(seed)


PRNGKey = key


def key_data(keys: ArrayLike) -> Array:
    return as_array(keys)


def wrap_key_data(key_bits_array: ArrayLike, *, impl: str | None = None) -> Array:
    _check_generator(impl)
    return as_array(key_bits_array)


def split(key: ArrayLike, num: Shape = 2) -> Array:
    return _native.split(key, as_tuple(num))


def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    return _native.fold_in(key, data)


def _plain(compute: Any) -> Callable[..., Array]:
    def draw(key: ArrayLike, shape: Shape = (), dtype: DTypeLike = None) -> Array:
        return compute(key, as_tuple(shape), dtype)

    return named(draw, compute.__name__)


bits = _plain(_native.bits)
normal = _plain(_native.normal)
exponential = _plain(_native.exponential)
gumbel = _plain(_native.gumbel)
laplace = _plain(_native.laplace)
logistic = _plain(_native.logistic)
cauchy = _plain(_native.cauchy)
rademacher = _plain(_native.rademacher)


def uniform(
    key: ArrayLike,
    shape: Shape = (),
    dtype: DTypeLike = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
) -> Array:
    return _native.uniform(key, as_tuple(shape), dtype, minval, maxval)


def randint(
    key: ArrayLike, shape: Shape, minval: ArrayLike, maxval: ArrayLike, dtype: DTypeLike = None
) -> Array:
    return _native.randint(key, as_tuple(shape), minval, maxval, dtype)


def bernoulli(key: ArrayLike, p: ArrayLike = 0.5, shape: Shape | None = None) -> Array:
    return _native.bernoulli(key, p, _sizes(shape))


def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: Shape | None = None,
    replace: bool = True,
) -> Array:
    return _native.categorical(key, logits, axis, _sizes(shape), replace)


def permutation(key: ArrayLike, x: ArrayLike, axis: int = 0, independent: bool = False) -> Array:
    return _native.permutation(key, x, axis, independent)


def choice(
    key: ArrayLike,
    a: ArrayLike,
    shape: Shape = (),
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
) -> Array:
    return _native.choice(key, a, as_tuple(shape), replace, p, axis)


def orthogonal(
    key: ArrayLike, n: int, shape: Shape = (), dtype: DTypeLike = None, m: int | None = None
) -> Array:
    return _native.orthogonal(key, n, n if m is None else m, as_tuple(shape), dtype)


def truncated_normal(
    key: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: Shape | None = None,
    dtype: DTypeLike = None,
) -> Array:
    return _native.truncated_normal(key, lower, upper, _sizes(shape), dtype)


def multivariate_normal(
    key: ArrayLike,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: Shape | None = None,
    dtype: DTypeLike = None,
) -> Array:
    return _native.multivariate_normal(key, mean, cov, _sizes(shape), dtype)


def lognormal(
    key: ArrayLike, sigma: ArrayLike = 1.0, shape: Shape | None = None, dtype: DTypeLike = None
) -> Array:
    return _native.lognormal(key, sigma, _sizes(shape), dtype)


def pareto(
    key: ArrayLike, b: ArrayLike, shape: Shape | None = None, dtype: DTypeLike = None
) -> Array:
    return _native.pareto(key, b, _sizes(shape), dtype)


def rayleigh(
    key: ArrayLike, scale: ArrayLike, shape: Shape | None = None, dtype: DTypeLike = None
) -> Array:
    return _native.rayleigh(key, scale, _sizes(shape), dtype)


def weibull_min(
    key: ArrayLike,
    scale: ArrayLike,
    concentration: ArrayLike,
    shape: Shape | None = None,
    dtype: DTypeLike = None,
) -> Array:
    return _native.weibull_min(key, scale, concentration, _sizes(shape), dtype)


def gamma(
    key: ArrayLike, a: ArrayLike, shape: Shape | None = None, dtype: DTypeLike = None
) -> Array:
    return _native.gamma(key, a, _sizes(shape), dtype)


def loggamma(
    key: ArrayLike, a: ArrayLike, shape: Shape | None = None, dtype: DTypeLike = None
) -> Array:
    return _native.loggamma(key, a, _sizes(shape), dtype)


def beta(
    key: ArrayLike, a: ArrayLike, b: ArrayLike, shape: Shape | None = None, dtype: DTypeLike = None
) -> Array:
    return _native.beta(key, a, b, _sizes(shape), dtype)


def dirichlet(
    key: ArrayLike, alpha: ArrayLike, shape: Shape | None = None, dtype: DTypeLike = None
) -> Array:
    return _native.dirichlet(key, alpha, _sizes(shape), dtype)


def chisquare(
    key: ArrayLike, df: ArrayLike, shape: Shape | None = None, dtype: DTypeLike = None
) -> Array:
    return _native.chisquare(key, df, _sizes(shape), dtype)


def t(key: ArrayLike, df: ArrayLike, shape: Shape | None = None, dtype: DTypeLike = None) -> Array:
    return _native.t(key, df, _sizes(shape), dtype)


def geometric(
    key: ArrayLike, p: ArrayLike, shape: Shape | None = None, dtype: DTypeLike = None
) -> Array:
    return _native.geometric(key, p, _sizes(shape), dtype)


def poisson(
    key: ArrayLike, lam: ArrayLike, shape: Shape | None = None, dtype: DTypeLike = None
) -> Array:
    return _native.poisson(key, lam, _sizes(shape), dtype)
