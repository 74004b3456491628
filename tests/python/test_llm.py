"""Language models, against a decoder in NumPy and against transformers."""

import gc
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import chisquare

import treadle
from decoders import FAMILIES, Checkpoint, assert_greedy
from sampling import EVERYTHING, is_software
from treadle.llm import load

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
QWEN3 = Checkpoint("qwen3")


def text(length, seed=0):
    return np.random.default_rng(seed).integers(0, 1100, length).tolist()


def by_sequence(steps):
    return [[token for token in row if token is not None] for row in zip(*steps, strict=True)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return QWEN3.save(tmp_path_factory.mktemp("qwen3"))


@pytest.fixture(scope="module")
def model(folder):
    return load(folder)


@pytest.fixture
def device(every_device, request):
    """A software driver takes long over a model's 30 kernels, so by default it gets just one."""
    if (
        is_software(every_device)
        and not EVERYTHING
        and "numpy[webgpu-qwen3]" not in request.node.name
    ):
        pytest.skip("not in the sample for a software driver; ./dev test --all runs it")
    return every_device


@pytest.fixture
def placed(folder, device):
    return load(folder, device)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_agrees_with_numpy(family, device, tmp_path):
    checkpoint = Checkpoint(family)
    model = load(checkpoint.save(tmp_path), device)
    prompt = text(37)
    tokens = list(model.generate(prompt, max_tokens=20))
    assert len(tokens) == 20
    assert_greedy(checkpoint, prompt, tokens)
    np.testing.assert_allclose(model.logits(prompt), checkpoint.logits(prompt), atol=2e-4)


def greedy_in_transformers(source, prompt, count):
    if not EVERYTHING:
        pytest.skip("importing transformers is slow; ./dev test --all runs it")
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    peer = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    ids = peer.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    return ids[0, len(prompt) :].tolist()


@pytest.mark.parametrize("family", [*FAMILIES, SMOLLM2])
def test_greedy_tokens_are_those_of_transformers(family, every_device, tmp_path):
    source = family if family == SMOLLM2 else Checkpoint(family).save(tmp_path)
    prompt = [504, 3575, 282, 4649, 314] if family == SMOLLM2 else text(37)
    expected = greedy_in_transformers(source, prompt, 16)
    assert list(load(source, every_device).generate(prompt, max_tokens=16)) == expected


@pytest.mark.parametrize("options", [{"precision": "bf16"}, {"cache_type": "f16"}], ids=str)
def test_narrow_types_stay_close(options, folder, device):
    prompt = text(21)
    tokens = list(load(folder, device, **options).generate(prompt, 12))
    assert_greedy(QWEN3, prompt, tokens, slack=0.2)


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_nothing_compiles_as_the_context_grows(family, device, tmp_path):
    checkpoint = Checkpoint(family)
    model = load(checkpoint.save(tmp_path), device)
    compilations = model.statistics.compilations
    for length in [1, 2, 250, 1020]:
        prompt = text(length, seed=length)
        assert_greedy(checkpoint, prompt, list(model.generate(prompt, 10)), slack=1e-3)
    assert model.statistics.compilations == compilations


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def test_a_long_context_costs_only_what_is_used(tmp_path):
    wide = {"head_dim": 128, "num_key_value_heads": 6}  # The whole cache would take 1.6 GB.
    model = load(Checkpoint("llama3", **wide).save(tmp_path))
    assert model.context == 131072
    before = resident_bytes()
    assert len(list(model.generate(text(50), 20))) == 20
    assert resident_bytes() - before < 100e6


def test_programs_share_the_weights(tmp_path):
    sizes = {"hidden_size": 384, "intermediate_size": 8192, "num_hidden_layers": 3}
    model = load(Checkpoint("mistral", **sizes).save(tmp_path))
    list(model.generate(text(3), 2))
    before = resident_bytes()
    list(model.generate_batch([text(3)] * 2, 2))
    model.logits(text(5))
    assert resident_bytes() - before < model.profile(repeats=1).weight_bytes / 2


def test_a_cache_that_outgrows_the_memory_limit_is_an_error(tmp_path):
    Checkpoint("llama3", head_dim=128, num_key_value_heads=6).save(tmp_path)
    script = "import sys, treadle; next(treadle.llm.load(sys.argv[1]).generate_batch([[1]] * 400))"
    limited = os.environ | {"TREADLE_MEMORY_LIMIT": str(600 << 20)}
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path], env=limited, capture_output=True
    )
    assert b"OutOfMemoryError: no memory for the key-value cache" in done.stderr


