"""Operators with few node tests or none, beside onnxruntime or the onnx package's evaluator."""

import numpy as np
import onnxruntime
import pytest
import scipy.special
import scipy.stats
from onnx import helper
from onnx.reference import ReferenceEvaluator

import treadle
from onnx_text import assert_same, model_of, session_of

rng = np.random.default_rng(0)
MS = "com.microsoft."


def real(*shape):
    return rng.standard_normal(shape, dtype=np.float32)


def ints(values):
    return np.int32(values)


def node(operator, *inputs, outputs=1, opset=22, **attributes):
    """A model of one node, and its feeds. `outputs` is a count, or lists those that are wanted."""
    domain, _, name = operator.rpartition(".")
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
    made = helper.make_node(
        name,
        [f"x{i}" if x is not None else "" for i, x in enumerate(inputs)],
        [f"y{i}" if i in wanted else "" for i in range(max(wanted) + 1)],
        domain=domain,
        **attributes,
    )
    ports = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for n, x in feeds.items()
    ]
    results = [helper.make_empty_tensor_value_info(f"y{i}") for i in wanted]
    if name == "MultiHeadAttention":  # onnxruntime cannot infer the type of its scores.
        results[-1].type.tensor_type.elem_type = 1
    if name == "Unpack":  # Treadle cannot infer its type, since only one count fits its input.
        results[0].type.tensor_type.elem_type = 2
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([made], operator, ports, results)
    return pytest.param(
        helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds, id=name
    )


def check(model, feeds, expected, device):
    session = treadle.InferenceSession(model.SerializeToString(), device=device)
    assert [port.dtype for port in session.get_outputs()] == [x.dtype for x in expected]
    tolerance = 1e-2 if expected[0].itemsize == 2 else 1e-4
    assert_same(session.run(None, feeds), expected, tolerance, tolerance)


def projected(*rest, width=48, **attributes):
    weights = real(2, 5, 16), real(16, width) / 4, real(width)
    return node(MS + "Attention", *weights, *rest, num_heads=2, **attributes)


def multi_head(*inputs, **attributes):
    return node(MS + "MultiHeadAttention", *inputs, num_heads=2, **attributes)


def grouped(lengths, tokens, past, *rest, packed=False, **attributes):
    batch = len(lengths)
    parts = [real(batch, tokens, 64), real(batch, tokens, 32), real(batch, tokens, 32)]
    parts = [np.concatenate(parts, -1), None, None] if packed else parts
    cache = [None, None] if past is None else real(2, batch, 2, past, 16)
    sizes = ints(lengths) - 1, ints(max(lengths))
    heads = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
    return node(MS + "GroupQueryAttention", *parts, *cache, *sizes, *rest, **heads, **attributes)


FLAGS = ints([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]])
ANGLES = real(2, 12, 8)
IMAGES = real(2, 3, 9, 12)
BOXES = np.float32(
    [[1, 1, 8, 6], [-3, 2.5, 30, 7], [4, 4, 4, 4], [0, 0, 11, 8], [-90, -70, 80, 99]]
)
TABLES = real(9, 8), real(7, 8), real(2, 8), real(8), real(8)
CODES = rng.integers(256, size=(5, 24), dtype=np.uint8)

