"""Checkpoints as users have them: Hugging Face's folders, and GGUF files in each format."""

import itertools
import json

import gguf
import ml_dtypes
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Format
from safetensors.numpy import save_file

import treadle
from decoders import LLAMA3, Checkpoint
from sampling import EVERYTHING
from treadle.llm import load

TOKENS = np.random.default_rng(0).integers(0, 100, 21).tolist()
SMALL = {"vocab_size": 100, "num_hidden_layers": 1}
BLOCKS = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "vocab_size": 100}
# Where the f16 scales of a block lie, for the formats that the gguf package cannot encode.
HALVES = {"Q2_K": [80, 82], "Q3_K": [108], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208]}
ENCODABLE = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"]


def assert_computes(model, checkpoint, tolerance=2e-4):
    """Both the program for prompts and the one for single tokens."""
    expected = checkpoint.logits(TOKENS)
    np.testing.assert_allclose(model.logits(TOKENS), expected, atol=tolerance)
    assert expected[-1, next(model.generate(TOKENS, 1))] >= expected[-1].max() - 2 * tolerance


def encode(matrix, name):
    kind = Format[name]
    if name not in HALVES:
        return gguf.quantize(matrix, kind)
    length, size = gguf.GGML_QUANT_SIZES[kind]
    random = np.random.default_rng(size)
    blocks = random.integers(0, 256, (matrix.size // length, size), np.uint8)
    halves, places = blocks.view(np.float16), np.array(HALVES[name]) // 2
    halves[:, places] = random.normal(0, 1, (len(blocks), len(places)))
    halves[:, places] *= matrix.std() / gguf.dequantize(blocks, kind).std()
    return blocks.reshape(len(matrix), -1)


def save_gguf(checkpoint, path, formats=("F32",), edit=lambda writer: None, **options):
    """The matrices take the formats in turn, and the checkpoint gets what they decode to."""
    config = checkpoint.config
    architecture = config["model_type"].replace("mistral", "llama")
    writer = gguf.GGUFWriter(path, architecture, **options)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(checkpoint.head)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_token_list(["é", "b"])
    if "sliding_window" in config:
        writer.add_sliding_window(config["sliding_window"])
    if "rope_scaling" in config:
        speeds = config["rope_theta"] ** -(np.arange(0, checkpoint.head, 2) / checkpoint.head)
        turns = speeds * LLAMA3["original_max_position_embeddings"] / (2 * np.pi)
        divisors = 1 / np.interp(turns, [1, 4], [1 / LLAMA3["factor"], 1])
        writer.add_tensor("rope_freqs.weight", divisors.astype(np.float32))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, config["num_hidden_layers"])
    turn = itertools.cycle(formats)
    for name, tensor in checkpoint.weights.items():
        kind = next(turn) if tensor.ndim == 2 else "F32"
        data = encode(tensor, kind)
        checkpoint.weights[name] = gguf.dequantize(data, Format[kind])
        if architecture == "llama" and ("q_proj" in name or "k_proj" in name):
            rows = np.arange(len(data)).reshape(-1, 2, checkpoint.head // 2)
            data = data[rows.swapaxes(1, 2).ravel()]
        writer.add_tensor(names.get_name(name, [".weight", ".bias"]), data, raw_dtype=Format[kind])
    edit(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("family", ["llama", "llama3", "mistral", "qwen2", "qwen3"])
def test_each_family_in_gguf(family, tmp_path):
    checkpoint = Checkpoint(family, **SMALL)
    path = save_gguf(checkpoint, tmp_path / "m.gguf", ["F16", "BF16", "F32"])
    assert_computes(load(path), checkpoint)


def test_each_format_decodes_as_in_the_gguf_package(device, tmp_path):
    checkpoint = Checkpoint("llama3", **BLOCKS)
    path = save_gguf(checkpoint, tmp_path / "m.gguf", [*reversed(HALVES), *ENCODABLE])
    assert_computes(load(path, device, round_activations=False), checkpoint, 1e-3)
    expected = checkpoint.logits(TOKENS)
    errors = load(path, device).logits(TOKENS) - expected
    assert np.median(errors.std(1)) < 0.05 * expected.std()


@pytest.mark.parametrize("name", ENCODABLE if EVERYTHING else ["Q8_0", "Q4_0"])
def test_quantizing_on_load_gives_the_codes_of_the_gguf_package(name, tmp_path):
    """Weights of few digits meet many ties. Rows that are not whole blocks stay as they are."""
    checkpoint = Checkpoint("qwen3", hidden_size=64, **SMALL)
    checkpoint.weights = {key: (x * 256).round() / 256 for key, x in checkpoint.weights.items()}
    checkpoint.weights["lm_head.weight"][3] = 0
    checkpoint.save(tmp_path)
    for key, x in checkpoint.weights.items():
        if x.ndim == 2 and x.shape[1] % 32 == 0:
            checkpoint.weights[key] = gguf.dequantize(encode(x, name), Format[name])
    assert_computes(load(tmp_path, quantize=name.lower(), round_activations=False), checkpoint)


def test_a_tied_matrix_is_kept_once_and_in_its_own_bits(tmp_path):
    checkpoint = Checkpoint("llama3", **BLOCKS | {"num_hidden_layers": 1, "vocab_size": 2048})
    for name in ["BF16", "Q4_K"]:
        path = save_gguf(checkpoint, tmp_path / f"{name}.gguf", [name])
        assert load(path).profile(repeats=1).weight_bytes < 1.1 * path.stat().st_size


def test_a_split_file_opens_by_any_part(tmp_path):
    def add_tokens(writer):
        writer.add_bos_token_id(7)
        writer.add_eos_token_id(5)
        writer.add_eot_token_id(3)

    checkpoint = Checkpoint("qwen3", **SMALL)
    save_gguf(checkpoint, tmp_path / "m.gguf", edit=add_tokens, split_max_tensors=5)
    first, second, third = sorted(tmp_path.iterdir())
    model = load(second)
    assert_computes(model, checkpoint)
    assert (model.start_token, model.stop_tokens) == (7, (3, 5))
    assert model.metadata["tokenizer.ggml.tokens"] == ["é", "b"]
    third.rename(tmp_path / "other.gguf")
    with pytest.raises(treadle.ModelError, match=f'"{third.name}" is missing'):
        load(first)
    with pytest.raises(treadle.ModelError, match=r"name must end in -00003-of-00003\.gguf"):
        load(tmp_path / "other.gguf")


def test_a_folder_of_links_to_shards_in_the_new_spelling(tmp_path):
    checkpoint = Checkpoint("llama3", **SMALL)
    narrow = {name: x.astype(ml_dtypes.bfloat16) for name, x in checkpoint.weights.items()}
    checkpoint.weights = {name: x.astype(np.float32) for name, x in narrow.items()}
    narrow["lm_head.weight"] = narrow["model.embed_tokens.weight"].copy()
    narrow["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(4, np.float32)
    config = checkpoint.config | {"eos_token_id": 9, "dtype": "bfloat16"}
    config["rope_parameters"] = config.pop("rope_scaling") | {"rope_theta": config["rope_theta"]}
    config["rope_theta"] = 5
    shards = {name: f"part {i % 2}.safetensors" for i, name in enumerate(narrow)}
    texts = {
        "config.json": config,
        "generation_config.json": {"eos_token_id": [4, 2]},
        "model.safetensors.index.json": {"weight_map": shards},
    }
    folder = tmp_path / "snapshot"
    folder.mkdir()
    for number, name in enumerate([*texts, *set(shards.values())]):
        blob = tmp_path / str(number)
        (folder / name).symlink_to(f"../{number}")
        if name in texts:
            blob.write_text(json.dumps(texts[name], indent=1), "utf-8-sig", newline="\r\n")
        else:
            save_file({key: x for key, x in narrow.items() if shards[key] == name}, blob)
    model = load(folder)
    assert_computes(model, checkpoint)
    assert model.stop_tokens == (2, 4)
    (folder / "part 1.safetensors").unlink()
    with pytest.raises(treadle.ModelError, match=r'"part 1\.safetensors" is missing'):
        load(folder)


def test_scaling_that_is_added_to_a_new_file_keeps_its_base(tmp_path):
    checkpoint = Checkpoint("llama3", rope_theta=50, **SMALL)
    config = checkpoint.config | {"rope_parameters": {"rope_type": "default", "rope_theta": 50}}
    del config["rope_theta"]
    (checkpoint.save(tmp_path) / "config.json").write_text(json.dumps(config))
    assert_computes(load(tmp_path), checkpoint)


def test_a_folder_of_gguf_files_is_no_model(tmp_path):
    with pytest.raises(treadle.ModelError, match="For GGUF, name the file"):
        load(tmp_path)


YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("qwen2", {"rope_scaling": YARN}),
        ("qwen3", {"rope_parameters": YARN | {"beta_fast": 4, "attention_factor": 1.3}}),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 3.0}}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}),
        ("qwen3", {"use_sliding_window": False, "sliding_window": 4, "max_window_layers": 0}),
        ("mistral", {"sliding_window": None}),
    ],
)
def test_rarer_settings_agree_with_transformers(family, changes, tmp_path):
    if not EVERYTHING:
        pytest.skip("importing transformers is slow; ./dev test --all runs it")
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    folder = Checkpoint(family, **changes).save(tmp_path)
    peer = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = peer(torch.tensor([TOKENS])).logits[0].detach()
    np.testing.assert_allclose(load(folder).logits(TOKENS), expected, atol=2e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gemma"}, 'architecture "gemma" is unknown.*llama, mistral'),
        ({"architectures": ["Qwen3ForTokenClassification"]}, "ForTokenClassification"),
        ({"hidden_act": "gelu"}, 'hidden_act = "gelu"'),
        ({"rope_scaling": {"type": "longrope"}}, 'rope_scaling.type = "longrope"'),
        ({"rope_scaling": {"rope_type": "llama3"}}, "no rope_scaling.factor"),
        ({"rope_scaling": {"factor": 4}}, "rope_scaling.factor = 4"),
        ({"rope_scaling": "yarn"}, 'rope_scaling = "yarn"'),
        ({"rope_scaling": {"type": "dynamic", "alpha": 1000}}, "alpha = 1000"),
        ({"layer_types": ["sliding_attention"]}, "layer_types"),
        ({"eos_token_id": [1, 2**32 + 5]}, "eos_token_id has 4294967301"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor = 0.5"),
        ({"quantization_config": {"quant_method": "gptq"}}, 'quant_method = "gptq"'),
        ({"hidden_size": None}, "config.json.*no hidden_size"),
        ({"hidden_size": "48"}, '"hidden_size" must be a whole number, but is "48"'),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000.*limit of 1024"),
        ({"num_key_value_heads": 4}, "6 heads cannot share 4"),
        ({"num_hidden_layers": 2}, '"model.layers.1.input_layernorm.weight" is missing'),
        ({"intermediate_size": 80}, r"gate_proj.weight.*shape \[88, 48\].*\[80, 48\]"),
        ({"model_type": "llama"}, 'no use for the tensor "model.layers.0.self_attn.k_norm'),
    ],
)
def test_a_bad_configuration_is_named(changes, message, tmp_path):
    checkpoint = Checkpoint("qwen3", **SMALL)
    checkpoint.config |= changes
    with pytest.raises(treadle.ModelError, match=message):
        load(checkpoint.save(tmp_path))


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("config.json", lambda data: data[:-1], "config.json.*not valid JSON"),
        ("config.json", lambda data: b"[" * 10**6, "deeper than the limit of 16"),
        ("model.safetensors", lambda data: data[:-1], "model.safetensors.*cut short"),
        ("model.safetensors", lambda data: b"version https://git-lfs", "git lfs pull"),
        ("m.gguf", lambda data: data[:-40], 'm.gguf.*tensor "blk.0.*cut short'),
        ("m.gguf", lambda data: data[:200], "cut short within its header"),
        ("m.gguf", lambda data: b"GGUF\0\0\0\3" + data[8:], "big-endian"),
        ("m.gguf", lambda data: b"GGUF\4" + data[5:], "version 4"),
        ("m.gguf", lambda data: data[:8] + b"\xff" * 8 + data[16:], "more tensors than the limit"),
        ("m.gguf", lambda data: b"<html>", "not a GGUF file"),
        ("m.gguf", lambda data: data.replace(b"qwen3", b"mamba"), 'architecture "mamba"'),
        ("m.gguf", lambda data: data.replace(b"ffn_up", b"ffn_un"), 'ffn_up.weight" is missing'),
    ],
)
def test_a_damaged_file_is_named(name, edit, message, tmp_path):
    checkpoint = Checkpoint("qwen3", **SMALL)
    save_gguf(checkpoint, checkpoint.save(tmp_path) / "m.gguf")
    path = tmp_path / name
    path.write_bytes(edit(path.read_bytes()))
    with pytest.raises(treadle.ModelError, match=message):
        load(path if name == "m.gguf" else tmp_path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda w: w.add_expert_count(8), "qwen3.expert_count = 8"),
        (lambda w: w.add_rope_dimension_count(8), "rope.dimension_count = 8"),
        (lambda w: w.add_rope_scaling_type(gguf.RopeScalingType.LONGROPE), "longrope"),
        (
            lambda w: w.add_tensor("x", np.zeros((1, 18), np.uint8), raw_dtype=Format.IQ4_NL),
            'tensor "x".*weight format, iq4_nl.*q8_0',
        ),
    ],
)
def test_what_treadle_lacks_of_gguf_is_named(edit, message, tmp_path):
    with pytest.raises(treadle.ModelError, match=message):
        load(save_gguf(Checkpoint("qwen3", **SMALL), tmp_path / "m.gguf", edit=edit))


def test_an_unknown_format_to_quantize_to_is_named(tmp_path):
    with pytest.raises(treadle.ArgumentError, match=r'"q4_k"\. The formats are q8_0, q4_0'):
        load(Checkpoint("qwen3", **SMALL).save(tmp_path), quantize="q4_k")
