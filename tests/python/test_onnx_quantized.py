"""Quantized models, against onnxruntime."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime import quantization

import treadle
from onnx_text import model_of
from test_onnx_hub import download

rng = np.random.default_rng(0)


def u8(*shape):
    return rng.integers(0, 256, shape, np.uint8)


def i7(*shape):
    """Without VNNI, onnxruntime's products by wider weights saturate."""
    return rng.integers(-64, 64, shape, np.int8)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def scales(*shape):
    return rng.uniform(0.01, 0.02, shape).astype(np.float32)


def codes(*shape):
    return u8(*shape), scales(), u8()


def output(scale):
    return np.float32(scale), np.uint8(120)


def bits(width, block, rows, depth, zeros=None, groups=None, bias=None, columns=21, level=0):
    blocks = -(-depth // block)
    zero_points = {"packed": u8(columns, -(-blocks * width // 8)), "float": normal(columns, blocks)}
    weights = u8(columns, blocks, block * width // 8), scales(columns * blocks)
    inputs = [normal(*rows, depth), *weights, zero_points.get(zeros), groups, bias]
    sizes = {"K": depth, "N": columns, "bits": width, "block_size": block}
    return "MatMulNBits", inputs, sizes | {"accuracy_level": level}


IDS = rng.integers(0, 9, (2, 5), np.int32)
TABLES = [u8(9, 8), u8(5, 8), u8(9, 8), u8(8), u8(8)]
POOL = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
GEMM = [
    *codes(5, 40),
    i7(7, 40),
    scales(7),
    np.zeros(7, np.int8),
    np.arange(7, dtype=np.int32) * 99,
]
PROJECTION = [u8(2, 5, 8), i7(8, 24), normal(24), scales(), scales(24)]
LOGITS = [*codes(2, 3, 4), np.float32(1 / 256), np.uint8(0)]
CASES = [
    ("DynamicQuantizeMatMul", [normal(2, 5, 33), i7(33, 9), scales(9), i7(9), normal(9)], {}),
    ("MatMulIntegerToFloat", [u8(5, 33), u8(33, 9), scales(), scales(9), u8(), u8(9)], {}),
    ("QAttention", [*PROJECTION, np.int32([5, 3]), u8()], {"num_heads": 2}),
    ("QEmbedLayerNormalization", [IDS, IDS, *TABLES, None, *scales(5), *u8(5)], {}),
    ("QGemm", GEMM, {"transB": 1, "alpha": 0.5}),
    ("QGemm", [*GEMM, *output(0.1)], {"transB": 1}),
    ("QLinearAdd", [*codes(3, 20), *codes(20), *output(0.03)], {}),
    ("QLinearAveragePool", [*codes(1, 3, 7, 6), *output(0.02)], POOL),
    ("QLinearAveragePool", [*codes(1, 7, 6, 3), *output(0.02)], POOL | {"channels_last": 1}),
    ("QLinearConcat", [*output(0.02), *codes(2, 3), *codes(2, 9)], {"axis": -1}),
    ("QLinearGlobalAveragePool", [*codes(2, 3, 7, 6), *output(0.02)], {}),
    ("QLinearLeakyRelu", [*codes(50), *output(0.02)], {"alpha": 0.2}),
    ("QLinearMul", [*codes(3, 20), *codes(3, 1), *output(0.05)], {}),
    ("QLinearSigmoid", [*codes(50), *output(0.01)], {}),
    ("QLinearSoftmax", LOGITS, {"opset": 13, "axis": 1}),
    ("QLinearSoftmax", LOGITS, {"opset": 11, "axis": 1}),
    ("QLinearWhere", [u8(30) < 128, *codes(30), *codes(30), *output(0.02)], {}),
    bits(4, 32, [1], 256),
    bits(4, 16, [2, 9], 75, "packed", bias=normal(21)),
    bits(4, 128, [3], 384, "float"),
    bits(4, 16, [2], 64, "float", rng.integers(0, 4, 64, np.int32)),
    bits(4, 32, [2, 3], 200, "packed", level=4),
    bits(2, 32, [1], 160, "packed"),
    bits(8, 32, [7], 96, "packed"),
]


def one_node(operator, inputs, attributes):
    """The first array is fed, and the rest are weights."""
    arrays = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    names = [f"x{i}" if x is not None else "" for i, x in enumerate(inputs)]
    results = ["y", "lengths"] if "Embed" in operator else ["y"]
    node = helper.make_node(operator, names, results, domain="com.microsoft", **attributes)
    name, fed = next((name, x) for name, x in arrays.items() if x.ndim > 0)
    port = helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(fed.dtype), fed.shape
    )
    weights = [numpy_helper.from_array(x, key) for key, x in arrays.items() if key != name]
    graph = helper.make_graph([node], "g", [port], [onnx.ValueInfoProto(name="y")], weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    result = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {name: fed})[0]
    model.graph.output[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(result.dtype)
    return model.SerializeToString(), {name: fed}


def both(model, feeds, device=None):
    session = treadle.InferenceSession(model, device=device)
    actual = session.run(None, feeds)[0]
    expected = onnxruntime.InferenceSession(model).run(None, feeds)[0]
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    return session, actual.astype(float), expected.astype(float)


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_microsoft_operators(case):
    _, actual, expected = both(*one_node(*case))
    if (expected == expected.round()).all():
        assert abs(actual - expected).max() <= 1
        assert (actual != expected).mean() < 0.1
    else:
        np.testing.assert_allclose(actual, expected, atol=1e-5 * abs(expected).max())


def test_quantized_lstm():
    """onnxruntime also rounds the inputs and states."""
    weights = [i7(2, 12, 32), i7(2, 8, 32), normal(2, 64), None, None, None, None]
    parameters = [scales(2, 32) / 3, np.zeros((2, 32), np.int8), scales(2) / 3, np.int8([0, 0])]
    inputs = [normal(5, 2, 12), *weights, *parameters]
    attributes = {"hidden_size": 8, "direction": "bidirectional"}
    _, actual, expected = both(*one_node("DynamicQuantizeLSTM", inputs, attributes))
    np.testing.assert_allclose(actual, expected, atol=0.02)


def test_weights_of_the_wrong_size_are_named():
    model, feeds = one_node(*bits(4, 32, [1], 256))
    model = onnx.load_from_string(model)
    next(size for size in model.graph.node[0].attribute if size.name == "K").i = 257
    with pytest.raises(treadle.Error, match=r"its weights .* should have shape \[21, 9, 16\]"):
        both(model.SerializeToString(), feeds)


def test_blocked_dequantization_stays_packed(device):
    model = model_of(
        """g (float[n, 512] x) => (float[n, 256] y) {
          w = DequantizeLinear<axis = 0, block_size = 64>(codes, scales)
          y = MatMul(x, w)
        }""",
        scales=scales(8, 256),
    )
    numbers = rng.integers(-8, 8, (512, 256))
    model.graph.initializer.append(
        helper.make_tensor("codes", onnx.TensorProto.INT4, numbers.shape, numbers)
    )
    weights = numbers * numpy_helper.to_array(model.graph.initializer[0]).repeat(64, 0)
    session = treadle.InferenceSession(model.SerializeToString(), device=device)
    for x in normal(1, 512), normal(9, 512):
        np.testing.assert_allclose(session.run(None, {"x": x})[0], x @ weights, atol=1e-4)
        assert session.plan().weight_bytes == numbers.size // 2 + 8 * 256 * 4


@pytest.mark.parametrize(
    ("name", "length", "size"),
    [
        ("q4_0", 32, 18),
        ("q8_0", 32, 34),
        ("q4_k", 256, 144),
        ("q5_k", 256, 176),
        ("q6_k", 256, 210),
    ],
)
def test_gguf_blocks_stay_packed(name, length, size):
    model = model_of(
        f"""g (float[2, 512] x) => (float[2, 64] y, float[64, 512] w) {{
          w = DequantizePacked<format = "gguf:{name}", shape = [64, 512]>(blocks)
          y = Gemm<transB = 1>(x, w)
        }}""",
        opset=29,
        blocks=u8(64 * 512 // length * size) & 0xBF,  # No scale is infinite.
    )
    session, x = treadle.InferenceSession(model.SerializeToString()), normal(2, 512)
    expected = x.astype(float) @ session.run(["w"], {"x": x})[0].T
    actual = session.run(["y"], {"x": x})[0]
    np.testing.assert_allclose(actual, expected, atol=1e-5 * abs(expected).max())
    assert session.plan(output_names=["y"]).weight_bytes < 1.2 * 64 * 512 // length * size


class Images(quantization.CalibrationDataReader):
    def __init__(self, images):
        self.images = iter(images)

    def get_next(self):
        return next(({"x": image} for image in self.images), None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_statically_quantized_network(form, device, tmp_path):
    network = model_of(
        """g (float[1, 3, 20, 20] x) => (float[1, 10] y) {
          a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, first, bias)
          b = Relu(a)
          c = Conv<pads = [1, 1, 1, 1], group = 32>(b, depthwise)
          d = Conv<pads = [1, 1, 1, 1]>(c, second, bias)
          e = Add(b, d)
          f = MaxPool<kernel_shape = [2, 2]>(e)
          g = GlobalAveragePool(f)
          h = Flatten(g)
          y = Gemm<transB = 1>(h, last)
        }""",
        first=normal(32, 3, 3, 3) / 5,
        depthwise=normal(32, 1, 3, 3) / 3,
        second=normal(32, 32, 3, 3) / 17,
        last=normal(10, 32),
        bias=normal(32),
    )
    del network.opset_import[1]
    path, images = tmp_path / "model.onnx", normal(2, 1, 3, 20, 20)
    options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
    format = quantization.QuantFormat[form]
    quantization.quantize_static(
        network, path, Images(images), format, reduce_range=True, **options
    )
    session, actual, expected = both(path, {"x": images[0]}, device)
    assert abs(actual - expected).max() <= 1.01 * np.ptp(expected) / 200
    assert integer_products(session) == (0 if device == "oneapi" else 3)


def integer_products(session):
    """How many steps use an instruction for them. oneAPI has none."""
    plan = session.plan()
    instruction = re.compile(r"pmadd|vpdpbusd|8\.s8|= dot_[ui]8|dot4I8Packed")
    return sum(bool(instruction.search(plan.sources[step.kernel])) for step in plan.steps)


def test_dynamically_quantized_minilm():
    """One activation that rounds the other way moves all later ones, so sentences are compared."""
    feeds = {"input_ids": rng.integers(1000, 20000, (2, 12))}
    feeds |= {
        "attention_mask": np.ones((2, 12), np.int64),
        "token_type_ids": np.zeros((2, 12), np.int64),
    }
    model = download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    session, actual, expected = both(model, feeds)
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.98
    assert integer_products(session) == 36
