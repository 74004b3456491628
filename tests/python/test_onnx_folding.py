"""Shape arithmetic, branches, loops, sequences and functions that vanish at import."""

import numpy as np
import pytest

import treadle
from onnx_text import assert_same, check_against_reference, model_of, session_of
from samples import normal

LAST = np.iinfo(np.int64).max

# Each reads `x`, of shape [n, m, 12], and must not tie a program to any one n or m.
SHAPE_ARITHMETIC = {
    "heads": """
        s = Shape<end = 2>(x)
        heads = Constant<value_ints = [-1, 4]>()
        target = Concat<axis = 0>(s, heads)
        split = Reshape(x, target)
        y = Transpose<perm = [0, 2, 1, 3]>(split)""",
    "expand as PyTorch writes it": """
        s = Shape<end = 2>(x)
        target = Concat<axis = 0>(s, minus_one)
        same = Equal(target, minus_one)
        sizes = Where(same, one, target)
        y = Expand(twelve_floats, sizes)""",
    "positions": """
        s = Shape(x)
        m = Gather(s, scalar_one)
        positions = Range(scalar_zero, m, scalar_one)
        y = Gather(table, positions)""",
    "float positions": """
        s = Shape(x)
        m = Gather(s, scalar_one)
        limit = Cast<to = 1>(m)
        start = Constant<value_float = 0.0>()
        step = Constant<value_float = 1.0>()
        y = Range(start, limit, step)""",
    "table cut to length": """
        m = Shape<start = 1, end = 2>(x)
        rows = Slice(table, zero, m)
        y = Add(x, rows)""",
    "slice to the end": "y = Slice(x, zero, last, one, two)",
    "pad to a multiple": """
        m = Shape<start = 1, end = 2>(x)
        up = Add(m, one)
        halves = Div(up, two)
        even = Mul(halves, two)
        extra = Sub(even, m)
        pads = Concat<axis = 0>(zero, extra)
        y = Pad(x, pads, "", one)""",
    "remainder": """
        m = Shape<start = 1, end = 2>(x)
        rest = Mod(m, two)
        pads = Concat<axis = 0>(zero, rest)
        y = Pad(x, pads, "", one)""",
    "scale from a size": """
        m = Shape<start = 1, end = 2>(x)
        real = Cast<to = 1>(m)
        root = Sqrt(real)
        y = Div(x, root)""",
    "product of sizes": """
        s = Shape<end = 2>(x)
        rows = ReduceProd(s)
        target = Concat<axis = 0>(rows, minus_one)
        y = Reshape(x, target)""",
    "upsampling": """
        scales = Constant<value_floats = [1.0, 2.0, 1.5]>()
        y = Resize<mode = "linear">(x, "", scales)""",
}
CONSTANTS = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "minus_one": [-1],
    "last": [LAST],
    "scalar_zero": 0,
    "scalar_one": 1,
    "twelve_floats": normal(12),
    "table": normal(16, 12),
}


def of_x(nodes):
    return model_of(f"g (float[n, m, 12] x) => (float[] y) {{ {nodes} }}", **CONSTANTS)


@pytest.mark.parametrize("name", SHAPE_ARITHMETIC)
def test_one_symbolic_program_serves_every_size(name):
    sizes = [(2, 5), (1, 1), (3, 8), (1, 16), (4, 1), (2, 7)]
    runs = [{"x": normal(n, m, 12)} for n, m in sizes]
    assert check_against_reference(of_x(SHAPE_ARITHMETIC[name]), *runs).compilations == 2


def test_a_size_past_a_guard_is_an_error_that_names_the_node():
    model = of_x(SHAPE_ARITHMETIC["table cut to length"])
    session = check_against_reference(model, *({"x": normal(1, m, 12)} for m in (3, 4)))
    with pytest.raises(treadle.ArgumentError, match=r'Add node that makes "y".*17.*16'):
        session.run(None, {"x": normal(1, 17, 12)})


def test_slices_clamp_at_every_size():
    bounds = [(1, -1, 1), (-3, LAST, 1), (2, 5, 2), (-1, -LAST, -1), (4, 0, -3), (-2, -5, -1)]
    for start, end, step in bounds:
        text = "g (float[n] x) => (float[m] y) { y = Slice(x, start, end, axis, step) }"
        session = session_of(model_of(text, start=[start], end=[end], axis=[0], step=[step]))
        for x in map(normal, [7, 6, 2, 0, 3, 9]):
            assert_same(session.run(None, {"x": x}), [x[start:end:step]])


def test_a_branch_that_shapes_decide_may_change_the_rank():
    model = of_x("""
        n = Shape<end = 1>(x)
        single = Equal(n, one)
        y = If(single) <
            then_branch = a () => (float[] z) { z = Squeeze(x, zero) },
            else_branch = b () => (float[] z) { z = Neg(x) }>""")
    check_against_reference(model, *({"x": normal(n, 2, 12)} for n in (2, 1, 3, 1)))


