"""The function library against JAX, on the calls of numpy_calls.txt."""

import os
import zlib

import numpy as np
import pytest

import treadle
from numpy_table import ROWS, assert_same, expect, observed
from sampling import EVERYTHING

jax = pytest.importorskip("jax", reason="JAX is the oracle, and is not installed")
pytest.importorskip("jax.scipy.signal")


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
