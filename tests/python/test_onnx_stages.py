"""Models whose shapes depend on their data, against onnxruntime."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle
from onnx_text import assert_same, model_of, oracle, session_of
from samples import normal

LAST = np.iinfo(np.int64).max
CONSTANTS = {
    "zero": [0],
    "one": [1],
    "minus_one": [-1],
    "i0": 0,
    "i1": 1,
    "many": 1000,
    "f0": np.float32(0),
    "f1": np.float32(1),
    "nine": np.float32(9),
    "yes": True,
    "w": normal(8, 8, seed=1) / 2,
    "table": normal(40, 8, seed=2),
}
# These give `mask`, which picks the rows of `x` that start with a positive number, and its `count`.
SELECT = """
    first = Gather<axis = 1>(x, i0)
    mask = Greater(first, f0)
    ones = Cast<to = 7>(mask)
    count = ReduceSum(ones)
"""
ROWS = """
    <domain: "local", opset_import: ["": 21]>
    Rows<leak>(a, keep, weight) => (b) {
        kept = Compress<axis = 0>(a, keep)
        mixed = MatMul(kept, weight)
        b = LeakyRelu<alpha: float = @leak>(mixed)
    }"""

# Each computes `y` from `x`, of shape [n, 8].
MODELS = {
    "NonZero": """
        large = Greater(x, f1)
        places = NonZero(large)
        pairs = Transpose(places)
        y = GatherND(x, pairs)""",
    "a masked assignment": """
        places = NonZero(mask)
        rows = Transpose(places)
        old = GatherND(x, rows)
        turned = Transpose(w)
        new = MatMul(old, turned)
        y = ScatterND(x, rows, new)""",
    "Compress in a function": "y = local.Rows<leak = 0.25>(x, mask, w)",
    "Unique": """
        rounded = Round(x)
        values, firsts, inverse, counts = Unique<sorted = 0>(rounded)
        all = Concat<axis = 0>(firsts, inverse, counts)
        real = Cast<to = 1>(all)
        y = Concat<axis = 0>(values, real)""",
    "durations": """
        sizes = Abs(first)
        durations = Ceil(sizes)
        ends = CumSum(durations, i0)
        total = ReduceSum<keepdims = 0>(durations)
        frames = Range(f0, total, f1)
        column = Unsqueeze(frames, one)
        before = Less(column, ends)
        path = Cast<to = 1>(before)
        y = MatMul(path, x)""",
    "TopK": "y, places = TopK<axis = 0>(x, count)",
    "Slice, Expand and Reshape": """
        head = Slice(x, zero, count)
        n = Shape<end = 1>(x)
        sizes = Concat<axis = 0>(n, count, one)
        copies = Expand(head, sizes)
        filled = ConstantOfShape(sizes)
        sums = Add(copies, filled)
        y = Reshape(sums, minus_one)""",
    "branches of two ranks": """
        total = ReduceSum<keepdims = 0>(x)
        positive = Greater(total, f0)
        y = If(positive) <
            then_branch = a () => (float[] z) { z = Compress<axis = 0>(x, mask) },
            else_branch = b () => (float[] z) { z = Identity(nine) }>""",
    "greedy decoding": """
        start = ArgMax<axis = 0>(w)
        tokens = Slice(start, zero, one)
        prompt = ReduceSum(x, zero)
        all, rows = Loop(many, yes, tokens) <body = b (int64 i, bool go, int64[?, 8] old)
                => (bool more, int64[?, 8] new, float[1, 8] state) {
            embedded = Gather(table, old)
            context = ReduceMean<keepdims = 0>(embedded, one)
            pooled = ReduceSum(context, zero)
            state = Add(pooled, prompt)
            logits = MatMul(state, w)
            best = ArgMax<axis = 1>(logits)
            next = Add(best, start)
            new = Concat<axis = 0>(old, next)
            size = Abs(state)
            energy = ReduceMean<keepdims = 0>(size)
            more = Less(energy, nine)
        }>
        real = Cast<to = 1>(all)
        states = Squeeze(rows, one)
        y = Concat<axis = 0>(real, states)""",
    "a loop in a loop": """
        n = Shape<end = 1>(x)
        y = Loop(n, yes, zero_floats) <body = b (int64 i, bool go, float[?] old)
                => (bool on, float[?] new) {
            on = Identity(go)
            row = Gather(x, i)
            large = Greater(row, f0)
            kept = Compress(row, large)
            start = ReduceSum<keepdims = 0>(kept)
            small = Less(start, f1)
            last, sums = Loop("", small, start) <body = c (int64 j, bool again, float v)
                    => (bool further, float u, float shown) {
                u = Add(v, f1)
                further = Less(u, nine)
                shown = Identity(v)
            }>
            new = Concat<axis = 0>(old, kept, sums)
        }>""",
    "a list that grows": """
        list = SequenceConstruct(zero_floats)
        trips = Squeeze(count)
        full = Loop(trips, yes, list) <body = b (int64 i, bool go, seq(float[?]) old)
                => (bool on, seq(float[?]) new) {
            on = Identity(go)
            row = Gather(x, i)
            large = Greater(row, f0)
            kept = Compress(row, large)
            previous = SequenceAt(old, i)
            total = ReduceSum(previous)
            item = Add(kept, total)
            new = SequenceInsert(old, item)
        }>
        y = ConcatFromSequence<axis = 0>(full)""",
    "Compress in a Scan": """
        padded = Concat<axis = 0>(x, w)
        last, y = Scan(f0, padded) <num_scan_inputs = 1, scan_input_axes = [1],
                scan_input_directions = [1], body = b (float old, float[?] column)
                => (float new, float mean) {
            large = Greater(column, old)
            kept = Compress(column, large)
            mean = ReduceSum<keepdims = 0>(kept)
            new = Tanh(mean)
        }>""",
    "many parts that may be empty": "".join(
        f"""column{i} = Slice(x, at{i}, at{i + 1}, one)
            flat{i} = Squeeze(column{i}, one)
            large{i} = Greater(flat{i}, f1)
            part{i} = Compress<axis = 0>(x, large{i}) """
        for i in range(8)
    )
    + f"y = Concat<axis = 0>(w, {', '.join(f'part{i}' for i in [*range(8), 0, 1])})",
}


def staged(name):
    return model_of(
        f"g (float[n, 8] x) => (float[] y) {{ {SELECT} {MODELS[name]} }} {ROWS}",
        zero_floats=np.zeros(0, np.float32),
        **{f"at{i}": [i] for i in range(9)},
        **CONSTANTS,
    )


def compare(session, reference, feeds):
    assert_same(session.run(None, feeds), reference.run(None, feeds), atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_new_sizes_soon_compile_nothing(device, name):
    model = staged(name).SerializeToString()
    session, reference = treadle.InferenceSession(model, device), oracle(model)
    for seed, n in enumerate([9, 12, 5, 2, 20, 7, 3, 4, 6, 11]):
        compare(session, reference, {"x": normal(n, 8, seed=seed)})
    compare(session, reference, {"x": -np.ones((3, 8), np.float32)})
    compiled = session.compilations
    for n in range(21, 33):
        compare(session, reference, {"x": normal(n, 8, seed=n)})
    assert session.compilations <= compiled + 2  # A GPU may choose other kernels for a long axis.


def test_a_count_is_a_symbol_from_the_first_run(device):
    text = "g (float[100] x) => (int64[1, ?] y) { r = Relu(x) y = NonZero(r) }"
    session = treadle.InferenceSession(model_of(text).SerializeToString(), device)
    for count in (5, 6, 100, 1, 37):
        x = np.random.default_rng(count).permutation(np.arange(100) < count).astype(np.float32)
        assert_same(session.run(None, {"x": x}), [np.array(np.nonzero(x))])
    assert session.compilations == 2


@pytest.mark.parametrize("axis", ["", "axis = 0,", "axis = -1,"])
@pytest.mark.parametrize("ordered", [0, 1])
def test_unique_gives_all_four_results(device, axis, ordered):
    model = model_of(f"""g (int64[?, ?] x) => (int64[] y, int64[] a, int64[] b, int64[] c) {{
        y, a, b, c = Unique<{axis} sorted = {ordered}>(x)
    }}""").SerializeToString()
    session, reference = treadle.InferenceSession(model, device), oracle(model)
    for shape in [(30, 3), (2, 40), (1, 1)]:
        compare(session, reference, {"x": np.random.default_rng(0).integers(-1, 2, shape)})


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_keeps_the_boxes_that_onnxruntime_keeps(device, centred):
    model = model_of(f"""g (float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most,
            float[1] overlap, float[1] least) => (int64[?, 3] y) {{
        y = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, most, overlap, least)
    }}""").SerializeToString()
    session, reference = treadle.InferenceSession(model, device), oracle(model)
    random = np.random.default_rng(1)
    for n, most, overlap, least in [
        (60, LAST, 0.3, 0.5),
        (200, 5, 0.1, 0.2),
        (1000, 9, 0.4, 0.97),
        (33, LAST, 0.9, -1),
        (9, 3, 0, 2),
        (9, 0, 0.5, 0),
        (0, 3, 0.5, 0),
    ]:
        feeds = {
            "boxes": random.random((2, n, 4), np.float32),
            "scores": random.random((2, 3, n), np.float32).round(1) + min(least, 0) / 2,  # Ties.
            "most": np.array([most]),
            "overlap": np.float32([overlap]),
            "least": np.float32([least]),
        }
        compare(session, reference, feeds)


def test_outputs_are_the_callers_own():
    session = session_of(
        model_of("""g (float[n] x) => (float[n] same, int64[1, ?] a, int64[1, ?] b) {
            a = NonZero(x)
            b = Identity(a)
            same = Identity(x)
        }""")
    )
    x = normal(5)
    same, a, b = session.run(None, {"x": x})
    assert_same([same, a, b], [x, [range(5)], [range(5)]])
    assert not np.shares_memory(same, x)
    assert not np.shares_memory(a, b)


def test_threads_share_stages_and_weights_can_be_replaced():
    model = staged("a masked assignment")
    session = session_of(model)

    def check(n, w=CONSTANTS["w"]):
        x = normal(n, 8, seed=n)
        assert_same(session.run(None, {"x": x}), [np.where(x[:, :1] > 0, x @ w.T, x)])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(200)))
    session.set_weight("w", normal(8, 8, seed=5))
    check(9, normal(8, 8, seed=5))


def test_a_fault_in_a_later_stage_names_its_node():
    session = session_of(
        model_of(
            "g (float[n] x) => (float[] y) { a = Compress(x, m) y = Add(a, x) }", m=[True] * 70
        )
    )
    with pytest.raises(treadle.ArgumentError, match=r'Add node that makes "y".*70.*80'):
        session.run(None, {"x": normal(80)})
    assert_same(session.run(None, {"x": normal(70)}), [2 * normal(70)])


def test_plans_show_the_stages(tmp_path):
    model = staged("durations")
    session = session_of(model)

    def outline(plan):
        return [step.label for step in plan.steps if step.depth == 0]

    assert outline(session.plan({"n": 5})) == ["stage 1", "later stages"]
    session.run(None, {"x": normal(5, 8)})
    assert outline(session.plan()) == ["stage 1", "stage 2"]
    assert any('"total"' in step.reason for step in session.plan().steps)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert "stage 2" in subprocess.check_output(
        ["treadle", "inspect", tmp_path / "model.onnx"], text=True
    )
