"""A model as it is published, against onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

import treadle


@pytest.fixture(scope="module")
def minilm():
    try:
        return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except LocalEntryNotFoundError:
        pytest.skip("the Hugging Face hub cannot be reached, and the model is not in its cache")


def test_minilm_at_any_batch_and_length(minilm, device):
    session, peer = treadle.InferenceSession(minilm, device), onnxruntime.InferenceSession(minilm)
    rng = np.random.default_rng(0)
    for shape in [(1, 16), (3, 77), (1, 1), (4, 3), (2, 140), (1, 512)]:
        lengths = rng.integers(1, shape[1] + 1, (shape[0], 1))
        feeds = {
            "input_ids": rng.integers(0, 30522, shape),
            "attention_mask": (np.arange(shape[1]) < lengths).astype(np.int64),
            "token_type_ids": rng.integers(0, 2, shape),
        }
        (actual,), (expected,) = session.run(None, feeds), peer.run(None, feeds)
        np.testing.assert_allclose(actual, expected, atol=1e-4 * abs(expected).max(), strict=True)
    assert session.compilations == 2
