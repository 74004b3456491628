"""The onnx package's conformance cases: each is computed rightly or refused, and never wrong."""

import numpy as np
import onnx
import pytest

import treadle.backend
from conformance import judge, load_cases
from onnx_text import model_of
from sampling import EVERYTHING, is_software


@pytest.fixture(scope="module")
def cases():
    return load_cases()


def test_each_case_is_right_or_refused(cases, every_device):
    taken = cases if EVERYTHING else cases[:: 80 if is_software(every_device) else 2]
    verdicts = {case.name: judge(case, every_device) for case in taken}
    wrong = [f"{name}: {why}" for name, (kind, why) in verdicts.items() if kind == "wrong"]
    assert not wrong, "\n".join(wrong)
    passed = [verdicts[case.name][0] == "passed" for case in taken if case.numeric]
    # Other devices may lack 64-bit types.
    assert np.mean(passed) >= (0.97 if every_device.startswith(("cpu", "cuda")) else 0.8)
    assert all(verdicts[case.name][0] == "refused" for case in taken if not case.numeric)


def test_backend():
    backend = treadle.backend
    model = model_of("g (float[2] a, float[2] b) => (float[2] sum) { sum = Add(a, b) }")
    a, b = np.float32([1, 2]), np.float32([3, 4])
    prepared = backend.prepare(model, "CPU")
    assert prepared.run([a, b])[0].tolist() == prepared.run({"b": b, "a": a})["sum"].tolist()
    assert backend.run_model(model, (a, b)).sum.tolist() == [4, 6]
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    assert backend.run_node(node, [b, np.float32(3.5)])[0].tolist() == [3, 3.5]
    with pytest.raises(ValueError, match=r"takes the inputs \['a', 'b'\], but got 1"):
        prepared.run(a)
    assert backend.supports_device("CPU")
    assert not backend.supports_device("TPU")
    assert backend.is_compatible(model)
    assert not backend.is_compatible(model_of("g (string a) => (string b) { b = Identity(a) }"))