def test_a_loop_fills_a_sequence():
    session = session_of(
        of_x("""
        s = Shape(x)
        n = Gather(s, scalar_zero)
        rows = SplitToSequence<keepdims = 0>(x)
        none = SequenceEmpty()
        done = Loop(n, "", none) <body = b (int64 i, bool go, so_far) => (bool on, more) {
            on = Identity(go)
            row = SequenceAt(rows, i)
            weight = CastLike(i, row)
            scaled = Mul(row, weight)
            more = SequenceInsert(so_far, scaled, scalar_zero)
        }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(done)""")
    )
    for n in (3, 1, 4):
        x = normal(n, 2, 12)
        expected = x * np.arange(n, dtype=np.float32)[:, None, None]
        assert_same(session.run(None, {"x": x}), [expected[::-1]])


def test_inputs_may_decide_the_trip_count():
    session = session_of(
        model_of("""g (int64 trips, bool go, float[3] x) => (float[3] y, float[n, 3] rows) {
            y, rows = Loop(trips, go, x) <body = b (i, on, old) => (on, new, old) {
                new = Add(old, old)
            }>
        }""")
    )
    x = normal(3)
    for trips, go, made in [(2, True, 2), (0, True, 0), (4, False, 0), (3, True, 3)]:
        rows = np.outer(2 ** np.arange(made), x).astype(np.float32)
        feeds = {"trips": np.array(trips), "go": np.array(go), "x": x}
        assert_same(session.run(None, feeds), [x * 2**made, rows])


def test_scan_follows_axes_and_directions():
    session = session_of(
        model_of("""g (float[3] zero, float[3, n] x) => (float[3] total, float[3, n] sums) {
            total, sums = Scan(zero, x) <
                num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
                scan_output_axes = [1], scan_output_directions = [1],
                body = b (old, item) => (new, new) { new = Add(old, item) }>
        }""")
    )
    for x in (normal(3, 4), normal(3, 0), normal(3, 1)):
        actual = session.run(None, {"zero": np.zeros(3, np.float32), "x": x})
        assert_same(actual, [x.sum(1), x[:, ::-1].cumsum(1)[:, ::-1]])


def test_functions_hand_on_attributes_and_defaults():
    model = model_of("""
        g (float[4] x) => (float[4] given, float[4] default) {
            given = local.Outer<slope = 0.25>(x)
            default = local.Outer(x)
        }
        <domain: "local", opset_import: ["local": 1]>
        Outer<slope>(a) => (b) { b = local.Inner<leak: float = @slope>(a) }
        <domain: "local", opset_import: ["": 21]>
        Inner<leak: float = 0.5>(a) => (b) { b = LeakyRelu<alpha: float = @leak>(a) }""")
    x = np.array([-2, -1, 0, 1], np.float32)
    expected = [np.maximum(x, x * 0.25), np.maximum(x, x * 0.5)]
    assert_same(session_of(model).run(None, {"x": x}), expected)


@pytest.mark.parametrize("operator", ["Div", "Mod", "Pow", "Min", "BitwiseXor", "Less"])
def test_folded_integers_agree_with_computed_ones(operator):
    a, b = np.array([13, -13, 13, -13, 0, -1, 2]), np.array([5, 5, -5, -5, 3, -3, 40])
    kind = "bool" if operator == "Less" else "int64"
    text = f"""g (int64[7] a, int64[7] b) => ({kind}[7] fed, {kind}[7] folded) {{
        fed = {operator}(a, b)
        folded = {operator}(fixed_a, fixed_b)
    }}"""
    fed, folded = session_of(model_of(text, fixed_a=a, fixed_b=b)).run(None, {"a": a, "b": b})
    rule = {
        "Div": lambda a, b: int(a / b),
        "Mod": lambda a, b: a % b,
        "Pow": lambda a, b: int(a**b),
        "Min": min,
        "BitwiseXor": lambda a, b: a ^ b,
        "Less": lambda a, b: a < b,
    }[operator]
    assert fed.tolist() == folded.tolist() == list(map(rule, a.tolist(), b.tolist()))


@pytest.mark.parametrize("rank", [3, 8])
def test_merged_projections_take_a_bias_that_is_itself_a_product(rank):
    model = model_of(
        """g (float[1, 8] x) => (float[1, 2, 4] y, float[1, 2, 4] z) {
            heads = Constant<value_ints = [1, 2, 4]>()
            bias = MatMul(u, v)
            xa = MatMul(x, a)
            xb = MatMul(x, b)
            bias_first = Add(bias, xa)
            bias_last = Add(xb, bias)
            y = Reshape(bias_first, heads)
            z = Reshape(bias_last, heads)
        }""",
        a=normal(8, 8, seed=1),
        b=normal(8, 8, seed=2),
        u=normal(1, rank, seed=3),
        v=normal(rank, 8, seed=4),
    )
    check_against_reference(model, {"x": normal(1, 8)})


@pytest.mark.parametrize("exponent", [0.5, -0.5, 2.0, -1.0, 0.0])
def test_a_constant_exponent_keeps_the_corners_of_pow(exponent):
    x = np.array([-np.inf, -2, -0.0, 0, 4, np.inf, np.nan], np.float32)
    model = model_of("g (float[7] x) => (float[7] y) { y = Pow(x, p) }", p=np.float32(exponent))
    with np.errstate(all="ignore"):
        expected = np.float_power(x, np.full(7, exponent)).astype(np.float32)
    assert_same(session_of(model).run(None, {"x": x}), [expected])
