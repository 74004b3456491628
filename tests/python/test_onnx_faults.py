"""Valid models of the kinds that compilers get wrong, against NumPy in f64 or exact integers."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper

import treadle
from onnx_text import assert_same, model_of
from samples import normal

INF, NAN = np.inf, np.nan
I64 = np.iinfo(np.int64)
f32 = np.float32
CASES = {}


def case(make):
    """A case gives its nodes, its constants, and for each run the feeds and the outputs by name."""
    CASES[make.__name__] = make
    return make


def wide(*shape, seed=0):
    return normal(*shape, seed=seed).astype(float)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def convolve(x, w):
    """With a border of one zero."""
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, w)


# Rewrites that hold only for some values or shapes.


@case
def a_border_of_zeros_is_not_a_pools_padding():
    x = wide(1, 2, 7, 7) - 6
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    nodes = "p = Pad(x, pads) y = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(p)"
    y = windows[:, :, ::2, ::2].max((4, 5))
    return nodes, {"pads": [0, 0, 1, 1] * 2}, [({"x": x}, {"y": y})]


@case
def a_bias_may_widen_its_product():
    x, thin, full, row, deep = wide(4, 6), wide(6, 1), wide(6, 5), wide(7), wide(2, 1, 5)
    nodes = "a = MatMul(x, thin) y = Add(a, row) b = MatMul(x, full) z = Add(deep, b)"
    constants = {"thin": thin, "full": full, "row": row, "deep": deep}
    return nodes, constants, [({"x": x}, {"y": x @ thin + row, "z": x @ full + deep})]


@case
def identities_of_real_numbers_fail_for_floats():
    x = f32([0, -0.0, 1, -2.5, INF, -INF, NAN, 3e38, 70000])
    nodes = """
        times_zero = Mul(x, zero)  minus_itself = Sub(x, x)  over_itself = Div(x, x)
        up = Add(x, big)  down = Sub(up, big)
        plus_zero = Add(x, zero)  inverse = Reciprocal(plus_zero)
        less = Less(x, zero)  not_less = Not(less)
        half = Cast<to = 10>(x)  back = Cast<to = 1>(half)
        crossed = Clip(x, big, zero)"""
    big = f32(1e20)
    outputs = {"times_zero": x * 0, "minus_itself": x - x, "over_itself": x / x}
    outputs |= {"down": x + big - big, "inverse": 1 / (x + 0), "not_less": ~(x < 0)}
    outputs |= {"back": f32(np.float16(x)), "crossed": np.where(np.isnan(x), x, 0)}
    return nodes, {"zero": f32(0), "big": big}, [({"x": x}, outputs)]


@case
def activations_saturate():
    x = np.outer([-1, 1], [0, 0.7, 11, 45, 89, 104, 1e4, 1e10]).ravel()
    nodes = 'a = Tanh(x) b = Sigmoid(x) c = Gelu<approximate = "tanh">(x) d = Softplus(x)'
    gelu = x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2
    outputs = {"a": np.tanh(x), "b": 1 / (1 + np.exp(-x)), "c": gelu, "d": np.logaddexp(0, x)}
    return nodes, {}, [({"x": x}, outputs)]


@case
def a_query_may_see_no_key():
    q, k, v = wide(2, 4, 16), wide(2, 16, 150, seed=1), wide(2, 150, 16, seed=2) + 1
    mask = np.arange(150) >= np.array([[0], [150], [141], [149]])
    nodes = """
        scores = MatMul(q, k)
        hard = Where(mask, scores, never)  p = Softmax(hard)  undefined = IsNaN(p)
        guarded = Where(undefined, zero, p)  y = MatMul(guarded, v)
        soft = Where(mask, scores, lowest)  r = Softmax(soft)  z = MatMul(r, v)"""
    lowest = np.finfo(f32).min
    y = np.nan_to_num(softmax(np.where(mask, q @ k, -INF))) @ v
    z = softmax(np.where(mask, q @ k, lowest)) @ v
    constants = {"never": f32(-INF), "zero": f32(0), "lowest": lowest}
    return nodes, constants, [({"q": q, "k": k, "v": v, "mask": mask}, {"y": y, "z": z})]


@case
def a_wild_pixel_reaches_only_its_own_windows():
    w = wide(64, 64, 3, 3, seed=1) / 64
    runs = []
    for wild in (1, NAN, -INF, 2.0**80, 2.0**20, 1):
        x = wide(1, 64, 16, 16)
        x[0, 5, 6, 9] = wild
        runs.append(({"x": x}, {"y": convolve(x, w)}))
    return "y = Conv<pads = [1, 1, 1, 1]>(x, w)", {"w": w}, runs


@case
def a_transposed_convolution_multiplies_no_gap():
    x, w = wide(1, 2, 4, 5), wide(2, 3, 3, 5, seed=1)
    x[0, 1, 2, 1] = NAN
    outputs = {"y": np.zeros((1, 3, 9, 17)), "z": np.zeros((1, 3, 11, 13))}
    for i, j in np.ndindex(3, 5):
        part = np.einsum("nchw,co->nohw", x, w[:, :, i, j])
        outputs["y"][..., i : i + 7 : 2, j : j + 13 : 3] += part
        outputs["z"][..., 2 * i : 2 * i + 7 : 2, 2 * j : 2 * j + 5] += part
    nodes = """y = ConvTranspose<strides = [2, 3]>(x, w)
        z = ConvTranspose<strides = [2, 1], dilations = [2, 2]>(x, w)"""
    return nodes, {"w": w}, [({"x": x}, outputs)]


@case
def an_average_leaves_out_what_overhangs_the_padding():
    x = wide(1, 1, 8) + 3
    nodes = """
        y = AveragePool<kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1>(x)
        z = AveragePool<kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1,
            count_include_pad = 1>(x)
        short = AveragePool<kernel_shape = [2], strides = [3], pads = [1, 1], ceil_mode = 1>(x)"""
    sums = np.array([x[0, 0, max(i, 0) : i + 3].sum() for i in range(-1, 8, 2)])[None, None]
    short = np.array([[[x[0, 0, max(i, 0) : i + 2].mean() for i in (-1, 2, 5)]]])
    outputs = {"y": sums / [2, 3, 3, 3, 1], "z": sums / [3, 3, 3, 3, 2], "short": short}
    return nodes, {}, [({"x": x}, outputs)]


@case
def backward_slices_clamp():
    x = wide(11)
    bounds = [(9, 2, -1), (-1, I64.min, -3), (I64.max, -12, -5), (3, 8, -1), (5, -1, -2)]
    nodes = "".join(f"y{i} = Slice(x, s{i}, e{i}, axis, by{i}) " for i in range(len(bounds)))
    constants = {"axis": [0]}
    for i, (start, end, step) in enumerate(bounds):
        constants |= {f"s{i}": [start], f"e{i}": [end], f"by{i}": [step]}
    return nodes, constants, [({"x": x}, {f"y{i}": x[slice(*b)] for i, b in enumerate(bounds)})]


# Buffers that are used again.


@case
def a_sum_with_its_own_mirror_image_reads_first():
    w = wide(257, 257, seed=1) / 64
    nodes = """
        a = MatMul(x, w)  mirror = Slice(a, back, beyond, axis, back)  b = Add(a, mirror)
        turned = Transpose(b)  c = Sub(b, turned)  p = Softmax(c)  y = Add(c, p)"""
    runs = []
    for x in (wide(257, 257), wide(257, 257, seed=2)):
        b = x @ w + (x @ w)[::-1]
        runs.append(({"x": x}, {"y": b - b.T + softmax(b - b.T)}))
    return nodes, {"w": w, "back": [-1], "beyond": [I64.min], "axis": [0]}, runs


@case
def an_update_spares_a_value_that_is_read_later():
    nodes = """
        a = Neg(x)  rows = Gather(a, order)  y = ScatterND(a, places, rows)  z = Add(y, a)
        again = Identity(y)  same = Identity(x)  fresh = ScatterND(table, places, rows)"""
    table = wide(3, 4, seed=1)
    runs = []
    for x in (wide(3, 4), wide(3, 4, seed=2)):
        y, fresh = -x[[1, 0, 2]], np.r_[-x[[1, 0]], table[2:]]
        runs.append(({"x": x}, {"y": y, "z": y - x, "again": y, "same": x, "fresh": fresh}))
    return nodes, {"order": [1, 0], "places": [[0], [1]], "table": table}, runs


# Cancellation.


@case
def a_variance_survives_a_large_mean():
    nodes = """a = LayerNormalization(x, gain)  b = InstanceNormalization(x, ones, zeros)
        c = GroupNormalization<num_groups = 4>(x, ones, zeros)
        d = MeanVarianceNormalization<axes = [2]>(x)"""
    constants = {"gain": np.ones(1), "ones": np.ones(4), "zeros": np.zeros(4)}
    runs = []
    for x in wide(1, 4, 500) + 1e4, wide(1, 4, 70_001) - 3e3, np.full((1, 4, 500), 1234.567):
        x = f32(x).astype(float)
        unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        runs.append(({"x": x}, dict.fromkeys("abcd", unit)))
    return nodes, constants, runs


@case
def a_batch_norm_takes_its_mean_off_first():
    x = f32(wide(2, 3, 50) + 1e4).astype(float)
    nodes = """y = BatchNormalization(x, gain, zeros, mean, gain)
        z, m, v = BatchNormalization<training_mode = 1>(x, gain, zeros, mean, gain)"""
    constants = {"gain": np.full(3, 1.25), "zeros": np.zeros(3), "mean": np.full(3, 1e4)}
    own = (x - x.mean((0, 2), keepdims=True)) / np.sqrt(x.var((0, 2), keepdims=True) + 1e-5)
    outputs = {"y": (x - 1e4) / np.sqrt(1.25 + 1e-5) * 1.25, "z": own * 1.25}
    return nodes, constants, [({"x": x}, outputs)]


# The width and sign of integers.


@case
def quotients_truncate_and_remainders_follow_the_divisor():
    a, b = np.array([17, -17, 17, -17, -8, 0, I64.min]), np.array([5, 5, -5, -5, 4, -3, -1])
    nodes = """q = Div(a, b)  r = Mod(a, b)  fixed_q = Div(c, d)  fixed_r = Mod(c, d)
        eighth = Div(a, eight)  rest = Mod(a, eight)"""
    q, r = np.array([3, -3, -3, 3, -2, 0, I64.min]), np.array([2, 3, -3, -2, 0, 0, 0])
    outputs = {"q": q, "r": r, "fixed_q": q, "fixed_r": r, "rest": a % 8}
    outputs["eighth"] = np.array([2, -2, 2, -2, -1, 0, -(2**60)])
    return nodes, {"c": a, "d": b, "eight": 8}, [({"a": a, "b": b}, outputs)]


@case
def narrow_integers_wrap_between_fused_steps():
    a, u = np.int8([127, -128, 100, -100]), np.uint8([0, 1, 200, 255])
    nodes = """twice = Add(a, a)  y = Div(twice, two)  size = Abs(a)  z = Cast<to = 6>(size)
        less = Sub(u, three)  w = Greater(less, u)"""
    outputs = {"y": np.int8([-1, 0, -28, 28]), "z": np.int32(abs(a)), "w": u < 3}
    return nodes, {"two": np.int8(2), "three": np.uint8(3)}, [({"a": a, "u": u}, outputs)]


@case
def large_integers_never_pass_through_floats():
    a = np.array([[2**53, 2**53 + 1, 5], [I64.max, I64.max, I64.max - 4], [-9, 1, 3], [9, -1, -3]])
    b, odd = np.int32([[2**31 - 1] * 3]), np.array([2**24 + 1, 2**40])
    nodes = """most = ArgMax<axis = 1, keepdims = 0>(a)  mean = ReduceMean<keepdims = 0>(a, axis)
        narrow = ReduceMean<keepdims = 0>(b, axis)  steps = Range(start, end, step)
        sign = Pow(minus_one, odd)"""
    constants = {"axis": [1], "start": 2**62, "end": -(2**62) - 5, "step": -(2**62)}
    constants["minus_one"] = f32(-1)
    outputs = {"most": np.array([1, 0, 2, 0]), "narrow": b[:, 0], "sign": f32([-1, 1])}
    outputs["mean"] = np.array([(2**54 + 6) // 3, I64.max - 2, -1, 1])
    outputs["steps"] = np.array([2**62, 0, -(2**62)])
    return nodes, constants, [({"a": a, "b": b, "odd": odd}, outputs)]


@case
def more_rows_than_one_axis_of_a_grid():
    x, m, column, row = wide(66_001, 1, 3), wide(66_001, 3, 2), wide(4101, 1), wide(4099)
    nodes = "a = Softmax(x)  b = MatMul(x, m)  c = Add(column, row)"
    outputs = {"a": softmax(x), "b": x @ m, "c": f32(column) + f32(row)}
    return nodes, {}, [({"x": x, "m": m, "column": column, "row": row}, outputs)]


# Empty tensors.


@case
def an_empty_axis_reduces_to_the_identity():
    nodes = """a = ReduceSum(x, axis)  b = ReduceProd(x, axis)  c = ReduceMax(x, axis)
        d = ReduceMin(x, axis)  turned = Transpose(x)  e = MatMul(turned, x)"""
    runs = []
    for shape in [(4, 3), (0, 3), (2, 0), (0, 0), (1, 3)]:
        x = wide(*shape)
        found = [x.sum(0), x.prod(0), x.max(0, initial=-INF), x.min(0, initial=INF)]
        outputs = {name: row[None] for name, row in zip("abcd", found, strict=True)}
        runs.append(({"x": x}, outputs | {"e": x.T @ x}))
    return nodes, {"axis": [0]}, runs


@case
def empty_parts_pass_through():
    x, none = wide(5), np.zeros(0)
    nodes = """a, b, c, d = Split<num_outputs = 4>(x)  hard = Hardmax(d)
        joined = Concat<axis = 0>(d, c, d)  padded = Pad(d, pads, seven)  top, at = TopK(x, k)"""
    outputs = {"c": x[4:], "hard": none, "joined": x[4:], "padded": np.full(3, 7.0), "top": none}
    return nodes, {"pads": [1, 2], "seven": f32(7), "k": [0]}, [({"x": x}, outputs)]


@case
def a_sequence_of_no_steps_ends_in_zeros():
    x, h, w = wide(1, 2, 3), wide(1, 2, 3, seed=1), wide(1, 3, 3, seed=2)
    nodes = 'all, last = RNN<hidden_size = 3>(x, w, w, "", lengths, h)'
    last = np.tanh((x + h) @ w[0].T) * [[0], [1]]
    return nodes, {"w": w}, [({"x": x, "h": h, "lengths": np.int32([0, 1])}, {"last": last})]


# Loops.


@case
def a_loop_may_take_no_trip():
    nodes = """first = Tanh(x)
        last, rows = Loop(limit, go, first) <body = b (i, on, old) => (on, new, row) {
            new = Add(old, old)  row = Neg(old)
        }>
        y = Sub(last, first)"""
    runs = []
    for limit, go, trips in [
        (2, True, 2),
        (0, True, 0),
        (4, False, 0),
        (-1, True, 0),
        (40, True, 40),
    ]:
        x = wide(3, seed=trips)
        outputs = {
            "y": np.tanh(x) * (2**trips - 1),
            "rows": -np.outer(2.0 ** np.arange(trips), np.tanh(x)),
        }
        runs.append(({"x": x, "limit": np.array(limit), "go": np.array(go)}, outputs))
    return nodes, {}, runs


@case
def a_trip_that_is_not_taken_cannot_fail():
    nodes = """n = Shape<end = 1>(x)
        y, rows = Loop(n, "", zero) <body = b (i, go, old) => (more, new, float[2] row) {
            row = Gather(x, i)  total = ReduceSum<keepdims = 0>(row)  new = Add(old, total)
            more = Less(new, nine)
        }>"""
    runs = [
        ({"x": np.ones((n, 2))}, {"y": 2.0 * trips, "rows": np.ones((trips, 2))})
        for n, trips in [(0, 0), (3, 3), (50, 5), (0, 0)]
    ]
    return nodes, {"zero": f32(0), "nine": f32(9)}, runs


@case
def carries_change_places_at_once():
    nodes = """y, z, olds = Loop(limit, "", a, b) <body = g (i, go, p, q) => (go, q, turned, p) {
        turned = Slice(p, back, beyond, axis, back)
    }>"""
    runs = []
    for limit in (1, 3, 70):
        p, q, olds = wide(300), wide(300, seed=1), []
        feeds = {"a": p, "b": q, "limit": np.array(limit)}
        for _ in range(limit):
            p, q, olds = q, p[::-1], [*olds, p]
        runs.append((feeds, {"y": p, "z": q, "olds": np.array(olds)}))
    return nodes, {"back": [-1], "beyond": [I64.min], "axis": [0]}, runs


@case
def each_sequence_of_a_scan_has_its_own_axis_and_direction():
    nodes = """last, after, before = Scan(first, items, gates) <num_scan_inputs = 2,
        scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
        scan_output_axes = [0, -1], scan_output_directions = [0, 1],
        body = b (old, item, gate) => (new, new, old) {
            kept = Mul(old, gate)  new = Add(kept, item)
        }>"""
    runs = []
    for steps in (5, 1, 3):
        feeds = {"first": wide(3), "items": wide(3, steps, seed=1), "gates": wide(steps, 3, seed=2)}
        states = [feeds["first"]]
        for item, gate in zip(feeds["items"].T[::-1], feeds["gates"], strict=True):
            states.append(states[-1] * gate + item)
        before = np.array(states[-2::-1]).T
        runs.append((feeds, {"last": states[-1], "after": np.array(states[1:]), "before": before}))
    return nodes, {}, runs


def rounded(values):
    arrays = {name: np.asarray(value) for name, value in values.items()}
    return {
        name: np.array(a, f32 if a.dtype == float else None, order="C")
        for name, a in arrays.items()
    }


@pytest.mark.parametrize("name", CASES)
def test_case(device, name):
    with np.errstate(all="ignore"):
        nodes, constants, runs = CASES[name]()
    runs = [(rounded(feeds), rounded(outputs)) for feeds, outputs in runs]
    model = model_of(f"g () => () {{ {nodes} }}", **rounded(constants))
    for ports, values in zip((model.graph.input, model.graph.output), runs[0], strict=True):
        for port, value in values.items():
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            ports.append(helper.make_tensor_value_info(port, kind, [None] * value.ndim))
    session = treadle.InferenceSession(model.SerializeToString(), device)

    # No run may change what another was given or gave, so nothing is compared until the end.
    copies = [{port: value.copy() for port, value in feeds.items()} for feeds, _ in runs]
    results = [session.run(None, feeds) for feeds in copies]
    for (feeds, outputs), copy, result in zip(runs, copies, results, strict=True):
        assert_same(result, outputs.values())
        assert_same(copy.values(), feeds.values(), rtol=0, atol=0)
