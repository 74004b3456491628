"""The function library against JAX, on the calls of numpy_calls.txt."""

import os
import re
import zlib

import jax
import jax.scipy.signal
import numpy as np
import pytest

import treadle
from numpy_table import ROWS, assert_same, assert_smooth, expect, observed
from sampling import EVERYTHING


def sampled(rows, count):
    seed = os.environ.get("TREADLE_TEST_SEED", "")
    rows = [r for r in rows if EVERYTHING or zlib.crc32((seed + r.text).encode()) % count == 0]
    return pytest.mark.parametrize("row", rows, ids=lambda row: row.text)


@sampled(ROWS, 24)
@pytest.mark.filterwarnings("ignore")
def test_a_call_agrees_with_jax(row):
    results, gradients = expect(jax, row)
    function = row.function(treadle)
    arrays = {name: treadle.numpy.asarray(x) for name, x in row.arrays.items()}
    if results is None:
        with pytest.raises((TypeError, treadle.ArgumentError, treadle.UnsupportedError)):
            function(arrays)
        return
    assert_same(function(arrays), results)
    if row.eager:
        return
    assert_same(treadle.jit(function)(arrays), results)
    if gradients is not None:
        assert_same(treadle.jit(row.gradient(treadle))(arrays), gradients, tolerance=2e-4)
    if arrays:
        others = {name: np.flip(x) for name, x in row.arrays.items()}
        batch = {name: np.stack([others[name], x]) for name, x in row.arrays.items()}
        mapped = treadle.jit(treadle.vmap(function))(batch)
        assert_same([x[1] for x in mapped], results)
        assert_same([x[0] for x in mapped], observed(treadle.jit(function)(others)))


@sampled([row for row in ROWS if not row.eager], 96)
@pytest.mark.filterwarnings("ignore")
def test_every_device_agrees_with_jax(row, device):
    results, gradients = expect(jax, row)
    with treadle.default_device(device):
        for function, expected in (row.function, results), (row.gradient, gradients):
            if expected is not None:
                assert_same(treadle.jit(function(treadle))(row.arrays), expected, tolerance=2e-4)


@pytest.fixture
def x64():
    treadle.config.update("enable_x64", True)
    yield
    treadle.config.update("enable_x64", False)


# Finite differences say nothing of rows that lose digits, sit on a corner or hide a dependence.
ROUGH = r"float(16|32)|complex64|\b(z|bf|u32)\b|std.*(where|\(\)\))|stop_gradient|1e-9|\* 100"


@sampled([row for row in ROWS if row.variables and not re.search(ROUGH, row.text)], 24)
@pytest.mark.usefixtures("x64")
def test_two_derivatives_agree_with_finite_differences(row):
    try:
        assert_smooth(treadle, row)
    except (TypeError, treadle.ArgumentError):
        assert expect(jax, row)[0] is None
