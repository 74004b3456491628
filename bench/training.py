"""Whole AdamW steps, beside PyTorch and JAX: in f32 on the CPU, with bf16 products on a GPU."""

import argparse
import dataclasses
import multiprocessing
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from timing import Timing, checked_error, chosen, interleave, table
from training_models import Model, gpt, mlp

type Step = Callable[[], Any]
"""Takes one step, waits for it, and gives the loss before it."""

RATE, DECAY = 1e-4, 0.01
CHECKED_STEPS = 4
WARMING_STEPS = 2
"""A CUDA graph is captured only after these."""


def models(device: str) -> dict[str, Callable[[], Model]]:
    sequences = 2 if device == "cpu" else 16
    return {
        "MLP 784-256-10, batch 64": partial(mlp, 64),
        f"GPT 6x384, {sequences}x256 tokens": partial(gpt, sequences),
    }


class FunctionalStep:
    """The same program for Treadle, and for JAX with Optax."""

    def __init__(self, lib: Any, optim: Any, model: Model, place: Any, **options: Any) -> None:
        optimizer = optim.adamw(RATE, weight_decay=DECAY)

        def loss(weights: Any, inputs: Any, labels: Any) -> Any:
            logits = model.logits(lib, weights, inputs)
            return optim.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

        def advance(weights: Any, state: Any, inputs: Any, labels: Any) -> Any:
            value, gradients = lib.value_and_grad(loss)(weights, inputs, labels)
            updates, state = optimizer.update(gradients, state, weights)
            return optim.apply_updates(weights, updates), state, value

        self.lib = lib
        self.compiled = lib.jit(advance, donate_argnums=(0, 1), **options)
        self.weights, self.batch = lib.device_put((model.weights, model.batch), place)
        self.state = lib.device_put(optimizer.init(self.weights), place)

    def __call__(self) -> Any:
        self.weights, self.state, value = self.compiled(self.weights, self.state, *self.batch)
        return value.block_until_ready()

    def tensor_bytes(self) -> int:
        """Only for Treadle: the arguments and the arena."""
        arguments = self.weights, self.state, *self.batch
        held = sum(x.nbytes for x in self.lib.tree.leaves(arguments))
        return held + self.compiled.plan(*arguments).arena_bytes


def treadle_step(model: Model, device: str) -> Step:
    import treadle

    precision = "f32" if device == "cpu" else "bf16"
    return FunctionalStep(treadle, treadle.optim, model, device, precision=precision)


def jax_step(model: Model, device: str) -> Step:
    import jax
    import optax

    return FunctionalStep(jax, optax, model, jax.devices(device)[0])


def torch_step(model: Model, device: str, compiled: bool = False, replayed: bool = False) -> Step:
    import torch

    # The matrices lie as those of torch.nn.Linear do.
    weights = {
        name: torch.tensor(w.T.copy() if name.endswith(".weight") else w, device=device)
        for name, w in model.weights.items()
    }
    parameters = [w.requires_grad_() for w in weights.values()]
    inputs, labels = (torch.tensor(x, device=device) for x in model.batch)
    labels = labels.long().flatten()
    optimizer = torch.optim.AdamW(
        parameters, RATE, weight_decay=DECAY, fused=True, capturable=replayed
    )

    def loss() -> Any:
        with torch.autocast(device, torch.bfloat16, device != "cpu", cache_enabled=False):
            logits = model.torch_logits(torch, weights, inputs)
            return torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels)

    forward = torch.compile(loss) if compiled else loss

    def advance() -> Any:
        optimizer.zero_grad()
        value = forward()
        value.backward()
        optimizer.step()
        return value.detach()

    return as_graph(torch, advance) if replayed else advance


