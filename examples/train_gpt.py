"""Trains a small character-level GPT, on a file of yours or on sums that it makes up.

Under `mpirun`, the ranks share each batch.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np

import treadle
import treadle.numpy as jnp
from treadle import distributed, nn, optim, random

HEAD_WIDTH = 32


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--steps", type=int, default=300, help="the steps to take in all")
    add("--batch", type=int, default=16, help="the sequences in a step, on all ranks together")
    add("--context", type=int, default=64, help="the characters in a sequence")
    add("--layers", type=int, default=2, help="the transformer blocks")
    add("--heads", type=int, default=2, help=f"the heads of attention, each {HEAD_WIDTH} wide")
    add("--dropout", type=float, default=0.0, help="the share of activations to drop")
    add("--text", type=Path, help="the file to learn from")
    add("--checkpoint", type=Path, help="a file to save to, and to resume from if it is there")
    add("--precision", choices=("f32", "bf16"), default="f32", help="that of the products")
    arguments = parser.parse_args()
    for name in ("steps", "batch", "context", "layers", "heads"):
        if getattr(arguments, name) < 1:
            parser.error(f"--{name} must be at least 1")
    return arguments


def made_up_text() -> str:
    words = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    pairs = np.random.default_rng(0).integers(0, 5, (4000, 2))
    return "".join(f"{words[a]} plus {words[b]} makes {words[a + b]}.\n" for a, b in pairs)


def first_weights(characters: int, arguments: argparse.Namespace) -> Any:
    rng = np.random.default_rng(0)
    width = arguments.heads * HEAD_WIDTH

    def matrix(rows: int, columns: int) -> Any:
        return jnp.array(rng.normal(0, 0.02, (rows, columns)), jnp.float32)

    def block() -> Any:
        return {
            "norms": [jnp.ones(width), jnp.ones(width)],
            "qkv": matrix(width, 3 * width),
            "out": matrix(width, width),
            "up": matrix(width, 4 * width),
            "down": matrix(4 * width, width),
        }

    return {
        "characters": matrix(characters, width),
        "positions": matrix(arguments.context, width),
        "blocks": [block() for _ in range(arguments.layers)],
        "norm": jnp.ones(width),
    }


def logits_of(weights: Any, tokens: Any, key: Any, dropout: float) -> Any:
    """For one sequence: how likely each character is to follow each position."""
    x = weights["characters"][tokens] + weights["positions"]
    for w in weights["blocks"]:
        key, first, second = random.split(key, 3)
        heads = (nn.layer_norm(x, w["norms"][0]) @ w["qkv"]).reshape(len(x), -1, HEAD_WIDTH)
        seen = nn.dot_product_attention(*jnp.split(heads, 3, 1), is_causal=True)
        x += nn.dropout(first, seen.reshape(x.shape) @ w["out"], dropout)
        hidden = nn.gelu(nn.layer_norm(x, w["norms"][1]) @ w["up"])
        x += nn.dropout(second, hidden @ w["down"], dropout)
    return nn.layer_norm(x, weights["norm"]) @ weights["characters"].T


def main() -> None:
    arguments = parse_arguments()
    rank, ranks = distributed.rank(), distributed.size()
    text = arguments.text.read_text() if arguments.text else made_up_text()
    if len(text) <= arguments.context:
        raise SystemExit(f"the text must be longer than the context, {arguments.context}")
    alphabet, codes = np.unique(list(text), return_inverse=True)
    corpus = jnp.array(codes, jnp.int32)

    warmup = arguments.steps // 10
    rate = optim.warmup_cosine_decay_schedule(3e-4, 5e-3, warmup, arguments.steps, 3e-4)
    optimizer = optim.chain(
        optim.clip_by_global_norm(1.0),
        optim.adamw(
            rate, weight_decay=0.1, mask=lambda w: treadle.tree.map(lambda x: x.ndim > 1, w)
        ),
    )

    def sequence_loss(weights: Any, key: Any) -> Any:
        """The key decides both the place in the text and what is dropped."""
        place, key = random.split(key)
        start = random.randint(place, (), 0, len(corpus) - arguments.context)
        tokens = corpus[start + jnp.arange(arguments.context + 1)]
        logits = logits_of(weights, tokens[:-1], key, arguments.dropout)
        return optim.softmax_cross_entropy_with_integer_labels(logits, tokens[1:]).mean()

    def batch_loss(weights: Any, keys: Any) -> Any:
        """The ranks' mean of this is the batch's, even if their shares are not equally large."""
        losses = treadle.vmap(sequence_loss, (None, 0))(weights, keys[rank::ranks])
        return losses.sum() * (ranks / arguments.batch)

    @treadle.jit(donate_argnums=(0, 1, 2), precision=arguments.precision)
    def step(weights: Any, state: Any, key: Any) -> Any:
        key, batch_key = random.split(key)
        keys = random.split(batch_key, arguments.batch)
        loss, gradients = distributed.value_and_grad(batch_loss)(weights, keys)
        updates, state = optimizer.update(gradients, state, weights)
        return optim.apply_updates(weights, updates), state, key, loss

    weights = first_weights(len(alphabet), arguments)
    run = {"weights": weights, "state": optimizer.init(weights), "key": random.key(0)}
    run |= {"step": 0, "loss": 0.0}
    if rank == 0 and arguments.checkpoint and arguments.checkpoint.exists():
        run = treadle.load_checkpoint(arguments.checkpoint, run)
    run = distributed.broadcast(run)  # The others' machines need not have the file.
    run |= {"step": int(run["step"]), "loss": float(run["loss"])}

    started = time.perf_counter()
    while run["step"] < arguments.steps:
        run["weights"], run["state"], run["key"], loss = step(
            run["weights"], run["state"], run["key"]
        )
        run |= {"step": run["step"] + 1, "loss": float(loss)}
        if rank == 0 and (run["step"] % 10 == 0 or run["step"] == arguments.steps):
            if arguments.checkpoint:
                treadle.save_checkpoint(arguments.checkpoint, run)
            seconds = time.perf_counter() - started
            print(
                f"step {run['step']}/{arguments.steps}: loss {run['loss']:.4f}, {seconds:.1f} s",
                flush=True,
            )
    if rank == 0:
        print(f"final loss {run['loss']:.6f}")


if __name__ == "__main__":
    main()