def test_a_batch_has_sequences_of_different_lengths(placed):
    prompts = [text(length, seed=length) for length in [1, 270, 14]]
    found = by_sequence(placed.generate_batch(prompts, 9))
    for prompt, tokens in zip(prompts, found, strict=True):
        assert len(tokens) == 9
        assert_greedy(QWEN3, prompt, tokens, slack=1e-3)
    stops = [found[0][2], found[2][5]]
    ends = [next((i + 1 for i, token in enumerate(row) if token in stops), 9) for row in found]
    stopped = by_sequence(placed.generate_batch(prompts, 9, stop_tokens=stops))
    assert stopped == [row[:end] for row, end in zip(found, ends, strict=True)]


def test_the_models_stop_token_is_the_last(model, tmp_path):
    tokens = list(model.generate(text(5), 8))
    stopping = load(Checkpoint("qwen3", eos_token_id=[tokens[3], 1099]).save(tmp_path))
    assert list(stopping.generate(text(5))) == tokens[: tokens.index(tokens[3]) + 1]
    assert list(stopping.generate(text(5), 8, stop_tokens=[])) == tokens


def test_a_chat_reuses_its_prefix(placed):
    first = text(30)
    answer = list(placed.generate(first, 7))
    for prompt, reused in [(first + answer + text(5, 1), 36), (first[:12] + text(9, 2), 12)]:
        before = placed.statistics.reused_tokens
        assert_greedy(QWEN3, prompt, list(placed.generate(prompt, 6)))
        assert placed.statistics.reused_tokens - before == reused


def test_logits_start_where_they_are_asked_for(model):
    tokens = text(600)
    expected = QWEN3.logits(tokens)
    for first in [0, 550, -1]:
        np.testing.assert_allclose(
            model.logits(np.array(tokens), first), expected[first:], atol=1e-3
        )


def test_the_context_is_used_to_its_end(folder, device):
    model = load(folder, device, context=20)
    tokens = list(model.generate(text(15)))
    assert len(tokens) == 6
    assert_greedy(QWEN3, text(15), tokens)
    generation = model.generate(text(20), max_tokens=2)
    assert_greedy(QWEN3, text(20), [next(generation)])
    with pytest.raises(treadle.ArgumentError, match="context of 20 tokens is full"):
        next(generation)
    short, full = by_sequence(model.generate_batch([text(3), text(19)]))
    assert (len(short), len(full)) == (18, 2)
    assert_greedy(QWEN3, text(3), short)
    assert_greedy(QWEN3, text(19), full)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(0.7, 0, 1), (1.3, 0, 0.3), (2, 70, 1), (0.9, 12, 0.8)]
)
def test_draws_follow_their_distribution(temperature, top_k, top_p, placed):
    prompt = text(2)
    logits = QWEN3.logits(prompt)[-1]
    order = np.argsort(-logits)[: top_k or None]
    shares = softmax(logits[order] / temperature)
    order = order[shares.cumsum() - shares < top_p]
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    draws = [next(placed.generate(prompt, 1, seed=seed, **options)) for seed in range(600)]
    counts = np.bincount(draws, minlength=len(logits))[order]
    assert counts.sum() == len(draws)
    expected = softmax(logits[order] / temperature) * len(draws)
    assert counts[expected > 8].all()
    starts = np.unique((expected.cumsum() - expected) // 50, return_index=True)[1]
    assert chisquare(*np.add.reduceat([counts, expected], starts, 1)).pvalue > 1e-4


def test_a_seed_decides_the_draws(model):
    def drawn(**options):
        return list(model.generate(text(4), 24, temperature=1, **options))

    assert drawn(seed=7) == drawn(seed=7) != drawn(seed=7 + 2**32)
    assert drawn() != drawn()
    twins = by_sequence(model.generate_batch([text(4)] * 2, 24, temperature=1, seed=7))
    assert drawn(seed=7) == twins[0] != twins[1]


@pytest.mark.parametrize(
    "options",
    [{"temperature": 1e-300}, {"top_k": 1}, {"top_p": 0}, {"top_p": 0, "top_k": 5}],
    ids=str,
)
def test_the_limits_of_sampling_are_greedy(options, model):
    tokens = list(model.generate(text(6), 10, **{"temperature": 3} | options))
    assert_greedy(QWEN3, text(6), tokens)


def test_generators_may_be_interleaved_and_abandoned(folder, device):
    model = load(folder, device)
    prompts = [text(9), [*text(9)[:5], 3, 4], text(2, seed=1)]
    for prompt in prompts:
        next(model.generate(prompt, 50))
    generations = [model.generate(prompt, 11) for prompt in prompts]
    del model
    gc.collect()
    for prompt, tokens in zip(prompts, by_sequence(zip(*generations, strict=True)), strict=True):
        assert_greedy(QWEN3, prompt, tokens)


def test_threads_share_a_model(placed):
    prompts = [text(3 + 5 * i, seed=i % 3) for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda prompt: list(placed.generate(prompt, 15)), prompts))
    for prompt, tokens in zip(prompts, found, strict=True):
        assert_greedy(QWEN3, prompt, tokens)


