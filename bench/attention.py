"""Attention alone, beside PyTorch's `scaled_dot_product_attention` on just the keys in use."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import treadle
import treadle.numpy as tnp
from timing import Timing, checked_error, chosen, interleave, table

CACHED_BYTES = 64 << 20
"""Decoding goes through layers with caches of their own, too large together for a processor."""
MOST_LAYERS = 160


@dataclass(frozen=True)
class Work:
    batch: int
    heads: int
    shared: int
    width: int
    queries: int
    used: int
    capacity: int
    gradients: bool = False

    @property
    def cache_bytes(self) -> int:
        """Those of the keys and values in use, at 16 bits."""
        return 4 * self.batch * self.shared * self.used * self.width


WORK = {
    "decode 9/3x64 at 512": Work(1, 9, 3, 64, 1, 512, 1024),
    "decode 32/8x64 at 512": Work(1, 32, 8, 64, 1, 512, 1024),
    "decode 9/3x64 at 8192": Work(1, 9, 3, 64, 1, 8000, 8192),
    "decode 32/8x128 at 32768": Work(1, 32, 8, 128, 1, 32000, 32768),
    "decode 16 of 14/2x64 at 2048": Work(16, 14, 2, 64, 1, 2000, 2048),
    "chunk 9/3x64 of 256 at 1024": Work(1, 9, 3, 64, 256, 1024, 8192),
    "causal 12x64 of 2048": Work(1, 12, 12, 64, 2048, 2048, 2048),
    "gradients 2 of 6x64 of 256": Work(2, 6, 6, 64, 256, 256, 256, gradients=True),
    "gradients 16 of 6x64 of 256": Work(16, 6, 6, 64, 256, 256, 256, gradients=True),
}


def attend(query: Any, key: Any, value: Any, start: Any) -> Any:
    """The caches are [batch, head, capacity, width], and `start` is the first query's position."""
    key, value = (
        x.astype(query.dtype).repeat(query.shape[1] // x.shape[1], 1) for x in (key, value)
    )
    seen = tnp.arange(key.shape[2]) <= tnp.arange(query.shape[2])[:, None] + start
    scores = query @ key.swapaxes(2, 3) * query.shape[3] ** -0.5
    return treadle.nn.softmax(tnp.where(seen, scores, -np.inf)) @ value


def with_gradients(query: Any, key: Any, value: Any, _: Any) -> Any:
    def causal(*x: Any) -> Any:
        turned = (a.swapaxes(1, 2) for a in x)
        return treadle.nn.dot_product_attention(*turned, is_causal=True).swapaxes(1, 2)

    return sum(treadle.vjp(causal, query, key, value)[1](query), query) / 3


def operands(work: Work, device: str) -> tuple[Any, list[tuple[Any, Any]]]:
    """The query, and each layer's keys and values."""
    rng = np.random.default_rng(0)
    shape = (work.batch, work.shared, work.capacity, work.width)
    layers = 1 if device == "cpu" else 24  # They share the cost of the call.
    if work.queries == 1:
        layers = min(max(CACHED_BYTES // work.cache_bytes, layers), MOST_LAYERS)
    cache = rng.standard_normal((2, *shape), np.float32)
    query = rng.standard_normal((work.batch, work.heads, work.queries, work.width), np.float32)
    return query, [(cache[0], cache[1])] * layers


def ours(work: Work, device: str) -> tuple[Callable[[], Any], int]:
    """The call, and its number of layers."""

    def layers(query: Any, caches: Any, start: Any) -> Any:
        for key, value in caches:
            query = (with_gradients if work.gradients else attend)(query, key, value, start)
        return query

    query, caches = operands(work, device)
    narrow = "bfloat16" if device == "cuda" else "float32" if work.gradients else "float16"
    with treadle.default_device(device):
        own = treadle.jit(lambda x, y: (x.astype(narrow), y.astype(narrow)))
        first = treadle.device_put(caches[0], device)
        arguments = (
            tnp.asarray(query).astype(narrow if device == "cuda" else "float32"),
            [own(*first) for _ in caches],
            treadle.device_put(np.int32(work.used - work.queries), device),
        )
    compiled = treadle.jit(layers, device=device)
    return lambda: compiled(*arguments).block_until_ready(), len(caches)


def peer(work: Work, device: str) -> Callable[[], Any]:
    import torch
    from torch.nn.attention.bias import causal_lower_right

    from gpu import as_graph

    # On a CPU it has no mixed types, and f32 is its fastest.
    place = {"device": "cuda", "dtype": torch.bfloat16} if device == "cuda" else {}
    first, caches = operands(work, device)
    start = torch.from_numpy(first).to(**place)
    pair = [torch.from_numpy(x[:, :, : work.used]).to(**place) for x in caches[0]]
    used = [[x.clone() for x in pair] for _ in caches]
    how: dict[str, Any] = {"enable_gqa": True, "is_causal": work.queries == work.used}
    if 1 < work.queries < work.used:
        how["attn_mask"] = causal_lower_right(work.queries, work.used)

    def layers() -> Any:
        query = start
        for cache in used:
            with torch.set_grad_enabled(work.gradients):
                inputs = [x.detach().requires_grad_(work.gradients) for x in (query, *cache)]
                result = torch.nn.functional.scaled_dot_product_attention(*inputs, **how)
            query = (
                sum(torch.autograd.grad(result, inputs, query), query) / 3
                if work.gradients
                else result
            )
        return query

    return as_graph(layers) if device == "cuda" else layers


@dataclass(frozen=True)
class Report:
    rows: dict[str, dict[str, Timing]]
    """For one layer."""

    def __str__(self) -> str:
        def line(name: str, times: dict[str, Timing]) -> list[str]:
            own, theirs = (1e3 * time.median_ms for time in times.values())
            rate = f"{WORK[name].cache_bytes / own / 1e3:.0f}" if WORK[name].queries == 1 else ""
            return [name, f"{own:.1f}", f"{theirs:.1f}", f"{theirs / own:.2f}", rate]

        header = ["Work", "Treadle, µs", "PyTorch, µs", "Ratio", "GB/s"]
        return table(header, [line(*row) for row in self.rows.items()])


def measure(arguments: argparse.Namespace) -> Report:
    rows = {}
    for name in chosen(list(WORK), arguments.rows):
        (own, layers), theirs = (
            ours(WORK[name], arguments.device),
            peer(WORK[name], arguments.device),
        )
        limit = 0.1 if arguments.device == "cuda" else 0.01
        checked_error(name, own().astype("float32"), theirs().float().cpu(), limit)
        times = interleave({"Treadle": own, "PyTorch": theirs}, arguments.rounds)
        rows[name] = {who: Timing(t.median_ms / layers, t.spread) for who, t in times.items()}
    return Report(rows)
