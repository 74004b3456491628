"""Whole steps of training, checkpoints, fine-tuning, and the examples."""

import gzip
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import optax
import pytest
import safetensors
import safetensors.numpy

import treadle
import treadle.numpy as jnp
from onnx_text import model_of
from sampling import EVERYTHING
from treadle import nn, optim

ROOT = Path(__file__).parents[2]
RNG = np.random.default_rng(0)
slow = pytest.mark.skipif(not EVERYTHING, reason="it is slow; ./dev test --all runs it")


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def bits(tree):
    return [np.asarray(x).tobytes() for x in treadle.tree.leaves(tree)]


def stepper(lib, o, loss, optimizer, **options):
    def step(weights, state, *batch):
        value, gradients = lib.value_and_grad(loss)(weights, *batch)
        updates, state = optimizer.update(gradients, state, weights)
        return o.apply_updates(weights, updates), state, value

    return lib.jit(step, donate_argnums=(0, 1), **options)


def run(step, weights, state, batches):
    losses = []
    for batch in batches:
        weights, state, loss = step(weights, state, *batch)
        losses.append(float(loss))
    return weights, state, losses


# An embedding, a convolution, a norm and two products, of which one shares the embedding.
WEIGHTS = {
    "table": normal(11, 24) / 3,
    "filters": normal(24, 24, 3) / 8,
    "gain": 1 + normal(24) / 9,
    "dense": normal(24, 24) / 5,
    "bias": normal(24) / 9,
}
TEXT = RNG.integers(0, 11, (5, 4, 18), np.int32)
BATCHES = [(TEXT[i % 5, :, :-1].copy(), TEXT[i % 5, :, 1:].copy()) for i in range(50)]


def language_loss(lib, o):
    def loss(w, tokens, labels):
        x = lib.lax.conv(w["table"][tokens].mT, w["filters"], (1,), "SAME").mT
        x += lib.nn.gelu((lib.nn.standardize(x) * w["gain"]) @ w["dense"] + w["bias"])
        return o.softmax_cross_entropy_with_integer_labels(x @ w["table"].T, labels).mean()

    return loss


def trained(lib, o, batches, **options):
    optimizer = o.adamw(0.01, weight_decay=0.1)
    weights = lib.tree.map(lib.numpy.array, WEIGHTS)
    step = stepper(lib, o, language_loss(lib, o), optimizer, **options)
    return run(step, weights, optimizer.init(weights), batches)


def test_the_loss_follows_jax_and_a_second_run_has_the_same_bits(device):
    count = 50 if device == "cpu" or EVERYTHING else 5
    first, second = (trained(treadle, optim, BATCHES[:count], device=device) for _ in range(2))
    np.testing.assert_allclose(first[2], trained(jax, optax, BATCHES[:count])[2], atol=1e-3)
    assert bits(first) == bits(second)


def test_the_loss_follows_pytorch():
    torch = pytest.importorskip("torch", reason="PyTorch is not among the tests' requirements")
    f = torch.nn.functional
    w = {name: torch.tensor(x, requires_grad=True) for name, x in WEIGHTS.items()}
    optimizer = torch.optim.AdamW(w.values(), 0.01, weight_decay=0.1)
    losses = []
    for tokens, labels in BATCHES:
        x = f.conv1d(w["table"][torch.tensor(tokens)].mT, w["filters"], padding=1).mT
        hidden = f.layer_norm(x, (24,), w["gain"]) @ w["dense"] + w["bias"]
        logits = (x + f.gelu(hidden, approximate="tanh")) @ w["table"].T
        loss = f.cross_entropy(logits.mT, torch.tensor(labels).long())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    np.testing.assert_allclose(trained(treadle, optim, BATCHES)[2], losses, atol=1e-3)


