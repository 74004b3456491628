"""Each fault raises an error that names its cause, and the session then still works."""

import re
import subprocess
import sys

import numpy as np
import pytest

import treadle
from samples import DIGITS, ENCODER, WEIGHTS, assert_close, assert_encodes, model, normal, request
from treadle import InferenceSession

GOOD = request(2, 16)
BAD_CALLS = {
    'missing input "mask"': lambda s: s.run(None, {"ids": GOOD["ids"]}),
    'unknown input "masks". The model takes "ids", "mask"': lambda s: s.run(
        None, {"ids": GOOD["ids"], "masks": GOOD["mask"]}
    ),
    'input "mask" has shape [2, 17], but "ids" set length to 16': lambda s: s.run(
        None, GOOD | {"mask": normal(2, 17)}
    ),
    'input "mask" has shape [32], but the model takes [batch, length]': lambda s: s.run(
        None, GOOD | {"mask": normal(32)}
    ),
    'input "ids" has type int32, but the model takes int64': lambda s: s.run(
        None, GOOD | {"ids": GOOD["ids"].astype(np.int32)}
    ),
    '"mask" has type complex64': lambda s: s.run(None, GOOD | {"mask": GOOD["mask"] * 1j}),
    '"mask" has type object': lambda s: s.run(None, GOOD | {"mask": None}),
    "in a mapping from their names, not in a list": lambda s: s.run(None, list(GOOD.values())),
    "name must be a string, not 0": lambda s: s.run(None, {0: GOOD["ids"]}),
    '"first" is a weight, not an input': lambda s: s.run(None, GOOD | {"first": WEIGHTS["first"]}),
    'unknown output "poled"': lambda s: s.run(["poled"], GOOD),
    "index 50 is out of range for axis 0 of size 50": lambda s: s.run(
        None, GOOD | {"ids": np.full((2, 16), 50)}
    ),
    f"index {-(2**40)} is out of range": lambda s: s.run(
        None, GOOD | {"ids": np.full((2, 16), -(2**40))}
    ),
    'no size is given for dynamic "length"': lambda s: s.prepare({"batch": (1, 4)}),
    'unknown dimension "width"': lambda s: s.plan({"batch": 1, "length": 1, "width": 1}),
    '"batch" cannot run from 4 to 1': lambda s: s.prepare({"batch": (4, 1), "length": 3}),
    'no weight named "third"': lambda s: s.get_weight("third"),
    'weight "second" is float32[24, 8]': lambda s: s.set_weights(
        {"first": 2 * WEIGHTS["first"], "second": normal(8, 24)}
    ),
    "at least 1 run": lambda s: s.profile(GOOD, repeats=0),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_a_bad_call(message, device):
    session = InferenceSession(ENCODER, device)
    assert_encodes(session, 2, 16)
    with pytest.raises(treadle.ArgumentError, match=re.escape(message)):
        BAD_CALLS[message](session)
    assert_encodes(session, 2, 16)


@pytest.mark.parametrize("name", ["tpu", "cuda:99", "cuda:", "cuda:-1", "cpu:1", "CPU"])
def test_a_missing_device_lists_those_present(name):
    with pytest.raises(treadle.DeviceError, match=f'"{name}" is not available: .*Available: cpu'):
        InferenceSession(ENCODER, name)


def test_an_unknown_precision():
    with pytest.raises(ValueError, match="Choose f32, f16 or bf16"):
        InferenceSession(ENCODER, precision="int8")


def test_bad_model_files(tmp_path):
    path = tmp_path / "model.onnx"
    with pytest.raises(treadle.ModelError, match="No such file"):
        InferenceSession(path)
    for content in (b"", ENCODER[: len(ENCODER) // 2]):
        path.write_bytes(content)
        with pytest.raises(treadle.ModelError, match=re.escape(str(path))):
            InferenceSession(path)


@pytest.mark.parametrize("where", ["output", "arena"])
def test_too_little_memory(where, device):
    last = "y = Add(x, t)" if where == "output" else "s = Add(x, t)  y = MatMul(s, w)"
    product = "" if where == "output" else "p = MatMul(x, t)  q = MatMul(p, p)  w = MatMul(q, x)"
    text = f"(float[n, 1] x) => (float[n, ?] y) {{ t = Transpose(x)  {product}  {last} }}"
    session = InferenceSession(model(text), device)
    x = normal(3, 1)
    (before,) = session.run(None, {"x": x})
    with pytest.raises(treadle.OutOfMemoryError, match="memory"):
        session.run(None, {"x": np.zeros((1 << 20, 1), np.float32)})
    with pytest.raises(treadle.OutOfMemoryError, match="must be copied"):
        session.run(None, {"x": np.broadcast_to(np.float32(1), (1 << 50, 1))})
    assert_close(session.run(None, {"x": x})[0], before)


def test_a_damaged_or_unusable_cache_changes_no_result(tmp_path, monkeypatch):
    def run_anew():
        text = "(float[77] x) => (float[77] y) { a = Tanh(x)  y = Mul(a, x) }"
        x = normal(77)
        assert_close(InferenceSession(model(text)).run(None, {"x": x})[0], np.tanh(x) * x)

    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    run_anew()
    (entry,) = (tmp_path / "kernels").iterdir()
    whole, written = entry.read_bytes(), entry.stat().st_ino
    run_anew()
    assert entry.stat().st_ino == written
    for damaged in (b"", whole[:-1], whole[:100] + bytes([whole[100] ^ 1]) + whole[101:]):
        entry.write_bytes(damaged)
        run_anew()
        assert entry.read_bytes() == whole
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(entry / "not a folder"))
    run_anew()


@pytest.mark.parametrize("first", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("peer", ["onnxruntime", "torch"])
def test_errors_stay_errors_beside_a_peer(peer, first, tmp_path):
    pytest.importorskip(peer, reason=f"{peer} is only in the benchmark's environment")
    (tmp_path / "encoder.onnx").write_bytes(ENCODER)
    work = {
        "onnxruntime": "onnxruntime.InferenceSession('encoder.onnx').run(None, feeds)",
        "torch": "torch.ones(300, 300) @ torch.ones(300, 300)",
    }[peer]
    script = f"""
import {f"{peer}, treadle" if first else f"treadle, {peer}"}, numpy as np
session = treadle.InferenceSession("encoder.onnx")
for length in (4, 5):
    feeds = dict(ids=np.full((2, length), 7), mask=np.ones((2, length), np.float32))
    {work}
    try:
        session.run(None, dict(feeds, ids=feeds["ids"] + 92))
    except treadle.ArgumentError as error:
        print(error)
    assert session.run(None, feeds)[0].any()
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.count("index 99")) == (0, 2), done.stderr


@pytest.mark.parametrize("spare_mib", [2, 6])
def test_too_little_memory_to_compile_is_an_error(spare_mib, tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    script = f"""
import resource, treadle
session = treadle.InferenceSession({str(DIGITS)!r})
limits = resource.getrlimit(resource.RLIMIT_AS)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + ({spare_mib} << 20), limits[1]))
try:
    session.prepare(dict(batch=4))
except treadle.OutOfMemoryError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_AS, limits)
session.prepare(dict(batch=4))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"no memory for the compiler" in done.stdout
