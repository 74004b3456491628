"""Random programs under random stacks of transforms agree with JAX."""

import contextlib

import jax
import numpy as np
import pytest

import treadle
from random_programs import SHAPE, transformed_program
from sampling import DEVICES, EVERYTHING, require, sample


@contextlib.contextmanager
def setting(lib, name, value):
    before = getattr(lib.config, name)
    lib.config.update(name, value)
    try:
        yield
    finally:
        lib.config.update(name, before)


def run(lib, seed, arguments):
    with setting(lib, "jax_enable_x64", arguments[0].dtype == np.float64):
        f, _ = transformed_program(lib, seed)
        return np.asarray(lib.jit(f)(*arguments))


@pytest.mark.parametrize("seed", range(400 if EVERYTHING else 12))
@pytest.mark.parametrize("device", DEVICES)
def test_agrees_with_jax(device, seed):
    name = require(device)
    sample(device, 12)
    dtype, tolerance = (np.float32, 2e-3) if device == "webgpu" else (np.float64, 1e-8)
    arguments = np.random.default_rng(seed).standard_normal((2, *SHAPE)).astype(dtype)
    with setting(treadle, "default_device", name):
        actual = run(treadle, seed, arguments)
    expected = run(jax, seed, arguments)
    assert actual.dtype == expected.dtype
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, 0, tolerance * (1 + np.abs(expected).max()))