@pytest.mark.parametrize(
    "optimizer",
    [
        optim.adamw(optim.linear_schedule(0.1, 0, 9)),
        optim.chain(optim.clip_by_global_norm(1.0), optim.sgd(0.1, 0.9)),
        optim.MultiSteps(optim.adam(0.1), 2),
    ],
)
def test_a_step_is_in_place(optimizer):
    def addresses(tree):
        return {np.asarray(x).ctypes.data for x in treadle.tree.leaves(tree) if x.ndim > 0}

    step = stepper(treadle, optim, language_loss(treadle, optim), optimizer)
    weights = treadle.tree.map(jnp.array, WEIGHTS)
    *now, _ = step(weights, optimizer.init(weights), *BATCHES[0])
    expected = treadle.device_get(treadle.jit(step.__wrapped__)(*now, *BATCHES[1]))
    before = addresses(now)
    result = step(*now, *BATCHES[1])
    assert addresses(result) == before
    for got, wanted in zip(*map(treadle.tree.leaves, (result, expected)), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-7)


def test_a_transposed_gradient_of_an_odd_size_is_applied_once():
    w, gradient = normal(50, 70), normal(70, 50)
    step = treadle.jit(lambda w, m, g: (w - m - g.T, m + g.T), donate_argnums=(0, 1))
    got = step(jnp.array(w), jnp.array(w), gradient)
    np.testing.assert_array_equal(got, [-gradient.T, w + gradient.T])


def test_the_gradient_of_a_bias_over_many_rows(device):
    x = normal(5, 420, 512)
    slope = treadle.jit(treadle.grad(lambda bias, x: (x * bias).sum()), device=device)
    np.testing.assert_allclose(slope(normal(512), x), x.sum((0, 1), np.float64), atol=1e-3)


def test_large_blocks_keep_one_activation_each(every_device):
    """On CUDA they are wide enough for their weights' gradients to run abreast."""
    on_cuda = every_device.startswith("cuda")
    if every_device != "cpu" and not on_cuda and not EVERYTHING:
        pytest.skip("it is slow on a software driver; ./dev test --all runs it")
    width, hidden = (384, 1536) if on_cuda else (16, 256)
    blocks = [(normal(width, hidden) / 20, normal(hidden), normal(hidden, width) / 40)] * 6
    x = normal(8, 256, width)

    def step(lib, o, **options):
        def loss(blocks, x):
            for up, bias, down in blocks:
                x += lib.nn.gelu(x @ up + bias) @ down
            return (x * x).mean()

        optimizer, weights = o.sgd(0.1, 0.9), lib.tree.map(lib.numpy.array, blocks)
        return stepper(lib, o, loss, optimizer, **options), (weights, optimizer.init(weights), x)

    ours, arguments = step(
        treadle, optim, device=every_device, precision="bf16" if on_cuda else "f32"
    )
    if every_device == "cpu":  # Two for each block would be 12.
        plan = ours.plan(*arguments)
        assert plan.arena_bytes < 10 * x.nbytes * hidden // width
        assert all("dot" in step.label for step in plan.steps if "sigmoid" in step.label)
    theirs, others = step(jax, optax)
    for got, wanted in zip(*map(jax.tree.leaves, (ours(*arguments), theirs(*others))), strict=True):
        np.testing.assert_allclose(
            got, wanted, atol=(2e-2 if on_cuda else 1e-5) * abs(wanted).max()
        )


@pytest.mark.parametrize("cast", [False, True])
def test_master_weights_take_steps_that_bf16_could_not(cast, device):
    def loss(w, x):
        w, x = optim.tree.cast((w, x), jnp.bfloat16 if cast else None)
        return jnp.tanh(x @ w).astype(np.float32).sum()

    def steps(w, x):
        for _ in range(2):
            w = w - 1e-5 * jnp.sign(treadle.grad(loss)(w, x))
        return w

    first, x = 1 + normal(48, 48) / 99, abs(normal(48, 48)) / 99
    step = treadle.jit(steps, donate_argnums=0, device=device, precision="f32" if cast else "bf16")
    np.testing.assert_allclose(first - step(jnp.array(first), x), 2e-5, 0.02)


