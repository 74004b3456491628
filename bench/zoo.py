"""The architectures that the benchmarks time. `models.py` builds and exports them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Model:
    library: str
    """timm, torchvision or transformers."""
    name: str
    """What that library calls it."""
    inputs: Shapes
    """Without the batch."""
    family: str
    batch: int = 1
    """On the CPU. A GPU takes every model at batch 1."""
    options: dict[str, Any] = field(default_factory=dict)

    def feeds(self, batch: int) -> dict[str, NDArray[Any]]:
        """Fresh random input."""
        random = np.random.default_rng()

        def feed(name: str, shape: tuple[int, ...]) -> NDArray[Any]:
            if name.endswith("_ids"):
                return random.integers(5, 30000, shape)
            if name.endswith("_mask"):
                return np.ones(shape, np.int64)
            return random.standard_normal(shape, np.float32)

        return {name: feed(name, (batch, *shape)) for name, shape in self.inputs.items()}


def image(height: int = 224, width: int | None = None, name: str = "image") -> Shapes:
    return {name: (3, height, width or height)}


def pixels(height: int, width: int | None = None) -> Shapes:
    return image(height, width, "pixel_values")


def text(length: int, **others: tuple[int, ...]) -> Shapes:
    return {"input_ids": (length,), "attention_mask": (length,), **others}


def transformer(name: str, inputs: Shapes, family: str, batch: int = 1, **options: Any) -> Model:
    return Model("transformers", name, inputs, family, batch, options)


def layers(width: int, depth: int, heads: int) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "num_hidden_layers": depth,
        "num_attention_heads": heads,
        "intermediate_size": 4 * width,
    }


CORE = {
    "minilm": transformer("BertModel", text(128), "encoder", **layers(384, 6, 12)),
    "bert": transformer("BertModel", text(128), "encoder"),
    "resnet50": Model("timm", "resnet50", image(), "convolutions"),
    "resnet50.a1_in1k": Model(
        "timm", "resnet50.a1_in1k", image(), "convolutions", options={"pretrained": True}
    ),
    "mobilenetv2": Model("timm", "mobilenetv2_100", image(), "depthwise"),
    "efficientnet_b0": Model("timm", "efficientnet_b0", image(), "depthwise"),
    "convnext_tiny": Model("timm", "convnext_tiny", image(), "depthwise"),
}
"""These are exported with a dynamic batch and length, and the others with fixed shapes."""

WIDE = {
    "regnety_016": Model("timm", "regnety_016", image(), "grouped"),
    "resnext50": Model("torchvision", "resnext50_32x4d", image(131, 163), "grouped", 3),
    "mobilenetv3": Model("timm", "mobilenetv3_large_100", image(128), "depthwise", 32),
    "shufflenet": Model("torchvision", "shufflenet_v2_x1_0", image(), "shuffled channels"),
    "densenet121": Model("torchvision", "densenet121", image(), "joined channels"),
    "squeezenet": Model("torchvision", "squeezenet1_1", image(227), "joined channels"),
    "inception_v3": Model("timm", "inception_v3", image(299), "branches"),
    "lraspp": Model(
        "torchvision",
        "lraspp_mobilenet_v3_large",
        image(321, 481),
        "segmentation",
        options={"weights_backbone": None},
    ),
    "ssdlite": Model(
        "torchvision",
        "ssdlite320_mobilenet_v3_large",
        image(320),
        "detection",
        options={"weights_backbone": None},
    ),
    "deeplabv3": Model(
        "torchvision",
        "deeplabv3_mobilenet_v3_large",
        image(257, 353),
        "dilated",
        options={"weights_backbone": None},
    ),
    "rexnet": Model("timm", "rexnet_100", image(), "uneven channels"),
    "resnet18": Model("torchvision", "resnet18", image(32), "small images", 32),
    "swin_tiny": Model("timm", "swin_tiny_patch4_window7_224", image(), "windowed attention"),
    "deit_tiny": Model("timm", "deit_tiny_patch16_224", image(), "vision transformer", 3),
    "mobilevit": Model("timm", "mobilevit_xs", image(256), "hybrid"),
    "depth_anything": transformer(
        "DepthAnythingForDepthEstimation", pixels(182, 238), "transposed convolutions"
    ),
    "t5_small": transformer("T5Model", text(45, decoder_input_ids=(19,)), "encoder-decoder"),
    "distilbert": transformer("DistilBertModel", text(11), "encoder", 32),
    "hubert": transformer("HubertModel", {"input_values": (21001,)}, "audio", num_hidden_layers=2),
    "hifigan": transformer(
        "SpeechT5HifiGan", {"spectrogram": (37, 80)}, "1-D transposed", initializer_range=0.03
    ),
    "mlp": Model(
        "torchvision",
        "MLP",
        {"features": (50,)},
        "tiny",
        3,
        {"in_channels": 50, "hidden_channels": [100, 100, 7]},
    ),
}
"""Those on which the compiler's mechanisms were tuned."""

FRESH = {
    "regnetx_008": Model("timm", "regnetx_008", image(187), "grouped", 3),
    "mobilenetv4": Model("timm", "mobilenetv4_conv_small", image(112), "depthwise", 32),
    "fbnetv3": Model("timm", "fbnetv3_b", image(), "depthwise"),
    "vovnet": Model("timm", "ese_vovnet19b_dw", image(205, 251), "joined channels"),
    "fcn": Model(
        "torchvision",
        "fcn_resnet50",
        image(129, 161),
        "dilated",
        options={"weights_backbone": None},
    ),
    "retinanet": Model(
        "torchvision",
        "retinanet_resnet50_fpn",
        image(160, 224),
        "detection",
        options={"weights_backbone": None},
    ),
    "tiny_vit": Model("timm", "tiny_vit_5m_224", image(), "windowed attention"),
    "coatnet": Model("timm", "coatnet_pico_rw_224", image(), "hybrid"),
    "dpt": transformer(
        "DPTForDepthEstimation",
        pixels(224),
        "transposed convolutions",
        image_size=224,
        backbone_out_indices=[0, 1, 2, 3],
        fusion_hidden_size=96,
        **layers(192, 4, 3),
    ),
    "marian": transformer(
        "MarianModel",
        text(29, decoder_input_ids=(17,)),
        "encoder-decoder",
        3,
        d_model=512,
        encoder_layers=3,
        decoder_layers=3,
    ),
    "electra": transformer("ElectraModel", text(23), "encoder", 32),
    "wavlm": transformer("WavLMModel", {"input_values": (19001,)}, "audio", **layers(256, 4, 4)),
}
"""Those that were named before any was timed. A change made for one moves it to `WIDE`."""

MODELS = CORE | WIDE | FRESH
LISTS = {"wide": WIDE, "fresh": FRESH}


def file_name(name: str, batch: int, exporter: str) -> str:
    return f"{name}.{exporter}.onnx" if name in CORE else f"{name}-{batch}.{exporter}.onnx"
