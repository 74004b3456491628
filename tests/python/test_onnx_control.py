"""Loops, branches, recurrent layers and host operators, which stay nodes of the program."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import treadle
from onnx_text import assert_same, check_against_reference, model_of, session_of
from samples import normal


def on(device, model, **options):
    return treadle.InferenceSession(model.SerializeToString(), device, **options)


@pytest.mark.parametrize(("layer", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_one_program_serves_a_recurrent_layer_at_any_length(device, layer, gates):
    model = model_of(
        f"""g (float[t, 2, 3] x) => (float[] y, float[] h) {{
            y, h = {layer}<hidden_size = 8>(x, w, r, b)
        }}""",
        w=normal(1, 8 * gates, 3),
        r=normal(1, 8 * gates, 8) / 4,
        b=normal(1, 16 * gates),
    )
    session, reference = on(device, model), ReferenceEvaluator(model)
    for length in (5, 6, 131, 70):
        feeds = {"x": normal(length, 2, 3)}
        assert_same(session.run(None, feeds), reference.run(None, feeds))
    assert session.compilations <= 3  # A GPU may choose other kernels for a long one.
    assert any(step.form for step in session.plan().steps)


def test_only_the_branch_that_the_data_picks_runs(device):
    model = model_of(
        """g (float[4] x, int64[2] at) => (float[2] y) {
            most = ReduceMax<keepdims = 0>(at)
            fits = Less(most, four)
            y = If(fits) <
                then_branch = a () => (float[] z) { z = Gather(x, at) },
                else_branch = b () => (float[] z) { z = Cast<to = 1>(at) }>
        }""",
        four=4,
    )
    session, x = on(device, model), normal(4)
    assert_same(session.run(None, {"x": x, "at": np.array([3, 0])}), [x[[3, 0]]])
    assert_same(session.run(None, {"x": x, "at": np.array([9, 0])}), [np.float32([9, 0])])
    assert session.compilations == 1


def test_a_loop_ends_on_its_data_or_its_limit(device):
    model = model_of(
        """g (int64 limit, float[3] x) => (float[3] y) {
            y = Loop(limit, "", x) <body = b (i, go, old) => (small, new) {
                new = Add(old, x)
                most = ReduceMax<keepdims = 0>(new)
                small = Less(most, bound)
            }>
        }""",
        bound=np.float32(20),
    )
    session, x = on(device, model), np.float32([1, 2, 3])
    for limit, times in [(100, 7), (3, 4), (0, 1), (-1, 1)]:
        assert_same(session.run(None, {"limit": np.array(limit), "x": x}), [x * times])
    assert session.compilations == 1


def test_a_loop_over_a_dimension_is_not_unrolled():
    model = model_of(
        """g (float[n, 2] x) => (float[2] total, float[n, 2] sums) {
            n = Shape<end = 1>(x)
            total, sums = Loop(n, "", zeros) <body = b (i, go, old) => (go, new, new) {
                row = Gather(x, i)
                new = Add(old, row)
            }>
        }""",
        zeros=np.zeros(2, np.float32),
    )
    session = session_of(model)
    for n in (3, 4, 1_000_000):
        x = np.ones((n, 2), np.float32)
        assert_same(session.run(None, {"x": x}), [x.sum(0), x.cumsum(0)])
    assert session.compilations <= 3  # The third is parallel in time.


@pytest.mark.parametrize(
    "nodes",
    [
        """y = Loop(three, "", x) <body = b (i, go, old) => (go, new) {
            new = Concat<axis = 0>(old, x)
        }>""",
        """y, size = Loop(three, "", x, one) <body = b (i, go, old, n) => (go, new, m) {
            m = Add(n, one)
            part = Slice(x, n, m)
            new = Add(old, part)
        }>""",
        """z, size = Loop(three, "", x, one) <body = b (i, go, old, n) => (go, new, m) {
            m = Add(n, one)
            new = Neg(old)
        }>
        y = Tile(z, size)""",
    ],
    ids=["a carry that grows", "a shape inside", "a shape after"],
)
def test_a_loop_that_decides_shapes_is_unrolled(nodes):
    model = model_of(f"g (float[5] x) => (float[] y) {{ {nodes} }}", three=3, one=[1])
    model.graph.node[0].input[1] = "yes"
    model.graph.initializer.extend(model_of("g () => () {}", yes=True).graph.initializer)
    check_against_reference(model, {"x": normal(5)})


HOSTED = model_of("""g (float[n] x) => (float[] y) {
    before = Neg(x)
    rolled = local.Roll<shift = 2>(before)
    y = Add(rolled, rolled)
}""")


def roll_into(x, out, shift):
    out[...] = np.roll(x, shift)


@pytest.mark.parametrize("roll", [np.roll, treadle.HostOperator(roll_into, in_place=True)])
def test_a_host_operator_runs_between_kernels(device, roll):
    session = on(device, HOSTED, host_operators={"local.Roll": roll})
    for x in map(normal, (5, 6, 7)):
        assert_same(session.run(None, {"x": x}), [-2 * np.roll(x, 2)])
    assert session.compilations == 2
    (step,) = (step for step in session.plan().steps if step.label == "Roll")
    assert step.downloads == step.uploads == ([] if "in place" in step.form else [28])


def test_a_host_operator_may_choose_its_outputs():
    model = model_of("g (float[n] x) => (float[] a, int64 b) { a, b = local.Halve(x) }")
    halve = treadle.HostOperator(
        lambda x: (x[::2], np.int64(len(x))),
        lambda x: [(x[0], [(x[1][0] + 1) // 2]), (np.int64, [])],
    )
    session = on("cpu", model, host_operators={"local.Halve": halve})
    for x in map(normal, (5, 6, 0)):
        assert_same(session.run(None, {"x": x}), [x[::2], len(x)])


kept = []


@pytest.mark.parametrize(
    ("roll", "error", "message"),
    [
        (lambda x, shift: {}[shift], KeyError, "2"),
        (
            lambda x, shift: x[1:],
            treadle.ArgumentError,
            r"float32\[4\] for an output of float32\[5\]",
        ),
        (lambda x, shift: (x, x), treadle.ArgumentError, "2 arrays, not 1"),
        (
            treadle.HostOperator(lambda x, y, shift: kept.append(x[1:]), in_place=True),
            treadle.ArgumentError,
            "kept a view",
        ),
    ],
)
def test_the_faults_of_a_host_operator_reach_the_caller(roll, error, message):
    session = on("cpu", HOSTED, host_operators={"local.Roll": roll})
    with pytest.raises(error, match=message):
        session.run(None, {"x": normal(5)})