def test_dropout():
    key, x = treadle.random.key(3), normal(40, 50)
    kept = np.asarray(jax.random.bernoulli(jax.random.key(3), 0.75, x.shape))
    y, back = treadle.vjp(lambda x: nn.dropout(key, x, 0.25), x)
    np.testing.assert_allclose([y, *back(x)], [kept * x / 0.75] * 2, 1e-6)
    assert not treadle.jit(treadle.grad(lambda x, r: nn.dropout(key, x, r).sum()))(x, 1.0).any()
    with pytest.raises(treadle.ArgumentError, match="from 0 to 1"):
        nn.dropout(key, x, 1.5)


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm(training):
    def plainly(x, weight, bias, mean, variance):
        now = (x.mean((0, 2)), x.var((0, 2))) if training else (mean, variance)
        y = (x.mT - now[0]) / jax.numpy.sqrt(now[1] + 1e-5) * weight + bias
        return y.mT, 0.9 * mean + 0.1 * now[0], 0.9 * variance + 0.1 * now[1]

    def results(lib, norm):
        def loss(*arguments):
            y, *statistics = norm(*arguments)
            return lib.numpy.sin(y).sum(), (y, statistics)

        return lib.tree.leaves(lib.jit(lib.grad(loss, (0, 1, 2), has_aux=True))(*arguments))

    arguments = 3 + normal(6, 4, 5), normal(4), normal(4), normal(4), 1 + abs(normal(4))
    ours = results(treadle, lambda *a: nn.batch_norm(*a, training=training, axis=1))
    for got, wanted in zip(ours, results(jax, plainly), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-4)
    with pytest.raises(treadle.ArgumentError, match="must be of floats"):
        nn.batch_norm(*arguments[:4], np.ones(4, int), axis=1)


def sample_tree():
    weights = {"b": [jnp.arange(3, dtype=jnp.bfloat16)], "a": jnp.array([1 + 2j]), "e": jnp.ones(0)}
    state = optim.apply_if_finite(optim.adam(0.1), 1).init(weights["b"])
    rest = {"key": treadle.random.key(7), "weak": jnp.asarray(0.5), "step": 2**40, "rate": 0.1}
    return {"weights": weights, "state": state, **rest}


def test_a_checkpoint_gives_back_its_tree(tmp_path, device):
    path, tree = tmp_path / "run.safetensors", sample_tree()
    treadle.save_checkpoint(path, tree, {"note": "naïve"})
    like = {**tree, "key": treadle.device_put(treadle.random.key(0), device), "step": 0}
    for file in (path, Path(__file__).with_name("version1.safetensors")):
        loaded = treadle.load_checkpoint(file, like)
        assert repr(loaded) == repr(treadle.tree.map(lambda x: x, tree))
        assert loaded["weak"].weak_type
        assert loaded["key"].device == like["key"].device
        assert treadle.checkpoint_notes(file) == {"note": "naïve"}
    with safetensors.safe_open(path, "numpy") as theirs:
        assert theirs.get_tensor("key").tolist() == [0, 7]
        assert {*theirs.keys()} == {*treadle.load_checkpoint(path)} > {"state.inner_state.0.mu.0"}
    safetensors.numpy.save_file(WEIGHTS, path)
    assert bits(treadle.load_checkpoint(path)) == bits(WEIGHTS)


