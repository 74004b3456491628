"""Models as they are published, against onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.numpy import load_file

import treadle
from onnx_text import model_of
from sampling import EVERYTHING, is_software


def download(repository, file):
    try:
        return hf_hub_download(repository, file)
    except LocalEntryNotFoundError:
        pytest.skip("the Hugging Face hub cannot be reached, and the model is not in its cache")


def assert_agree(session, peer, feeds, tolerance=1e-4):
    (actual,), (expected,) = session.run(None, feeds), peer.run(None, feeds)
    np.testing.assert_allclose(actual, expected, atol=tolerance * abs(expected).max(), strict=True)


def test_minilm_at_any_batch_and_length(every_device):
    minilm = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session = treadle.InferenceSession(minilm, every_device)
    peer = onnxruntime.InferenceSession(minilm)
    rng = np.random.default_rng(0)
    for shape in [(1, 16), (3, 77), (1, 1), (4, 3), (2, 140), (1, 512)]:
        lengths = rng.integers(1, shape[1] + 1, (shape[0], 1))
        feeds = {
            "input_ids": rng.integers(0, 30522, shape),
            "attention_mask": (np.arange(shape[1]) < lengths).astype(np.int64),
            "token_type_ids": rng.integers(0, 2, shape),
        }
        assert_agree(session, peer, feeds)
        if is_software(every_device) and not EVERYTHING:
            return
    assert session.compilations == 2


def resnet50():
    """The hub has its weights, but no ONNX file."""
    weights = load_file(download("timm/resnet50.a1_in1k", "model.safetensors"))
    weights = {key.replace(".", "_"): w for key, w in weights.items() if w.dtype == np.float32}
    lines = []

    def node(call):
        lines.append(f"v{len(lines)} = {call}")
        return f"v{len(lines) - 1}"

    def conv(x, name, norm, stride=1):
        pads = [weights[f"{name}_weight"].shape[-1] // 2] * 4
        x = node(f"Conv<strides = {[stride] * 2}, pads = {pads}>({x}, {name}_weight)")
        parts = (f"{norm}_{part}" for part in ["weight", "bias", "running_mean", "running_var"])
        return node(f"BatchNormalization({x}, {', '.join(parts)})")

    x = node(f"Relu({conv('image', 'conv1', 'bn1', 2)})")
    x = node(f"MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>({x})")
    for layer, blocks in enumerate([3, 4, 6, 3], 1):
        for block in range(blocks):
            at, stride = f"layer{layer}_{block}", 2 if layer > 1 and block == 0 else 1
            y = node(f"Relu({conv(x, f'{at}_conv1', f'{at}_bn1')})")
            y = node(f"Relu({conv(y, f'{at}_conv2', f'{at}_bn2', stride)})")
            y = conv(y, f"{at}_conv3", f"{at}_bn3")
            if block == 0:
                x = conv(x, f"{at}_downsample_0", f"{at}_downsample_1", stride)
            x = node(f"Relu({node(f'Add({x}, {y})')})")
    x = node(f"Flatten({node(f'GlobalAveragePool({x})')})")
    lines.append(f"logits = Gemm<transB = 1>({x}, fc_weight, fc_bias)")
    ports = "(float[1, 3, 224, 224] image) => (float[1, 1000] logits)"
    return model_of(f"resnet {ports} {{ {' '.join(lines)} }}", **weights).SerializeToString()


@pytest.mark.skipif(not EVERYTHING, reason="it is slow; ./dev test --all runs it")
def test_resnet50(every_device):
    model = resnet50()
    feeds = {"image": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
    session = treadle.InferenceSession(model, every_device)
    assert_agree(session, onnxruntime.InferenceSession(model), feeds)


@pytest.mark.skipif(not EVERYTHING, reason="it is slow; ./dev test --all runs it")
def test_a_piper_voice_speaks_at_any_length(every_device):
    voice = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    session, peer = (
        treadle.InferenceSession(voice, every_device),
        onnxruntime.InferenceSession(voice),
    )
    no_noise = np.float32([0, 1, 0])
    for length in (9,) if is_software(every_device) else (40, 61, 33):
        phonemes = np.random.default_rng(length).integers(3, 100, (1, length))
        feeds = {"input": phonemes, "input_lengths": np.array([length]), "scales": no_noise}
        assert_agree(session, peer, feeds, tolerance=1e-3)  # Its vocoder magnifies rounding.