def as_graph(torch: Any, advance: Step) -> Step:
    """The first steps run as they are, and all later ones replay a CUDA graph."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    taken, value = 0, None

    def step() -> Any:
        nonlocal taken, value
        taken += 1
        if taken <= WARMING_STEPS:
            with torch.cuda.stream(stream):
                value = advance()
        else:
            if taken == WARMING_STEPS + 1:
                with torch.cuda.graph(graph, stream=stream):
                    value = advance()
            graph.replay()
        torch.cuda.synchronize()
        return value

    return step


def runtimes(device: str, compiled: bool) -> dict[str, Callable[[Model, str], Step]]:
    eager = partial(torch_step, replayed=device != "cpu")
    steps: dict[str, Callable[[Model, str], Step]] = {"Treadle": treadle_step, "PyTorch": eager}
    if compiled:
        steps["torch.compile"] = partial(eager, compiled=True)
    return steps | ({"JAX": jax_step} if device == "cpu" else {})


def resident_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def peak_bytes(runtime: str, row: str) -> tuple[int, int]:
    """In a fresh process, on the CPU: the most memory that it holds, and how much of that comes
    after the imports and the model's NumPy arrays."""
    __import__({"Treadle": "treadle", "PyTorch": "torch._dynamo"}[runtime])
    model = models("cpu")[row]()
    before = resident_bytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    step = runtimes("cpu", compiled=False)[runtime](model, "cpu")
    for _ in range(CHECKED_STEPS):
        step()
    return resident_bytes("VmHWM"), resident_bytes("VmHWM") - before


def host_memory(runtime: str, row: str) -> dict[str, int]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        whole, added = pool.apply(peak_bytes, (runtime, row))
    return {"process": whole, "training": added}


@dataclasses.dataclass
class Row:
    name: str
    times: dict[str, Timing]
    memory: dict[str, dict[str, int]]
    """By runtime, and then by what is counted."""


@dataclasses.dataclass
class Report:
    device: str
    rows: list[Row]

    def __str__(self) -> str:
        times, memory = [], []
        for row in self.rows:
            ours, *peers = (timing.median_ms for timing in row.times.values())
            times.append([row.name, *map(str, row.times.values()), f"{min(peers) / ours:.2f}x"])
            for counted, own in row.memory["Treadle"].items():
                least = min(m[counted] for name, m in row.memory.items() if name != "Treadle")
                sizes = (f"{m[counted] / 1e6:.1f}" for m in row.memory.values())
                memory.append([row.name, counted, *sizes, f"{own / max(least, 1):.2f}x"])
        first = self.rows[0]
        return "\n\n".join([
            table([f"Step on {self.device}, ms", *first.times, "Best peer over ours"], times),
            table(["Peak memory, MB", "Of", *first.memory, "Ours over the least"], memory),
        ])  # fmt: skip


def start(make: Callable[[Model, str], Step], model: Model, device: str) -> tuple[Step, Any, Any]:
    """The step, its first losses, and on a GPU the memory that it took."""
    import torch

    if on_gpu := device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
    step = make(model, device)
    losses = [float(step()) for _ in range(CHECKED_STEPS)]
    if not on_gpu:
        return step, losses, None
    tensors = torch.cuda.max_memory_allocated() - held
    if isinstance(step, FunctionalStep):
        tensors = step.tensor_bytes()
    return step, losses, {"tensors": tensors}


def measure_row(name: str, arguments: argparse.Namespace) -> Row:
    device = arguments.device
    model = models(device)[name]()
    steps, losses, memory = {}, {}, {}
    for runtime, make in runtimes(device, arguments.compile).items():
        steps[runtime], losses[runtime], memory[runtime] = start(make, model, device)
        limit = 1e-4 if device == "cpu" else 5e-3
        checked_error(runtime, losses[runtime], losses["Treadle"], limit)
    times = interleave(steps, arguments.rounds)
    if device == "cpu":
        memory = {runtime: host_memory(runtime, name) for runtime in ("Treadle", "PyTorch")}
    return Row(name, times, memory)


def measure(arguments: argparse.Namespace) -> Report:
    if arguments.device == "webgpu":
        raise SystemExit("the peers do not train on WebGPU. Use --device cpu or cuda")
    names = chosen([*models(arguments.device)], arguments.rows)
    return Report(arguments.device, [measure_row(name, arguments) for name in names])