def test_checkpoints_that_cannot_be_used(tmp_path):
    path, tree = tmp_path / "run.safetensors", {"w": normal(3), "n": 1}
    treadle.save_checkpoint(path, tree, {"data": "v2"})
    whole = path.read_bytes()
    for bad, notes, message in [
        ({"a.b": 1, "a": {"b": 2}}, {}, "taken twice"),
        (tree, {"treadle.checkpoint": "2"}, "keeps for itself"),
        (tree, {"step": 1}, "are text, unlike 'step': 1"),
        ({"a": ["text"]}, {}, "\"a.0\" is 'text'"),
        ({"a": 2**64}, {}, "numbers of 64 bits"),
    ]:
        with pytest.raises(treadle.ArgumentError, match=message):
            treadle.save_checkpoint(path, bad, notes)
    with pytest.raises(UnicodeEncodeError):
        treadle.save_checkpoint(path, {"\udc80": 1})
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [whole]
    for content, like, message in [
        (whole, {**tree, "w": normal(4)}, r'"w" is float32\[3\], not float32\[4\]'),
        (whole, {**tree, "v": 1}, 'no array "v"'),
        (whole, {"n": 1}, 'also has "w"'),
        (whole[:-1], tree, "cut short"),
        (whole[:-1] + bytes([whole[-1] ^ 1]), tree, "checksum"),
        (whole.replace(b'checkpoint":"1', b'checkpoint":"2'), tree, "version 2"),
        (whole.replace(b".checkpoint", b".checkpoinu"), tree, "damaged"),
        (b"text", tree, "not a safetensors file"),
    ]:
        path.write_bytes(content)
        with pytest.raises(treadle.ArgumentError, match=f"run.safetensors.*{message}"):
            treadle.load_checkpoint(path, like)
    path.write_bytes(whole.replace(b'"v2"', b'"v3"'))
    with pytest.raises(treadle.ArgumentError, match="notes do not match"):
        treadle.checkpoint_notes(path)


def test_saved_f16_is_widened_to_fit(tmp_path):
    treadle.save_checkpoint(tmp_path / "run", {"nu": np.float16([0.5])})
    loaded = treadle.load_checkpoint(tmp_path / "run", {"nu": np.float32([0])})
    np.testing.assert_array_equal(loaded["nu"], np.float32([0.5]), strict=True)


def test_a_run_that_is_killed_and_resumed_ends_with_the_same_bits(tmp_path):
    def command(name):
        sizes = [
            "--steps",
            "300",
            "--layers",
            "1",
            "--heads",
            "1",
            "--batch",
            "2",
            "--context",
            "8",
        ]
        script = ROOT / "examples" / "train_gpt.py"
        return [sys.executable, script, *sizes, "--dropout", "0.1", "--checkpoint", tmp_path / name]

    alone = subprocess.check_output(command("alone"), text=True)
    assert float(re.fullmatch(r"final loss (\d\.\d{6})", alone.splitlines()[-1])[1]) < 1.5
    with subprocess.Popen(command("killed"), stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.kill()
    assert 10 <= treadle.load_checkpoint(tmp_path / "killed")["step"] < 300
    resumed = subprocess.check_output(command("killed"), text=True)
    assert "step 10/" not in resumed
    assert (tmp_path / "killed").read_bytes() == (tmp_path / "alone").read_bytes()


@pytest.mark.parametrize("storage", ["inside", "moved out", "external", "sparse"])
def test_a_fine_tuned_model_runs_on_onnxruntime(storage, tmp_path):
    text = """g (float[n, 20] x) => (float[n, 30] y) {
        h = Gemm(x, first, bias)
        r = Relu(h)
        y = MatMul(r, second)
    }"""
    proto = model_of(text, first=normal(20, 40) / 4, second=normal(40, 30) / 6)
    bias = onnx.helper.make_tensor("bias", 1, [40], normal(40))
    if storage == "sparse":
        places = onnx.numpy_helper.from_array(np.arange(40))
        proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(bias, places, [40]))
    else:
        proto.graph.initializer.append(bias)
    source, saved = tmp_path / "source" / "model.onnx", tmp_path / "tuned.onnx"
    source.parent.mkdir()
    onnx.save(proto, source, save_as_external_data=storage == "external", location="weights")

    model = treadle.ModelFunction(source)
    weights = {name: w for name, w in model.weights().items() if name != "first"}
    optimizer, batch = optim.adam(0.03), (normal(8, 20), normal(8, 30))
    step = stepper(
        treadle, optim, lambda w, x, y: optim.l2_loss(model(x, weights=w), y).mean(), optimizer
    )
    weights, _, losses = run(step, weights, optimizer.init(weights), [batch] * 20)
    assert losses[-1] < losses[0] / 4
    model.save(saved, weights, external_data=storage == "moved out")
    expected = model(batch[0], weights=weights)
    shutil.rmtree(source.parent)

    treadle.ModelFunction(saved).save(saved)  # Over the files that it was loaded from.
    data = ["tuned.onnx.data"] if storage in ("moved out", "external") else []
    assert sorted(file.name for file in tmp_path.iterdir()) == ["tuned.onnx", *data]
    onnx.checker.check_model(saved)
    got = onnxruntime.InferenceSession(saved).run(None, {"x": batch[0]})[0]
    np.testing.assert_allclose(got, expected, 1e-4, 1e-5)
    with pytest.raises(treadle.ArgumentError, match=r'"bias" is float32\[40\]'):
        model.save(saved, {"bias": normal(3)})