LIKE_ONNXRUNTIME = [
    projected(),
    projected(ints([3, 5]), scale=0.5),
    projected(ints([4, 5, 1, 0])),
    projected(FLAGS, None, real(1, 2, 5, 5), mask_filter_value=-3.0),
    projected(ints(rng.integers(2, size=(2, 5, 5))), width=40, qkv_hidden_sizes=[16, 16, 8]),
    projected(np.tile(FLAGS, 2)[:, 2:], real(2, 2, 2, 3, 8), unidirectional=1, outputs=2),
    multi_head(real(2, 3, 16), real(2, 5, 16), real(2, 5, 8), real(40), FLAGS),
    multi_head(*real(3, 2, 5, 16), None, ints([2, 4]), real(2, 1, 5, 5), unidirectional=1),
    multi_head(real(2, 3, 16), *real(2, 2, 2, 5, 8), real(48)),
    multi_head(*real(3, 2, 2, 16), real(48), FLAGS, None, *real(2, 2, 2, 3, 8), outputs=4),
    multi_head(*real(3, 2, 2, 16), None, None, None, *real(2, 2, 2, 3, 8), unidirectional=1,
               outputs=3),
    grouped([5, 5], 5, None),
    grouped([5], 5, 0, *ANGLES, do_rotary=1, packed=True),
    grouped([7, 4], 1, 6, *ANGLES, do_rotary=1, rotary_interleaved=1),
    grouped([7], 3, 4, local_window_size=2, softcap=1.5),
    grouped([5], 1, 9, scale=0.1),
    grouped([6], 2, 4, *ANGLES, np.int64([[9, 2]]), real(1, 4, 2, 6), real(4), do_rotary=1),
    grouped([4], 4, None, smooth_softmax=1),
    node(MS + "RotaryEmbedding", real(2, 3, 32), np.int64([4]), *ANGLES),
    node(MS + "RotaryEmbedding", real(1, 2, 3, 16), np.int64([[4, 0, 7]]), *ANGLES, interleaved=1),
    node(MS + "RotaryEmbedding", real(1, 2, 48), np.int64([[4, 0]]), *ANGLES, num_heads=2,
         rotary_embedding_dim=16),
    node(MS + "EmbedLayerNormalization", FLAGS * 7, 1 - FLAGS, *TABLES, np.sort(FLAGS)[:, ::-1],
         outputs=3),
    node(MS + "EmbedLayerNormalization", FLAGS, None, *TABLES[:2], None, *TABLES[3:], None,
         FLAGS[:1] * 6, outputs=2),
    node(MS + "SkipLayerNormalization", real(2, 3, 8), real(3, 8), *real(3, 8), outputs=[0, 3]),
    node(MS + "SkipLayerNormalization", *np.float16(real(2, 2, 3, 8) * 300), np.float16(real(8))),
    node(MS + "SkipSimplifiedLayerNormalization", *real(2, 2, 3, 8), *real(2, 8), outputs=[0, 3]),
    node("SimplifiedLayerNormalization", real(2, 3, 8), real(8), epsilon=0.1, outputs=2),
    node(MS + "Gelu", real(9)),
    node(MS + "BiasGelu", real(2, 9), real(9)),
    node(MS + "FastGelu", real(2, 9), real(9)),
    node(MS + "QuickGelu", real(9)),
    node(MS + "FusedMatMul", real(2, 4, 3), real(2, 5, 4), transA=1, transB=1, alpha=0.5),
    node(MS + "FusedMatMul", real(3, 2, 4), real(5, 2, 4), transBatchA=1, transBatchB=1, transB=1),
    node(MS + "FusedGemm", real(3, 4), real(4, 5), real(5), activation="LeakyRelu",
         activation_alpha=0.3),
    node(MS + "TransposeMatMul", real(2, 4, 3), real(5, 4), transA=1, transB=1, alpha=0.5),
    node(MS + "FusedGemm", real(3, 4), real(4, 5), activation="Elu", activation_alpha=0.3),
    node("LSTM", real(4, 2, 3), real(2, 8, 3), real(2, 8, 2), hidden_size=2, outputs=3,
         direction="bidirectional", activation_alpha=[0.3, 0.4, 0.5, 0.6, 0.7],
         activation_beta=[0.5, 0.6, 0.1],
         activations=["HardSigmoid", "Softsign", "ScaledTanh", "Affine", "Elu", "LeakyRelu"]),
    node("GRU", real(4, 2, 3), real(1, 6, 3), real(1, 6, 2), hidden_size=2,
         activations=["sigmoid", "Softplus"]),
    node("Resize", CODES[None, None], None, np.float32([1, 1, 1, 0.3]), mode="linear", antialias=1,
         opset=19),
    node(MS + "FusedConv", IMAGES, real(4, 3, 3, 3), real(4), activation="Clip",
         activation_params=[0.0, 6.0]),
    node(MS + "GatherBlockQuantized", CODES, np.int64([[4, -1, 0]]), real(5, 3), block_size=16),
    node(MS + "GatherBlockQuantized", CODES[:, :16], ints([2]), real(5, 2), CODES[:, :1],
         block_size=16),
    node(MS + "CausalConvWithState", real(2, 3, 5), real(3, 1, 4), real(3), real(2, 3, 3),
         activation="silu", outputs=2),
    node(MS + "LinearAttention", *real(2, 1, 3, 8) / 3, real(1, 3, 6), None, *real(2, 1, 3, 2) / 3,
         q_num_heads=2, kv_num_heads=2, outputs=2),
    *(
        node("RoiAlign", IMAGES, BOXES, np.int64([0, 1, 1, 0, 1]), output_height=2, output_width=3,
             opset=opset, **how)
        for opset, how in [(16, {}), (16, {"sampling_ratio": 2, "spatial_scale": 0.5}),
                           (10, {"mode": "max"})]
    ),
    node("MaxRoiPool", IMAGES, np.float32(np.c_[[0, 1, 1, 0, 1], BOXES]), pooled_shape=[2, 3],
         spatial_scale=0.5, opset=21),
    node("MelWeightMatrix", *np.int64([40, 400, 16000]), *np.float32([20, 7600])),
    node("BatchNormalization", real(2, 3, 4), *real(3, 3, 4), real(3, 4) ** 2, spatial=0, opset=7),
]  # fmt: skip

