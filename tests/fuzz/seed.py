"""seed.py NAME FOLDER: writes the first inputs of the fuzzer NAME."""

import io
import json
import struct
import sys
from pathlib import Path

import numpy as np
import onnx

LONGEST = 4096
COMPILED = (Path(__file__).parents[1] / "python" / "version1.treadle").read_bytes()


def onnx_seeds():
    """The conformance cases, and each again with its settings as weights."""
    for case in sorted((Path(onnx.__file__).parent / "backend/test/data").glob("*/*/model.onnx")):
        yield case.read_bytes()
        model = onnx.load(case)
        paths = [
            case.parent / f"test_data_set_0/input_{i}.pb" for i in range(len(model.graph.input))
        ]
        for port, path in list(zip(model.graph.input, paths, strict=True))[1:]:
            if port.type.HasField("tensor_type") and path.exists() and path.stat().st_size < 256:
                model.graph.initializer.append(onnx.load_tensor(path))
                model.graph.initializer[-1].name = port.name
                yield path.read_bytes()
        yield model.SerializeToString()


def npy(array, version):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def starting(prefix):
    """The members of the compiled file whose names start so."""
    at, entries, members = 20, [], []
    for _ in range(*struct.unpack_from("<I", COMPILED, 16)):
        size, _, length = struct.unpack_from("<QQI", COMPILED, at)
        at += 20 + length
        entries.append((COMPILED[at - length : at].decode(), size))
    at += 8
    for name, size in entries:
        at += -at % 64 + size
        members += [COMPILED[at - size : at]] * name.startswith(prefix)
    return members


def safetensors(entries, size):
    header = json.dumps(entries, separators=(",", ":")).encode()
    return struct.pack("<Q", len(header)) + header + bytes(size)


def text(string):
    return struct.pack("<Q", len(string)) + string.encode()


def gguf(format_number, extra):
    """A model of one layer, whose tensors all lie in the same bytes."""
    sizes = {"context_length": 8, "block_count": 1, "embedding_length": 32}
    sizes |= {"feed_forward_length": 32, "attention.head_count": 2}
    settings = {f"llama.{key}": struct.pack("<II", 4, size) for key, size in sizes.items()}
    settings["general.architecture"] = struct.pack("<I", 8) + text("llama")
    settings["llama.attention.layer_norm_rms_epsilon"] = struct.pack("<If", 6, 1e-5)
    settings["tokenizer.ggml.tokens"] = struct.pack("<IIQ", 9, 8, 2) + text("a") + text("é")
    settings |= extra
    vectors = ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]
    matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    tensors = {name: struct.pack("<IQIQ", 1, 32, 0, 0) for name in vectors}
    tensors["rope_freqs"] = struct.pack("<IQIQ", 1, 8, 0, 0)
    for name in ["token_embd", *(f"blk.0.{name}" for name in matrices)]:
        tensors[name] = struct.pack("<IQQIQ", 2, 32, 32, format_number, 0)
    file = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(settings))
    file += b"".join(text(key) + value for key, value in settings.items())
    file += b"".join(text(f"{name}.weight") + entry for name, entry in tensors.items())
    return file + bytes(-len(file) % 32) + b"?" * 1088


def model_folder(**extra):
    config = {"model_type": "mistral", "tie_word_embeddings": True, "num_hidden_layers": 1}
    config |= dict.fromkeys(["vocab_size", "hidden_size", "intermediate_size", "head_dim"], 2)
    config |= {"num_attention_heads": 1, "eos_token_id": 1, **extra}
    layer = ["input_layernorm", "post_attention_layernorm"]
    layer += [f"self_attn.{name}_proj" for name in "qkvo"]
    layer += [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    names = [
        f"model.{name}" for name in ["norm", "embed_tokens", *(f"layers.0.{n}" for n in layer)]
    ]
    entries = {
        f"{name}.weight": {"dtype": "F32", "shape": [2], "data_offsets": [8 * i, 8 * i + 8]}
        | ({} if "norm" in name else {"dtype": "BF16", "shape": [2, 2]})
        for i, name in enumerate([*names, "lm_head"])
    }
    files = [config, {"eos_token_id": [0, 1], "bos_token_id": 0}, {"weight_map": {"a": "shard"}}]
    texts = b"".join(json.dumps(file).encode() + b"\0" for file in files)
    return texts + safetensors(entries, 8 * len(entries))


def format_seeds():
    entries = {
        "__metadata__": {"treadle.checkpoint": "1", "treadle.array.a": "7 complex weak"},
        "a": {"dtype": "F16", "shape": [2, 3], "data_offsets": [0, 12]},
        "é": {"dtype": "BOOL", "shape": [], "data_offsets": [12, 13]},
    }
    yarn = {"llama.rope.scaling.type": struct.pack("<I", 8) + text("yarn")}
    llama3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1, "high_freq_factor": 4}
    catalog = starting("catalog")[0].partition(b"\n")[2]
    parsers = [
        [npy(np.ones((2, 3, 2), ">f4").T, (1, 0)), npy(np.array(True), (3, 0))],
        [safetensors(entries, 13)],
        [COMPILED],
        [b"treadle 1\n" + catalog],
        starting("cpu-"),
        [b"aBcd16b", b"nChw8c", b"OIhw4i16o4i"],
        starting("programs/"),
        starting("programs/"),
        [gguf(8, yarn), gguf(2, {"split.count": struct.pack("<IH", 2, 2)})],
        [
            model_folder(rope_scaling=llama3, sliding_window=None),
            model_folder(rope_parameters={"type": "yarn"}, layer_types=["sliding_attention"]),
        ],
    ]
    return [bytes([number]) + seed for number, seeds in enumerate(parsers) for seed in seeds]


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True)
    seeds = (
        {seed for seed in onnx_seeds() if len(seed) <= LONGEST}
        if sys.argv[1] == "onnx"
        else format_seeds()
    )
    for number, seed in enumerate(sorted(seeds)):
        (folder / str(number)).write_bytes(seed)
