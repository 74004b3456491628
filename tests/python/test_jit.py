"""What arrays, trees and compiled functions promise besides their values."""

import concurrent.futures
import copy
import dataclasses
import functools
import gc
import pickle
import re
import weakref

import numpy as np
import pytest

import treadle
import treadle.numpy as jnp
from onnx_text import model_of
from treadle import lax

X = np.arange(6, dtype=np.float32)


def test_arrays_never_change_with_their_numpy_source():
    source = X.copy()
    kept = [jnp.asarray(source), treadle.device_put(source), treadle.jit(lambda x: x)(source)]
    kept += [jnp.reshape(source, -1), treadle.grad(lambda x: (x * source).sum())(X)]
    pull = treadle.vjp(lambda x: x * source, X)[1]
    captured = treadle.jit(lambda: jnp.add(source, 0))
    captured()
    source[:] = -1
    for array in [*kept, pull(np.ones(6, np.float32))[0], captured()]:
        np.testing.assert_array_equal(array, X)
    assert not np.asarray(kept[0]).flags.writeable


def test_conversions_and_printing():
    x = jnp.asarray(X[:3])
    assert (repr(x), str(x), f"{x[1]:.2f}") == (
        "Array([0., 1., 2.], dtype=float32)",
        "[0. 1. 2.]",
        "1.00",
    )
    assert (x.tolist(), int(x[2]), [5, 6][jnp.int32(1)], len(x)) == ([0, 1, 2], 2, 6, 3)
    for same in (
        pickle.loads(pickle.dumps(x)),
        copy.deepcopy(x),
        treadle.device_get({"x": x})["x"],
    ):
        np.testing.assert_array_equal(same, X[:3], strict=True)
    assert treadle.block_until_ready([x])[0] is x


@pytest.mark.parametrize("source", [X, X.reshape(2, 3).T, X + 1j, (X + 1j)[::2], X > 2])
def test_dlpack_both_ways(source):
    array = treadle.dlpack.from_dlpack(source)
    back = np.from_dlpack(array)
    np.testing.assert_array_equal(back, source, strict=True)
    assert np.shares_memory(back, source) == source.flags.c_contiguous
    assert not np.shares_memory(np.asarray(treadle.dlpack.from_dlpack(source, copy=True)), source)


def test_numbers_keep_their_precision_beside_64_bit_arrays():
    wide = np.ones(2)
    results = [
        treadle.jit(lambda x, k: x * (k / 1))(wide, 0.1),
        treadle.jit(lambda k: wide * k)(0.1),
        treadle.grad(lambda k: (wide * k * k).sum() / 4)(0.1),
        treadle.grad(lambda x: (x * 0.1).sum())(wide),
        lax.scan(lambda c, x: (c * x, c), 0.1, wide)[1],
        lax.cond(True, lambda x: 0.1, lambda x: x, wide[0]),
    ]
    for result in results:
        assert result.dtype == np.float64
        assert np.all(np.asarray(result) == 0.1)


def test_static_arguments_and_structures_get_their_own_code():
    traces = []

    @functools.partial(treadle.jit, static_argnames="mode")
    def f(tree, mode, scale=1.0):
        traces.append(mode)
        return treadle.tree.map(lambda x: x * scale if mode else -x, tree)

    assert [f(2.0, 1), f(3.0, mode=1, scale=2.0), f(4.0, 1), f(2.0, True), f([2.0], 0)] == [
        2,
        6,
        4,
        2,
        [-2],
    ]
    assert len(traces) == 4


def test_a_size_that_varies_is_traced_once_more():
    lengths = []

    @treadle.jit
    def f(x, w):
        lengths.append(x.shape[0])
        assert isinstance(x.shape[0], int)
        total = lax.scan(lambda c, row: (c + row @ w, None), 0.0, x)[0]
        return total / len(w) / x.shape[0], jnp.zeros(2 * x.shape[0] + 1)

    for length in (20, 30, 21, 37):
        x = np.arange(3 * length, dtype=np.float32).reshape(length, 3)
        mean, zeros = f(x, np.ones(3, np.float32))
        assert zeros.shape == (2 * length + 1,)
        np.testing.assert_allclose(mean, x.mean(), 1e-6)
    assert len(lengths) == 2


@treadle.tree_util.register_dataclass
@dataclasses.dataclass
class Sized:
    x: object
    count: int = dataclasses.field(metadata={"static": True})


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x.sum() if x.shape[0] > 4 else -x.sum(),
        lambda x: x[x.shape[0] // 2 :] * (x.shape[0] % 3),
        lambda x: sum(x[i] for i in range(x.shape[0])),
        lambda x: x * x.shape[0] ** 0.5 + np.arange(x.shape[0], dtype=np.float32),
        lambda x: x * {n: n * n for n in range(9)}[x.shape[0]] + np.float32(np.sqrt(x.size)),
        lambda x: x * (2 if jnp.ones_like(x).sum() > 4 else 1),
        lambda x: lax.fori_loop(0, x.shape[0], lambda i, c: c + x[i] * i, 0.0),
        lambda x: Sized(x, x.shape[0]),
    ],
)
def test_what_a_function_learns_of_a_size_guards_its_code(f):
    jitted = treadle.jit(f)
    for length in (3, 6, 5, 2, 1, 6):
        got, nesting = treadle.tree.flatten(jitted(X[:length]))
        wanted, their_nesting = treadle.tree.flatten(f(jnp.asarray(X[:length])))
        assert nesting == their_nesting
        np.testing.assert_allclose(got[0], wanted[0], 1e-6)


