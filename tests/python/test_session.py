import gc
import itertools
import math
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import treadle
from samples import (
    DIGITS,
    ENCODER,
    EXAMPLE,
    WEIGHTS,
    assert_close,
    assert_encodes,
    encode,
    model,
    normal,
    request,
)
from treadle import InferenceSession


@pytest.mark.parametrize("source", [DIGITS, str(DIGITS), DIGITS.read_bytes()], ids=type)
def test_the_example_reads_its_digits(source, device):
    feeds = {"image": np.load(EXAMPLE / "sample.npy")}
    (probabilities,) = InferenceSession(source, device).run(None, feeds)
    assert probabilities.argmax(axis=1).tolist() == [2, 8, 2, 6]


def test_ports_are_described_as_onnxruntime_does():
    import onnxruntime

    source = model("(double[n, ?, 3] x, bool[] b) => (double[n, ?, 3] y) { y = Neg(x) }")
    for text in (source, ENCODER):
        ours, theirs = InferenceSession(text), onnxruntime.InferenceSession(text)
        for method in ("get_inputs", "get_outputs"):
            mine, peer = (
                [(port.name, port.type, port.shape or []) for port in getattr(session, method)()]
                for session in (ours, theirs)
            )
            assert mine == peer
    assert InferenceSession(source).dimensions == ["n", "x[1]"]


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[::2, ::-1],
        lambda a: a.T,
        lambda a: np.broadcast_to(a[0], (3, 6)),
        lambda a: a.astype(">f4"),
        lambda a: np.frombuffer(b"\0" + a.tobytes(), np.float32, offset=1).reshape(a.shape),
        lambda a: a[:0],
    ],
    ids=["stepped", "transposed", "broadcast", "big-endian", "unaligned", "empty"],
)
def test_arrays_of_any_layout(view, device):
    session = InferenceSession(model("(float[a, b] x) => (float[a, b] y) { y = Neg(x) }"), device)
    x = view(normal(4, 6))
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], -x)


def test_bfloat16_travels_as_ml_dtypes(device):
    text = "(bfloat16[5] x) => (bfloat16[5] y) { y = Add(x, x) }"
    x = normal(5).astype(ml_dtypes.bfloat16)
    (y,) = InferenceSession(model(text), device).run(None, {"x": x})
    assert y.dtype == x.dtype
    assert y.tobytes() == (x + x).tobytes()


def test_scalars_and_unknown_ranks(device):
    session = InferenceSession(model("(float[] x) => (float[] y) { y = Neg(x) }"), device)
    for x in (np.float32(2), normal(3), normal(2, 3), normal(5), normal(4, 1, 2)):
        assert_close(session.run(None, {"x": x})[0], np.asarray(-x))


def test_results_outlive_later_runs_and_the_session(device):
    session = InferenceSession(ENCODER, device)
    (first,) = session.run(None, request(2, 5))
    session.run(None, {**request(2, 5), "ids": np.zeros((2, 5), np.int64)})
    del session
    gc.collect()
    assert_close(first, encode(request(2, 5))["pooled"])


def test_any_named_value_can_be_an_output(device):
    session = InferenceSession(ENCODER, device)
    feeds = request(2, 7)
    names = ["hidden", "pooled", "ids", "second", "pooled"]
    expected = encode(feeds) | feeds | WEIGHTS
    for name, value in zip(names, session.run(names, feeds), strict=True):
        assert_close(value, expected[name])
    assert_encodes(session, 2, 7)


def test_varying_shapes_compile_once_more(device):
    session = InferenceSession(ENCODER, device)
    for _ in range(2):
        assert_encodes(session, 3, 40)
    assert session.compilations == 1
    for batch, length in [(3, 41), (2, 9), (4, 33), (3, 40), (2, 64)]:
        assert_encodes(session, batch, length)
    assert session.compilations == 2


def test_values_that_decide_shapes_are_told_apart(device):
    text = "(float[12] x, int64[2] shape) => (float[?, ?] y) { y = Reshape(x, shape) }"
    session = InferenceSession(model(text), device)
    x = normal(12)
    for shape in [(3, 4), (2, 6), (3, 4), (-1, 1)]:
        assert_close(session.run(None, {"x": x, "shape": np.array(shape)})[0], x.reshape(shape))
    assert session.compilations == 3


def test_nothing_in_a_prepared_range_compiles(device):
    session = InferenceSession(ENCODER, device)
    session.prepare({"batch": (0, 3), "length": (1, 20)})
    compiled = session.compilations
    for batch, length in itertools.product(range(4), range(1, 21)):
        assert_encodes(session, batch, length)
    assert session.compilations == compiled
    assert_encodes(session, 9, 100)


