"""Tuning, as users see it. Which candidates win is left to tests/core/tuning_test.cpp."""

import json
import subprocess

import numpy as np
import pytest

import treadle
import treadle.numpy as jnp
from onnx_text import model_of, oracle
from samples import assert_close, normal
from sampling import sample

MODEL = model_of(
    """g (int64[n] ids) => (float[n, 16] y) {
        x = Gather(table, ids)
        y = MatMul(x, w)
    }""",
    table=normal(1, 16),  # The indices that tuning makes up are out of its range.
    w=normal(16, 16),
).SerializeToString()
FEEDS = {"ids": np.zeros(2000, np.int64)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TREADLE_TUNE_SECONDS", "1")
    (tmp_path / "m.onnx").write_bytes(MODEL)
    np.savez("in.npz", **FEEDS)
    return tmp_path


def call(line):
    done = subprocess.run(["treadle", "--json", *line.split()], capture_output=True, text=True)
    return json.loads(done.stdout)


def kept(folder):
    return {
        path: (path.stat().st_ino, path.read_bytes()) for path in folder.glob("cache/choices/*")
    }


def test_choices_are_found_once_and_again_if_they_are_damaged(folder, every_device):
    sample(every_device, 8)
    session = treadle.InferenceSession("m.onnx", every_device, tune=True)
    (y,) = session.run(None, FEEDS)
    assert_close(y, oracle(MODEL).run(None, FEEDS)[0])
    before = kept(folder)
    (entry,) = before

    session.set_weight("table", normal(1, 16, seed=5))
    call(f"run m.onnx --tune -i in.npz -o out.npz -d {every_device}")
    assert kept(folder) == before
    np.testing.assert_array_equal(np.load("out.npz")["y"], y)

    entry.write_bytes(b"0" * 40)
    assert "choices" in call(f"inspect m.onnx --tune --dim n=2000 -d {every_device}")
    assert entry.read_bytes() != b"0" * 40


def test_it_runs_no_effect_and_no_endless_loop_and_spares_donations(folder):
    seen = []

    def step(w, x, count):
        treadle.debug.callback(seen.append, count)
        # On made-up inputs, this would not end.
        left = treadle.lax.while_loop(lambda i: i != 5, lambda i: jnp.where(i > 5, i - 1, i), count)
        return w + x @ w[:16] * left

    w, x = normal(2000, 16), normal(2000, 16, seed=1)
    actual = treadle.jit(step, donate_argnums=0, tune=True)(jnp.array(w), x, np.int32(7))
    assert_close(np.asarray(actual), w + x @ w[:16] * 5)
    assert [int(count) for count in seen] == [7]
    assert len(kept(folder)) == 1


def test_a_tuned_file_needs_no_measuring(folder, monkeypatch):
    treadle.compile_model("m.onnx", "m.treadle", "cpu:avx2", threads=1, tune=True)
    assert "cpu-avx2/choices_0.txt" in treadle.CompiledFile("m.treadle").names()
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(folder / "unused"))
    assert "error" not in call("run m.treadle --tune -i in.npz -o out.npz")
    assert not (folder / "unused").exists()
    assert_close(np.load("out.npz")["y"], oracle(MODEL).run(None, FEEDS)[0])


def test_errors_name_their_causes(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    error = call("compile m.onnx -o m.treadle -d cpu,cuda --tune")["error"]
    assert error["kind"] == "device"
    assert error["message"].startswith(
        'tuning times kernels on the device itself, but device "cuda'
    )
    monkeypatch.setenv("TREADLE_TUNE_SECONDS", "soon")
    with pytest.raises(treadle.ArgumentError, match="TREADLE_TUNE_SECONDS"):
        treadle.InferenceSession("m.onnx", tune=True).run(None, FEEDS)
