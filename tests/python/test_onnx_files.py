"""Model files that are damaged, inconsistent or merely unusual."""

import contextlib

import numpy as np
import onnx
import pytest

import treadle
from onnx_text import assert_same, model_of, session_of
from samples import normal

X, WEIGHT = normal(2, 8), normal(8, 40)


def small_model():
    text = "g (float[n, 8] x) => (float[n, 40] y) { h = MatMul(x, w) y = Relu(h) }"
    return model_of(text, w=WEIGHT)


def assert_runs(source):
    assert_same(treadle.InferenceSession(source).run(None, {"x": X}), [np.maximum(X @ WEIGHT, 0)])


def with_external_weight(path, **entries):
    model = small_model()
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        weight.external_data.add(key=key, value=str(value))
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
    ],
)
def test_what_is_not_a_model(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    for source in (tmp_path / "model.onnx", content):
        with pytest.raises(treadle.ModelError, match=message):
            treadle.InferenceSession(source)


def test_onnxruntimes_own_format_is_named():
    with pytest.raises(treadle.UnsupportedError, match=r"\.ort format"):
        treadle.InferenceSession(b"\x14\0\0\0ORTM" + bytes(40))


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(treadle.ModelError, match=r"absent\.onnx.*No such file"):
        treadle.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(treadle.ModelError, match="not a regular file"):
        treadle.InferenceSession(tmp_path)


def test_every_cut_is_noticed():
    model = small_model()
    del model.opset_import[1]
    data = model.SerializeToString()
    for length in range(len(data)):
        with pytest.raises(treadle.ModelError):
            treadle.InferenceSession(data[:length])


def test_damaged_bytes_never_crash():
    model = model_of(
        """g (float[1, 2, 4, 4] x) => (float[] y) {
            c = Conv<pads = [1, 1, 1, 1], strides = [1, 1], group = 1>(x, w)
            p = MaxPool<kernel_shape = [2, 2], ceil_mode = 1>(c)
            t = Transpose<perm = [0, 2, 3, 1]>(p)
            r = Reshape(t, shape)
            y = Softmax<axis = 1>(r)
        }""",
        w=normal(2, 2, 1, 1),
        shape=[-1, 2],
    )
    data = model.SerializeToString()
    rng = np.random.default_rng(0)
    for place in range(len(data)):
        damaged = bytearray(data)
        damaged[place] ^= 1 << rng.integers(8)
        with contextlib.suppress(treadle.ModelError, treadle.ArgumentError, NotImplementedError):
            treadle.InferenceSession(damaged).run(None, {"x": normal(1, 2, 4, 4)})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(x, ghost)", '"ghost", which no input, initializer or node defines'),
        ("z = Neg(x)", '"y", which no input'),
        ("y = Neg(x) y = Abs(x)", 'defines the value "y" twice'),
        ("a = Add(x, y) y = Neg(a)", "cycle"),
        ("y = Concat(x, x)", 'Concat.*attribute "axis" is missing'),
        ("y = Softmax<axis = 0.5>(x)", 'Softmax.*attribute "axis" has the wrong type'),
        ("y = MatMul(x)", "MatMul.*input number 2 is missing"),
        ("y = CumSum(x)", "CumSum.*input number 2 is missing"),
        ("y, z = Neg(x)", "cannot have 2 outputs"),
        ("y = Cast<to = 7>(x)", 'output "y" is declared as float32, but the model computes int64'),
    ],
)
def test_inconsistent_graphs(nodes, message):
    model = model_of(f"g (float[2, 8] x) => (float[2, 8] y) {{ {nodes} }}")
    with pytest.raises(treadle.ModelError, match=message):
        session_of(model).run(None, {"x": X})


@pytest.mark.parametrize(
    ("dims", "message"),
    [([8, 41], "has 1280 bytes of data"), ([-8, -40], "impossible"), ([2**62, 4], "impossible")],
)
def test_a_weight_whose_shape_does_not_fit_its_data(dims, message):
    model = small_model()
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(treadle.ModelError, match=f'tensor "w".*{message}'):
        session_of(model)


