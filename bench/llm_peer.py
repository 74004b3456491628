"""Random Llama and Qwen3 checkpoints, and a plain PyTorch decoder of them with a static cache."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

KEYS = ("num_hidden_layers", "hidden_size", "intermediate_size", "vocab_size")
KEYS_OF_HEADS = ("num_attention_heads", "num_key_value_heads", "head_dim")
SHAPES = {
    "smollm2-135m": ("llama", (30, 576, 1536, 49152), (9, 3, 64)),
    "qwen3-0.6b": ("qwen3", (28, 1024, 3072, 151936), (16, 8, 128)),
    "llama-3.2-1b": ("llama", (16, 2048, 8192, 128256), (32, 8, 64)),
}
EPSILON = 1e-5
BASE = 1e5


def checkpoint(models: Path, name: str) -> Path:
    """A folder of seeded bf16 weights, with tied embeddings."""
    folder = models / f"{name}.random"
    if (folder / "config.json").exists():
        return folder
    family, sizes, heads = SHAPES[name]
    (layers, width, wide, vocabulary), (queries, keys, head) = sizes, heads
    shapes: dict[str, tuple[int, ...]] = {"embed_tokens": (vocabulary, width), "norm": (width,)}
    layer: dict[str, tuple[int, ...]] = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries * head, width),
        "self_attn.k_proj": (keys * head, width),
        "self_attn.v_proj": (keys * head, width),
        "self_attn.o_proj": (width, queries * head),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (wide, width),
        "mlp.up_proj": (wide, width),
        "mlp.down_proj": (width, wide),
    }
    if family == "qwen3":
        layer |= {"self_attn.q_norm": (head,), "self_attn.k_norm": (head,)}
    shapes |= {f"layers.{i}.{part}": shape for i in range(layers) for part, shape in layer.items()}

    def draw(shape: tuple[int, ...]) -> Tensor:
        normal = torch.randn(shape, device="cuda")
        weight = 1 + normal / 10 if len(shape) == 1 else normal / shape[1] ** 0.5
        return weight.bfloat16().cpu()

    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {f"model.{part}.weight": draw(shape) for part, shape in shapes.items()}
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    config: dict[str, Any] = dict(zip(KEYS + KEYS_OF_HEADS, sizes + heads, strict=True))
    config |= {"model_type": family, "rms_norm_eps": EPSILON, "rope_theta": BASE}
    config |= {"max_position_embeddings": 8192, "tie_word_embeddings": True}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def turned(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


class Layer(torch.nn.Module):
    """Q, K and V are one matrix, and so are the gate and what it lets through."""

    def __init__(
        self, take: Callable[..., Any], heads: tuple[int, int, int], cache: Tensor
    ) -> None:
        super().__init__()
        self.heads = heads
        self.first_gain = take("input_layernorm")
        self.qkv = take("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
        self.q_gain, self.k_gain = take("self_attn.q_norm"), take("self_attn.k_norm")
        self.output = take("self_attn.o_proj")
        self.second_gain = take("post_attention_layernorm")
        self.gate_up = take("mlp.gate_proj", "mlp.up_proj")
        self.down = take("mlp.down_proj")
        self.keys, self.values = torch.nn.Buffer(cache.clone()), torch.nn.Buffer(cache.clone())

    def forward(self, x: Tensor, places: Tensor, mask: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        queries, keys, head = self.heads
        projected = linear(rms_norm(x, x.shape[-1:], self.first_gain, EPSILON), self.qkv)
        q, k, v = projected.unflatten(2, (-1, head)).transpose(1, 2).split([queries, keys, keys], 1)
        if self.q_gain is not None:
            q = rms_norm(q, (head,), self.q_gain, EPSILON)
            k = rms_norm(k, (head,), self.k_gain, EPSILON)
        self.keys[:, :, places] = turned(k, cos, sin)
        self.values[:, :, places] = v
        mixed = scaled_dot_product_attention(
            turned(q, cos, sin), self.keys, self.values, mask, enable_gqa=True
        )
        x = x + linear(mixed.transpose(1, 2).flatten(2), self.output)
        normed = rms_norm(x, x.shape[-1:], self.second_gain, EPSILON)
        gate, up = linear(normed, self.gate_up).chunk(2, -1)
        return x + linear(silu(gate) * up, self.down)


class Decoder(torch.nn.Module):
    def __init__(self, folder: Path, dtype: torch.dtype, batch: int, capacity: int) -> None:
        super().__init__()
        _, (layers, *_), heads = SHAPES[folder.stem]
        tensors = safetensors.torch.load_file(folder / "model.safetensors", "cuda")

        def under(prefix: str) -> Callable[..., Any]:
            def take(*parts: str) -> Tensor | None:
                found = [tensors.get(f"model.{prefix}{part}.weight") for part in parts]
                present = [tensor.to(dtype) for tensor in found if tensor is not None]
                return torch.nn.Parameter(torch.cat(present), False) if present else None

            return take

        self.embeddings, self.gain = under("")("embed_tokens"), under("")("norm")
        cache = torch.zeros(batch, heads[1], capacity, heads[2], dtype=dtype, device="cuda")
        self.layers = torch.nn.ModuleList(
            Layer(under(f"layers.{i}."), heads, cache) for i in range(layers)
        )
        self.places = torch.nn.Buffer(torch.arange(capacity, device="cuda"))
        exponents = torch.arange(0, heads[2], 2, device="cuda") / heads[2]
        angles = self.places[:, None] * BASE**-exponents
        self.cos, self.sin = torch.nn.Buffer(angles.cos()), torch.nn.Buffer(angles.sin())

    def forward(self, tokens: Tensor, places: Tensor) -> Tensor:
        x = self.embeddings[tokens]
        mask = self.places <= places[:, None]
        for layer in self.layers:
            x = layer(x, places, mask, self.cos[places], self.sin[places])
        return linear(rms_norm(x, x.shape[-1:], self.gain, EPSILON), self.embeddings)


@torch.no_grad()
def exact_logits(folder: Path, texts: list[list[int]], first: int) -> Tensor:
    """In f32, for each text's tokens from `first` on."""
    decoder = Decoder(folder, torch.float32, 1, len(texts[0]))
    rows = [decoder(torch.tensor([text], device="cuda"), decoder.places) for text in texts]
    return torch.cat(rows)[:, first:].cpu()