def test_a_model_and_its_data_agree_at_every_moment_of_a_save(tmp_path):
    path = tmp_path / "model.onnx"
    text = "g (float[1, 20] x) => (float[1, 20] y) { y = Gemm(x, outside, inside) }"
    proto = model_of(text, outside=np.zeros((20, 20), np.float32), inside=np.zeros(20, np.float32))
    onnx.save(proto, path, save_as_external_data=True, location="model.onnx.data")
    script = """if True:
        import itertools, sys, numpy, treadle
        model = treadle.ModelFunction(sys.argv[1])
        shapes = {name: w.shape for name, w in model.weights().items()}
        for step in itertools.count():
            model.save(sys.argv[1], {k: numpy.full(s, step, "f") for k, s in shapes.items()})
            step or print(flush=True)"""
    with subprocess.Popen([sys.executable, "-c", script, path], stdout=subprocess.PIPE) as saver:
        try:
            saver.stdout.readline()
            for _ in range(60):
                time.sleep(0.002)
                saver.send_signal(signal.SIGSTOP)
                assert os.WIFSTOPPED(os.waitpid(saver.pid, os.WUNTRACED)[1])
                weights = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
                assert len({x.flat[0] for x in weights}) == 1
                saver.send_signal(signal.SIGCONT)
        finally:
            saver.kill()


def test_the_digit_classifier(tmp_path):
    sklearn = importlib.util.find_spec("sklearn")
    if sklearn is None or not shutil.which("train_digits"):
        pytest.skip("it needs scikit-learn's data, and the C++ example on the path")
    data = Path(sklearn.origin).parent / "datasets" / "data" / "digits.csv.gz"
    command, lines = ["train_digits", tmp_path / "digits"], gzip.decompress(data.read_bytes())
    fresh, resumed = (subprocess.check_output(command, input=lines).decode() for _ in range(2))
    assert float(re.search(r"held-out images: ([\d.]+)%", fresh)[1]) > 97
    assert resumed == fresh.splitlines(keepends=True)[-1]


@slow
def test_fine_tuning_minilm(tmp_path):
    pytest.importorskip("tokenizers")
    script, saved = ROOT / "examples" / "training" / "finetune_minilm.py", tmp_path / "tuned.onnx"
    output = subprocess.check_output([sys.executable, script, saved], text=True)
    before, after = map(int, re.search(r"(\d+)% before, (\d+)% after", output).groups())
    assert before < 60 and after > 90
    feeds = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], np.ones((1, 5), int))
    ours, theirs = (lib.InferenceSession(saved).run(None, feeds) for lib in (treadle, onnxruntime))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