def test_what_outlives_a_trace_keeps_its_sizes():
    sizes = []
    keep = treadle.jit(lambda x: sizes.append(x.shape[0]))
    scale = treadle.jit(lambda x: x * sizes[-1])
    derivative = treadle.jit(lambda x: treadle.vjp(jnp.sin, x)[1])
    keep(X[:2])
    keep(X[:3])
    for x in (X[:4], X[:5], X[:6]):
        np.testing.assert_array_equal(scale(x), 3 * x)
        np.testing.assert_allclose(derivative(x)(x)[0], x * np.cos(x), 1e-5)


def test_a_donated_array_is_updated_in_place_unless_others_see_it():
    update = treadle.jit(lambda s, i: {"x": s["x"].at[i].add(1.0)}, donate_argnums=0)
    first = {"x": jnp.zeros(100_000)}
    address = np.asarray(first["x"]).ctypes.data
    second = update(first, 3)
    view = np.asarray(second["x"])
    assert view.ctypes.data == address
    third = update(second, 3)
    assert (view[3], third["x"][3]) == (1, 2)
    with pytest.raises(treadle.ArgumentError, match="donated"):
        first["x"] + 1
    source = X.copy()
    update({"x": source}, 0)
    np.testing.assert_array_equal(source, X)


def test_a_donated_update_that_would_copy_a_large_array_is_refused():
    def change(x):
        new = x.at[3].set(1.0)
        return new, jnp.dot(x, new * new.sum())

    with pytest.raises(treadle.ArgumentError, match=r'in place in .*test_jit.*since "dot at.*old'):
        treadle.jit(change, donate_argnums=0)(jnp.ones(1 << 18))
    assert treadle.jit(change)(jnp.ones(1 << 18))[0][3] == 1
    assert treadle.jit(change, donate_argnums=0)(jnp.ones(8))[1] == 64


@pytest.mark.parametrize(
    "f",
    [
        lambda x, put: (put(x, 3, 7.0), (x * (x - x.min()).max()).sum()),
        lambda x, put: (put(x, 3, 7.0), x),
        lambda x, put: (put(x, 3, 7.0), put(x, 4, 8.0)),
        lambda x, put: (put(x, slice(1, -1), x[2:] + x[:-2]),),
        lambda x, put: (put(put(x, 0, x[5]), 5, x[0]),),
        lambda x, put: (put(x, slice(0, 9), x[::-1][:9]),),
        lambda x, put: (x - put(x, 3, 7.0),),
    ],
    ids=["read later", "kept", "twice", "stencil", "swap", "flipped", "a step on the way"],
)
def test_other_donated_updates_work(f):
    def put(x, where, value):
        x = x.copy()
        x[where] = value
        return x

    x = np.arange(1 << 18, dtype=np.float32) % 5
    jitted = treadle.jit(lambda x: f(x, lambda x, at, y: x.at[at].set(y)), donate_argnums=0)
    for found, expected in zip(jitted(jnp.asarray(x)), f(x, put), strict=True):
        np.testing.assert_allclose(found, expected, 1e-5)


def test_threads_trace_and_run_at_once():
    f = treadle.jit(lambda x, k: treadle.grad(lambda x: (x**k).sum())(x), static_argnums=1)

    def work(seed):
        x, k = X[: 2 + seed % 4], 2 + seed % 2
        for _ in range(50):
            np.testing.assert_allclose(f(x, k) + 0, k * x ** (k - 1))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))


def test_a_jitted_method_binds_and_is_collected():
    class Model:
        def __init__(self):
            self.double = treadle.jit(self.scale)

        def scale(self, x):
            return 2 * x

        @functools.partial(treadle.jit, static_argnums=0)
        def triple(self, x):
            return 3 * x

    assert Model().triple(1) == 3
    model = Model()
    assert model.double(1) == 2
    model = weakref.ref(model)
    gc.collect()
    assert model() is None


def test_debug_print_runs_in_order_and_only_in_the_branch_taken(capsys):
    def step(total, x):
        lax.cond(x > 0, lambda: treadle.debug.print("{} {x}", "saw", x=x), lambda: None)
        return total + x, None

    treadle.jit(treadle.grad(lambda xs: lax.scan(step, 0.0, xs)[0]))(X[:3])
    assert capsys.readouterr().out == "saw 1.0\nsaw 2.0\n"


