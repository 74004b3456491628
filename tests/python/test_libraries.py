"""Products that a GPU hands to cuBLASLt."""

import numpy as np
import pytest

from samples import model, normal
from treadle import InferenceSession


def uses_library(plan):
    return any(step.kernel < 0 for step in plan.steps)


@pytest.mark.parametrize("dtype", ["float", "double"])
@pytest.mark.parametrize(("left", "right"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_a_library_agrees_with_numpy_and_with_itself(dtype, left, right, gpu):
    kind = np.float32 if dtype == "float" else np.float64
    a, b = normal(4101, 1030).astype(kind), normal(1030, 1025, seed=1).astype(kind)
    text = f"""({dtype}[p, q] a) => ({dtype}[?, ?] y) {{
        x = Relu(a)  z = Gemm<transA = {left}, transB = {right}>(x, b)  y = Relu(z) }}"""
    graph = model(text, b=b.T.copy() if right else b)
    session, generated = InferenceSession(graph, gpu), InferenceSession(graph, gpu, libraries=False)
    for rows in (4101, 3, 4099):
        feeds = {"a": a[:rows].T if left else a[:rows]}
        expected = np.maximum(np.maximum(a[:rows], 0).astype(np.float64) @ b, 0)
        for each in (session, generated):
            (y,) = each.run(None, feeds)
            np.testing.assert_allclose(y, expected, atol=2e3 * np.finfo(kind).eps)
            np.testing.assert_array_equal(each.run(None, feeds)[0], y)
        sizes = dict(zip("pq", feeds["a"].shape, strict=True))
        assert uses_library(session.plan(sizes)) == (rows > 3)
        assert not uses_library(generated.plan(sizes))


def test_the_environment_turns_libraries_off(gpu, monkeypatch):
    graph = model("(double[2, 512, 512] a) => (double[2, 512, 512] y) { y = MatMul(a, a) }")
    a = normal(2, 512, 512).astype(np.float64)
    for setting in ("1", "0"):
        monkeypatch.setenv("TREADLE_LIBRARIES", setting)
        session = InferenceSession(graph, gpu)
        np.testing.assert_allclose(session.run(None, {"a": a})[0], a @ a, atol=1e-11)
        assert uses_library(session.plan()) == (setting == "1")
        assert all(step.seconds > 0 for step in session.profile({"a": a}).steps)
