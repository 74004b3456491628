"""The narrow types beside ml_dtypes, and weights that are packed, sparse or huge."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import treadle
from onnx_text import assert_same, model_of, session_of

INTEGERS = ["int2", "uint2", "int4", "uint4"]
FLOATS = ["float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "float8_e4m3fn", "float8_e4m3fnuz"]
FLOATS += ["float8_e5m2", "float8_e5m2fnuz"]
NARROW = [*INTEGERS, *FLOATS, "float8_e8m0fnu"]


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def every_value(name):
    info = (ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo)(name)
    return np.arange(2**info.bits, dtype=np.uint8).view(name)


def model_with(nodes, feeds, outputs, initializers=()):
    def ports(types):
        return [helper.make_tensor_value_info(n, code_of(t), None) for n, t in types.items()]

    inputs = ports({name: x.dtype for name, x in feeds.items()})
    graph = helper.make_graph(nodes, "g", inputs, ports(outputs), initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 28)]).SerializeToString()


def casts(x, device, *attributes):
    nodes = [helper.make_node("Cast", ["x"], [f"y{i}"], **a) for i, a in enumerate(attributes)]
    types = {f"y{i}": helper.tensor_dtype_to_np_dtype(a["to"]) for i, a in enumerate(attributes)}
    session = treadle.InferenceSession(model_with(nodes, {"x": x}, types), device=device)
    return session.run(None, {"x": x})


def assert_identical(actual, expected):
    assert actual.dtype == expected.dtype
    got, wanted = actual.astype(float), expected.astype(float)
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[got == 0]))


@pytest.mark.parametrize("name", NARROW)
def test_every_value_widens_exactly(name, device):
    x = every_value(name)
    assert_identical(casts(x, device, {"to": TensorProto.FLOAT})[0], x.astype(np.float32))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", FLOATS)
def test_floats_round_to_even(name, device):
    # Every bfloat16 covers each value and each tie, and their neighbours the rest.
    coarse = np.arange(1 << 16, dtype=np.uint32) << 16
    x = np.concatenate([coarse, coarse + 1, coarse - 1]).view(np.float32)
    if not name.startswith("float8"):
        x = x[~np.isnan(x)]
    to = code_of(name)
    saturated, plain = casts(x, device, {"to": to}, {"to": to, "saturate": 0})
    limit = float(ml_dtypes.finfo(name).max)
    assert_identical(saturated, np.clip(x, -limit, limit).astype(name))
    assert_identical(plain, x.astype(name))


def test_small_integers_are_reached_by_rounding(device):
    x = np.float32([0.5, 1.5, 2.5, 2.7, -2.7, -0.6, 6.9])
    (y,) = casts(x, device, {"to": TensorProto.INT4})
    assert y.astype(int).tolist() == [0, 2, 2, 3, -3, -1, 7]


def test_a_double_is_rounded_once():
    x = np.array([1.0625 + 2.0**-40, 1.0625, 1e300, -1e-300])
    (y,) = casts(x, "cpu", {"to": TensorProto.FLOAT8E4M3FN})
    assert_identical(y.astype(float), np.array([1.125, 1, 448, -0.0]))


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two(mode, device):
    x = (np.arange(0x40, 0x7F01, dtype=np.uint32) << 16).view(np.float32)
    how = {"to": TensorProto.FLOAT8E8M0, "round_mode": mode}
    ends = np.float32([0, 1e-42, np.inf, np.nan])
    saturated, plain = casts(np.append(x, ends), device, how, {**how, "saturate": 0})
    expected = numpy_helper.to_float8e8m0(x, round_mode=mode).view(np.uint8).tolist()
    assert saturated.view(np.uint8).tolist() == [*expected, 0, 0, 254, 255]
    assert plain.view(np.uint8).tolist() == [*expected, 255, 255, 255, 255]


@pytest.mark.parametrize("shape", [(3, 5), (2, 8), ()])
@pytest.mark.parametrize("name", ["int2", "uint4", "int4", "float6_e3m2fn", "float8_e4m3fn"])
def test_weights_are_unpacked_moved_and_replaced(name, shape):
    first, second = np.random.default_rng(0).choice(every_value(name)[:100], (2, *shape, 1))[..., 0]
    first, second = np.asarray(first), np.asarray(second)
    nodes = [
        helper.make_node("Flatten", ["raw"], ["a"], axis=0),
        helper.make_node("Flatten", ["typed"], ["b"], axis=0),
        helper.make_node(
            "Constant", [], ["c"], value=numpy_helper.from_array(first.reshape(1, -1))
        ),
        helper.make_node("Concat", ["a", "b", "c", "x"], ["joined"], axis=0),
        helper.make_node("Transpose", ["joined"], ["y"]),
    ]
    typed = helper.make_tensor("typed", code_of(name), shape, second.ravel())
    feeds = {"x": second.reshape(1, -1)}
    weights = [numpy_helper.from_array(first, "raw"), typed]
    session = treadle.InferenceSession(model_with(nodes, feeds, {"y": name}, weights))
    for raw in first, second:
        expected = np.stack([part.ravel() for part in (raw, second, first, second)], axis=1)
        assert_identical(session.run(None, feeds)[0], expected)
        assert_identical(session.get_weight("raw"), raw)
        session.set_weight("raw", second)


def test_narrow_types_are_refused_where_they_have_no_meaning():
    x = every_value("int4")
    with pytest.raises(
        treadle.UnsupportedError, match='"x" has type int4, which can only be moved'
    ):
        model = model_with([helper.make_node("Neg", ["x"], ["y"])], {"x": x}, {"y": "int4"})
        treadle.InferenceSession(model).run(None, {"x": x})
    with pytest.raises(TypeError, match="int4"):
        treadle.numpy.asarray(x) + 1
    with pytest.raises(TypeError, match="float8_e5m2"):
        treadle.numpy.zeros(2).astype(ml_dtypes.float8_e5m2)


def test_narrow_values_cross_stages():
    x = every_value("int4")
    nodes = [
        helper.make_node("Cast", ["x"], ["tiny"], to=TensorProto.FLOAT4E2M1),
        helper.make_node("Cast", ["x"], ["wide"], to=TensorProto.INT32),
        helper.make_node("NonZero", ["wide"], ["places"]),
        helper.make_node("Gather", ["x", "places"], ["y"]),
        helper.make_node("Gather", ["tiny", "places"], ["z"]),
    ]
    model = model_with(nodes, {"x": x}, {"y": "int4", "z": "float4_e2m1fn"})
    y, z = treadle.InferenceSession(model).run(None, {"x": x})
    assert_identical(y[0], x[1:])
    assert_identical(z[0], x[1:].astype(float).astype("float4_e2m1fn"))


def test_sequences_and_optionals_come_and_go(device):
    model = model_of("""g (seq(float[]) s, optional(float[2]) o) => (seq(float[]) t, bool has) {
        has = OptionalHasElement(o)  a = SequenceAt(s, zero)  b = Neg(a)  t = SequenceInsert(s, b)
        }""", zero=0)  # fmt: skip
    session = treadle.InferenceSession(model.SerializeToString(), device=device)
    types = [port.type for port in session.get_inputs()]
    assert types == ["seq(tensor(float))", "optional(tensor(float))"]
    items = [np.float32([1, 2]), np.float32([]), np.float32([3])]
    for count, other in (3, {}), (1, {"o": None}), (2, {"o": items[0]}):
        longer, has = session.run(None, {"s": items[:count], **other})
        assert_same(longer, [*items[:count], -items[0]])
        assert has == (count == 2)
    for feeds, message in [
        ({}, 'missing input "s"'),
        ({"s": items[0]}, "must be a sequence"),
        ({"s": [np.int64([1])]}, "has type int64"),
        ({"s": items, "o": items[2]}, r"has shape \[1\]"),
    ]:
        with pytest.raises(treadle.ArgumentError, match=message):
            session.run(None, feeds)


def test_a_model_of_sequences_takes_an_overridden_initializer():
    text = "g (seq(float[]) s, float[1] w) => (seq(float[]) t) { t = SequenceInsert(s, w) }"
    session = treadle.InferenceSession(model_of(text, w=np.float32([1])).SerializeToString())
    for given, value in ({}, 1), ({"w": np.float32([2])}, 2):
        assert_same(session.run(None, {"s": [], **given})[0], [np.float32([value])])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(indices):
    def with_indices(indices):
        model = model_of("g (float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }")
        values = numpy_helper.from_array(np.float32([7, 8]), "w")
        sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2, 3])
        model.graph.sparse_initializer.append(sparse)
        return session_of(model)

    results = with_indices(np.int64(indices)).run(None, {"x": np.ones((2, 3), np.float32)})
    assert_same(results, [np.float32([[1, 8, 1], [1, 1, 9]])])
    with pytest.raises(treadle.ModelError, match='tensor "w" has the index'):
        with_indices(np.int64(indices) + 1)


def test_external_weights_past_4_gib_are_mapped(tmp_path):
    rows, width = 600_000, 1024  # Each table is over 2 GiB, so the second ends past 4 GiB.
    size = rows * width * 4
    model = model_of("""g (int64[3] i) => (float[3, 1024] y) {
        a = Gather(first, i)  b = Gather(second, i)  y = Add(a, b) }""")
    with (tmp_path / "weights").open("wb") as file:  # A sparse file.
        for number, name in enumerate(["first", "second"]):
            tensor = model.graph.initializer.add(name=name, data_type=1, dims=[rows, width])
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": number * size}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.seek((number + 1) * size - width * 4)
            file.write(np.arange(width, dtype=np.float32).tobytes())
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())

    def resident():
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1]) * 4096

    before = resident()
    session = treadle.InferenceSession(tmp_path / "model.onnx", device="cpu")
    (y,) = session.run(None, {"i": np.int64([0, rows - 1, -2])})
    np.testing.assert_array_equal(y, np.outer([0, 2, 0], np.arange(width)))
    assert resident() - before < size // 8
