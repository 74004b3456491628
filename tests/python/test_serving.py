"""What a server does to a session: signals, forks, limits, and a cache folder that misbehaves."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

import treadle
from samples import ENCODER, assert_close, assert_encodes, model, normal, request
from sampling import EVERYTHING
from treadle import InferenceSession, lax
from treadle import numpy as tnp

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np, numpy.random, numpy.testing, treadle  # A child cannot finish an import.
from samples import *

def status(key, file="status"):
    return next(int(line.split()[1]) for line in open(f"/proc/self/{file}") if line.startswith(key))

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm(100)
        try:
            work()
        except BaseException as error:
            print(repr(error), file=sys.stderr, flush=True)
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def chain(length):
    steps = "".join(f"x{i} = Pad(t{i}, pads) t{i + 1} = Softmax(x{i}) " for i in range(length))
    text = f"(float[2, 3] t0) => (float[2, ?] t{length}) {{ {steps} }}"
    return model(text, pads=np.array([0, 0, 0, 1]))

OUTER = model('''(float[n, 1] x, float[1, n] y) => (float[n, 1] z) {
    outer = MatMul(x, y) weights = Softmax<axis = 0>(outer) z = MatMul(weights, x) }''')

def outer(session, n):
    (z,) = session.run(None, {"x": np.ones((n, 1), "f4"), "y": np.ones((1, n), "f4")})
    np.testing.assert_allclose(z, 1, rtol=1e-3)
"""


def start(code, **variables):
    """In a process of its own, which has opened no device and has no other thread."""
    path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    variables |= {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}
    script = PRELUDE + textwrap.dedent(code)
    return subprocess.Popen(
        [sys.executable, "-B", "-W", "ignore", "-c", script],
        env=os.environ | {name: str(value) for name, value in variables.items()},
    )


def check(code, **variables):
    with start(code, **variables) as process:
        try:
            assert process.wait(timeout=300) == 0
        finally:
            process.kill()


def interrupt(call):
    """Calls what would not end for hours, and presses Ctrl-C meanwhile."""
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize("trips", ["given", "fixed"])
@pytest.mark.parametrize("step", ["Cos(a)", 'Einsum<equation = "ji">(a)'])
def test_ctrl_c_stops_a_loop_in_a_model(trips, step, device):
    text = f"""(float[5, 5] x, int64 given) => (float[5, 5] y) {{
        y = Loop({trips}, "", x) <
            body = step (int64 i, bool on, float[5, 5] a) => (bool on, float[5, 5] b) {{
                b = {step}
            }}>
    }}"""
    session = InferenceSession(model(text, fixed=np.array(10**15)), device)
    x = normal(5, 5)
    if trips == "given":
        session.run(None, {"x": x, "given": np.array(1)})
    interrupt(lambda: session.run(None, {"x": x, "given": np.array(10**15)}))
    if trips == "given":
        assert_close(session.run(None, {"x": x, "given": np.array(0)})[0], x)


@pytest.mark.parametrize("step", [tnp.cos, lambda a: tnp.sort(a @ a)], ids=["fused", "replayed"])
def test_ctrl_c_stops_a_loop_in_an_array_program(step):
    endless = treadle.jit(lambda x: lax.fori_loop(0, 2**31 - 1, lambda i, a: step(a), x))
    for _ in range(2):
        interrupt(lambda: endless(np.eye(40, dtype="f4")))


def test_a_loop_that_is_cut_into_pieces_takes_each_step_once():
    steps = 40_000_003
    mix = treadle.jit(lambda: lax.fori_loop(0, steps, lambda i, a: (a ^ i) + (a & 0), 0))
    assert mix() == np.bitwise_xor.reduce(np.arange(steps - steps % 4, steps))
    assert "while" in mix.inspect()


def test_ctrl_c_stops_a_compile(tmp_path):
    code = """
        source = chain(400)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            treadle.InferenceSession(source)
            sys.exit("it was not stopped")
        except KeyboardInterrupt:
            assert sum(len(files) for *_, files in os.walk(os.environ["TREADLE_CACHE_DIR"])) < 400
        assert_encodes(treadle.InferenceSession(ENCODER), 2, 5)
    """
    check(code, TREADLE_CACHE_DIR=tmp_path)


def test_children_use_a_session_whatever_the_other_threads_were_doing():
    code = """
        session, done = treadle.InferenceSession(ENCODER), threading.Event()

        def again(work):
            for turn in iter(range(10**9)):
                if done.is_set():
                    return
                work(turn)

        works = [
            lambda turn: assert_encodes(session, 1 + turn % 5, 1 + turn % 300),
            lambda turn: session.set_weight("first", WEIGHTS["first"]),
            lambda turn: treadle.numpy.tanh(np.ones((3, turn + 1), "f4")).sum(),
        ]
        threads = [threading.Thread(target=again, args=[work]) for work in works]
        [thread.start() for thread in threads]
        try:
            for turn in range(int(os.environ["FORKS"])):
                in_child(lambda: [work(turn + 200) for work in works])
        finally:
            done.set()
    """
    check(code, TREADLE_CACHE_LIMIT=0, TREADLE_THREADS=3, FORKS=100 if EVERYTHING else 5)


