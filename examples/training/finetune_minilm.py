"""Fine-tunes MiniLM from its ONNX file, and saves it as ONNX again.

Sentences with opposite meanings look alike to MiniLM. This teaches it to tell them apart. It needs
the packages huggingface_hub and tokenizers.
"""

import argparse
import re
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import treadle
import treadle.numpy as jnp
from treadle import optim

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
LENGTH = 12
SUBJECTS = ["the door", "my window", "the shop", "our office", "the gate", "this road", "the pool"]
HELD_OUT = ["the museum", "your account", "the bridge", "that valve"]
# Each row has two ways to say one thing, and then its opposite.
PHRASES = [
    ("is open", "is not closed", "is closed"),
    ("is closed", "is not open", "is open"),
    ("is safe", "is not dangerous", "is not safe"),
    ("is not clean", "is dirty", "is clean"),
]


def tokenized(tokenizer: Tokenizer, triples: list[list[str]]) -> dict[str, Any]:
    encoded = tokenizer.encode_batch([sentence for triple in triples for sentence in triple])
    return {
        "input_ids": np.array([e.ids for e in encoded]),
        "attention_mask": np.array([e.attention_mask for e in encoded]),
        "token_type_ids": np.array([e.type_ids for e in encoded]),
    }


def similarities(states: Any, mask: Any) -> Any:
    """For each triple, those of its first sentence to the other two."""
    pooled = (states * jnp.asarray(mask, jnp.float32)[..., None]).sum(1)
    triples = pooled.reshape(-1, 3, pooled.shape[-1])
    return optim.cosine_similarity(triples[:, :1], triples[:, 1:])


def accuracy(path: str, feeds: dict[str, Any]) -> float:
    states = treadle.InferenceSession(path).run(None, feeds)[0]
    return float((similarities(states, feeds["attention_mask"]).argmax(1) == 0).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="the ONNX file to write")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument(
        "--only", default="", help="a pattern for the names of the weights to train"
    )
    arguments = parser.parse_args()

    source = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding(length=LENGTH)
    model = treadle.ModelFunction(source)
    # The other weights stay constants of the program, and cost no gradient and no state.
    weights = {name: w for name, w in model.weights().items() if re.search(arguments.only, name)}
    if not weights:
        parser.error(f"no weight's name matches {arguments.only}")
    optimizer = optim.adamw(1e-4, weight_decay=0.01)
    state = optimizer.init(weights)

    def loss_of(weights: Any, feeds: dict[str, Any]) -> Any:
        logits = 20 * similarities(model(**feeds, weights=weights), feeds["attention_mask"])
        first = jnp.zeros(len(logits), jnp.int32)
        return optim.softmax_cross_entropy_with_integer_labels(logits, first).mean()

    @treadle.jit(donate_argnums=(0, 1))
    def step(weights: Any, state: Any, feeds: dict[str, Any]) -> Any:
        loss, gradients = treadle.value_and_grad(loss_of)(weights, feeds)
        updates, state = optimizer.update(gradients, state, weights)
        return optim.apply_updates(weights, updates), state, loss

    rng = np.random.default_rng(0)
    for number in range(1, arguments.steps + 1):
        subjects = rng.choice(SUBJECTS, len(PHRASES))
        triples = [[f"{s} {p}" for p in row] for s, row in zip(subjects, PHRASES, strict=True)]
        weights, state, loss = step(weights, state, tokenized(tokenizer, triples))
        print(f"step {number}/{arguments.steps}: loss {float(loss):.4f}", flush=True)
    model.save(arguments.output, weights)

    feeds = tokenized(tokenizer, [[f"{s} {p}" for p in row] for s in HELD_OUT for row in PHRASES])
    before, after = accuracy(source, feeds), accuracy(arguments.output, feeds)
    print(f"held-out triples in the right order: {before:.0%} before, {after:.0%} after")


if __name__ == "__main__":
    main()
