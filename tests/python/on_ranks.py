"""What each rank runs for test_distributed.py: `on_ranks.py NAME...` calls those functions.

Every rank can make the arrays of all, so NumPy, or the same program without ranks, is the oracle.
"""

import os
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal, assert_raises_regex

import treadle
import treadle.numpy as tnp
from treadle import distributed, lax, tree
from treadle.distributed import all_gather, all_reduce, broadcast, reduce_scatter

RANK, SIZE = distributed.rank(), distributed.size()
ROOT = SIZE - 1


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def own(whole, axis=0):
    return np.split(whole, SIZE, axis)[RANK]


def thread_names():
    return [task.read_text().strip() for task in Path("/proc/self/task").glob("*/comm")]


def assert_close(got, expected):
    tree.map(lambda a, b: assert_allclose(a, b, rtol=2e-4, atol=2e-5), got, expected)


# Each with what it means for the stacked arrays of all ranks.
EXCHANGES = [
    (all_reduce, lambda xs: tnp.stack([xs.sum(0)] * SIZE)),
    (lambda x: all_reduce(x, "mean"), lambda xs: tnp.stack([xs.mean(0)] * SIZE)),
    (lambda x: all_reduce(x, "max"), lambda xs: tnp.stack([xs.max(0)] * SIZE)),
    (lambda x: all_gather(x, 1), lambda xs: tnp.stack([tnp.concatenate(list(xs), 1)] * SIZE)),
    (lambda x: reduce_scatter(x, -1), lambda xs: tnp.stack(tnp.split(xs.sum(0), SIZE, -1))),
    (lambda x: broadcast(x, ROOT), lambda xs: tnp.stack([xs[ROOT]] * SIZE)),
]


def values():
    floats = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
    integers = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]
    rng = np.random.default_rng(0)
    every = [rng.integers(-9, 9, (SIZE, SIZE, 2)).astype(t) for t in floats]
    every += [rng.integers(np.iinfo(t).min, np.iinfo(t).max, (SIZE, SIZE, 2), t) for t in integers]
    every += [np.zeros((SIZE, SIZE, 0), np.float32), normal(1, SIZE, SIZE, 20000).round()]
    every[2][ROOT, 0, 0] = every[2][0, 0, 1] = np.nan
    mine = [xs[RANK] for xs in every]

    def check(got, expected):
        for a, xs in zip(got, every, strict=True):
            assert a.dtype == xs.dtype
            exact = np.float32 if xs.dtype == ml_dtypes.bfloat16 else xs.dtype
            assert_array_equal(np.asarray(a, exact), expected(xs).astype(exact))

    check(all_reduce(mine), lambda xs: xs.sum(0, xs.dtype))
    check(all_reduce(mine, "max"), lambda xs: xs.max(0))
    check(all_reduce(mine, "min"), lambda xs: xs.min(0))
    check(all_gather(mine), np.concatenate)
    check(reduce_scatter(mine), lambda xs: own(xs.sum(0, xs.dtype)))
    check(broadcast(mine, ROOT), lambda xs: xs[ROOT])

    total = all_reduce({"bool": True, "complex": np.complex64(1 + 2j), "none": None})
    assert total == {"bool": SIZE, "complex": SIZE * (1 + 2j), "none": None}
    assert all_reduce((RANK, np.float16(60000)), "mean") == ((SIZE - 1) / 2, 60000)
    assert_array_equal(all_gather(RANK == ROOT), np.arange(SIZE) == ROOT)
    distributed.barrier()
    for wrong, message in [
        (lambda: broadcast(1, SIZE), "the root is"),
        (lambda: all_reduce(1, "product"), "op must be"),
        (lambda: all_reduce(1j, "max"), "no order"),
        (lambda: all_gather(np.ones(2), 1), "axis"),
        (lambda: reduce_scatter(1.0), "axis"),
        *[(lambda: reduce_scatter(np.ones(SIZE + 1)), "equal parts")] * (SIZE > 1),
    ]:
        with assert_raises_regex(treadle.ArgumentError, message):
            wrong()


