"""Builds the models of `zoo.py` in PyTorch, and exports them to ONNX."""

import argparse
import os
from pathlib import Path

import timm
import torch
import torchvision
import transformers
from torch.utils import _pytree

import zoo

EXPORTERS = ("dynamo", "script")


class Positional(torch.nn.Module):
    """A model that takes its tensors by position, and returns its first result."""

    def __init__(self, model: torch.nn.Module, keywords: list[str] | None = None) -> None:
        super().__init__()
        self.model, self.keywords = model, keywords

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        if self.keywords:
            result = self.model(**dict(zip(self.keywords, tensors, strict=True)))
        else:
            result = self.model(*tensors)
        first: torch.Tensor = _pytree.tree_leaves(result)[0]
        return first


class Detector(torch.nn.Module):
    """One of torchvision's, up to the choice of boxes, which random weights would make a draw."""

    def __init__(self, detector: torch.nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = detector.backbone, detector.head

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return torch.cat(list(self.head(list(self.backbone(image).values())).values()), dim=-1)


def construct(model: zoo.Model) -> torch.nn.Module:
    if model.library == "timm":
        return Positional(timm.create_model(model.name, **model.options))
    if model.library == "transformers":
        kind = getattr(transformers, model.name)
        config = kind.config_class(**model.options)
        config.use_cache = False
        return Positional(kind(config), list(model.inputs))
    if hasattr(torchvision.ops, model.name):
        return Positional(getattr(torchvision.ops, model.name)(**model.options))
    built = torchvision.models.get_model(model.name, **model.options)
    return Detector(built) if model.family == "detection" else Positional(built)


def feeds(name: str, batch: int) -> dict[str, torch.Tensor]:
    return {key: torch.from_numpy(feed) for key, feed in zoo.MODELS[name].feeds(batch).items()}


def build(name: str) -> torch.nn.Module:
    """A model in evaluation mode, with seeded random weights unless it is pretrained.

    Biases, gains and layer scales are random too, since their initial values hide dropped
    operations. Batch norms take their statistics from real activations, as training leaves them.
    """
    torch.manual_seed(0)
    model = construct(zoo.MODELS[name]).eval()
    if zoo.MODELS[name].options.get("pretrained"):
        return model
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            if parameter.ndim == 1 and key.endswith("bias"):
                parameter.normal_(0.0, 0.1)
            elif parameter.ndim == 1:
                last_of_branch = bool((parameter.abs() < 1e-3).all())
                parameter.uniform_(*((0.1, 0.3) if last_of_branch else (0.7, 1.3)))
        norms = [m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.train().momentum = 1.0
        if norms:
            example = feeds(name, batch=4).values()
            model(*(torch.randn(x.shape) if x.is_floating_point() else x for x in example))
    return model.eval()


def write(
    model: torch.nn.Module,
    example: dict[str, torch.Tensor],
    axes: dict[str, dict[int, str]],
    outputs: list[str],
    exporter: str,
    path: Path,
) -> Path:
    """Exports a model whose inputs have the dynamic `axes`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    tensors = tuple(example.values())
    shapes = torch.export.ShapesCollection()
    for name, tensor in example.items():
        shapes[tensor] = axes[name]
    dynamo = exporter == "dynamo"
    partial = path.with_suffix(f".{os.getpid()}.partial")  # Rows may share a model.
    torch.onnx.export(
        model.requires_grad_(False),  # Else PyTorch fails on attention with a learned bias.
        tensors,
        partial,
        input_names=list(example),
        output_names=outputs,
        dynamo=dynamo,
        external_data=False,
        dynamic_shapes=shapes.dynamic_shapes(model, tensors) if dynamo else None,
        dynamic_axes=None if dynamo else axes,
        verbose=False,
    )
    return partial.rename(path)


def export(name: str, batch: int, exporter: str, folder: Path) -> Path:
    """Writes the model, unless its file is there already."""
    path = folder / zoo.file_name(name, batch, exporter)
    if path.exists():
        return path
    dynamic = name in zoo.CORE
    example = feeds(name, 2 if dynamic else batch)
    axes = {0: "batch", 1: "length"} if "input_ids" in example else {0: "batch"}
    all_axes = dict.fromkeys(example, axes if dynamic else {})
    return write(build(name), example, all_axes, ["output"], exporter, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Export the benchmark's models.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+", choices=zoo.MODELS, metavar="name")
    parser.add_argument("--exporter", choices=EXPORTERS, default=EXPORTERS[0])
    given = parser.parse_args()
    for name in given.names:
        print(export(name, zoo.MODELS[name].batch, given.exporter, given.folder), flush=True)