def test_prepare_covers_each_side_of_a_guard_and_passes_over_refused_sizes():
    text = """(float[n] x) => (float[?, 2] y) {
        start = Constant<value_ints = [0]>()
        end = Constant<value_ints = [10]>()
        shape = Constant<value_ints = [-1, 2]>()
        head = Slice(x, start, end)
        y = Reshape(head, shape)
    }"""
    session = InferenceSession(model(text))
    session.prepare({"n": (2, 1_000_000)})
    compiled = session.compilations
    for size in (2, 4, 8, 10, 11, 999):
        x = normal(size)
        assert_close(session.run(None, {"x": x})[0], x[:10].reshape(-1, 2))
    assert session.compilations == compiled
    with pytest.raises(treadle.Error, match="Reshape"):
        session.run(None, {"x": normal(3)})


def test_the_plan_keeps_live_values_apart(device):
    plan = InferenceSession(ENCODER, device).plan({"batch": 4, "length": 100})
    assert plan.values
    for a, b in itertools.combinations(plan.values, 2):
        together = a.first_step <= b.last_step and b.first_step <= a.last_step
        assert not (together and a.offset < b.offset + b.bytes and b.offset < a.offset + a.bytes)
    assert max(value.offset + value.bytes for value in plan.values) <= plan.arena_bytes
    assert plan.arena_bytes <= 1.05 * plan.most_alive_bytes
    assert all("treadle_kernel" in plan.sources[step.kernel] for step in plan.steps)
    assert sum(step.flops for step in plan.steps) >= 2 * 400 * (16 * 24 + 24 * 8)


def test_keys_are_read_in_place_when_their_length_is_a_quotient():
    session = InferenceSession(
        model("""(float[b, n, 16] x) => (float[b, 2, l, l] y) {
            starts = Constant<value_ints = [400]>()
            ends = Constant<value_ints = [9223372036854775807]>()
            axes = Constant<value_ints = [1]>()
            steps = Constant<value_ints = [32]>()
            heads = Constant<value_ints = [0, 0, 2, 8]>()
            frames = Slice(x, starts, ends, axes, steps)
            active = Tanh(frames)
            split = Reshape(active, heads)
            q = Transpose<perm = [0, 2, 1, 3]>(split)
            any = Constant<value_ints = [-1]>()
            outer = Shape<end = 2>(q)
            inner = Shape<start = 2>(q)
            stack = Concat<axis = 0>(any, inner)
            stacked = Reshape(q, stack)
            turned = Transpose<perm = [0, 2, 1]>(stacked)
            tail = Shape<start = 1>(turned)
            shape = Concat<axis = 0>(outer, tail)
            k = Reshape(turned, shape)
            y = MatMul(q, k)
        }""")
    )
    for batch, length in ((1, 900), (2, 1000)):
        x = normal(batch, length, 16)
        q = np.tanh(x[:, 400::32]).reshape(batch, -1, 2, 8).swapaxes(1, 2)
        assert_close(session.run(None, {"x": x})[0], q @ q.swapaxes(2, 3))
    assert [step.label for step in session.plan().steps] == ["tanh", "dot"]


def test_a_profile_times_each_step(device):
    session = InferenceSession(ENCODER, device)
    steps = session.profile(request(2, 9), repeats=3).steps
    assert [step.label for step in steps] == [step.label for step in session.plan().steps]
    assert all(step.seconds > 0 for step in steps)


def test_weights_are_read_and_replaced(device):
    session = InferenceSession(ENCODER, device)
    other = InferenceSession(ENCODER, device)
    assert session.weight_names() == list(WEIGHTS)
    np.testing.assert_array_equal(session.get_weight("first"), WEIGHTS["first"])
    session.prepare({"batch": 2, "length": (2, 9)})

    first = normal(24, 16, seed=5).T
    given = first.copy(order="F")
    session.set_weight("first", given)
    given[:] = 0
    compiled = session.compilations
    for length in range(2, 10):
        assert_encodes(session, 2, length, first=first)
    assert session.compilations == compiled
    np.testing.assert_array_equal(session.get_weight("first"), first)
    assert_encodes(other, 2, 5)


def test_threads_share_a_session_while_its_weights_change(device):
    session = InferenceSession(ENCODER, device)
    versions = [normal(24, 8, seed=seed) for seed in range(4)]

    def serve(number):
        if number % 25 == 24:
            return session.set_weight("second", versions[number // 25])
        feeds = request(2 + number % 3, 2 + number % 11)
        (pooled,) = session.run(None, feeds)
        answers = (encode(feeds, second=second)["pooled"] for second in versions)
        assert any(np.allclose(pooled, answer, atol=1e-3) for answer in answers)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, range(100)))