def transforms():
    xs, ts = normal(0, SIZE, 2, 3, 2 * SIZE), normal(1, SIZE, 2, 3, 2 * SIZE)
    xs[:, :, 0, 0] = 1  # A tie for the maximum.
    weights = np.arange(1, SIZE + 1, dtype=np.float32).reshape(SIZE, 1, 1)

    def results(exchange, weight, x, t, axis):
        """Of a batch of two along `axis`: values, tangents and two orders of gradients."""
        batched = treadle.vmap(lambda x: weight * exchange(tnp.sin(x)), axis, axis)
        gradient = treadle.grad(lambda x: (treadle.checkpoint(batched)(x) ** 2).sum())
        return *treadle.jvp(batched, (x,), (t,)), *treadle.jvp(gradient, (x,), (t,))

    got = treadle.jit(lambda x, t: [results(f, RANK + 1.0, x, t, 0) for f, _ in EXCHANGES])
    expected = treadle.jit(lambda x, t: [results(f, weights, x, t, 1) for _, f in EXCHANGES])
    assert_close(got(xs[RANK], ts[RANK]), tree.map(lambda y: np.asarray(y)[RANK], expected(xs, ts)))


def loops():
    def recurrence(total, xs, h):
        def step(h, x):
            h = lax.cond(total(x.sum()) > 0, lambda: total(h * x), lambda: h)
            return tnp.tanh(h + x), total(x)

        h, ys = lax.scan(step, h, xs)
        return (h * h).sum() + (ys * xs).sum()

    xs, hs = normal(0, 70, SIZE, 4), normal(1, SIZE, 4)
    across = lambda x: tnp.broadcast_to(x.sum(0), x.shape) if x.ndim else x  # noqa: E731
    got = treadle.jit(treadle.grad(lambda xs, h: recurrence(all_reduce, xs, h), (0, 1)))
    expected = treadle.jit(treadle.grad(lambda xs, h: recurrence(across, xs, h), (0, 1)))
    for steps in [70, 33]:  # The second has a symbolic length.
        by_xs, by_hs = map(np.asarray, expected(xs[:steps], hs))
        assert_close(got(xs[:steps, RANK], hs[RANK]), (by_xs[:, RANK], by_hs[RANK]))
    doubled = lax.while_loop(lambda x: all_reduce(x, "max") < 100, lambda x: 2 * x, RANK + 1)
    assert 100 <= doubled / (RANK + 1) * SIZE < 200


def programs_that_differ():
    """An exchange is made even if it repeats another, ignores the step, or has no reader."""

    @treadle.jit
    def alone(x):
        all_reduce(x), all_reduce(x)
        return lax.scan(lambda c, _: (c, all_reduce(x)), 0, length=3)[0]

    x = np.ones(3, np.float32)
    if RANK == 0:
        alone(x)
    else:
        for _ in range(5):
            assert_array_equal(all_reduce(x), SIZE * x)
    # Here the second is ready long before the first, on one rank only.
    slow = (lambda x: tnp.eye(3) @ x) if RANK == 0 else (lambda x: x)
    assert_close(
        treadle.jit(lambda x: (all_reduce(slow(x)), all_reduce(2 * x)))(x), (SIZE * x, 2 * SIZE * x)
    )


def mlp(layers, x, y, total=lambda x: x):
    for layer in layers:
        x = x + total(tnp.tanh(x @ layer["up"]) @ layer["down"]) + layer["bias"]
    return ((x - y) ** 2).mean()


def make_mlp(width, hidden):
    return [
        {
            "up": normal(i, width, hidden) / width,
            "down": normal(i + 10, hidden, width) / hidden,
            "bias": normal(i + 20, width),
        }
        for i in range(3)
    ]


