"""Times a Piper voice, which runs in stages, and Silero VAD beside onnxruntime."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

import treadle
from timing import checked_error, interleave, table

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
RATE, CHUNK, CONTEXT, CHUNKS = 16_000, 512, 64, 1000
TIMES = np.arange(CHUNK * CHUNKS + CONTEXT) / RATE
# A buzz of gliding pitch that comes and goes, which the detector takes for speech at times.
BUZZ = np.sin(2 * np.pi * (140 + 30 * np.sin(3 * TIMES)) * TIMES) ** 5 * (np.sin(2 * TIMES) > 0)
AUDIO = (0.3 * BUZZ + np.random.default_rng(0).normal(0, 0.01, TIMES.size)).astype(np.float32)


def speak(session: Any, length: int = 61) -> NDArray[Any]:
    phonemes = np.random.default_rng(length).integers(3, 100, (1, length))
    phonemes[0, 1::2] = 0
    no_noise = np.array([0, 1, 0], np.float32)
    feeds = {"input": phonemes, "input_lengths": np.array([length]), "scales": no_noise}
    return np.asarray(session.run(None, feeds)[0])


def listen(session: Any) -> NDArray[Any]:
    state, rate, chances = np.zeros((2, 1, 128), np.float32), np.array(RATE), []
    for start in range(0, CHUNK * CHUNKS, CHUNK):
        chunk = AUDIO[None, start : start + CONTEXT + CHUNK]
        chance, state = session.run(None, {"input": chunk, "state": state, "sr": rate})
        chances.append(chance)
    return np.array(chances)


def row(name: str, job: Callable[[Any], NDArray[Any]], ours: Any, path: str) -> list[str]:
    peer = onnxruntime.InferenceSession(path)
    error = checked_error(name, job(ours), job(peer), limit=1e-3)
    own, other = interleave({"own": partial(job, ours), "peer": partial(job, peer)}, 3).values()
    return [name, str(own), str(other), f"{other.median_ms / own.median_ms:.2f}x", f"{error:.0e}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("silero", help="silero_vad.onnx, from the PyPI package silero-vad")
    parser.add_argument("--piper", help="a voice, in place of the hub's en_US-ljspeech-medium")
    arguments = parser.parse_args()
    voice = arguments.piper or hf_hub_download("rhasspy/piper-voices", VOICE)
    piper = treadle.InferenceSession(voice)
    speak(piper, 40)  # Sentences differ, so the programs to time are those for any length.
    silero = treadle.InferenceSession(arguments.silero)
    rows = [
        row("Piper, 61 phonemes", speak, piper, voice),
        row("Silero VAD, 1,000 chained chunks", listen, silero, arguments.silero),
    ]
    print(table(["Model", "Treadle", "onnxruntime", "Ratio", "Error"], rows))


if __name__ == "__main__":
    main()
