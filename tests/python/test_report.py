"""The page of `inspect --html` and the trace of `bench --trace`."""

import json
import os
import re
import shutil
import subprocess
import urllib.parse
from pathlib import Path

import numpy as np
import onnx
import pytest

import treadle
import treadle.numpy as tnp
from onnx_text import model_of, session_of
from samples import normal

RATES = {"peak": 1e11, "bandwidth": 1e10}
STATED = ["--peak", "100", "--bandwidth", "10"]

HOSTILE = [
    "</script><script>window.intruded = 1</script>",
    '<img src=x onerror="window.intruded = 1">',
    "<!--<script> \"' \\ &amp; ${x} @data@",
    "right\u202eto\nleft\0",
    "long" * 5000,
]
SHOWN = [*HOSTILE[:3], r"right\u{202e}to\u{a}left\u{0}"]

CONTROL = """g (float[4, 16] x) => (float[] y) {
    a = MatMul(x, w)
    b = Tanh(a)
    c = MatMul(b, w)
    trips = Constant<value = int64 {3}>()
    d = Loop(trips, "", c) <body = again (int64 i, bool go, float[] h) => (bool on, float[] g) {
        on = Identity(go)
        flipped = Transpose(h)
        square = MatMul(h, flipped)
        scores = Softmax(square)
        g = MatMul(scores, h)
    }>
    most = ReduceMax<keepdims = 0>(d)
    positive = Greater(most, low)
    y = If(positive) <
        then_branch = yes () => (float[] p) { p = MatMul(d, w) },
        else_branch = no () => (float[] q) { all = ReduceSum(d) sine = Sin(all) q = Add(sine, d) }>
}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments):
    return subprocess.run(["treadle", *arguments, "-q"], capture_output=True, errors="replace")


def write_hostile_model():
    model = model_of(CONTROL, w=normal(16, 16), low=np.float32(-1e9))
    for node, name in zip(model.graph.node, HOSTILE, strict=False):
        node.name = name
    model.graph.node[1].output[0] = model.graph.node[2].input[0] = HOSTILE[0] + HOSTILE[1]
    path = os.fsdecode(b"<b>\xff.onnx")  # Inside a model, the parser refuses invalid UTF-8.
    Path(path).write_bytes(model.SerializeToString())
    return path


def data_of(page):
    (text,) = re.findall(r'<script id="data"[^>]*>([^<]*)</script>', Path(page).read_text())
    return json.loads(text)


def visit(page):
    """What visit_page.js sees in a narrow window."""
    script = Path(__file__).with_name("visit_page.js").read_text()
    probed = Path("probed.html").absolute()
    probed.write_text(
        Path(page).read_text().replace("<body>", f"<body><script>{{{script}}}</script>", 1)
    )
    flags = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking"
    flags += " --user-data-dir=browser --window-size=600,900 --virtual-time-budget=5000 --dump-dom"
    dom = subprocess.run(
        ["chromium", *flags.split(), probed.as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    found = re.search(r"<body[^>]*>seen:([^;]*);", dom)
    assert found, "the visit did not come to its end"
    return json.loads(urllib.parse.unquote(found[1]))


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_works_in_a_browser_and_names_stay_text():
    done = command("inspect", write_hostile_model(), "--html", "page.html", *STATED)
    assert done.returncode == 0, done.stderr
    data, seen = data_of("page.html"), visit("page.html")
    steps = data["steps"]
    assert (seen["errors"], seen["intruders"], seen["overflows"]) == ([], 0, False)
    assert seen["title"] == "<b>\ufffd.onnx on cpu"
    assert seen["boxes"] == len(steps)

    assert len(seen["nodes"]) == len(data["nodes"])
    assert set(SHOWN) <= set(seen["nodes"])
    assert any(name.startswith("long") and "…" in name for name in seen["nodes"])

    launched = [number for number, step in enumerate(steps) if step["kind"] == "kernel"]
    worst = max(launched, key=lambda number: steps[number]["time"] - steps[number]["floor"])
    assert seen["first"]["kind"].startswith(f"Step {worst},")
    times = [steps[number]["time"] for number in seen["byTime"] if steps[number]["launches"]]
    assert times == sorted(times, reverse=True) != []

    assert seen["clicked"]["boxes"] == ["MatMul · Tanh"]
    assert seen["clicked"]["source"] == data["sources"][steps[0]["kernel"]]
    assert seen["next"]["kind"].startswith("Step 1,")
    assert {"Step 0, kernel 0", "Value 0, arena"} <= set(seen["inTimeline"])
    assert seen["found"] == ["Tanh"]
    assert seen["followed"] == seen["clicked"]


def slices_of(trace):
    """Checks that they nest, as the format asks, and gives them with the counter's samples."""
    events = json.loads(Path(trace).read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    ends = []
    for event in slices:
        start, end = round(event["ts"] * 1e3), round((event["ts"] + event["dur"]) * 1e3)
        ends = [outer for outer in ends if outer > start]
        assert all(end <= outer for outer in ends)
        ends.append(end)
    return slices, [event["args"]["live bytes"] for event in events if event["ph"] == "C"]


def test_the_trace_has_the_times_of_the_profile():
    arguments = [write_hostile_model(), "--runs", "3", "--trace", "trace.json", *STATED]
    done = command("bench", *arguments, "--profile", "--json")
    steps = json.loads(done.stdout)["profile"]["steps"]
    (run, *slices), alive = slices_of("trace.json")
    assert run["dur"] == pytest.approx(sum(step["time_us"] for step in steps), abs=0.1)
    assert {"kernel", "loop", "branch"} == {event["cat"] for event in slices}
    kernels = {event["args"]["step"]: event for event in slices if event["cat"] == "kernel"}
    assert list(kernels) == [number for number, step in enumerate(steps) if step["launches"]]
    assert {step["launches"] for step in steps if step["depth"] > 0} == {0, 1, 3}
    for number, event in kernels.items():
        step = steps[number]
        floor = max(step["flops"] / 1e5, step["bytes"] / 1e4) * step["launches"]
        assert event["dur"] == pytest.approx(step["time_us"], abs=1e-3)
        assert event["args"]["floor_us"] == pytest.approx(floor)
    assert kernels[0]["args"]["nodes"] == [f"{HOSTILE[0]} (MatMul)", f"{HOSTILE[1]} (Tanh)"]
    values = json.loads(command("inspect", arguments[0], "--json").stdout)["values"]
    lives = [(range(v["first_step"], v["last_step"] + 1), v["bytes"]) for v in values]
    assert alive == [sum(size for life, size in lives if step in life) for step in [*kernels, -1]]


def test_every_node_is_traced_to_its_steps():
    text = """g (float[8, 16] x) => (float[] y) {
        turned = Transpose(w)
        first = MatMul(x, turned)
        same = Identity(first)
        q = MatMul(same, w)
        k = MatMul(same, v)
        heads = Constant<value_ints = [8, 2, 8]>()
        qs = Reshape(q, heads)
        ks = Reshape(k, heads)
        unread = Exp(ks)
        y = Mul(qs, ks)
    }"""
    plan = session_of(model_of(text, w=normal(16, 16), v=normal(16, 16, seed=1))).plan()
    assert [step.label.count("dot") for step in plan.steps] == [1, 1, 0]
    traced = {node.outputs[0]: (node.fate, node.steps) for node in plan.nodes}
    assert traced["turned"] == ("constant", [0])
    assert traced["first"] == ("computed", [0])
    assert traced["same"] == ("merged", [1])
    assert (traced["q"], traced["k"]) == (("computed", [1]), ("merged", [1]))
    assert traced["unread"] == ("unused", [])
    assert traced["y"] == ("computed", [2])


def test_a_stored_program_gives_the_same_page():
    model = write_hostile_model()
    assert command("compile", model, "-o", "m.treadle", "--threads", "2").returncode == 0
    for name, path in {"fresh": model, "cached": model, "compiled": "m.treadle"}.items():
        assert command("inspect", path, "--html", name, *STATED).returncode == 0
    for part in ("flows", "nodes"):
        assert data_of("fresh")[part] == data_of("cached")[part] == data_of("compiled")[part] != []


def test_stages_are_joined_by_the_values_that_they_hand_on():
    text = (
        "g (float[n] x) => (float[] y) { e = Exp(x) m = Less(x, e) a = Compress(e, m) y = Sin(a) }"
    )
    session_of(model_of(text)).profile({"x": normal(9)}, 1).write_html("page.html", **RATES)
    data = data_of("page.html")
    stage_of = [step["parent"] for step in data["steps"]]
    assert any(stage_of[source] < stage_of[target] for source, target, _ in data["flows"])
    assert all(node["steps"] for node in data["nodes"])


def test_a_jitted_function_gets_both(device):
    f = treadle.jit(lambda x: tnp.tanh(x @ x) @ x, device=device)
    x = normal(8, 8)
    f.plan(x).write_html(Path("plan.html"))
    data = data_of("plan.html")
    assert (data["runs"], data["flows"]) == (0, [[0, 1, 0]])
    assert any(origin.startswith("tanh at ") for origin in data["steps"][0]["origins"])
    with pytest.raises(treadle.ArgumentError, match="needs times"):
        f.plan(x).write_trace("trace.json")
    with pytest.raises(treadle.ArgumentError, match="must be positive"):
        f.profile(x).write_trace("trace.json", peak=float("nan"))
    assert not Path("trace.json").exists()
    f.profile(x).write_trace("trace.json", title="f", **RATES)
    slices, _ = slices_of("trace.json")
    assert [event["name"] for event in slices[1:]] == [step.label for step in f.plan(x).steps]


def test_a_model_that_cannot_run_gets_a_page_without_times():
    text = "g (float[7] x) => (float[7] y) { a = Neg(x) b = local.Roll(a) y = Add(b, b) }"
    Path("m.onnx").write_bytes(model_of(text).SerializeToString())
    done = command("inspect", "m.onnx", "--host-operator", "local.Roll", "--html", "page.html")
    assert "The page has no times" in done.stdout
    data = data_of("page.html")
    assert [step["kind"] for step in data["steps"]] == ["kernel", "host", "kernel"]
    assert sorted(flow[:2] for flow in data["flows"]) == [[0, 1], [1, 2]]


def test_a_model_in_stages_that_refuses_random_inputs_has_a_page():
    text = """g (float[4] x, int64[3] i) => (int64[1, n] y) {
        far = Constant<value_int = 100>()
        j = Add(i, far)
        picked = Gather(x, j)
        y = NonZero(picked)
    }"""
    Path("m.onnx").write_bytes(model_of(text).SerializeToString())
    assert "out of range" in command("inspect", "m.onnx", "--html", "page.html").stdout
    assert data_of("page.html")["steps"][-1]["label"] == "later stages"


def test_a_plan_that_needs_values_says_so():
    text = "g (float[4, 6] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }"
    Path("m.onnx").write_bytes(model_of(text).SerializeToString())
    assert "--input" in command("inspect", "m.onnx").stderr


@pytest.mark.parametrize(
    "flag", ["inspect --html", "bench --trace", "run --output", "compile --output"]
)
def test_no_output_replaces_what_the_command_reads(flag):
    name, option = flag.split()
    proto = model_of("g (float[500] x) => (float[500] y) { y = Add(x, w) }", w=np.ones(500, "f"))
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="weights.npz")
    np.savez("x.npz", x=np.ones(500, "f"))
    for path in map(Path, ["weights.npz", "x.npz"]):
        before = path.read_bytes()
        done = command(name, "m.onnx", "--input", "x=x.npz", option, path)
        assert (done.returncode, "would replace" in done.stderr) == (2, True)
        assert path.read_bytes() == before


@pytest.mark.parametrize("flag", ["inspect --html", "bench --trace", "run --output"])
def test_a_bad_path_is_refused_before_the_model_is_read(flag):
    name, option = flag.split()
    Path("m.onnx").write_text("no model")
    causes = {"no/such": "No such file", ".": "not a regular file", "m.onnx": "replace the model"}
    for path, cause in causes.items():
        done = command(name, "m.onnx", option, path)
        assert (done.returncode, cause in done.stderr) == (2, True)
    assert [path.name for path in Path().iterdir()] == ["m.onnx"]
