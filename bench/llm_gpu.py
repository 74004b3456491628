"""Language models on a GPU, beside a PyTorch decoder that is replayed as a CUDA graph."""

import argparse
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

import llm_files
import llm_peer
import treadle.llm
from timing import Timing, chosen, interleave, table

PROMPT, NEW = 448, 128
"""So the context is 512 tokens on average."""
LONG_PROMPT = 2048
CHECKED_SEQUENCES = 2
TOLERANCE = 0.5
"""How far a chosen token's logit may be below the best, in standard deviations of the logits. That
of a token drawn at random is about 4 below."""

ROWS = {
    f"{model}.{weights}.{batch}": (model, weights, batch)
    for model, weights, batches in (
        ("smollm2-135m", "bf16", (1, 8)),
        ("qwen3-0.6b", "bf16", (1,)),
        ("qwen3-0.6b", "q4_0", (1,)),
        ("llama-3.2-1b", "bf16", (1, 2, 4, 8, 32)),
        ("llama-3.2-1b", "q8_0", (1,)),
        ("llama-3.2-1b", "q4_0", (1, 4, 8, 32)),
        ("llama-3.2-1b", "Q4_K_M", (1,)),
    )
    for batch in batches
}
"""Each row's shapes, weights and sequences. Q4_K_M is a GGUF file; the rest are made on load."""

type Texts = list[list[int]]


@dataclass(frozen=True)
class Row:
    name: str
    steps: dict[str, Timing]
    """The time for a token of each sequence."""
    prompt: Timing | None
    shortfall: float
    kernels: int | None
    load_s: float

    def cells(self) -> list[str]:
        ours, peer = self.steps["greedy"], self.steps.get("peer")
        return [
            self.name,
            str(ours),
            str(self.steps["sampled"]),
            str(peer or ""),
            f"{peer.median_ms / ours.median_ms:.2f}x" if peer else "",
            f"{LONG_PROMPT * 1e3 / self.prompt.median_ms:,.0f}" if self.prompt else "",
            f"{self.shortfall:.2f}",
            str(self.kernels or ""),
            f"{self.load_s:.1f}",
        ]


@dataclass(frozen=True)
class Report:
    machine: str
    rows: list[Row]

    def __str__(self) -> str:
        header = ["Model.weights.batch", "Greedy, ms", "Top 40, ms", "PyTorch, ms", "Ratio"]
        header += ["Prompt, tokens/s", "Shortfall", "Kernels", "Load, s"]
        return f"{self.machine}\n\n{table(header, [row.cells() for row in self.rows])}"


def prompts_of(batch: int) -> Texts:
    prompts: Texts = np.random.default_rng(0).integers(49152, size=(batch, PROMPT)).tolist()
    return prompts


def checked_shortfall(
    what: str, new: Texts, logits_of: Callable[[Texts], NDArray[np.float32]]
) -> float:
    """Greedy texts part at the first near tie. So each token is judged given those before it."""
    pairs = list(zip(prompts_of(len(new)), new, strict=True))[-CHECKED_SEQUENCES:]
    logits = logits_of([prompt + tokens[:-1] for prompt, tokens in pairs])
    picked = np.take_along_axis(logits, np.array([tokens for _, tokens in pairs])[..., None], 2)
    shortfall = float((logits.max(2) - picked[..., 0]).max() / logits[:, 0].std())
    if not shortfall <= TOLERANCE:
        raise SystemExit(f"{what} chose a token {shortfall:.2f} deviations below the best")
    return shortfall


def path_of(name: str, models: Path) -> Path:
    model, weights, _ = ROWS[name]
    if weights[0] == "Q":
        return llm_files.gguf_file(models, model, weights)
    return llm_peer.checkpoint(models, model)


def measure_row(name: str, arguments: argparse.Namespace, peer: ProcessPoolExecutor | None) -> Row:
    _, weights, batch = ROWS[name]
    path = path_of(name, arguments.models)
    start = time.perf_counter()
    model = treadle.llm.load(
        path,
        arguments.device,
        precision="bf16" if arguments.device == "cuda" else "f16",
        quantize=weights if weights[0] == "q" else None,
    )
    load_s = time.perf_counter() - start
    prompts = prompts_of(batch)

    def generate(temperature: float = 0) -> Texts:
        steps = model.generate_batch(
            prompts, NEW, temperature=temperature, top_k=40, stop_tokens=[]
        )
        texts: Texts = np.array(list(steps)).T.tolist()
        return texts

    def logits_of(texts: Texts) -> NDArray[np.float32]:
        if weights == "bf16":
            return llm_peer.exact_logits(path, texts, PROMPT - 1).numpy()
        # The kernels for prompts share only the packed weights with those for steps.
        return np.stack([model.logits(text, PROMPT - 1) for text in texts])

    shortfall = checked_shortfall(name, generate(), logits_of)
    calls: dict[str, Callable[[], Texts]] = {"greedy": generate, "sampled": lambda: generate(1)}
    if peer:
        calls["peer"] = lambda: peer.submit(llm_peer.generate).result()
        checked_shortfall(f"PyTorch's {name}", calls["peer"](), logits_of)
    times = interleave(calls, arguments.rounds, turn=0, pause=0)
    steps = {key: Timing(whole.median_ms / NEW, whole.spread) for key, whole in times.items()}
    if batch > 1:
        return Row(name, steps, None, shortfall, None, load_s)

    random = np.random.default_rng(1)
    reading = {"prompt": lambda: list(model.generate(random.integers(49152, size=LONG_PROMPT), 1))}
    prompt = interleave(reading, arguments.rounds, turn=0, pause=0)["prompt"]
    return Row(name, steps, prompt, shortfall, len(model.profile(PROMPT, repeats=1).steps), load_s)


def measure(arguments: argparse.Namespace) -> Report:
    names = chosen(list(ROWS), arguments.rows)
    with ExitStack() as stack:
        # Each peer has a process, so that they all compile at once.
        peers, preparing = {}, []
        for name in names:
            if name.endswith("bf16.1"):
                pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
                peers[name] = stack.enter_context(pool)
                prepare = partial(llm_peer.prepare, path_of(name, arguments.models))
                preparing.append(pool.submit(prepare, prompts_of(1), NEW, arguments.compile))
        for future in preparing:
            future.result()
        rows = [measure_row(name, arguments, peers.get(name)) for name in names]
    how = "compiled" if arguments.compile else "eager"
    return Report(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, {how}", rows)