_generate: Callable[[], list[list[int]]]


@torch.no_grad()
def prepare(folder: Path, prompts: list[list[int]], count: int, compiled: bool) -> None:
    """Reads the prompts, and records a greedy step as a graph. A process holds one of these."""
    global _generate
    given = torch.tensor(prompts, device="cuda")
    start = given.shape[1] - 1
    decoder = Decoder(folder, torch.bfloat16, len(prompts), start + count + 1)
    decoder(given[:, :start], decoder.places[:start])
    options: dict[str, Any] = {"freezing": True, "coordinate_descent_tuning": True}
    forward = torch.compile(decoder, dynamic=False, options=options) if compiled else decoder
    tokens, place = given[:, start:].clone(), decoder.places[start : start + 1].clone()
    chosen = given.new_zeros(len(prompts), start + count)

    def step() -> None:
        torch.argmax(forward(tokens, place), -1, out=tokens)
        chosen.index_copy_(1, place, tokens)
        place.add_(1)

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()

    def replay(_keep_alive: object = step) -> list[list[int]]:
        tokens.copy_(given[:, start:])
        place.fill_(start)
        for _ in range(count):
            graph.replay()
        return chosen[:, start:].tolist()

    _generate = replay


def generate() -> list[list[int]]:
    """The new tokens of each sequence. The host waits only for the last."""
    return _generate()
