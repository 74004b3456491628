import io
import json
import subprocess

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy

import treadle
from onnx_text import model_of
from samples import DIGITS, ENCODER, assert_close, encode, model, normal, request


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "encoder.onnx").write_bytes(ENCODER)
    return tmp_path


def call(line):
    return subprocess.run(["treadle", *line.split()], capture_output=True, text=True)


def report(line):
    done = call(f"{line} --json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def identity(folder, onnx_type):
    text = f"({onnx_type}[] x) => ({onnx_type}[] y) {{ y = Identity(x) }}"
    (folder / "identity.onnx").write_bytes(model(text))


@pytest.mark.parametrize(
    "inputs",
    [
        "-i plain.npz",
        "-i deflated.npz",
        "-i ids.npy -i mask.npy",
        "-i mask=m.npy -i ids=ids.npy",
        "-i both.safetensors",
        "-i input_1.pb -i input_0.pb",
        "-i .",
    ],
)
def test_run_reads_inputs_and_saves_outputs(inputs, device):
    feeds = request(2, 9)
    safetensors.numpy.save_file(feeds, "both.safetensors", {"note": '{[[[["'})
    onnx.save_tensor(onnx.numpy_helper.from_array(feeds["ids"]), "input_0.pb")
    onnx.save_tensor(onnx.helper.make_tensor("mask", 1, (2, 9), feeds["mask"].flat), "input_1.pb")
    np.savez("plain.npz", **feeds)
    np.savez_compressed("deflated.npz", **feeds)
    for file, name in [("ids", "ids"), ("mask", "mask"), ("m", "mask")]:
        np.save(file, feeds[name])
    done = call(f"run encoder.onnx {inputs} -d {device} --value pooled --value hidden -o out.npz")
    assert done.returncode == 0, done.stderr
    with np.load("out.npz") as saved:
        for name, expected in encode(feeds).items():
            assert_close(saved[name], expected)


@pytest.mark.parametrize(
    ("onnx_type", "array", "version"),
    [
        ("float", np.asfortranarray(normal(2, 3, 4)), (1, 0)),
        ("double", normal(3, 2).astype(">f8").T, (2, 0)),
        ("int16", np.arange(-3, 4, dtype=">i2"), (3, 0)),
        ("bool", normal(5) > 0, (1, 0)),
        ("uint64", np.array(2**64 - 1, np.uint64), (1, 0)),
        ("float16", np.zeros((3, 0), np.float16), (1, 0)),
        ("bfloat16", normal(4).astype(ml_dtypes.bfloat16), (1, 0)),
    ],
)
def test_every_form_of_npy_comes_back_equal(onnx_type, array, version, folder):
    identity(folder, onnx_type)
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    report("run identity.onnx -i x.npy -o out.npz")
    with np.load("out.npz") as saved:
        native = array.astype(array.dtype.newbyteorder("="))
        assert (saved["y"].shape, saved["y"].tobytes()) == (array.shape, native.tobytes())


def test_a_model_in_the_hub_cache_and_paths_as_people_name_them(folder):
    """In that cache each file is a link to a blob with another name, in another folder."""
    blobs, snapshot = folder / "hub é/blobs", folder / "hub é/snapshots/a b/onnx"
    for made in (blobs, snapshot):
        made.mkdir(parents=True)
    onnx.save(onnx.load("encoder.onnx"), blobs / "m", save_as_external_data=True, location="w ü")
    (blobs / "w ü").rename(blobs / "0a")
    (snapshot / "model.onnx").symlink_to("../../../blobs/m")
    (snapshot / "w ü").symlink_to("../../../blobs/0a")
    feeds = request(2, 3)
    np.savez("entrée n=1.npz", **feeds)
    command = ["treadle", "run", snapshot / "model.onnx", "-i", "entrée n=1.npz", "-o", "ü 2.npz"]
    subprocess.run(command, check=True)
    assert_close(np.load("ü 2.npz")["pooled"], encode(feeds)["pooled"])


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ('{"x": {"dtype": "F32", "shape": [3], "data_offsets": [0, 8]}}', "takes 12 bytes"),
        ('{"x": {"dtype": "F32", "shape": [1], "data_offsets": [4, 8]}}', "does not start where"),
        ('{"x": {"dtype": "C64", "shape": [1], "data_offsets": [0, 8]}}', "its type, C64"),
        ('{"x": {"dtype": "F32", "shape": [-2], "data_offsets": [0, 8]}}', "shape is damaged"),
        ('{"x": ', "not valid JSON"),
        pytest.param('{"x": ' + "[" * 10**6, "deeper than the limit", id="deep"),
    ],
)
def test_a_bad_safetensors_file_is_refused(header, message, folder):
    (folder / "bad").write_bytes(len(header).to_bytes(8, "little") + header.encode() + bytes(8))
    done = call("run encoder.onnx -i bad")
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def save_safetensors(file, array):
    file.write(safetensors.numpy.save({"x": array}))


def save_pb(file, array):
    onnx.save_tensor(onnx.numpy_helper.from_array(array), file)


@pytest.mark.parametrize(
    "save", [np.save, np.savez, np.savez_compressed, save_safetensors, save_pb]
)
def test_a_cut_array_file_is_refused(save, folder):
    identity(folder, "float")
    content = io.BytesIO()
    save(content, normal(3, 2))
    whole = content.getvalue()
    for length in range(0, len(whole), 13):
        (folder / "cut").write_bytes(whole[:length])
        done = call("run identity.onnx -i x=cut")
        assert (done.returncode, 'cannot read "cut"' in done.stderr) == (2, True), done.stderr


def test_random_inputs_follow_the_seed_and_the_sizes():
    first, again, other = (
        report(f"run encoder.onnx --dim batch=3 --dim length=5 --seed {seed}") for seed in (1, 1, 2)
    )
    assert [tensor["shape"] for tensor in first["inputs"]] == [[3, 5], [3, 5]]
    assert first["outputs"] == again["outputs"] != other["outputs"]
    assert report("run encoder.onnx --shape ids=3x5 --seed 1")["outputs"] == first["outputs"]


def test_bench_shows_each_kernel_beside_its_floor(device):
    line = f"bench encoder.onnx -d {device} --dim length=64 --runs 7 --profile"
    result = report(f"{line} --peak 100 --bandwidth 10")
    assert result["runs"] == 7
    assert 0 < result["min_ms"] <= result["median_ms"] <= result["p99_ms"]
    assert result["profile"]["steps"]
    for step in result["profile"]["steps"]:
        assert step["floor_us"] == pytest.approx(max(step["flops"] / 1e5, step["bytes"] / 1e4))
    assert "floor us" in call(line).stdout


def test_inspect_agrees_with_the_library():
    plan = treadle.InferenceSession(DIGITS).plan({"batch": 5})
    result = report(f"inspect {DIGITS} --dim batch=5 --source")
    assert result["inputs"] == [{"name": "image", "dtype": "float32", "shape": ["batch", 8, 8]}]
    assert result["arena_bytes"] == plan.arena_bytes
    assert [step["label"] for step in result["steps"]] == [step.label for step in plan.steps]
    assert [entry["source"] for entry in result["sources"]] == plan.sources
    assert plan.sources[0] in call(f"inspect {DIGITS} --dim batch=5 --kernel 0 --arena").stdout


def test_devices_and_version():
    listed = {device["name"]: device["available"] for device in report("devices")["devices"]}
    assert listed == {device.name: device.available for device in treadle.devices()}
    assert "cpu" in call("devices").stdout
    assert call("--version").stdout == f"treadle {treadle.__version__}\n"


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("run", 2, "MODEL is required"),
        ("run encoder.onnx --nothing", 2, "not expected: --nothing"),
        ("run encoder.onnx --dim length", 2, "NAME=SIZE"),
        ("run encoder.onnx --dim width=3", 2, 'unknown dimension "width"'),
        ("run encoder.onnx -i ids.npy", 2, 'missing input "mask"'),
        ("run encoder.onnx -i absent.npy", 2, "No such file"),
        ("run encoder.onnx -i encoder.onnx", 2, "none of .npy, .npz"),
        ("bench encoder.onnx --seconds nan", 2, "not a positive number"),
        ("run encoder.onnx -o absent/out.npz", 2, 'cannot write "absent/out.npz"'),
        ("inspect encoder.onnx --kernel 99", 2, "no kernel 99"),
        ("bench encoder.onnx --runs 0", 2, "--runs: 0 is not a positive number"),
        ("run absent.onnx", 3, "absent.onnx"),
        ("run strings.onnx", 4, "StringNormalizer"),
        ("run encoder.onnx -d cuda:99", 5, "Available: cpu"),
        ("run encoder.onnx --dim batch=1000000000 --dim length=1000000000", 6, "memory"),
    ],
)
def test_failures_have_their_exit_codes(line, code, message, folder):
    np.save("ids", request(1, 2)["ids"])
    text = "(float[1] x) => (float[1] y) { y = StringNormalizer(x) }"
    (folder / "strings.onnx").write_bytes(model(text))
    done = call(f"{line} --json")
    assert done.returncode == code
    assert message in done.stderr
    assert done.stderr.count("treadle: ") == 1
    assert message in json.loads(done.stdout)["error"]["message"]


def test_inspect_shows_the_round_trips_of_a_host_operator(folder, every_device):
    text = "g (float[7] x) => (float[7] y) { a = Neg(x) b = local.Roll(a) y = Add(b, b) }"
    (folder / "hosted.onnx").write_bytes(model_of(text).SerializeToString())
    done = call(f"inspect hosted.onnx -d {every_device} --host-operator local.Roll")
    assert done.returncode == 0, done.stderr
    assert "(Roll): " in done.stdout
    assert "in place" in done.stdout or "; downloads 28 B; uploads 28 B" in done.stdout


def test_a_refused_output_leaves_the_old_file(folder):
    report("run encoder.onnx -o out.npz")
    before = (folder / "out.npz").read_bytes()
    assert call("run encoder.onnx --value pooled --value pooled -o out.npz").returncode == 2
    assert (folder / "out.npz").read_bytes() == before