BLOCKS = {"q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22)}
BLOCKS |= {"q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84)}
BLOCKS |= {"q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210)}
BLOCKS |= {"q8_k": (256, 292), "iq4_nl": (32, 18), "iq4_xs": (256, 136), "tq1_0": (256, 54)}
BLOCKS |= {"tq2_0": (256, 66), "mxfp4": (32, 17), "nvfp4": (64, 36)}

LIKE_THE_EVALUATOR = [
    *(
        node("DequantizePacked", rng.integers(256, size=4 * size, dtype=np.uint8),
             format=f"gguf:{name}", shape=[2, 2 * count], opset=29)
        for name, (count, size) in BLOCKS.items()
    ),
    node("DeformConv", real(2, 4, 5, 6), real(6, 2, 2, 3), real(2, 24, 3, 3) * 2, real(6),
         real(2, 12, 3, 3), group=2, offset_group=2, strides=[2, 1], dilations=[1, 2],
         pads=[1, 0, 0, 1]),
    node("GroupedMatMul", real(9, 4), real(3, 4, 5), rng.integers(3, size=(9, 2)), real(3, 5),
         opset=29),
    node("LogCumSumExp", real(3, 700) * 30, axis=1, opset=29),
    node("Pack", CODES % 7, radix=7, group_size=13, output_type=12, axis=0, opset=29),
    node("Unpack", CODES[:, :9], np.int64(14), bits=5, opset=29),
    node("ScatterND", real(2, 3), np.zeros((2, 0), np.int64), real(2, 2, 3), reduction="mean",
         opset=29),
]  # fmt: skip


def gelu(x):
    return x * scipy.special.ndtr(x)


def grouped_norm(x, gain, bias, silu=False):
    """Of channels that come last, in two groups."""
    groups = x.reshape(len(x), -1, 2, x.shape[-1] // 2)
    centred = groups - groups.mean((1, 3), keepdims=True)
    y = (centred / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)).reshape(x.shape) * gain + bias
    return y * scipy.special.expit(y) if silu else y


def skip_norm(x, gain, bias, skip, shift=0):
    total = x + shift + (skip[:, None, None] if skip.ndim == 2 else skip)
    return [grouped_norm(total, gain, bias, silu=True), total]


# onnxruntime has these only for GPUs.
PIXELS, CHANNELS = real(2, 3, 5, 8), real(2, 8)
LIKE_THEIR_DEFINITIONS = [
    (node(MS + "GroupNorm", PIXELS, *CHANNELS, groups=2, activation=1),
     lambda *given: [grouped_norm(*given, silu=True)]),
    (node(MS + "GroupNorm", real(2, 8, 3, 5), *CHANNELS, groups=2, activation=0, channels_last=0),
     lambda x, *rest: [np.moveaxis(grouped_norm(np.moveaxis(x, 1, 3), *rest), 3, 1)]),
    *(
        (node(MS + "SkipGroupNorm", PIXELS, *CHANNELS, *rest, groups=2, activation=1, outputs=2),
         skip_norm)
        for rest in [(real(2, 3, 5, 8), real(8)), (real(2, 8),), (real(2, 1, 1, 8),)]
    ),
    (node(MS + "BiasAdd", real(2, 3, 8), real(8), real(2, 3, 8)), lambda x, b, s: [x + b + s]),
    (node(MS + "BiasSplitGelu", real(2, 3, 8), real(8)),
     lambda x, b: [(x + b)[..., :4] * gelu((x + b)[..., 4:])]),
    (node(MS + "GemmFastGelu", real(2, 3, 8), real(8, 5), real(5)),
     lambda x, w, b: [(p := x @ w + b) / 2 * (1 + np.tanh(0.797885 * (p + 0.044715 * p**3)))]),
]  # fmt: skip


@pytest.mark.parametrize(
    ("model", "feeds", "define"),
    [pytest.param(*made.values, define, id=made.id) for made, define in LIKE_THEIR_DEFINITIONS],
)
def test_like_their_definitions(model, feeds, define, device):
    check(model, feeds, define(*feeds.values()), device)


@pytest.mark.parametrize(("model", "feeds"), LIKE_ONNXRUNTIME)
def test_like_onnxruntime(model, feeds, device):
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    check(model, feeds, peer.run(None, feeds), device)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("model", "feeds"), LIKE_THE_EVALUATOR)
def test_like_the_evaluator(model, feeds, device):
    check(model, feeds, ReferenceEvaluator(model).run(None, feeds), device)


def test_a_length_beyond_the_total_is_an_error():
    model, feeds = grouped([5], 1, 4).values
    with pytest.raises(treadle.ArgumentError, match="5"):
        check(model, feeds | {"x5": ints([5])}, [real(1)] * 3, "cpu")


def test_fused_operators_need_no_more_kernels_than_their_parts():
    text = """g (float[2, 64, 32] x) => (float[2, 64, 32] y) {
        a = com.microsoft.Attention<num_heads = 2>(x, w, b)  p = MatMul(a, v)
        g = com.microsoft.BiasGelu(p, c)
        y = com.microsoft.SkipLayerNormalization(g, x, c, c, c) }"""
    model = model_of(text, w=real(32, 96), b=real(96), v=real(32, 32), c=real(32))
    model.opset_import.add(domain="com.microsoft", version=1)
    assert len(session_of(model).plan().steps) == 4  # Two products, attention and the norm.


def test_a_setting_that_is_not_known_is_refused():
    model, feeds = grouped([5], 1, 4, sliding_window_cache=1).values
    with pytest.raises(treadle.UnsupportedError, match='"sliding_window_cache" is not supported'):
        check(model, feeds, [real(1)] * 3, "cpu")


@pytest.mark.parametrize(
    ("body", "law"),
    [
        ("y = RandomNormalLike<mean = 2.0, scale = 3.0 SEED>(x)", scipy.stats.norm(2, 3)),
        ("y = RandomNormal<shape = [1, 9999] SEED>()", scipy.stats.norm()),
        ("y = RandomUniform<shape = [1, 9999], low = -1.0 SEED>()", scipy.stats.uniform(-1, 2)),
        ("y = RandomUniformLike<high = 4.0 SEED>(x)", scipy.stats.uniform(0, 4)),
        ("y = Bernoulli<dtype = 1 SEED>(x)", scipy.stats.bernoulli(0.25)),
        (
            "i = Multinomial<sample_size = 9999 SEED>(logits)  y = Cast<to = 1>(i)",
            scipy.stats.binom(2, 0.5),
        ),
        ("d = Dropout(x, ratio, yes)  y = Identity(d)", scipy.stats.bernoulli(0.25)),
    ],
)
def test_draws_follow_their_law_and_repeat_only_with_a_seed(body, law, device):
    weights = {"logits": np.float32([[0, np.log(2), 0, -np.inf]]), "ratio": np.float32(0.75)}
    feeds = {"x": np.full((1, 9999), 0.25, np.float32)}
    for seed in ["", ", seed = 5.0"] if "SEED" in body else [""]:
        text = f"g (float[1, 9999] x) => (float[1, 9999] y) {{ {body.replace('SEED', seed)} }}"
        model = model_of(text, yes=True, **weights).SerializeToString()
        session = treadle.InferenceSession(model, device=device)
        first, second = (session.run(None, feeds)[0][0] for _ in range(2))
        assert np.array_equal(first, second) == bool(seed)
        # A true sample strays this far once in 1e10 times.
        points = np.linspace(-3.01, 5, 50)
        assert np.abs((first[:, None] <= points).mean(0) - law.cdf(points)).max() < 0.035


def test_each_node_and_each_trip_draws_anew():
    text = """g (float[4] x) => (float[3, 4] rows, float[4] a, float[4] b) {
        a = RandomUniformLike(x)  b = RandomUniformLike(x)
        rows = Loop(n, "") <body = trip (int64 i, bool go) => (bool on, float[4] row) {
            on = Identity(go)  row = RandomUniform<shape = [4]>() }> }"""
    results = session_of(model_of(text, n=3)).run(None, {"x": real(4)})
    assert len(np.unique(np.vstack(results), axis=0)) == 5
