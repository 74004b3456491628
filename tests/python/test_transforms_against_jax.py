"""Each program is written for JAX, and runs on both with nothing changed but the module."""

import collections
import functools
import pathlib
import re
import sys
import types

import jax
import numpy as np
import pytest

import treadle
from sampling import DEVICES, require, sample

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples" / "arrays"
RANDOM = np.random.default_rng(0)
V, W = RANDOM.standard_normal((2, 3), np.float32)
M = RANDOM.standard_normal((4, 3), np.float32)
Z = V + 1j * W
LONG = RANDOM.standard_normal((2, 200), np.float32)
Point = collections.namedtuple("Point", "x y")
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def gradients_by_trees(j, n):
    def f(p, scale, y, *, power):
        return n.sum(p["w"].x * y) ** power * scale + p["b"][0], {
            "seen": p["w"].y * 2,
            "n": np.int32(3),
        }

    p = {"w": Point(V, W), "b": [2.0, None]}
    return j.value_and_grad(f, (0, 2), has_aux=True)(p, 0.5, W, power=2)


@program
def a_branch_on_a_value_under_grad(j, n):
    def f(x):
        while x < 10:
            x = x * x if x > 2 else x + 1.5
        return x

    return j.grad(f)(1.0), j.grad(j.grad(f))(3.0)


@program
def complex_conventions(j, n):
    def f(z):
        return n.sin(z) * n.conj(z)

    return (
        j.grad(lambda z: n.abs(f(z)).sum())(Z),
        j.grad(lambda z: n.sum(z**3), holomorphic=True)(Z),
        j.jvp(f, (Z,), (Z[::-1],)),
        j.vjp(f, Z)[1](Z[::-1]),
        j.vjp(lambda x: x * Z, V)[1](Z),
        j.jacfwd(lambda x: x * Z)(V),
        j.jacrev(n.abs)(Z),
        [d(n.exp, holomorphic=True)(Z) for d in (j.jacfwd, j.jacrev)],
    )


@program
def jacobians_of_trees(j, n):
    def f(m, v):
        return {"a": n.tanh(m @ v), "b": n.sum(v * v)}, v

    return (
        [d(f, (0, 1), has_aux=True)(M, V) for d in (j.jacfwd, j.jacrev)],
        j.hessian(lambda p: n.sum(n.sin(p[0] @ p[1])))((M, V)),
    )


@program
def linear_maps_pass_through_jit(j, n):
    value, push = j.linearize(lambda x, y: (n.exp(x) * y, y), V, W)
    pull = j.jit(lambda x: j.vjp(n.tanh, x)[1])(V)
    return value, push(W, V), j.jit(lambda pull, ct: pull(ct))(pull, W)


@program
def vmap_over_any_axes(j, n):
    def f(p, y, *, z):
        return {"sum": p[0] + p[1] * z, "same": y * 2}

    axes = ((1, None), None), {"sum": -1, "same": None}
    outer = j.vmap(j.vmap(n.multiply, (None, 0)), (0, None), 1)
    return j.vmap(f, *axes)((M, 2.0), W, z=V), outer(V, M), j.vmap(lambda: 1.0, axis_size=2)()


@program
def closures_over_every_level(j, n):
    def f(a):
        def g(b):
            return j.lax.scan(lambda c, x: (c * a + j.jit(lambda: b * x)(), c), 0.0, V)[1].sum()

        return j.vmap(j.grad(g))(W * a).sum()

    return j.jit(j.grad(f))(0.7), j.grad(lambda x: x * j.grad(lambda y: x + y)(1.0))(1.0)


@program
def custom_derivatives(j, n):
    @functools.partial(j.custom_jvp, nondiff_argnums=(0,))
    def scaled(k, x, y=2.0):
        return n.sin(x) * y

    @scaled.defjvp
    def _(k, primals, tangents):
        return scaled(k, *primals), k * scaled(k, *primals) * tangents[0] + tangents[1]

    @j.custom_vjp
    def clipped(limit, p):
        return p["z"] * 2

    clipped.defvjp(
        lambda limit, p: (clipped(limit, p), limit),
        lambda limit, ct: (None, {"z": ct * limit * (1 + 2j)}),
    )

    def closing(a, x):
        f = j.custom_vjp(lambda x: x)
        f.defvjp(lambda x: (x, None), lambda _, ct: (ct * a,))
        return j.grad(f)(x)

    return (
        j.vmap(j.grad(j.grad(lambda x: scaled(3, x))))(n.asarray(V)),
        j.jit(j.grad(lambda z: n.abs(clipped(0.5, {"z": z})).sum()))(Z),
        j.jit(closing)(3.0, 1.0),
    )