def test_all_that_is_unsupported_is_listed_at_once():
    model = model_of("""
        g (float[2, 2] x, bool c) => (float[] y) {
            a = ImageDecoder(x)
            b = local.Wrapper(a)
            y = If(c) <
                then_branch = t () => (z) { z = local.Mystery(b) },
                else_branch = e () => (z) { z = Cast<to = 14>(b) }>
        }
        <domain: "local", opset_import: ["": 21]>
        Wrapper(a) => (b) { b = StringSplit(a) }""")
    with pytest.raises(
        treadle.UnsupportedError, match=r"ImageDecoder, StringSplit, .*COMPLEX64, local.Mystery"
    ):
        session_of(model)


def test_nodes_out_of_order_and_weights_listed_as_inputs():
    model = small_model()
    model.graph.node.reverse()
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, [8, 40]))
    assert_runs(model.SerializeToString())


@pytest.mark.parametrize(
    ("nodes", "limit"),
    [
        ("y = local.Again(x)", "nest deeper than the limit"),
        (
            'y = Loop("", "", x) <body = b (i, go, v) => (go, v) { w = Neg(v) }>',
            "never ends",
        ),
    ],
)
def test_endless_models_meet_a_limit(nodes, limit):
    model = model_of(f"""g (float[2, 8] x) => (float[2, 8] y) {{ {nodes} }}
        <domain: "local", opset_import: ["local": 1]>
        Again(a) => (b) {{ b = local.Again(a) }}""")
    with pytest.raises(treadle.UnsupportedError, match=limit):
        session_of(model).run(None, {"x": X})


def test_external_weights_behind_a_link_as_in_the_hub_cache(tmp_path):
    path = with_external_weight(tmp_path / "snapshot/model.onnx", location="w.bin", offset=3)
    (tmp_path / "blob").write_bytes(b"odd" + WEIGHT.tobytes())
    (tmp_path / "snapshot/w.bin").symlink_to("../blob")
    assert_runs(path)
    with pytest.raises(treadle.ModelError, match="load it by its path"):
        treadle.InferenceSession(path.read_bytes())


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../w.bin"}, "outside the model's folder"),
        ({"location": "deep/../../w.bin"}, "outside the model's folder"),
        ({"location": "{root}/w.bin"}, "outside the model's folder"),
        ({"location": "absent.bin"}, r"absent\.bin.*No such file"),
        ({"location": "w.bin", "offset": 4}, "truncated"),
        ({"location": "w.bin", "offset": 2**64 - 1}, "truncated"),
        ({"location": "w.bin", "offset": -4}, 'offset "-4"'),
        ({"location": "w.bin", "length": 4}, "external length of 4"),
        ({}, "has no location"),
    ],
)
def test_bad_external_weights(tmp_path, entries, message):
    entries = {key: str(value).format(root=tmp_path) for key, value in entries.items()}
    path = with_external_weight(tmp_path / "inner/model.onnx", **entries)
    for folder in (tmp_path, path.parent):
        (folder / "w.bin").write_bytes(WEIGHT.tobytes())
    with pytest.raises(treadle.ModelError, match=message):
        treadle.InferenceSession(path)


def test_a_file_that_is_overwritten_after_loading(tmp_path):
    path = with_external_weight(tmp_path / "model.onnx", location="w.bin")

    def load_then_overwrite(spare_bytes):
        (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes() + bytes(spare_bytes))
        session = treadle.InferenceSession(path)
        (tmp_path / "w.bin").write_bytes(b"")
        return session

    assert_same(load_then_overwrite(0).run(["h"], {"x": X}), [X @ WEIGHT])
    with pytest.raises(treadle.ModelError, match="overwritten after it was loaded"):
        load_then_overwrite(32 << 20).run(["h"], {"x": X})