def tensor_parallel():
    def shard(layer):
        whole = tree.map(np.asarray, layer)
        return {"up": own(whole["up"], 1), "down": own(whole["down"]), "bias": whole["bias"]}

    layers, x, y = make_mlp(8, 12), normal(30, 5, 8), normal(31, 5, 8)
    loss, gradient = treadle.jit(treadle.value_and_grad(mlp))(layers, x, y)
    sharded = [{"up": True, "down": True, "bias": False}] * 3
    step = distributed.value_and_grad(lambda *a: mlp(*a, all_reduce), sharded=sharded)
    expected = loss, list(map(shard, gradient))
    assert_close(treadle.jit(step)(list(map(shard, layers)), x, y), expected)


def data_parallel():
    layers, x, y = make_mlp(384, 768), normal(30, 12, 384), normal(31, 12, 384)

    def train(value_and_grad, x, y):
        def step(layers, x, y):
            loss, gradient = value_and_grad(mlp)(layers, x, y)
            return tree.map(lambda w, g: w - g, layers, gradient), loss

        step = treadle.jit(step, donate_argnums=0)
        state = tree.map(tnp.array, layers)
        for _ in range(3):
            state, loss = step(state, x, y)
        return (state, loss), [s.label for s in step.plan(state, x, y).steps]

    got, labels = train(distributed.value_and_grad, own(x), own(y))
    assert_close(got, train(treadle.value_and_grad, x, y)[0])
    if SIZE > 1 and os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") == "1":  # See `apart`.
        assert "treadle ranks" in thread_names() or len(os.sched_getaffinity(0)) == 1
    if distributed.transport() != "none":
        # Every layer but the last is differentiated while an exchange is under way.
        meanwhile = labels[labels.index("all_reduce") : labels.index("wait for all_reduce")]
        assert meanwhile.count("all_reduce") >= 3, labels
        assert sum(label.startswith("dot") for label in meanwhile) >= 6, labels

    def with_sharded_weights(parts, x, y):
        loss = mlp(all_gather(parts), x, y)
        return loss, loss

    layers, x, y = make_mlp(6, 12), x[:, :6], y[:, :6]
    loss, gradient = treadle.jit(treadle.value_and_grad(mlp))(layers, x, y)
    step = distributed.value_and_grad(with_sharded_weights, has_aux=True, sharded=True)
    (mean, mine), parts = step(tree.map(own, layers), own(x), own(y))
    assert_close((mean, parts), (loss, tree.map(lambda g: own(np.asarray(g)), gradient)))
    assert_close(mine, treadle.jit(mlp)(layers, own(x), own(y)))


def failing_run():
    """A run that fails with an exchange under way leaves the ranks in step."""

    def refuse(_):
        raise KeyError("refused")

    @treadle.jit
    def fails(x):
        total = all_reduce(2 * x)
        treadle.debug.callback(refuse, x)
        return total + 1

    with assert_raises_regex(KeyError, "refused"):
        fails(np.ones(1 << 20, np.float32))
    assert all_reduce(1) == SIZE


def threads():
    tnp.exp(np.ones(1 << 22, np.float32))
    print(f"{1 + thread_names().count('treadle')} threads on {len(os.sched_getaffinity(0))} cores")


def shapes_differ():
    all_reduce([np.ones(2, np.float32)] * 40 + [np.ones(3 + RANK, np.float32)] * 40)


def reductions_differ():
    all_reduce(np.ones(2, np.float32), ["sum", "mean"][RANK])


def axes_differ():
    distributed.all_gather(np.ones((2, 2), np.float32), axis=RANK)


def _last_rank(does):
    all_reduce(1)
    if RANK == ROOT:
        does()
    all_reduce(1)


def one_raises():
    _last_rank(lambda: 1 / 0)


def one_leaves():
    _last_rank(sys.exit)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
    print(f"rank {RANK} of {SIZE} is done, by {distributed.transport()}")
