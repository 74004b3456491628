"""Reads numpy_calls.txt, and runs one of its rows in JAX or in Treadle."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

_random = np.random.default_rng(5)


def _normal(*shape):
    return _random.normal(size=shape).astype(np.float32)


ARRAYS = {
    "f": _normal(3, 4),
    "g": _normal(3, 4),
    "v": _normal(4),
    "w": _normal(7),
    "m": _normal(4, 4),
    "t": _normal(2, 3, 4),
    "img": _normal(2, 4, 7, 5),
    "ker": _normal(6, 4, 3, 2),
    "p": np.abs(_normal(3, 4)) + 0.2,
    "u": _random.uniform(0.05, 0.95, (3, 4)).astype(np.float32),
    "c": _normal(3, 4) + 1j * _normal(3, 4),
    "h": _normal(3, 4).astype(np.float16),
    "bf": _normal(3, 4).astype(ml_dtypes.bfloat16),
    "z": np.array([0, 1, 0, -1, 1, 3, -3, 6], np.float32),  # Where functions have corners.
    "s": np.array([1.5, np.inf, 0, -1, np.nan, -np.inf, -0.0, 1, 0.5, -2.5], np.float32),
    "n": np.array([[1, np.nan, 3, -2], [np.nan] * 4, [4, 0.5, 7, 2]], np.float32),
    "i": np.array([[3, -1, 0, 2], [-5, 4, 2, 1], [6, -3, 1, 0]], np.int32),
    "j": np.array([[2, -2, 3, 1], [3, -3, 1, 2], [-4, 2, 5, -1]], np.int32),
    "k": np.array([1, 0, 2, 1], np.int32),
    "b": np.array([[1, 0, 1, 1], [0, 0, 1, 0], [1, 1, 0, 0]], bool),
    "i8": np.array([100, -128, 7, 0], np.int8),
    "u8": np.array([200, 3, 255, 17], np.uint8),
    "u32": np.array([1, 2**30, 77, 0], np.uint32),
}


@dataclass(frozen=True)
class Row:
    text: str
    eager: bool
    flat: bool

    @property
    def arrays(self):
        """Those that it uses."""
        words = set(compile(self.text, "row", "eval").co_names) | set(
            re.findall(r"(?<![\w.\"])\w+", self.text)
        )
        return {name: x for name, x in ARRAYS.items() if name in words}

    @property
    def variables(self):
        """The names of those by which it is differentiated."""
        inexact = [name for name, x in self.arrays.items() if x.dtype.kind in "fc"]
        return [] if self.eager or self.flat or {"s", "n", "h"} & set(inexact) else inexact

    def function(self, jax):
        modules = {"jnp": jax.numpy, "lax": jax.lax, "nn": jax.nn, "ops": jax.ops, "np": np}
        modules |= {"special": jax.scipy.special, "signal": jax.scipy.signal, "random": jax.random}
        return lambda arrays: leaves(eval(self.text, modules | arrays))

    def loss(self, jax):
        """A real number, in which each element of the result has weights of its own."""

        def loss(variables, arrays):
            total = 0.0
            for x in self.function(jax)(arrays | variables):
                if jax.numpy.issubdtype(x.dtype, jax.numpy.inexact):
                    weights = np.cos(np.arange(x.size, dtype=np.float32)).reshape(x.shape)
                    total += (x.real * weights + x.imag * (1 - weights)).sum()
            return total

        return loss

    def gradient(self, jax):
        def function(arrays):
            variables = {name: arrays[name] for name in self.variables}
            gradients = jax.grad(self.loss(jax))(variables, arrays)
            return [gradients[name] for name in self.variables]

        return function


def leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def _rows():
    for line in Path(__file__).with_name("numpy_calls.txt").read_text().splitlines():
        if not line or line.startswith("#"):
            continue
        mark, text = re.fullmatch(r"(?:(eager|flat): )?(.*)", line).groups()
        pieces = re.split(r"\{([^{}]*\|[^{}]*)\}", text)
        choices = [piece.split("|") if i % 2 else [piece] for i, piece in enumerate(pieces)]
        for chosen in itertools.product(*choices):
            yield Row("".join(chosen), mark == "eager", mark == "flat")


ROWS = list(dict.fromkeys(_rows()))


def observed(results):
    """Each array's elements, and whether it is weak."""
    return [(np.asarray(x), x.weak_type) if hasattr(x, "weak_type") else x for x in results]


def expect(jax, row):
    """JAX's results and gradients, or None for each that it refuses."""
    arrays = {name: jax.numpy.asarray(x) for name, x in row.arrays.items()}
    found = [None, None]
    try:
        found[0] = observed(
            (row.function(jax) if row.eager else jax.jit(row.function(jax)))(arrays)
        )
        if row.variables:
            found[1] = observed(jax.jit(row.gradient(jax))(arrays))
    except (TypeError, ValueError, IndexError, NotImplementedError, ArithmeticError):
        pass
    return found


def assert_same(actual, expected, tolerance=2e-5):
    assert len(actual) == len(expected)
    for got, wanted in zip(observed(actual), expected, strict=True):
        if not isinstance(wanted, tuple):
            assert got == wanted
            continue
        (x, weak), (y, wanted_weak) = got, wanted
        assert (x.dtype, x.shape, weak) == (y.dtype, y.shape, wanted_weak)
        if x.dtype.kind in "biu":
            np.testing.assert_array_equal(x, y)
            continue
        close = tolerance if x.dtype.itemsize > 2 else 2e-2
        wide = np.complex128 if x.dtype.kind == "c" else np.float64
        np.testing.assert_allclose(x.astype(wide), y.astype(wide), rtol=close, atol=close / 4)


def assert_smooth(treadle, row):
    """Along a line, in 64 bits: both modes of the first derivative, and forward over reverse."""
    random = np.random.default_rng(0)
    starts = {name: row.arrays[name] + np.float64(0) for name in row.variables}
    steps = {
        name: random.uniform(0.5, 1, x.shape) * (1 + 0.5j if x.dtype.kind == "c" else 1)
        for name, x in starts.items()
    }

    def along(distance):
        moved = {name: starts[name] + distance * steps[name] for name in starts}
        others = {name: treadle.numpy.asarray(x) for name, x in row.arrays.items()}
        return row.loss(treadle)(moved, others)

    @treadle.jit
    def derivatives(distance):
        return treadle.jvp(treadle.value_and_grad(along), (distance,), (1.0,))

    (value, reverse), forward = derivatives(0.0)
    if not np.isfinite(value):
        return
    after, before = (np.array(derivatives(distance)[0]) for distance in (1e-7, -1e-7))
    np.testing.assert_allclose(reverse, forward[0], rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(forward, (after - before) / 2e-7, rtol=1e-5, atol=1e-5)