def test_children_share_the_packed_weights_and_threads_are_as_many_as_asked():
    code = """
        weight, options = normal(4096, 2048), treadle.SessionOptions()
        source = model("(float[n, 4096] x) => (float[n, 2048] y) { y = MatMul(x, w) }", w=weight)
        x = normal(9, 4096) / 64
        expected = x @ weight

        def serve():
            for rows in (9, 5, 2):
                assert_close(session.run(None, {"x": x[:rows]})[0], expected[:rows])

        for options.intra_op_num_threads in (1, 5):
            session = treadle.InferenceSession(source, options)
            serve()
            assert status("Threads") == options.intra_op_num_threads

        def child():
            serve()
            assert 1024 * status("Private_Dirty", "smaps_rollup") < weight.nbytes / 2

        in_child(child)
        session = treadle.InferenceSession(source)
        in_child(child)
    """
    check(code)


def test_a_gpu_in_a_child_is_an_error(every_device):
    if every_device == "cpu":
        pytest.skip("the CPU works there")
    code = f"""
        sessions = [treadle.InferenceSession(ENCODER, "{every_device}")]
        tensors = [treadle.Tensor(normal(3), "{every_device}")]

        def child():
            for call in (lambda: assert_encodes(sessions.pop(), 2, 3),
                         lambda: tensors.pop().numpy(),
                         lambda: treadle.InferenceSession(ENCODER, "{every_device}")):
                with np.testing.assert_raises_regex(treadle.DeviceError, "forked.*spawn"):
                    call()
            assert_encodes(treadle.InferenceSession(ENCODER, "cpu"), 2, 3)

        assert_encodes(sessions[0], 2, 3)
        in_child(child)
        assert_encodes(sessions[0], 2, 3)
    """
    check(code)


def test_a_sessions_limit_refuses_a_run(device):
    options = treadle.SessionOptions(memory_limit=100_000)
    session = InferenceSession(ENCODER, options, device=device)
    with pytest.raises(treadle.OutOfMemoryError, match=r"needs \d+ bytes.*limit is 100000"):
        session.run(["hidden"], request(40, 100))
    assert_encodes(session, 2, 5)


def test_the_processes_limit_refuses_a_run_and_idle_arenas_go():
    code = """
        session = treadle.InferenceSession(OUTER)
        outer(session, 3), outer(session, 4)
        idle = status("RssAnon")
        with np.testing.assert_raises_regex(MemoryError, "TREADLE_MEMORY_LIMIT of 1073741824"):
            outer(session, 20_000)
        assert status("VmHWM") < 500_000
        outer(session, 6500)
        assert status("VmHWM") > idle + 150_000 and status("RssAnon") < idle + 70_000
        outer(session, 6500), outer(session, 6500)
        for _ in range(130):
            outer(session, 4)
        assert status("RssAnon") < idle + 70_000
    """
    check(code, TREADLE_MEMORY_LIMIT="1G")


SERVE = """
    for length in (12, 3):
        (y,) = treadle.InferenceSession(chain(length)).run(None, {"t0": normal(2, 3)})
        x = normal(2, 3)
        for _ in range(length):
            x = np.exp(np.pad(x, [(0, 0), (0, 1)]))
            x /= x.sum(1, keepdims=True)
        assert_close(y, x)
"""


def test_processes_share_a_cache_that_a_killed_one_left(tmp_path):
    with start("treadle.InferenceSession(chain(400))", TREADLE_CACHE_DIR=tmp_path) as victim:
        while victim.poll() is None and not any(tmp_path.glob("kernels/*")):
            time.sleep(0.005)
        victim.kill()
    assert victim.returncode == -signal.SIGKILL
    sharing = [start(SERVE, TREADLE_CACHE_DIR=tmp_path) for _ in range(2)]
    assert [process.wait() for process in sharing] == [0, 0]


def test_a_full_disk_leaves_no_entry(tmp_path):
    full = "    import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    check(full + SERVE, TREADLE_CACHE_DIR=tmp_path)
    assert not any((tmp_path / "kernels").iterdir())


def test_a_cache_folder_that_cannot_be_written(monkeypatch, tmp_path):
    (tmp_path / "kernels").touch()  # Permissions would not stop the superuser.
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    assert_encodes(InferenceSession(ENCODER), 13, 29)


def test_the_oldest_entries_make_way(monkeypatch, tmp_path):
    folder = tmp_path / "kernels"
    folder.mkdir()
    for name in ["notes.txt", "f" * 32 + ".draft", *(f"{i:032x}" for i in range(20))]:
        (folder / name).write_bytes(bytes(50_000))
        os.utime(folder / name, (0, 0))
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TREADLE_CACHE_LIMIT", "60K")
    assert_encodes(InferenceSession(ENCODER), 17, 31)
    assert [file.name for file in folder.iterdir() if file.stat().st_mtime == 0] == ["notes.txt"]
    assert len(list(folder.iterdir())) > 1
    monkeypatch.setenv("TREADLE_CACHE_LIMIT", "plenty")
    with pytest.raises(treadle.ArgumentError, match='TREADLE_CACHE_LIMIT is "plenty"'):
        assert_encodes(InferenceSession(ENCODER), 19, 31)
