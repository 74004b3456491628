"""Language models on the CPU, beside llama.cpp on the same files and as many threads.

llama.cpp's programs must be on the PATH, built for this processor. conda-forge's are not: they use
no AVX, and decode several times more slowly.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import astuple, dataclass
from pathlib import Path

import huggingface_hub
import numpy as np
import tokenizers
from scipy.special import log_softmax

import treadle
import treadle.llm
from llm_files import MODELS, TRAINED, gguf_file
from timing import chosen, table

DEVICE = next(device for device in treadle.devices() if device.name == "cpu")
NEW_TOKENS = 64
TEXT = Path(__file__).parents[1] / "LICENSE"
WINDOW = 256
WINDOWS = 8


@dataclass(frozen=True)
class Run:
    prompt_rate: float
    decoding_rate: float
    other_seconds: float
    """All that the process does besides, which is mostly to load."""
    peak_mb: float


def run(command: list[str], prompt: int) -> Run:
    """The peak is polled, since what `wait` reports includes this process's own."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = int(found[1]) if (found := re.search(r"VmHWM:\s*(\d+)", status)) else peak
            time.sleep(0.02)
        output = process.communicate()[0]
    if process.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed")
    reading, writing = (test["avg_ns"] / 1e9 for test in json.loads(output))
    other = time.perf_counter() - start - reading - writing
    return Run(prompt / reading, NEW_TOKENS / writing, other, peak * 1024 / 1e6)


def perplexities(path: Path) -> dict[str, float]:
    """As llama.cpp does, it scores the second half of each window."""
    text = TEXT.read_text().encode("ascii", "ignore").decode()
    tokenizer = huggingface_hub.hf_hub_download(TRAINED, "tokenizer.json")
    tokens = tokenizers.Tokenizer.from_file(tokenizer).encode(text).ids
    model, first = treadle.llm.load(path, "cpu"), WINDOW // 2
    scores = []
    for window in np.reshape(tokens[: WINDOWS * WINDOW], (WINDOWS, WINDOW)):
        logits = log_softmax(model.logits(window[:-1], first), 1)
        scores.append(logits[np.arange(len(logits)), window[first + 1 :]])
    with tempfile.NamedTemporaryFile("w") as file:
        print(text, file=file, flush=True)
        options = f"-c {WINDOW} -b {WINDOW} --chunks {WINDOWS} -t {DEVICE.cores} --no-escape"
        command = ["llama-perplexity", "-m", str(path), "-f", file.name, *options.split()]
        log = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    peer = float(re.findall(r"PPL = ([\d.]+)", log)[-1])
    found = {"treadle": float(np.exp(-np.mean(scores))), "llama.cpp": peer}
    if not abs(found["treadle"] / peer - 1) < 0.01:
        raise SystemExit(f"the perplexities of {path.name} differ by over 1%: {found}")
    return found


@dataclass(frozen=True)
class Row:
    name: str
    file_bytes: int
    first_seconds: float
    """Treadle's `other_seconds` with an empty cache of kernels."""
    runs: dict[str, Run]
    perplexities: dict[str, float]


def measure_row(name: str, arguments: argparse.Namespace) -> Row:
    model, mix = name.split()
    path = gguf_file(arguments.models, model, mix)
    prompt = arguments.sizes[0] if arguments.sizes else 512
    ours = [sys.executable, str(Path(__file__).with_name("llm_run.py")), str(path)]
    options = f"-p {prompt} -n {NEW_TOKENS} -t {DEVICE.cores} -fa 1 -r 1 --no-warmup -o json"
    commands = {
        "treadle": [*ours, str(prompt), str(NEW_TOKENS)],
        "llama.cpp": ["llama-bench", "-m", str(path), *options.split()],
    }
    first = run([*ours, "1", "1"], 1)
    rounds = [[run(line, prompt) for line in commands.values()] for _ in range(arguments.rounds)]
    medians = {
        runtime: Run(*map(statistics.median, zip(*map(astuple, runs), strict=True)))
        for runtime, runs in zip(commands, zip(*rounds, strict=True), strict=True)
    }
    scores = perplexities(path) if model == "smollm2-135m" else {}
    return Row(name, path.stat().st_size, first.other_seconds, medians, scores)


@dataclass(frozen=True)
class Report:
    machine: str
    bandwidth: float
    rows: list[Row]

    def __str__(self) -> str:
        def rates(ours: float, peer: float) -> str:
            return f"{ours:.1f} ({peer:.1f}) {ours / peer:.2f}x"

        lines = []
        for row in self.rows:
            ours, peer = row.runs.values()
            scores = row.perplexities.values()
            lines.append(
                [
                    row.name,
                    rates(ours.prompt_rate, peer.prompt_rate),
                    rates(ours.decoding_rate, peer.decoding_rate),
                    f"{ours.decoding_rate * row.file_bytes / self.bandwidth:.0%}",
                    f"{ours.peak_mb:.0f} ({peer.peak_mb:.0f})",
                    f"{ours.other_seconds:.1f} ({peer.other_seconds:.1f})",
                    f"{row.first_seconds:.1f}",
                    "{:.2f} ({:.2f})".format(*scores) if scores else "",
                ]
            )
        header = ["Model", "Prompt, tokens/s", "Decoding, tokens/s", "Of bandwidth", "Peak, MB"]
        header += ["Loading, s", "The first time", "Perplexity"]
        title = f"{self.machine}, {self.bandwidth / 1e9:.1f} GB/s. llama.cpp is in parentheses."
        return f"{title}\n\n{table(header, lines)}"


def measure(arguments: argparse.Namespace) -> Report:
    if shutil.which("llama-bench") is None:
        raise SystemExit("llama-bench is not on the PATH. Build llama.cpp, and add its programs")
    rows = []
    names = [f"{model} {mix}" for model in MODELS for mix in ("Q8_0", "Q4_K_M")]
    for name in chosen(names, arguments.rows):
        print(f"measuring {name}", file=sys.stderr)
        rows.append(measure_row(name, arguments))
    machine = f"{DEVICE.description}, {DEVICE.cores} threads"
    return Report(machine, treadle.measure_device("cpu").bytes, rows)
