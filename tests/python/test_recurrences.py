"""Scans in their fast forms, against JAX's stepping and SciPy's filters."""

import jax
import numpy as np
import pytest
import scipy.signal

import treadle
from sampling import DEVICES, EVERYTHING, require, sample

PRIME = 20_011


@pytest.fixture(params=DEVICES)
def device(request):
    return require(request.param)


def compiled(function, device):
    return treadle.jit(function, device=device, symbolic=False)


def random_recurrence(seed):
    """A program that takes `treadle` or `jax` and then the arguments, and those."""
    random = np.random.default_rng(seed)
    length = int(random.choice([0, 1, 2, 97, 1024, PRIME, PRIME]))
    few = [(), (), (1,), (2,), (5,), (2, 3), (19,)]
    lanes = (few + [(64,), (3, 40), (301,)] * (length < PRIME))[
        random.integers(7 + 3 * (length < PRIME))
    ]
    count = int(random.integers(1, 5))
    time_axis = int(random.integers(len(lanes) + 1))
    reverse, stacked = random.random(2) < 0.5
    kinds = ["constant", "lane", "step", "reset", "divide", "square", "tanh"]
    odds = np.array([3, 2, 2, 1, 1, 0.5, 0.3])
    terms = [
        (
            row,
            column,
            str(random.choice(kinds, p=odds / odds.sum())),
            random.uniform(-0.9, 0.9) / count,
        )
        for row in range(count)
        for column in range(count)
        if random.random() < 0.6
    ]

    def program(m, first, gain, x, gate):
        xp = m.numpy

        def term(kind, weight, state, gate):
            return {
                "constant": lambda: weight * state,
                "lane": lambda: state * xp.tanh(gain) * weight,
                "step": lambda: xp.cos(gate) * weight * state,
                "reset": lambda: xp.where(gate > 1, gain, weight * state),
                "divide": lambda: weight * state / (1 + gate * gate),
                "square": lambda: weight / (1 + state * state),
                "tanh": lambda: weight * xp.tanh(state),
            }[kind]()

        def step(carry, inputs):
            state, total = carry
            old = [state[..., i] for i in range(count)] if stacked else state
            new = [inputs[0] * (row + 1) for row in range(count)]
            for row, column, kind, weight in terms:
                new[row] = new[row] + term(kind, weight, old[column], inputs[1])
            return (xp.stack(new, -1) if stacked else new, total + (new[0] ** 2).sum()), new[
                -1
            ] - old[0]

        start = first if stacked else [first[..., i] for i in range(count)]
        inputs = xp.moveaxis(x, time_axis, 0), gate
        carry, y = m.lax.scan(step, (start, xp.zeros((), x.dtype)), inputs, reverse=bool(reverse))
        return carry, xp.moveaxis(y, 0, time_axis) * 2

    shapes = (*lanes, count), lanes, (*lanes[:time_axis], length, *lanes[time_axis:]), (length,)
    return program, [random.standard_normal(shape, np.float32) for shape in shapes]


def assert_trees_close(actual, expected, tolerance):
    for got, wanted in zip(treadle.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        wanted = np.asarray(wanted)
        scale = np.abs(wanted).max(initial=1)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale)


@pytest.mark.parametrize("seed", range(200 if EVERYTHING else 16))
def test_random_recurrences_and_their_gradients(device, seed):
    sample(device, 16)
    program, arguments = random_recurrence(seed)

    def both(m, *given):
        def loss(*given):
            results = program(m, *given)
            return m.numpy.sin(results[1]).sum() + results[0][1] / 100, results

        return m.grad(loss, (0, 1, 2), has_aux=True)(*given) if seed % 2 else program(m, *given)

    with jax.enable_x64(True):
        expected = jax.jit(lambda *given: both(jax, *given))(*(np.float64(x) for x in arguments))
    actual = compiled(lambda *given: both(treadle, *given), device)(*arguments)
    assert_trees_close(actual, expected, 2e-4)


def first_order(a, x, start=0):
    def step(h, inputs):
        h = inputs[0] * h + inputs[1]
        return h, h

    return treadle.lax.scan(step, treadle.numpy.zeros_like(x[0]) + start, (a, x))[1]


