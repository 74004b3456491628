"""GGUF files for the benchmarks of language models."""

import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import huggingface_hub
import ml_dtypes  # noqa: F401 (It gives NumPy the type of the checkpoint.)
import numpy as np
import safetensors.numpy
from gguf import GGMLQuantizationType as Format

TRAINED = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Shapes:
    architecture: str
    vocabulary: int
    layers: int
    width: int
    mlp_width: int
    heads: int
    key_heads: int
    rotary_base: float

    def tensors(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        width, keys = self.width, self.width // self.heads * self.key_heads
        yield "token_embd.weight", (self.vocabulary, width)
        yield "output_norm.weight", (width,)
        for layer in (f"blk.{number}" for number in range(self.layers)):
            yield f"{layer}.attn_norm.weight", (width,)
            for name, rows in (("attn_q", width), ("attn_k", keys), ("attn_v", keys)):
                yield f"{layer}.{name}.weight", (rows, width)
                if self.architecture == "qwen2":
                    yield f"{layer}.{name}.bias", (rows,)
            yield f"{layer}.attn_output.weight", (width, width)
            yield f"{layer}.ffn_norm.weight", (width,)
            yield f"{layer}.ffn_gate.weight", (self.mlp_width, width)
            yield f"{layer}.ffn_up.weight", (self.mlp_width, width)
            yield f"{layer}.ffn_down.weight", (width, self.mlp_width)


MODELS = {
    "smollm2-135m": Shapes("llama", 49152, 30, 576, 1536, 9, 3, 1e5),
    "qwen2.5-0.5b": Shapes("qwen2", 151936, 24, 896, 4864, 14, 2, 1e6),
    "llama-3.2-1b": Shapes("llama", 128256, 16, 2048, 8192, 32, 8, 5e5),
}


def start(path: Path, shapes: Shapes) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, shapes.architecture)
    writer.add_vocab_size(shapes.vocabulary)
    writer.add_context_length(8192)
    writer.add_block_count(shapes.layers)
    writer.add_embedding_length(shapes.width)
    writer.add_feed_forward_length(shapes.mlp_width)
    writer.add_head_count(shapes.heads)
    writer.add_head_count_kv(shapes.key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(shapes.rotary_base)
    return writer


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(path: Path, shapes: Shapes) -> None:
    """Writes the trained model in f16, with its tokenizer."""
    folder = Path(huggingface_hub.snapshot_download(TRAINED, allow_patterns=["*.json", "model.*"]))
    writer = start(path, shapes)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    numbers, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(numbers, key=numbers.get))
    writer.add_token_types(
        [kinds.CONTROL if i in special else kinds.NORMAL for i in range(len(numbers))]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(False)
    writer.add_chat_template(
        json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    )
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, shapes.layers)
    for name, tensor in safetensors.numpy.load_file(folder / "model.safetensors").items():
        data = tensor.astype(np.float16 if tensor.ndim == 2 else np.float32)
        if "q_proj" in name or "k_proj" in name:
            halves = data.reshape(-1, 2, shapes.width // shapes.heads // 2, shapes.width)
            data = halves.swapaxes(1, 2).reshape(data.shape)
        writer.add_tensor(str(names.get_name(name, try_suffixes=[".weight"])), data)
    finish(writer)


def format_in_mix(mix: str, name: str, width: int, layers: int) -> Format:
    """What llama-quantize chooses for a matrix."""
    if mix != "Q4_K_M":
        return Format[mix]
    finer = name == "token_embd.weight"
    if "attn_v" in name or "ffn_down" in name:
        layer, eighth = int(name.split(".")[1]), layers // 8
        finer = layer < eighth or layer >= 7 * layers // 8 or (layer - eighth) % 3 == 2
    if width % 256 != 0:
        return Format.Q8_0 if finer else Format.Q5_0
    return Format.Q6_K if finer else Format.Q4_K


# For each format, where its f16 scales lie in a block, and values that give weights of about 1.
SCALES = {
    Format.Q8_0: {0: 1 / 74},
    Format.Q5_0: {0: 1 / 9},
    Format.Q4_K: {0: 1 / 260, 2: 7.5 / 260},
    Format.Q6_K: {208: 1 / 1400},
}


def write_random(path: Path, shapes: Shapes, mix: str) -> None:
    """Random blocks take seconds to write, where quantizing would take minutes."""
    random = np.random.default_rng(0)
    writer = start(path, shapes)
    writer.add_tokenizer_model("none")
    for name, shape in shapes.tensors():
        if len(shape) == 1:
            mean = 0 if name.endswith("bias") else 1
            writer.add_tensor(name, random.normal(mean, 0.1, shape).astype(np.float32))
            continue
        kind = format_in_mix(mix, name, shape[1], shapes.layers)
        length, size = gguf.GGML_QUANT_SIZES[kind]
        words = random.bit_generator.random_raw(shape[0] * shape[1] // length * size // 8)
        blocks = np.asarray(words).view(np.float16).reshape(-1, size // 2)
        for place, scale in SCALES[kind].items():
            blocks[:, place // 2] = scale / shape[1] ** 0.5
        writer.add_tensor(name, blocks.view(np.uint8).reshape(shape[0], -1), raw_dtype=kind)
    finish(writer)


def gguf_file(folder: Path, model: str, mix: str) -> Path:
    """The smallest model has its trained weights, and the others random ones."""
    path = folder / f"{model}.{mix}.gguf"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".part")
    if model != "smollm2-135m":
        write_random(draft, MODELS[model], mix)
    elif mix == "F16":
        convert(draft, MODELS[model])
    else:
        source = gguf_file(folder, model, "F16")
        subprocess.run(["llama-quantize", source, draft, mix], check=True, capture_output=True)
    return draft.rename(path)
