"""Small models, and NumPy's answers for them."""

from pathlib import Path

import numpy as np
from onnx import numpy_helper, parser

EXAMPLE = Path(__file__).parents[2] / "examples" / "digits"
DIGITS = EXAMPLE / "digits.onnx"


def model(text, **weights):
    """The bytes of a graph in ONNX's text syntax."""
    parsed = parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> sample {text}')
    parsed.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in weights.items())
    return parsed.SerializeToString()


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


WEIGHTS = {"table": normal(50, 16, seed=1), "first": normal(16, 24), "second": normal(24, 8)}
ENCODER = model(
    """(int64[batch, length] ids, float[batch, length] mask) => (float[batch, 8] pooled) {
        last = Constant<value_ints = [2]>()
        middle = Constant<value_ints = [1]>()
        embedded = Gather(table, ids)
        projected = MatMul(embedded, first)
        hidden = Relu(projected)
        encoded = MatMul(hidden, second)
        column = Unsqueeze(mask, last)
        masked = Mul(encoded, column)
        pooled = ReduceSum<keepdims = 0>(masked, middle)
    }""",
    **WEIGHTS,
)


def request(batch, length):
    random = np.random.default_rng([batch, length])
    return {
        "ids": random.integers(0, 50, (batch, length)),
        "mask": random.random((batch, length), np.float32) / max(length, 1),
    }


def encode(feeds, **replaced):
    """Every named value of ENCODER that the tests ask for."""
    weights = WEIGHTS | replaced
    hidden = np.maximum(weights["table"][feeds["ids"]].astype(np.float64) @ weights["first"], 0)
    pooled = (hidden @ weights["second"] * feeds["mask"][..., None]).sum(axis=1)
    return {"hidden": hidden, "pooled": pooled}


def assert_encodes(session, batch, length, **replaced):
    feeds = request(batch, length)
    (pooled,) = session.run(None, feeds)
    assert_close(pooled, encode(feeds, **replaced)["pooled"])