def test_a_run_releases_the_gil():
    text = "(float[256, 256] x) => (float[256, 256] y) { y = MatMul(x, x) }"
    session, feeds = InferenceSession(model(text)), {"x": normal(256, 256)}
    go, ran = threading.Event(), []
    waiter = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # From here on, only a release lets another thread run.
    try:
        waiter.start()
        go.set()
        assert any(session.run(None, feeds) and ran for _ in range(10_000))
    finally:
        sys.setswitchinterval(interval)
        waiter.join()


def test_half_precision_keeps_f32_ports(device):
    session = InferenceSession(ENCODER, device, precision="f16")
    feeds = request(2, 30)
    (pooled,) = session.run(None, feeds)
    expected = encode(feeds)["pooled"]
    assert (session.precision, pooled.dtype) == ("float16", np.float32)
    assert np.abs(pooled - expected).max() < 1e-2 * np.abs(expected).max()


def test_the_device_comes_from_the_argument_then_the_environment(monkeypatch):
    present = [device.name for device in treadle.devices() if device.available]
    assert InferenceSession(ENCODER).device == present[0] == "cpu"
    assert InferenceSession(ENCODER, "auto").device == treadle.resolve_device("auto")
    monkeypatch.setenv("TREADLE_DEVICE", "abacus")
    assert InferenceSession(ENCODER, providers=["CPUExecutionProvider"]).device == "cpu"
    with pytest.raises(treadle.DeviceError, match=r'"abacus" \(from TREADLE_DEVICE\)'):
        InferenceSession(ENCODER)


def test_a_stored_program_serves_only_its_own_model(tmp_path, monkeypatch):
    """The compiler drops zero points that are all 0, so even a large constant decides the code."""
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    random = np.random.default_rng(0)
    x = random.integers(0, 255, (3, 8), np.uint8)
    text = "(uint8[n, 8] x) => (int32[n, 80] y) { y = MatMulInteger(x, w, , zero) }"

    def start(w, zero):
        (tmp_path / "m.onnx").write_bytes(model(text, w=w, zero=zero))
        session = InferenceSession(tmp_path / "m.onnx", "cpu")
        for rows in (x, x[:2]):
            expected = rows.astype(np.int32) @ (w.astype(np.int32) - zero)
            np.testing.assert_array_equal(session.run(None, {"x": rows})[0], expected)
        return session.plan().sources

    def entries():
        return {file: file.stat().st_ino for file in tmp_path.glob("programs/*")}

    w, zero = random.integers(-99, 99, (8, 80), np.int8), np.zeros(80, np.int8)
    sources, first = start(w, zero), entries()
    shutil.rmtree(tmp_path / "kernels")
    assert (start(w, zero), entries(), len(first)) == (sources, first, 2)
    zero[77] = 5
    start(w, zero)
    for file in first:
        file.write_bytes(file.read_bytes()[:-1])
    assert start(w, np.zeros_like(zero)) == sources


def test_array_programs_are_imported_at_their_first_use():
    script = f"""
import math
import pickle, sys, treadle
assert "treadle.numpy" not in sys.modules and "jit" in dir(treadle) and not hasattr(treadle, "jot")
assert pickle.loads({pickle.dumps(treadle.numpy.ones(3))!r}).reshape(3, 1).shape == (3, 1)
from treadle import *
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_layers_of_many_sizes_share_kernels():
    """One thread would take too long to compile a kernel for each."""
    widths = range(16, 16 * 60, 16)
    weights = {f"w{n}": normal(n, 24) for n in widths} | {f"n{n}": np.int64([n]) for n in widths}
    layers = " ".join(
        f"x{n} = Slice(x, zero, n{n}, one)  p{n} = MatMul(x{n}, w{n})  y{n} = Erf(p{n})"
        for n in widths
    )
    outputs = ", ".join(f"float[13, 24] y{n}" for n in widths)
    text = f"(float[13, 1000] x) => ({outputs}) {{ {layers} }}"
    source = model(text, zero=np.int64([0]), one=np.int64([1]), **weights)
    session = InferenceSession(source, treadle.SessionOptions(intra_op_num_threads=1), device="cpu")
    x = normal(13, 1000) / 30
    for n, y in zip(widths, session.run(None, {"x": x}), strict=True):
        assert_close(y, np.vectorize(math.erf)(x[:, :n] @ weights[f"w{n}"]))
    assert len(session.plan().sources) < len(widths) / 2