@program
def checkpoint_and_stop_gradient(j, n):
    f = j.checkpoint(lambda x, k: n.sin(x * j.lax.stop_gradient(x)) ** k, static_argnums=(1,))
    return j.grad(lambda x: f(f(x, 2), 3).sum())(V)


@program
def scans(j, n):
    def step(carry, x):
        return Point(carry.x + x["m"], carry.y + 1), (carry.x * x["i"], None)

    xs = {"m": M, "i": n.arange(4)}
    return (
        [j.lax.scan(step, Point(V, 0), xs, reverse=back) for back in (False, True)],
        j.lax.scan(lambda c, x: (c + x, c), 0, V),
        j.lax.scan(lambda c, x: (c + x, c), V, M[:0]),
        j.lax.scan(lambda c, _: (c * Z, c), Z, length=3),
        [j.lax.map(n.cumsum, M, batch_size=size) for size in (None, 3)],
    )


@program
def loops_and_branches(j, n):
    def collatz(k):
        def body(s):
            return j.lax.cond(s[0] % 2, lambda k: 3 * k + 1, lambda k: k // 2, s[0]), s[1] + 1

        return j.lax.while_loop(lambda s: s[0] != 1, body, (k, 0))[1]

    def power(x, count):
        return j.lax.fori_loop(1, count, lambda i, y: y * x + i, 1.0)

    def pick(i, x):
        return j.lax.switch(i, [n.sin, lambda x: x * V[0], lambda x: 1.0], x)

    return (
        j.vmap(collatz)(n.arange(1, 8)),
        j.grad(power)(1.5, 4),
        j.lax.fori_loop(0, 100_002, n.bitwise_xor, 0),
        j.jit(j.jacfwd(power))(1.5, 4),
        [j.jit(j.value_and_grad(pick, 1))(i, 0.5) for i in (-1, 1, 7)],
    )


@program
def associative_scans(j, n):
    def affine(p, q):
        return p[0] * q[0], q[0] * p[1] + q[1]

    def filtered(x):
        return j.lax.associative_scan(affine, (n.tanh(x), x), reverse=True, axis=1)[1]

    return (
        filtered(LONG),
        j.value_and_grad(lambda x: j.lax.associative_scan(n.logaddexp, x).mean())(LONG[0]),
        j.grad(lambda x: filtered(x).sum())(LONG[:, :9]),
        j.lax.associative_scan(n.matmul, M.reshape(3, 2, 2)),
    )


@program
def callbacks_and_shapes(j, n):
    def f(x):
        return j.pure_callback(lambda x: np.sort(x) * 2, j.ShapeDtypeStruct(x.shape, x.dtype), x,
                               vmap_method="sequential")  # fmt: skip

    shapes = j.eval_shape(lambda m, v: [m @ v, v.argmax()], M, j.ShapeDtypeStruct((3,), n.float32))
    return j.jit(j.vmap(f))(M), [n.zeros(s.shape, s.dtype) for s in shapes]


def assert_same(actual, expected, tolerance):
    actual = treadle.tree.leaves_with_path(actual)
    expected = jax.tree.leaves_with_path(expected)
    for (path, got), (their_path, wanted) in zip(actual, expected, strict=True):
        where = treadle.tree_util.keystr(path)
        assert where == jax.tree_util.keystr(their_path)
        got, wanted = np.asarray(got), np.asarray(wanted)
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=where, strict=True)


@pytest.fixture(params=DEVICES)
def default_device(request):
    device = require(request.param)
    sample(device, 8)
    with treadle.default_device(device), jax.default_device(jax.devices("cpu")[0]):
        yield


@functools.cache
def with_jax(function):
    run = functools.partial(function, jax, jax.numpy)
    # Outside jit, JAX takes a compilation for each operation.
    return run() if function is a_branch_on_a_value_under_grad else jax.jit(run)()


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_program(function, default_device):
    assert_same(function(treadle, treadle.numpy), with_jax(function), 1e-4)


@functools.cache
def run_example(name, library, device):
    source = (EXAMPLES / f"{name}.py").read_text()
    module = sys.modules[name] = types.ModuleType(name)  # Dataclasses look for their module.
    exec(re.sub(r"(?m)^import treadle", f"import {library}", source), vars(module))
    return module.main()


@pytest.mark.parametrize("name", ["fit_filter", "fit_ode", "kalman", "state_space"])
def test_example(name, default_device):
    ours = run_example(name, "treadle", treadle.config.read("default_device"))
    assert_same(ours, run_example(name, "jax", "cpu"), 1e-3)
