"""The benchmark's models: how each is built in PyTorch and exported to ONNX."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
import transformers

EXPORTERS = ("dynamo", "script")
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}


class Encoder(torch.nn.Module):
    """A BERT encoder that takes tensors by position and returns the last hidden state."""

    def __init__(self, **sizes: int) -> None:
        super().__init__()
        config = transformers.BertConfig.from_dict(sizes)
        self.bert = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        hidden: torch.Tensor = self.bert(input_ids, attention_mask).last_hidden_state
        return hidden


@dataclass(frozen=True)
class Model:
    build: Callable[[], torch.nn.Module]
    text: bool = False
    pretrained: bool = False


MODELS = {
    "minilm": Model(lambda: Encoder(**MINILM), text=True),
    "bert": Model(Encoder, text=True),
    "resnet50": Model(lambda: timm.create_model("resnet50")),
    "resnet50.a1_in1k": Model(
        lambda: timm.create_model("resnet50.a1_in1k", pretrained=True), pretrained=True
    ),
    "mobilenetv2": Model(lambda: timm.create_model("mobilenetv2_100")),
    "efficientnet_b0": Model(lambda: timm.create_model("efficientnet_b0")),
    "convnext_tiny": Model(lambda: timm.create_model("convnext_tiny")),
}


def feeds(name: str, batch: int, length: int = 128) -> dict[str, torch.Tensor]:
    """Fresh random input for a model."""
    if not MODELS[name].text:
        return {"image": torch.randn(batch, 3, 224, 224)}
    return {
        "input_ids": torch.randint(0, 30522, (batch, length)),
        "attention_mask": torch.ones(batch, length, dtype=torch.int64),
    }


def build(name: str) -> torch.nn.Module:
    """A model in evaluation mode, with seeded random weights unless it is pretrained.

    Biases, gains and layer scales are random too, since their initial values hide dropped
    operations. Batch norms take their statistics from real activations, as training leaves them.
    """
    torch.manual_seed(0)
    model = MODELS[name].build()
    if MODELS[name].pretrained:
        return model.eval()
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            if parameter.ndim == 1 and key.endswith("bias"):
                parameter.normal_(0.0, 0.1)
            elif parameter.ndim == 1:
                last_of_branch = bool((parameter.abs() < 1e-3).all())
                parameter.uniform_(*((0.1, 0.3) if last_of_branch else (0.7, 1.3)))
        norms = [m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 1.0
        if norms:
            model.train()(*feeds(name, batch=4).values())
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
    partial = path.with_suffix(".partial")
    torch.onnx.export(
        model,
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


def export(name: str, exporter: str, folder: Path) -> Path:
    """Writes the model with a dynamic batch (and length), unless the file is there already."""
    path = folder / f"{name}.{exporter}.onnx"
    if path.exists():
        return path
    example = feeds(name, batch=2, length=24)
    axes = {0: "batch", 1: "length"} if MODELS[name].text else {0: "batch"}
    return write(build(name), example, dict.fromkeys(example, axes), ["output"], exporter, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Export the benchmark's models.")
    parser.add_argument("folder", type=Path)
    destination = parser.parse_args().folder
    for exporter in EXPORTERS:
        for name in (name for name, model in MODELS.items() if not model.pretrained):
            print(export(name, exporter, destination), flush=True)
