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


FUNCTIONS = {
    **{name: getattr(np, name.lower()) for name in ["Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh"]},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ["sin", "cos", "tan"]},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ["sinh", "cosh", "tanh"]},
    **{"Exp": np.exp, "Log": np.log, "Sqrt": np.sqrt},
    **{"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint},
    **{"Div": np.divide, "Pow": np.power, "Mod<fmod = 1>": np.fmod},
}


@pytest.mark.parametrize(("dtype", "onnx_type"), [(np.float32, "float"), (np.float64, "double")])
def test_functions_are_within_a_few_ulps_at_every_magnitude(run, dtype, onnx_type):
    if "TREADLE_WEBGPU_WITHOUT" in os.environ and dtype == np.float64:
        pytest.skip("there is no f64")
    widest = np.finfo(dtype).maxexp - 30
    x = RNG.normal(size=4096) * np.exp2(RNG.integers(-1, 2, 4096) * RNG.uniform(0, widest, 4096))
    x[:1024] = RNG.uniform(-60, 60, 1024)
    x, y = x.astype(dtype), RNG.uniform(-9, 9, 4096).astype(dtype)
    vector = f"{onnx_type}[4096]"
    outputs = ", ".join(f"{vector} z{i}" for i in range(len(FUNCTIONS)))
    operands = {1: "x", 2: "x, y"}
    nodes = [f"z{i} = {name}({operands[f.nin]})" for i, (name, f) in enumerate(FUNCTIONS.items())]
    results = run(f"g ({vector} x, {vector} y) => ({outputs}) {{ {' '.join(nodes)} }}", x=x, y=y)
    for (name, function), actual in zip(FUNCTIONS.items(), results, strict=True):
        with np.errstate(all="ignore"):
            exact = function(*np.array([x, y], np.longdouble)[: function.nin]).astype(dtype)
        tiny = np.finfo(dtype).tiny * 2**24  # Subnormals may be flushed on the way.
        ulps = {"Div": 1, "Sqrt": 1, "Mod<fmod = 1>": 0}.get(name, 6)
        np.testing.assert_allclose(actual, exact, ulps * np.finfo(dtype).eps, tiny, err_msg=name)


@pytest.mark.skipif("TREADLE_WEBGPU_WITHOUT" in os.environ, reason="this is that run")
def test_all_again_on_the_least_that_webgpu_promises():
    require("webgpu")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    environment = {**os.environ, "TREADLE_WEBGPU_WITHOUT": "all"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout
