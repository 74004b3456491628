"""The models of the training benchmark, each for JAX's interface and for PyTorch's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

LAYERS, WIDTH, HEADS, CONTEXT, VOCABULARY = 6, 384, 6, 256, 65


@dataclass(frozen=True)
class Model:
    weights: dict[str, Any]
    batch: tuple[Any, Any]
    """The inputs and the labels."""
    logits: Callable[[Any, Any, Any], Any]
    """Takes `treadle` or `jax`, the weights and the inputs."""
    torch_logits: Callable[[Any, Any, Any], Any]
    """The same for `torch`, with each layer's matrix transposed."""


def layer(rng: np.random.Generator, name: str, *shape: int) -> dict[str, Any]:
    """A matrix or a norm's gain, and a bias."""
    scale = rng.normal(0, shape[0] ** -0.5, shape) if shape[1:] else rng.normal(1, 0.1, shape)
    return {f"{name}.weight": scale, f"{name}.bias": rng.normal(0, 0.1, shape[-1])}


def in_f32(weights: dict[str, Any]) -> dict[str, Any]:
    return {name: weight.astype(np.float32) for name, weight in weights.items()}


def dense(w: Any, name: str, x: Any) -> Any:
    return x @ w[f"{name}.weight"] + w[f"{name}.bias"]


def torch_dense(torch: Any, w: Any, name: str, x: Any) -> Any:
    return torch.nn.functional.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])


def mlp(batch: int) -> Model:
    rng = np.random.default_rng(0)
    return Model(
        in_f32(layer(rng, "hidden", 784, 256) | layer(rng, "head", 256, 10)),
        (rng.standard_normal((batch, 784), np.float32), rng.integers(0, 10, batch, np.int32)),
        lambda lib, w, x: dense(w, "head", lib.nn.relu(dense(w, "hidden", x))),
        lambda t, w, x: torch_dense(t, w, "head", t.relu(torch_dense(t, w, "hidden", x))),
    )


def gpt_logits(lib: Any, w: Any, tokens: Any) -> Any:
    def norm(name: str, x: Any) -> Any:
        return lib.nn.standardize(x) * w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["tokens"][tokens] + w["positions"]
    for i in range(LAYERS):
        mixed = dense(w, f"{i}.qkv", norm(f"{i}.first", x))
        q, k, v = (a.reshape(*tokens.shape, HEADS, -1) for a in lib.numpy.split(mixed, 3, -1))
        seen = lib.nn.dot_product_attention(q, k, v, is_causal=True)
        x = x + dense(w, f"{i}.out", seen.reshape(x.shape))
        hidden = lib.nn.gelu(dense(w, f"{i}.up", norm(f"{i}.second", x)))
        x = x + dense(w, f"{i}.down", hidden)
    return dense(w, "head", norm("last", x))


def torch_gpt_logits(torch: Any, w: Any, tokens: Any) -> Any:
    f = torch.nn.functional

    def norm(name: str, x: Any) -> Any:
        return f.layer_norm(x, (WIDTH,), w[f"{name}.weight"], w[f"{name}.bias"])

    x = f.embedding(tokens, w["tokens"]) + w["positions"]
    for i in range(LAYERS):
        mixed = torch_dense(torch, w, f"{i}.qkv", norm(f"{i}.first", x))
        q, k, v = (a.unflatten(-1, (HEADS, -1)).transpose(1, 2) for a in mixed.chunk(3, -1))
        seen = f.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + torch_dense(torch, w, f"{i}.out", seen.transpose(1, 2).flatten(2))
        hidden = torch_dense(torch, w, f"{i}.up", norm(f"{i}.second", x))
        x = x + torch_dense(torch, w, f"{i}.down", f.gelu(hidden, approximate="tanh"))
    return torch_dense(torch, w, "head", norm("last", x))


def gpt(batch: int) -> Model:
    rng = np.random.default_rng(0)
    weights = {
        "tokens": rng.standard_normal((VOCABULARY, WIDTH)),
        "positions": rng.standard_normal((CONTEXT, WIDTH)),
    }
    block = {
        "first": (WIDTH,),
        "qkv": (WIDTH, 3 * WIDTH),
        "out": (WIDTH, WIDTH),
        "second": (WIDTH,),
        "up": (WIDTH, 4 * WIDTH),
        "down": (4 * WIDTH, WIDTH),
    }
    for i in range(LAYERS):
        for name, shape in block.items():
            weights |= layer(rng, f"{i}.{name}", *shape)
    weights |= layer(rng, "last", WIDTH) | layer(rng, "head", WIDTH, VOCABULARY)
    text = rng.integers(0, VOCABULARY, (batch, CONTEXT + 1), np.int32)
    inputs, labels = text[:, :-1].copy(), text[:, 1:].copy()
    return Model(in_f32(weights), (inputs, labels), gpt_logits, torch_gpt_logits)
