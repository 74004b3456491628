"""Models that pass WebGPU's limits. tests/webgpu does the same for users' kernels."""

import os
import subprocess
import sys

import numpy as np
import pytest

import treadle
from onnx_text import assert_same, model_of
from sampling import require

RNG = np.random.default_rng(0)


@pytest.fixture
def run():
    device = require("webgpu")

    def call(text, **feeds):
        session = treadle.InferenceSession(model_of(text).SerializeToString(), device)
        return session.run(None, feeds)

    return call


def test_tensors_and_the_arena_are_larger_than_a_binding(run):
    """The outer product has 132 MiB. It is stored, since a product reads it."""
    a, b = RNG.integers(-3, 4, (2, 5888, 1)).astype(np.float32)
    text = """g (float[5888, 1] a, float[1, 5888] b, float[1, 5888] c)
            => (float[1, 5888] y, int32[5888, 5888] z) {
        outer = MatMul(a, b)
        y = MatMul(c, outer)
        z = Cast<to = 6>(outer)
    }"""
    y, z = run(text, a=a, b=b.T.copy(), c=a.T.copy())
    assert_same([y], [a.T @ a * b.T])
    assert np.array_equal(z, a.astype(np.int8) * b.T.astype(np.int8))


def test_more_operands_and_results_than_bindings(run):
    feeds = {f"x{i}": RNG.integers(0, 255, i + 1).astype(np.uint8) for i in range(40)}
    inputs = ", ".join(f"uint8[{x.size}] {name}" for name, x in feeds.items())
    outputs = [f"y{i}" for i in range(10)]
    text = f"""g ({inputs}) => ({", ".join(f"uint8[82] {name}" for name in outputs)}) {{
        joined = Concat<axis = 0>({", ".join(feeds)})
        {", ".join(outputs)} = Split<num_outputs = 10>(joined)
    }}"""
    assert_same(run(text, **feeds), np.split(np.concatenate(list(feeds.values())), 10))


def test_a_product_is_deeper_than_a_dispatch_may_loop(run):
    x = RNG.integers(-2, 3, (2, 1 << 21)).astype(np.float32)
    text = f"""g (float[2, {x.shape[1]}] x) => (float[2, 2] y) {{
        t = Transpose(x)
        y = MatMul(x, t)
    }}"""
    assert_same(run(text, x=x), [x @ x.T], rtol=0, atol=0)


def test_indices_keep_all_their_bits(run):
    text = "g (float[4] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }"
    with pytest.raises(treadle.Error, match=f"index {(1 << 40) + 1} is out of range"):
        run(text, x=np.zeros(4, np.float32), i=np.array([0, (1 << 40) + 1]))


@pytest.mark.skipif("TREADLE_WEBGPU_WITHOUT" in os.environ, reason="this is that run")
def test_all_again_on_the_least_that_webgpu_promises():
    require("webgpu")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    environment = {**os.environ, "TREADLE_WEBGPU_WITHOUT": "all"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout
