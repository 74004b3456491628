"""Compiled files: what they hold, that they load with no compiler, and that they always open."""

import json
import os
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import treadle
from onnx_text import oracle
from samples import ENCODER, assert_close, assert_encodes, encode, model, normal, request

# Written once, from: y = Sin(x) + w, with x float64[n, 3] and w = [1, 2, 3] as an external weight.
VERSION_1 = Path(__file__).with_name("version1.treadle")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """A file for both CPU levels, of a model that had its weights beside it."""
    folder = tmp_path_factory.mktemp("a b") / "é"
    folder.mkdir()
    onnx.save(
        onnx.load_from_string(ENCODER),
        folder / "m.onnx",
        save_as_external_data=True,
        location="w 1",
    )
    path = folder.parent / "encoder ü.treadle"
    treadle.compile_model(folder / "m.onnx", path, shapes={"ids": (2, 9)}, threads=(2, 8))
    shutil.rmtree(folder)
    return path


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """Runs the command line from a copy that lacks LLVM, with no home folder and no cache."""
    program = Path(shutil.which("treadle"))
    if not (program.parents[1] / "lib/libtreadle.so").exists():
        program = Path(treadle.__file__).parent / "bin/treadle"
    root = tmp_path_factory.mktemp("bare")
    (root / "lib").mkdir()
    for name in ["libtreadle.so", "libtreadle_cpu.so"]:
        shutil.copy(program.parents[1] / "lib" / name, root / "lib")

    def run(path, feeds, *options, **variables):
        np.savez(root / "in.npz", **feeds)
        command = [program, "run", path, "-i", root / "in.npz", "-o", root / "out.npz", *options]
        # The preloaded copy stands in for the library, and looks for modules beside itself.
        variables["LD_PRELOAD"] = str(root / "lib/libtreadle.so")
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        return dict(np.load(root / "out.npz")) if done.returncode == 0 else done.stderr

    return run


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def call(line):
    done = subprocess.run(["treadle", "--json", *line.split()], capture_output=True, text=True)
    return json.loads(done.stdout)


@pytest.mark.parametrize("sizes", [(2, 9), (1, 1), (5, 300)])
@pytest.mark.parametrize(("threads", "isa"), [("1", ""), ("3", "avx2"), ("11", "avx512")])
def test_it_runs_with_no_compiler_on_any_number_of_cores(encoder, bare, sizes, threads, isa):
    feeds = request(*sizes)
    outputs = bare(encoder, feeds, TREADLE_THREADS=threads, TREADLE_CPU_ISA=isa)
    assert_close(outputs["pooled"], encode(feeds)["pooled"])


def test_words_of_bf16_run_only_where_they_are_known(folder, bare):
    text = "(float[40,64] x, float[64,48] w) => (float[40,48] y) { y = MatMul(x, w) }"
    Path("m").write_bytes(model(text))
    treadle.compile_model("m", "f", "cpu:avx512-bf16", precision="bf16", threads=2)
    feeds = {"x": np.round(normal(40, 64) * 9), "w": np.round(normal(64, 48) * 9)}
    assert "LLVM module" in bare(folder / "f", feeds, "-p", "bf16", TREADLE_CPU_ISA="avx512-vnni")
    treadle.compile_model("m", "f", "cpu", precision="bf16", threads=2)
    assert any(name.startswith("cpu-avx512-bf16/") for name in treadle.CompiledFile("f").names())
    for isa in ["", "avx512-vnni"]:
        outputs = bare(folder / "f", feeds, "-p", "bf16", TREADLE_CPU_ISA=isa)
        np.testing.assert_array_equal(outputs["y"], feeds["x"] @ feeds["w"])


def test_what_it_lacks_takes_the_compiler(encoder, bare):
    assert "LLVM module" in bare(encoder, request(2, 9), TREADLE_CPU_ISA="sse4")
    assert "LLVM module" in bare(encoder, request(2, 9), "-p", "bf16")
    assert "LLVM module" in bare(encoder, request(2, 0))
    assert_encodes(treadle.InferenceSession(encoder), 2, 0)


def test_it_serves_wherever_a_model_does(encoder, device, folder):
    assert_encodes(treadle.InferenceSession(encoder.read_bytes(), device), 3, 4)
    feeds = request(2, 3)
    assert_close(np.asarray(treadle.ModelFunction(encoder)(**feeds)), encode(feeds)["pooled"])
    treadle.compile_model(encoder, "again", "cpu:avx2", threads=1)
    assert_encodes(treadle.InferenceSession("again"), 2, 2)


def test_a_session_takes_each_listed_program_once(encoder):
    session = treadle.InferenceSession(encoder)
    for sizes, programs in [((1, 7), 1), ((2, 9), 2), ((4, 4), 2), ((2, 9), 2)]:
        assert_encodes(session, *sizes)
        assert session.compilations == programs
    session.prepare({"batch": (1, 4), "length": (1, 64)})
    assert session.compilations == 2
    session.set_weight("first", normal(16, 24, seed=5))
    assert_encodes(session, 2, 9, first=normal(16, 24, seed=5))


def test_ranges_and_values_that_decide_the_code(bare, folder):
    text = """(float[n] x, int64[1] axes) => (float[] y) {
        zero = Constant<value_ints = [0]>()
        four = Constant<value_ints = [4]>()
        head = Slice(x, zero, four)
        y = Unsqueeze(head, axes)
    }"""
    Path("m").write_bytes(model(text))
    assert '"axes" decides' in call("compile m -o f")["error"]["message"]
    np.save("axes", np.array([1]))
    assert "members" in call("compile m -o f -d cpu:avx2 --threads 1 --dim n=0:9 -i axes.npy")
    for n in [0, 2, 9, 50]:
        outputs = bare(folder / "f", {"x": normal(n), "axes": np.array([1])})
        assert_close(outputs["y"], normal(n)[:4, None])


def test_sizes_near_the_stated_ones_need_no_compiler(bare, folder):
    text = "(float[n] x) => (float[m] y) { y = Slice(x, zero, ten) }"
    Path("m").write_bytes(model(text, zero=np.array([0]), ten=np.array([10])))
    treadle.compile_model("m", "f", "cpu:avx2", threads=2, shapes={"x": [3]})
    assert_close(bare(folder / "f", {"x": normal(33)})["y"], normal(33)[:10])


def test_shapes_that_depend_on_the_data(bare, folder):
    text = """(float[n] x) => (float[m] y) {
        positive = Greater(x, zero)
        kept = Compress(x, positive)
        y = Sqrt(kept)
    }"""
    Path("m").write_bytes(model(text, zero=np.float32(0)))
    treadle.compile_model("m", "f", "cpu:avx2", threads=2)
    for x in [normal(100), normal(90, seed=1), -abs(normal(7))]:
        assert_close(bare(folder / "f", {"x": x})["y"], np.sqrt(x[x > 0]))


def test_any_number_of_detections_needs_no_compiler(bare, folder):
    text = """(float[1, 500, 4] boxes, float[1, 3, 500] scores) => (int64[k, 3] y) {
        y = NonMaxSuppression(boxes, scores, most, half, half) }"""
    Path("m").write_bytes(model(text, most=np.array([20]), half=np.float32([0.5])))
    treadle.compile_model("m", "f", "cpu:avx2", threads=2)
    for shift in (-9, -2.5, 0, 9):
        feeds = {"boxes": normal(1, 500, 4), "scores": normal(1, 3, 500) + shift}
        assert_close(bare(folder / "f", feeds)["y"], oracle("m").run(None, feeds)[0])


def test_a_branch_that_the_example_does_not_take(bare, folder):
    text = """(float[n] x) => (float[m] y) {
        total = ReduceSum<keepdims = 0>(x)  positive = Greater(total, zero)
        y = If(positive) <then_branch = a () => (float[k] twice) { twice = Concat<axis = 0>(x, x) },
                          else_branch = b () => (float[k] turned) { turned = Neg(x) }>
    }"""
    Path("m").write_bytes(model(text, zero=np.float32(0)))
    x = np.float32([1, 2, 3])
    treadle.compile_model("m", "f", "cpu:avx2", threads=2, inputs={"x": x})
    assert_close(bare(folder / "f", {"x": -x})["y"], x)


@pytest.mark.parametrize("last", ["y = Identity(c)", "y = Compress<axis = 0>(c, keep)"])
def test_a_wild_pixel_needs_no_compiler(bare, folder, last):
    text = f"""(float[n, 64, 16, 16] x, bool[n] keep) => (float[m, 64, 16, 16] y) {{
        c = Conv<pads = [1, 1, 1, 1]>(x, w)  {last} }}"""
    Path("m").write_bytes(model(text, w=normal(64, 64, 3, 3) / 64))
    feeds = {"x": normal(1, 64, 16, 16), "keep": np.array([True])}
    treadle.compile_model("m", "f", "cpu:avx2", threads=2, inputs=feeds)
    feeds["x"][0, 5, 6, 9] = np.nan
    assert np.isnan(bare(folder / "f", feeds)["y"]).sum() == 64 * 3 * 3


def test_any_choice_of_outputs_takes_the_same_program(folder):
    text = (
        "(float[3] x) => (float[3] b, float[3] a, float[3] c) { b = Neg(x) a = Abs(x) c = Sin(x) }"
    )
    Path("m").write_bytes(model(text))
    treadle.compile_model("m", "f", "cpu:avx2", threads=2)
    session, x, into = treadle.InferenceSession("f"), normal(3), np.empty(3, np.float32)
    session.prepare({}, ["c"])
    assert_close(np.array(session.run(["c", "b"], {"x": x})), np.array([np.sin(x), -x]))
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_output("a", treadle.OrtValue.ortvalue_from_numpy(into))
    session.run_with_iobinding(binding)
    assert_close(into, abs(x))
    assert session.compilations == 1


def test_kernels_for_absent_devices_are_listed_and_extracted(folder):
    Path("m").write_bytes(model("(float[8] x) => (float[8] y) { y = Neg(x) }"))
    assert "members" in call("compile m -o f -d cpu,cuda:sm_90 -d webgpu,oneapi")
    names = [member["name"] for member in call("list f")["members"]]
    assert names == treadle.CompiledFile("f").names()
    starts = {
        "model.onnx": Path("m").read_bytes(),
        "cpu-avx2/neg_0.o": b"\x7fELF",
        "cpu-avx512/neg_0.o": b"\x7fELF",
        "cuda-sm_90/neg_0.cubin": b"\x7fELF",
        "webgpu-baseline/neg_0.wgsl": b"// interface",
        "oneapi-xe/neg_0.spv": struct.pack("<I", 0x07230203),
    }
    for name, start in starts.items():
        saved = Path(call(f"extract f {name}")["saved"]).read_bytes()
        assert saved.startswith(start)
        assert saved == treadle.CompiledFile("f").read(name)
    assert 'no "absent"' in call("extract f absent")["error"]["message"]
    subprocess.run(["spirv-val", "neg_0.spv"], check=True)


def test_each_device_runs_its_ready_kernels(every_device, folder):
    Path("m").write_bytes(model("(float[n] x) => (float[n] y) { y = Softmax(x) }"))
    treadle.compile_model("m", "f", every_device.partition(":")[0], threads=2)
    np.save("x", normal(40))
    variables = {"TREADLE_CACHE_DIR": "cache", "TREADLE_WEBGPU_WITHOUT": "subgroups"}
    command = ["treadle", "run", "f", "-d", every_device, "-i", "x.npy", "-o", "y.npz"]
    subprocess.run(command, env=os.environ | variables, check=True)
    assert_close(np.load("y.npz")["y"], np.exp(normal(40)) / np.exp(normal(40)).sum())
    assert not Path("cache").exists()


def test_a_file_of_version_1_still_opens():
    x = normal(2, 3).astype(np.float64)
    assert_close(
        treadle.InferenceSession(VERSION_1).run(None, {"x": x})[0], np.sin(x) + np.arange(1, 4)
    )


def test_any_damage_is_named():
    whole = VERSION_1.read_bytes()
    for at in [*range(8, 300), *range(300, len(whole), 17)]:
        flipped = whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :]
        for content, cause in [(whole[:at], "cut short"), (flipped, "damaged compiled file")]:
            with pytest.raises(treadle.ModelError, match=cause):
                treadle.InferenceSession(content)
    with pytest.raises(treadle.ModelError, match="1 bytes follow its end"):
        treadle.InferenceSession(whole + b"\n")
    with pytest.raises(treadle.ModelError, match="as if it were text"):
        treadle.InferenceSession(whole.replace(b"\r\n", b"\n"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o f -d cuda:sm_12", "cuda:sm_90"),
        ("-o f --shape nothing=1", 'unknown input "nothing"'),
        ("-o f --shape ids=1x2x3", "the model takes [batch, length]"),
        ("-o f --dim length=9:2", "cannot run from 9 to 2"),
        ("-o f --threads 0", "from 1 to 1024"),
        ("-o m", "would replace"),
        ("-o . -d webgpu", "not a regular file"),
    ],
)
def test_a_failure_leaves_the_old_file(options, message, folder):
    for name in "mf":
        Path(name).write_bytes(ENCODER)
    assert message in call(f"compile m {options}")["error"]["message"]
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == dict.fromkeys(
        "mf", ENCODER
    )


def test_a_full_disk_leaves_the_old_file(folder):
    Path("m").write_bytes(ENCODER)
    Path("f").write_bytes(b"old")
    script = "trap '' XFSZ; ulimit -f 4; exec treadle compile m -o f -d webgpu"
    assert b"File too large" in subprocess.run(["bash", "-c", script], capture_output=True).stderr
    assert (Path("f").read_bytes(), len(list(folder.iterdir()))) == (b"old", 2)