def test_a_checkpointed_scan_has_the_same_gradient_in_less_memory():
    def slope(checkpoint):
        def step(c, x):
            return jnp.sin(c + x), None

        return treadle.jit(
            treadle.grad(lambda c, xs: lax.scan(step, c, xs, checkpoint=checkpoint)[0].sum(), 1)
        )

    arguments = np.ones(256, np.float32), np.full(10_000, 0.0001, np.float32)
    plain, small = slope(False), slope(True)
    np.testing.assert_allclose(small(*arguments), plain(*arguments), 1e-4)
    assert small.plan(*arguments).arena_bytes * 20 < plain.plan(*arguments).arena_bytes
    assert re.search(r"scan at test_jit.py:\d+\n +form: ", plain.inspect(*arguments))


def test_an_onnx_model_is_batched_and_differentiated():
    w = X.reshape(3, 2) / 10
    text = "g (float[n, 3] x) => (float[n, 2] y) { p = MatMul(x, w) y = Tanh(p) }"
    model = treadle.ModelFunction(model_of(text, w=w).SerializeToString())
    x = X.reshape(2, 3) / 10
    np.testing.assert_allclose(treadle.vmap(model)(x[:, None])[:, 0], np.tanh(x @ w), 1e-5)
    slopes = treadle.jit(treadle.grad(lambda x, w: model(x=x, weights=w).sum(), (0, 1)))
    by_x, by_w = slopes(x, model.weights())
    inner = 1 - np.tanh(x @ w) ** 2
    np.testing.assert_allclose(by_x, inner @ w.T, 1e-5)
    np.testing.assert_allclose(by_w["w"], x.T @ inner, 1e-5)
    with pytest.raises(treadle.ArgumentError, match=r'"x" has shape \[3, 2\]'):
        model(w)


def leak():
    leaked = []
    treadle.jit(leaked.append)(X)
    return leaked[0] + 1


def recurse(x):
    return lax.cond(x > 0, recurse, lambda x: x, x - 1)


def halve(x):
    return lax.while_loop(lambda x: x > 1, lambda x: x / 2, x)


def cyclic():
    items = []
    items.append(items)
    return treadle.tree.leaves(items)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: treadle.jit(lambda x: x if x > 0 else -x)(1.0), "argument of jit.*cond"),
        (lambda: treadle.vmap(np.sin)(X), "argument of vmap"),
        (lambda: treadle.grad(lambda x: x * float(2 * x))(1.0), "lose its derivative"),
        (lambda: treadle.grad(jnp.sin)(X), r"one scalar.*float32\[6\].*jacrev"),
        (lambda: treadle.grad(jnp.sin)(1), "floating-point.*int32"),
        (lambda: treadle.grad(jnp.sin)(1j), "holomorphic"),
        (lambda: treadle.grad(halve)(5.0), r"test_jit.py:\d+.*scan"),
        (lambda: treadle.jit(lambda x, i: x[i])(X, 6), r"index 6 .*test_jit.py:\d+"),
        (lambda: treadle.jvp(jnp.sin, (X,), (X[1:],)), r"float32\[5\].*float32\[6\]"),
        (lambda: treadle.vmap(jnp.add)(X, X[1:]), r"6 examples.*float32\[5\]"),
        (lambda: treadle.vmap(jnp.sin, out_axes=None)(X), "differs between the examples"),
        (
            lambda: lax.scan(lambda c, x: ({"h": X}, x), {"h": 0.0}, X),
            r"\['h'\] from float32\[\] to float32\[6\]",
        ),
        (lambda: lax.scan(lambda c, x: ([c], x), 0.0, X), "must nest like"),
        (lambda: lax.scan(lambda c, x: c, 0.0, X), "must give a pair"),
        (lambda: lax.cond(X > 0, jnp.sin, jnp.cos, X), r"scalar.*bool\[6\]"),
        (lambda: lax.cond(True, jnp.sum, jnp.cos, X), r"float32\[6\] in one and float32\[\]"),
        (lambda: treadle.jit(jnp.sin)("x"), "static_argnums"),
        (lambda: treadle.jit(jnp.sin, static_argnums=0)([1]), "hashable"),
        (lambda: treadle.tree.map(max, [1], (1,)), "nest differently"),
        (leak, "outside the function"),
        (lambda: recurse(3.0), "recursion"),
        (cyclic, "recursion"),
    ],
)
def test_misuse_names_the_fault(misuse, message):
    with pytest.raises((treadle.Error, TypeError, ValueError, RecursionError), match=message):
        misuse()
    assert jnp.add(1, 2) == 3


def test_inspect_shows_the_transfers_of_a_callback(every_device):
    def reverse(x):
        return treadle.pure_callback(np.flip, treadle.ShapeDtypeStruct(x.shape, x.dtype), x)

    text = treadle.jit(reverse, device=every_device).inspect(X)
    assert ("in place" in text) != ("bytes to the host: [24], back: [24]" in text)


def test_arrays_made_like_another_lie_on_its_device(every_device):
    x = treadle.device_put(X, every_device)
    made = [jnp.zeros_like(x), jnp.full_like(x, 2, np.int32), treadle.optim.adam(1).init(x)[0].nu]
    assert [y.device for y in made] == [x.device] * 3
    np.testing.assert_array_equal(made[1], np.full(6, 2, np.int32), strict=True)
