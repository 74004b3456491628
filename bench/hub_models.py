"""Models of Hugging Face's hub, exported with the ports that Optimum gives them."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.cache_utils import DynamicCache, EncoderDecoderCache

import models

Tensors = dict[str, torch.Tensor]
WHISPER = "openai/whisper-tiny"


@dataclass(frozen=True)
class Export:
    """A model, a call of it on named tensors, and an example with the names of its dynamic axes."""

    model: torch.nn.Module
    call: Callable[[Tensors], Tensors]
    inputs: dict[str, tuple[torch.Tensor, dict[int, str]]]


class Flat(torch.nn.Module):
    def __init__(self, export: Export) -> None:
        super().__init__()
        self.model, self.export = export.model, export

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.export.call(dict(zip(self.export.inputs, tensors, strict=True))).values())


def cache_ports(layers: int, part: str = "") -> Iterator[str]:
    return (f"{layer}.{part}{kind}" for layer in range(layers) for kind in ("key", "value"))


def past(layers: int, heads: int, length: int, axis: str, part: str = "") -> dict[str, Any]:
    return {
        f"past_key_values.{port}": (torch.randn(2, heads, length, 64), {0: "batch", 2: axis})
        for port in cache_ports(layers, part)
    }


def to_cache(tensors: Tensors, part: str = "") -> DynamicCache:
    given = [tensor for name, tensor in tensors.items() if name.startswith("past") and part in name]
    cache = DynamicCache()
    for layer, (key, value) in enumerate(zip(given[::2], given[1::2], strict=True)):
        # An update would join them to an empty tensor, which exporters trace.
        cache.update(key, value, layer)
        cache.layers[layer].keys, cache.layers[layer].values = key, value
    return cache


def present(cache: DynamicCache, part: str = "") -> Tensors:
    tensors = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
    names = (f"present.{port}" for port in cache_ports(len(cache.layers), part))
    return dict(zip(names, tensors, strict=True))


def tokens(length: int, axis: str) -> tuple[torch.Tensor, dict[int, str]]:
    return torch.ones(2, length, dtype=torch.int64), {0: "batch", 1: axis}


def gpt2() -> Export:
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")

    def call(tensors: Tensors) -> Tensors:
        named = {name: tensor for name, tensor in tensors.items() if "." not in name}
        result = model(**named, cache=to_cache(tensors), use_cache=True)
        return {"logits": result.logits} | present(result.cache)

    inputs = {
        "input_ids": tokens(3, "length"),
        "attention_mask": tokens(8, "total"),
        "position_ids": tokens(3, "length"),
    }
    return Export(model, call, inputs | past(12, 12, 5, "past"))


def whisper_encoder() -> Export:
    model = transformers.WhisperModel.from_pretrained(WHISPER).encoder
    return plain(model, "input_features", (80, 3000), {}, "last_hidden_state")


def whisper_decoder(with_past: bool) -> Export:
    """The first call also returns the keys and values of the audio, which later ones are given."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(WHISPER)

    def call(tensors: Tensors) -> Tensors:
        cache = EncoderDecoderCache(to_cache(tensors, "decoder."), to_cache(tensors, "encoder."))
        hidden = model.model.decoder(
            tensors["input_ids"],
            encoder_hidden_states=tensors.get("encoder_hidden_states", torch.zeros(2, 1, 384)),
            cache=cache,
            use_cache=True,
        ).last_hidden_state
        outputs = {"logits": model.proj_out(hidden)} | present(
            cache.self_attention_cache, "decoder."
        )
        return outputs if with_past else outputs | present(cache.cross_attention_cache, "encoder.")

    inputs = {"input_ids": tokens(3, "length")}
    if with_past:
        inputs |= past(4, 6, 5, "past", "decoder.") | past(4, 6, 7, "frames", "encoder.")
    else:
        inputs["encoder_hidden_states"] = torch.randn(2, 7, 384), {0: "batch", 1: "frames"}
    return Export(model, call, inputs)


def plain(
    model: torch.nn.Module, port: str, shape: tuple[int, ...], axes: dict[int, str], *outputs: str
) -> Export:
    def call(tensors: Tensors) -> Tensors:
        result = model(**tensors)
        return {name: result[name] for name in outputs}

    return Export(model, call, {port: (torch.randn(2, *shape), {0: "batch"} | axes)})


def vit() -> Export:
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return plain(model, "pixel_values", (3, 224, 224), {}, "logits")


def detr() -> Export:
    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    axes = {2: "height", 3: "width"}
    return plain(model, "pixel_values", (3, 96, 128), axes, "logits", "pred_boxes")


def wav2vec2() -> Export:
    model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return plain(model, "input_values", (4000,), {1: "samples"}, "logits")


EXPORTS: dict[str, Callable[[], Export]] = {
    "gpt2": gpt2,
    "whisper_encoder": whisper_encoder,
    "whisper_decoder": lambda: whisper_decoder(with_past=False),
    "whisper_decoder_with_past": lambda: whisper_decoder(with_past=True),
    "vit": vit,
    "detr": detr,
    "wav2vec2": wav2vec2,
}


def export(name: str, exporter: str, folder: Path) -> Path:
    chosen = EXPORTS[name]()
    example = {port: tensor for port, (tensor, _) in chosen.inputs.items()}
    with torch.no_grad():
        outputs = list(chosen.call(example))
    axes = {port: names for port, (_, names) in chosen.inputs.items()}
    path = folder / f"{name}.{exporter}.onnx"
    return models.write(Flat(chosen).eval(), example, axes, outputs, exporter, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", choices=list(EXPORTS))
    parser.add_argument("--exporter", choices=models.EXPORTERS, default="script")
    arguments = parser.parse_args()
    for wanted in arguments.names or EXPORTS:
        print(export(wanted, arguments.exporter, arguments.folder), flush=True)