@pytest.mark.parametrize("lanes", [1024, 48, 1000, 37])
def test_results_too_large_for_the_caches(lanes):
    a, x = np.random.default_rng(0).integers(-3, 4, (2, 3_000_017 // lanes, lanes), np.int32)
    h = np.asarray(compiled(first_order, "cpu")(a, x))
    np.testing.assert_array_equal(h, a * np.concatenate([0 * x[:1], h[:-1]]) + x)
    np.testing.assert_array_equal(compiled(lambda a, x: a * x[0] + x, "cpu")(a, x), a * x[0] + x)


@pytest.mark.parametrize("reverse", [False, True])
def test_ten_million_steps_of_integers_are_exact(device, reverse):
    x = np.random.default_rng(0).integers(0, 1 << 32, 10**7, np.uint32)

    def sums(x):
        def step(state, sample):
            return (state[0] + sample, state[1] - 3 * state[0]), state[1]

        return treadle.lax.scan(step, (np.uint32(0), np.uint32(0)), x, reverse=reverse)[1]

    order = slice(None, None, -1 if reverse else 1)
    expected = np.zeros_like(x)
    expected[2:] = -(3 * x[order].cumsum(dtype=np.uint32).cumsum(dtype=np.uint32))[:-2]
    np.testing.assert_array_equal(compiled(sums, device)(x), expected[order])


def resonator(radius, angle):
    return [[1 - radius, 0, 0, 1, -2 * radius * np.cos(angle), radius**2]]


FILTERS = {
    "resonator": resonator(0.9999, 0.3),
    "low resonator": resonator(0.9999, 0.002),
    "double pole": resonator(0.999, 0),
    "order 16": scipy.signal.butter(16, 0.02, output="sos"),
    "order 24": scipy.signal.ellip(12, 1, 80, [0.1, 0.12], "bandpass", output="sos"),
    "high pass": scipy.signal.butter(4, 0.001, "highpass", output="sos"),
}


@pytest.mark.parametrize("name", FILTERS)
def test_the_parallel_form_is_about_as_accurate_as_stepping(device, name):
    sample(device, 6)
    sections = np.float32(FILTERS[name])
    noise = np.random.default_rng(1).standard_normal(200_003, np.float32)
    run = compiled(treadle.signal.sosfilt, device)
    assert "parallel in time" in run.inspect(sections, noise)
    for x in (noise, noise / 100 + 1, np.float32(np.sin(0.3 * np.arange(len(noise))))):
        exact = scipy.signal.sosfilt(np.float64(sections), np.float64(x))
        stepped = scipy.signal.sosfilt(sections, x)
        assert stepped.dtype == np.float32
        assert (
            np.abs(np.asarray(run(sections, x)) - exact).max() <= 4 * np.abs(stepped - exact).max()
        )


def test_f64_is_as_accurate_as_stepping():
    sections = np.array(resonator(0.9999, 0.01))
    x = np.random.default_rng(2).standard_normal(200_003)
    exact = scipy.signal.sosfilt(np.longdouble(sections), np.longdouble(x))
    stepped = scipy.signal.sosfilt(sections, x)
    ours = np.asarray(treadle.signal.sosfilt(sections, x))
    assert np.abs(ours - exact).max() <= 4 * np.abs(stepped - exact).max()


def test_hard_values_give_what_stepping_gives(device):
    sample(device, 1)
    run = compiled(first_order, device)
    ones = np.ones((PRIME, 2), np.float32)
    assert "parallel in time" in run.inspect(ones, ones, 0.0)
    np.testing.assert_array_equal(run(1e6 * ones, 0 * ones, 0.0), 0 * ones)
    np.testing.assert_array_equal(run(2 * ones, -ones, 1.0), ones)

    clean = np.asarray(run(ones / 2, ones, 0.0))
    for bad in (np.nan, np.inf):
        x = ones.copy()
        x[12_345, 1] = bad
        y = np.asarray(run(ones / 2, x, 0.0))
        np.testing.assert_array_equal(y[:12_345], clean[:12_345])
        np.testing.assert_array_equal(y[:, 0], clean[:, 0])
        np.testing.assert_array_equal(y[12_345:, 1], bad)


def test_nan_does_not_pass_a_reset(device):
    sample(device, 2)

    def totals(x, reset):
        def step(total, inputs):
            total = treadle.numpy.where(inputs[1], 0, total) + inputs[0]
            return total, total

        return treadle.lax.scan(step, 0.0, (x, reset))[1]

    steps = np.arange(PRIME)
    x = np.where(steps == 5_500, np.nan, 1).astype(np.float32)
    expected = np.where((steps >= 5_500) & (steps < 10_000), np.nan, steps % 5_000 + 1)
    np.testing.assert_array_equal(compiled(totals, device)(x, steps % 5_000 == 0), expected)


def test_a_product_of_two_inputs_inside_a_dot_reaches_the_next_chunk():
    def program(m, gain, x, offset):
        def step(h, inputs):
            row, column = m.numpy.stack([1.0, inputs[0]]), m.numpy.stack([h, inputs[1]]) / 2
            return row @ column * 0.5 + inputs[2], h

        return m.lax.scan(step, 0.0, (gain, x, offset))

    arguments = np.random.default_rng(6).standard_normal((3, PRIME), np.float32)
    actual = treadle.jit(lambda *given: program(treadle, *given))(*arguments)
    assert_trees_close(actual, program(jax, *arguments), 1e-5)


@pytest.mark.parametrize("book", [lambda t, a, b: t + (a - b), lambda t, a, b: t + a - b])
def test_sums_that_cancel_at_each_step_are_not_totalled_apart(book):
    def balance(credits, debits):
        def step(total, rows):
            return book(total, rows[0].sum(), rows[1].sum()), None

        return treadle.lax.scan(step, 0.0, (credits, debits))[0]

    # Each step is exact in f32, but the total of either side is not.
    sides = 1000 + np.random.default_rng(7).integers(0, 64, (2, PRIME, 4)) / 64
    assert float(treadle.jit(balance)(*np.float32(sides))) == (sides[0] - sides[1]).sum()


def test_inspect_names_each_form_and_its_reason():
    def form(step, start, x):
        return treadle.jit(lambda x: treadle.lax.scan(step, start, x)).inspect(x)

    x, wide = np.ones(PRIME, np.float32), np.ones((99, 4096), np.float32)
    assert "parallel in time" in form(lambda h, x: (h / 2 + x, h), 0.0, x)
    assert "passes through tanh" in form(lambda h, x: (treadle.numpy.tanh(h + x), h), 0.0, x)
    assert "across 4096 lanes" in form(lambda h, x: (h / 2 + x, h), wide[0], wide)
    assert "replayed" in form(lambda h, x: (treadle.numpy.sort(h + x), h), wide[0], wide)


def test_a_bad_index_inside_one_kernel_is_an_error(device):
    sample(device, 2)
    table = np.arange(1, 41, dtype=np.int32)
    walk = compiled(lambda t, n: treadle.lax.scan(lambda i, _: (t[i], i), n, length=30), device)
    assert walk(table, 5)[0] == 35
    with pytest.raises(treadle.ArgumentError, match="40"):
        walk(table, 15)


@pytest.mark.parametrize(
    ("taps", "poles", "shape", "axis"),
    [
        (3, 3, (500,), -1),
        (1, 2, (40, 3), 0),
        (4, 1, (2, 3), 1),
        (30, 3, (2, 20, 3), 1),
        (2, 200, (700,), 0),
        (1, 1, (5,), 0),
    ],
)
def test_lfilter_streams_as_scipy_does(taps, poles, shape, axis):
    random = np.random.default_rng(taps)
    b, a = random.standard_normal(taps), np.r_[2, random.standard_normal(poles - 1) / poles]
    x = random.standard_normal(shape)
    state = random.standard_normal(
        np.insert(np.delete(shape, axis), axis % x.ndim, max(taps, poles) - 1)
    )
    assert_trees_close(
        treadle.signal.lfilter(b, a, x, axis), scipy.signal.lfilter(b, a, x, axis), 1e-12
    )
    expected = scipy.signal.lfilter(b, a, x, axis, state)
    assert_trees_close(treadle.signal.lfilter(b, a, x, axis, state), expected, 1e-12)


def test_sosfilt_streams_as_scipy_does():
    random = np.random.default_rng(3)
    sections, state = scipy.signal.butter(5, 0.2, output="sos"), random.standard_normal((3, 2, 4))
    x = random.standard_normal((90, 4)) + 1j * random.standard_normal((90, 4))
    head, middle = treadle.signal.sosfilt(sections, x[:37], 0, state)
    tail, last = treadle.signal.sosfilt(sections, x[37:], 0, middle)
    assert_trees_close(
        (np.concatenate([head, tail]), last), scipy.signal.sosfilt(sections, x, 0, state), 1e-12
    )


def test_filters_have_gradients():
    random = np.random.default_rng(4)
    x, way = random.standard_normal(PRIME), random.standard_normal((2, 3))
    coefficients = np.array([[0.2, 0.4, 0.1], [1.1, -1.2, 0.5]])

    def energy(lfilter, coefficients):
        return (lfilter(coefficients[0], coefficients[1], x) ** 2).sum()

    slope = treadle.grad(lambda c: energy(treadle.signal.lfilter, c))(coefficients)
    ahead, behind = (energy(scipy.signal.lfilter, coefficients + h * way) for h in (1e-6, -1e-6))
    np.testing.assert_allclose((np.asarray(slope) * way).sum(), (ahead - behind) / 2e-6, rtol=1e-6)


def test_lists_of_coefficients_take_the_precision_of_the_signal():
    x = np.ones(50)
    assert_trees_close(
        treadle.signal.lfilter([0.1], [1, -0.9], x),
        scipy.signal.lfilter([0.1], [1, -0.9], x),
        1e-14,
    )
    assert treadle.signal.lfilter(0.1, [1, -0.9], np.float32(x)).dtype == np.float32


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: treadle.signal.lfilter([1], [0, 1], x), "must not be 0"),
        (lambda x: treadle.signal.lfilter([[1]], [1], x), "must be vectors"),
        (lambda x: treadle.signal.lfilter([1, 2], [1], x, zi=[1, 2]), r"must be float64\[1\]"),
        (lambda x: treadle.signal.sosfilt([[1, 2, 3]], x), "rows of 6"),
        (lambda x: treadle.signal.sosfilt([1, 0, 0, 1, 0, 0], x, axis=1), "axis"),
    ],
)
def test_bad_filters_are_refused(call, message):
    with pytest.raises(treadle.ArgumentError, match=message):
        call(np.ones(9))


