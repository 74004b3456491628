"""Optimizers, schedules and losses, against Optax. Each row is the same text for both."""

import jax
import numpy as np
import optax
import pytest

import treadle
from treadle import optim

RNG = np.random.default_rng(0)
LIBRARIES = [(treadle, optim), (jax, optax)]


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def tree_of_normals():
    return {"layer": [normal(5, 3), normal(3)], "gain": normal(3), "absent": None}


PARAMETERS = tree_of_normals()
GRADIENTS = [tree_of_normals() for _ in range(6)]
MASK = {"layer": [True, False], "gain": False, "absent": None}


def halved(o, lib):
    """A user's own transformation."""
    return o.GradientTransformation(
        lambda _: (), lambda u, state, params=None: (lib.tree.map(lambda x: x / 2, u), state)
    )


def assert_close(ours, theirs, tolerance=2e-5):
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(theirs)]
    assert [treadle.tree_util.keystr(p) for p, _ in treadle.tree.leaves_with_path(ours)] == paths
    for a, b in zip(treadle.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert a.dtype == b.dtype
        np.testing.assert_allclose(np.asarray(a, float), np.asarray(b, float), tolerance, tolerance)


def train(lib, o, optimizer, gradients, transform):
    @transform
    def step(parameters, state, gradient):
        updates, state = optimizer.update(gradient, state, parameters)
        return o.apply_updates(parameters, updates), state

    parameters = lib.tree.map(lib.numpy.array, PARAMETERS)
    state = optimizer.init(parameters)
    for gradient in gradients:
        parameters, state = step(parameters, state, gradient)
    return parameters, state


def both(text, gradients=GRADIENTS, compiled=True):
    for lib, o in LIBRARIES:
        optimizer = eval(text, {**vars(o), "MASK": MASK, "halved": halved(o, lib)})
        donating = lambda f, lib=lib: lib.jit(f, donate_argnums=(0, 1))  # noqa: E731
        yield train(lib, o, optimizer, gradients, donating if compiled else lambda f: f)


@pytest.mark.parametrize(
    "text",
    [
        "chain(sgd(0.1), sgd(-1.0, 0.9), sgd(linear_schedule(-1, -0.1, 4), 0.8, nesterov=True))",
        "chain(clip_by_global_norm(4.5), adamw(warmup_cosine_decay_schedule(0, 0.1, 2, 5), "
        "weight_decay=0.1, mask=MASK))",
        "chain(clip(0.5), halved, nadam(0.1, eps_root=0.01), ema(0.5))",
        "partition({True: lamb(0.1), False: lion(0.1)}, MASK)",
        "named_chain(('a', rmsprop(0.1, momentum=0.5)), ('b', adagrad(0.1)), ('c', freeze(MASK)))",
        "MultiSteps(chain(halved, adamw(0.1)), lambda step: 2 + step)",
        "selective_transform(MultiSteps(sgd(0.1), 4, False).gradient_transformation(), "
        "freeze_mask=MASK)",
    ],
)
def test_optimizers(text):
    assert_close(*both(text))


def test_outside_jit():
    assert_close(*both("MultiSteps(adamw(0.1), 2)", GRADIENTS[:2], compiled=False))


def test_steps_that_are_not_finite_are_skipped():
    wild = {**GRADIENTS[0], "gain": np.float32([0, np.inf, 0])}
    assert_close(*both("apply_if_finite(adam(0.1), 1)", [GRADIENTS[0], wild, GRADIENTS[1], wild]))


def test_injected_settings():
    text = "inject_hyperparams(adamw)(exponential_decay(0.1, 2, 0.5), weight_decay=0.3)"
    ours, theirs = ((p, s.count, s.hyperparams, s.inner_state) for p, s in both(text))
    assert_close(ours, theirs, 1e-4)


def test_narrow_parameters_keep_their_types_and_the_epsilon():
    weights = treadle.numpy.ones(3, np.float16)
    optimizer = optim.adam(0.25)
    updates, _ = optimizer.update(np.float16([0, 1, -1]), optimizer.init(weights))
    np.testing.assert_array_equal(
        optim.apply_updates(weights, updates), np.float16([1, 0.75, 1.25]), strict=True
    )


def test_the_averages_of_f16_do_not_underflow():
    optimizer, gradient = optim.adam(1e-3), np.float16([1e-3])
    state = optimizer.init(gradient)
    for _ in range(3):
        update, state = optimizer.update(gradient, state)
        np.testing.assert_allclose(update, -1e-3, 1e-4)


def test_schedules():
    text = """[
        polynomial_schedule(1, 0.1, 2, 7, 3), linear_schedule(1.0, 2, 0),
        cosine_decay_schedule(2, 9, 0.1, 2), warmup_cosine_decay_schedule(0.1, 1, 2.5, 11, 0.2),
        exponential_decay(1, 3, 0.5, 2, True, 0.2), warmup_constant_schedule(0, 1, 4),
        piecewise_constant_schedule(1, {3: 0.5, 7: 0.1}),
        warmup_exponential_decay_schedule(0, 1, 3, 4, 1.5, end_value=2),
        join_schedules([constant_schedule(1.0), linear_schedule(1, 0, 4)], [5]),
    ]"""
    counts = np.arange(15, dtype=np.int32)
    assert_close(
        *(
            lib.jit(lambda n, o=o: [f(n) + 0.0 * n for f in eval(text, vars(o))])(counts)
            for lib, o in LIBRARIES
        )
    )


DATA = {
    "y": normal(4, 6),
    "p": np.asarray(jax.nn.softmax(np.where(normal(4, 6) > -0.5, normal(4, 6), -np.inf))),
    "labels": np.int32([0, 5, 2, 2]),
    "allowed": np.arange(6) != np.int32([[1], [1], [3], [4]]),
}


@pytest.mark.parametrize(
    "text",
    [
        "softmax_cross_entropy_with_integer_labels(30 * x, labels)",
        "softmax_cross_entropy_with_integer_labels(x.T, labels, 0, allowed.T)",
        "softmax_cross_entropy_with_integer_labels(x, labels, where=labels > 0)",
        "softmax_cross_entropy_with_integer_labels(x, labels, where=allowed & (y[:, :1] > 0))",
        "softmax_cross_entropy(x, smooth_labels(p, 0.1)) + kl_divergence(x, p)",
        "sigmoid_binary_cross_entropy(9 * x, y > 0) + hinge_loss(x, y) + log_cosh(x, y)",
        "l2_loss(x, y) + huber_loss(x, y, delta=0.7) + cosine_distance(x, y)[:, None]",
    ],
)
def test_losses(text):
    def results(lib, o):
        def loss(x):
            each = eval(text, {**vars(o), **DATA, "x": x})
            return (each * each).sum(), each

        return lib.jit(lib.grad(loss, has_aux=True))(x)

    x = normal(4, 6)
    assert_close(*(results(*pair) for pair in LIBRARIES), 1e-4)


def test_cross_entropy_does_not_look_at_padding():
    def loss(x, labels):
        return optim.softmax_cross_entropy_with_integer_labels(x, labels, where=labels >= 0).sum()

    logits = np.float32([[0, 0], [np.nan, np.inf]])
    value, gradient = treadle.value_and_grad(loss)(logits, np.int32([1, -100]))
    np.testing.assert_allclose(value, np.log(2), 1e-6)
    np.testing.assert_array_equal(gradient, [[0.5, -0.5], [0, 0]])


def test_cross_entropy_stores_no_probabilities():
    loss = treadle.value_and_grad(
        lambda x, y: optim.softmax_cross_entropy_with_integer_labels(x, y).mean()
    )
    plan = treadle.jit(loss).plan(normal(64, 1000), np.zeros(64, np.int32))
    assert plan.arena_bytes < 64 * 1000


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(o := adamw(0.1)).update(w, o.init(w))", "Pass the parameters"),
        ("(o := adam(0.1)).update(w, o.init([w, w]))", "must nest like"),
        ("(o := adam(0.1)).update(w, o.init(w[:1]))", "differs in shape"),
        ("apply_updates([w], {'a': w})", "must nest like"),
        ("MultiSteps(sgd(1), 0).init(w)", "from 1 up"),
        ("warmup_cosine_decay_schedule(0, 1, 5, 5)", "at least 1 step"),
        ("partition({'a': sgd(1)}, 'b').init(w)", "not among"),
        ("squared_error(w, w[:, :1])", "one shape"),
        ("softmax_cross_entropy_with_integer_labels(w, w)", "must be integers"),
        ("softmax_cross_entropy_with_integer_labels(w, np.int32([0, 3]))", "index 3 is out of"),
        ("grad(softmax_cross_entropy_with_integer_labels)(w[0], 3)", "index 3 is out of"),
        ("adam(0.1).update(w, adamw(0.1).init(w))", "chain of 2"),
        ("MultiSteps(sgd(1), 2).update(w, sgd(1).init(w))", "the MultiStepsState that init"),
        ("masked(sgd(1), True).update(w, sgd(1).init(w))", "the MaskedState that init"),
        ("chain(adam)", "expected a transformation"),
        ("named_chain(('a', sgd(1)), ('a', sgd(2)))", "must differ"),
        ("inject_hyperparams(adam, 'mask')", "does not take"),
    ],
)
def test_misuse(text, message):
    with pytest.raises(treadle.ArgumentError, match=message):
        eval(text, {**vars(optim), "np": np, "grad": treadle.grad, "w": normal(2, 3)})