def test_the_program_may_end_while_a_daemon_generates(folder):
    script = """if True:
        import sys, threading, treadle
        model, started = treadle.llm.load(sys.argv[1]), threading.Event()
        def generate():
            while True:
                for _ in model.generate([1]):
                    started.set()
        threading.Thread(target=generate, daemon=True).start()
        started.wait()
    """
    subprocess.run([sys.executable, "-c", script, folder], check=True)


def test_a_signal_stops_a_prompt_and_leaves_the_model_usable(tmp_path):
    checkpoint = Checkpoint("llama3")
    model = load(checkpoint.save(tmp_path))
    generation = model.generate(text(130000), 1)
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            next(generation)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
    assert_greedy(checkpoint, text(40), list(model.generate(text(40), 5)))


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([], {}, "the prompt is empty"),
        ([1] * 1301, {}, "has 1301 tokens, but the context holds 1300"),
        ([1, 1100], {}, "token 1100 at position 1.*from 0 to 1099"),
        ([-1], {}, "token -1 at position 0"),
        ([2**40], {}, "out of range"),
        ([1.5], {}, "must be an integer, not 1.5"),
        (np.ones((1, 3), int), {}, r"must be an integer, not \[1, 1, 1\]"),
        ("Hello", {}, "must be a sequence of token ids"),
        ([1], {"max_tokens": -1}, "max_tokens must be 0 or more"),
        ([1], {"temperature": -1}, "temperature must be"),
        ([1], {"temperature": np.nan}, "temperature must be"),
        ([1], {"temperature": None}, "must be a number, not None"),
        ([1], {"top_k": -2}, "top_k must be"),
        ([1], {"top_p": 1.5}, "top_p must be"),
    ],
)
def test_a_bad_request_is_named_at_once(prompt, options, message, model):
    with pytest.raises(treadle.ArgumentError, match=message):
        model.generate(prompt, **options)


def test_nothing_is_asked_for(model):
    assert list(model.generate([1], max_tokens=0)) == list(model.generate_batch([])) == []


def test_bad_options_of_a_model_are_named(folder):
    with pytest.raises(treadle.ArgumentError, match="from 1 to the model's 1300, not 1301"):
        load(folder, context=1301)
    with pytest.raises(treadle.ArgumentError, match="int8"):
        load(folder, cache_type="int8")
    with pytest.raises(treadle.ArgumentError, match="precision must be a string"):
        load(folder, precision=np.float16)
    with pytest.raises(treadle.ModelError, match="missing"):
        load(str(folder / "missing.gguf"))


@pytest.mark.parametrize(
    "options", [{}, {"temperature": 1}, {"temperature": 1, "top_k": 5}], ids=str
)
def test_nan_is_an_error_and_reaches_no_later_sequence(options, device, tmp_path):
    checkpoint = Checkpoint("qwen3")
    checkpoint.weights["model.embed_tokens.weight"][7] = np.nan
    model = load(checkpoint.save(tmp_path), device)
    with pytest.raises(treadle.ModelError, match="not finite"):
        next(model.generate([*text(30), 7, 1], **options))
    if not options:
        with pytest.raises(treadle.ModelError, match="not finite"):
            model.logits([1, 2, 3, 7])
    assert_greedy(checkpoint, [1, 2], list(model.generate([1, 2], 3)))


def test_a_profile_times_the_kernels_of_a_step(model):
    step, chunk = model.profile(100, repeats=1), model.profile(rows=40, repeats=1)
    assert sum(kernel.seconds for kernel in step.steps) > 0
    assert any("lm_head" in kernel.origins for kernel in step.steps)
    assert not any("lm_head" in kernel.origins for kernel in chunk.steps)


@pytest.mark.skipif(not shutil.which("generate"), reason="examples/llm is not built")
def test_the_example_in_cpp_generates(folder):
    lines = subprocess.check_output(["generate", folder, "5", "6", "7"]).split()
    assert len(lines) == 16
    assert_greedy(QWEN3, [5, 6, 7], [int(line) for line in lines])