@pytest.mark.parametrize(
    ("lower", "write", "reads", "axis"),
    [(2, 0, (-1, -2), 0), (0, 0, (-1,), 1), (1, 1, (-1, 1, 2), 0), (0, None, (-1, 0), 0)],
)
def test_loops_that_index_by_their_counter(lower, write, reads, axis):
    def program(m, x, y):
        def place(i):
            return (slice(None),) * axis + (PRIME - 2 - i if write is None else i,)

        def body(i, y):
            past = sum(y[place(i + offset)] * 0.9 / len(reads) for offset in reads)
            return y.at[place(i + (write or 0))].set(past + x[place(i)])

        return m.lax.fori_loop(lower, PRIME - 2, body, y)

    arguments = np.random.default_rng(5).standard_normal(
        (2, *np.roll((PRIME, 2), axis)), np.float32
    )
    ours = treadle.jit(lambda x, y: program(treadle, x, y))
    assert "parallel in time" in ours.inspect(*arguments)
    assert_trees_close(ours(*arguments), jax.jit(lambda x, y: program(jax, x, y))(*arguments), 1e-5)


def test_lanes_that_cancel_keep_their_total():
    x = np.random.default_rng(6).standard_normal((PRIME, 32), np.float32)
    x += np.repeat(np.float32([1000, -1000]), 16)
    total = treadle.lax.scan(lambda total, row: (total + row.sum(), None), 0.0, x)[0]
    np.testing.assert_allclose(total, np.float64(x).sum(), atol=0.01)


def test_a_state_that_is_rounded_at_each_step_is_stepped():
    def step(h, x):
        return (h + x).astype(treadle.numpy.bfloat16).astype(np.float32), None

    assert treadle.lax.scan(step, np.float32(0), np.ones(PRIME, np.float32))[0] == 256
