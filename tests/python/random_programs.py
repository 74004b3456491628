"""Seeded random programs under random stacks of transforms, for any module with JAX's interface.

Each program, and each transform of one, maps two arrays of `SHAPE` to a third, so they nest.
"""

import random

import numpy as np

SHAPE = (3, 4)


def leaves(lib):
    """Steps without control flow."""
    xp, lax, nn = lib.numpy, lib.lax, lib.nn
    rows = np.array([2, 0, 2])

    @lib.custom_jvp
    def bent(x, y):
        return xp.sin(x) * y

    # Not the true derivative, so that a rule that is lost shows.
    bent.defjvp(lambda p, t: (bent(*p), 0.5 * t[0] * xp.cos(p[0]) + t[1] * xp.tanh(p[1])))

    def image(x):
        return x.reshape(1, 1, 3, 4)

    return [
        lambda x, y: x * y,
        lambda x, y: x - y,
        lambda x, y: xp.sin(x) + xp.cos(y),
        lambda x, y: x / (1 + y * y),
        lambda x, y: xp.exp(-x * x) * y,
        lambda x, y: xp.sqrt(1 + x * x) ** xp.tanh(y),
        lambda x, y: xp.maximum(x, 0.3 * y + 0.1),
        lambda x, y: xp.where(x > 0.01, xp.log1p(xp.abs(x)), y),
        lambda x, y: xp.clip(x, -0.6, 0.7) + lax.stop_gradient(y) * x,
        lambda x, y: xp.arctan2(x, 2 + y * y),
        lambda x, y: nn.relu(x - 0.01) + nn.gelu(y),
        lambda x, y: nn.silu(x) * nn.softplus(y),
        lambda x, y: nn.softmax(x, axis=0) + nn.log_softmax(y),
        lambda x, y: x - nn.logsumexp(y, axis=1, keepdims=True),
        lambda x, y: x * y.sum(0) / 3 + y.mean(),
        lambda x, y: x * y.max(1, keepdims=True) + x.var(0),
        lambda x, y: xp.tanh(y).prod(0) + x,
        lambda x, y: xp.cumsum(x, 1) / 2 + xp.cumprod(xp.tanh(y), 0),
        lambda x, y: xp.tanh(x @ y.T) @ y / 2,
        lambda x, y: xp.einsum("ij,ik,lk->lj", x, y, xp.sin(x)) / 4,
        lambda x, y: xp.outer(x @ y[0], y[1]) / 2,
        lambda x, y: x.reshape(4, 3).T + y[::-1, ::-1],
        lambda x, y: xp.concatenate([x[:, 1::2], y[:, :2]], 1),
        lambda x, y: xp.stack([x[2], y[0] * x[1], y[2]]),
        lambda x, y: xp.pad(x, ((1, 0), (0, 2)), mode="reflect")[:3, 2:] * xp.roll(y, 1),
        lambda x, y: x[rows] * y,
        lambda x, y: x.at[rows].add(y),
        lambda x, y: x.at[1, 1:3].set(y[0, :2]),
        lambda x, y: (
            x * xp.take_along_axis(y, xp.argmax(x + np.float32(np.arange(4) / 97), 1)[:, None], 1)
        ),
        lambda x, y: lax.dynamic_update_slice(
            x, y[:2, :2], (xp.argmin(y[:, 0] + np.float32(rows / 97 + np.arange(3) / 89)), 1)
        ),
        lambda x, y: xp.sort(x + np.float32(np.arange(4) / 97), axis=1) * y,
        lambda x, y: xp.fft.irfft(xp.fft.rfft(x) * xp.fft.rfft(y), 4) / 2,
        lambda x, y: xp.abs(xp.fft.fft(x + 1j * y, axis=0) + 9) - 9,
        lambda x, y: xp.linalg.solve(x @ x.T + xp.eye(3), y),
        lambda x, y: xp.linalg.cholesky(x @ x.T + xp.eye(3)) @ y / 2,
        lambda x, y: lax.conv(image(x), image(y)[..., :2, :3], (1, 1), "SAME").reshape(SHAPE) / 2,
        lambda x, y: lax.associative_scan(
            lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (xp.tanh(x), y), axis=1
        )[1],
        lambda x, y: xp.ones(SHAPE) * 0.5,
        lambda x, y: y,
        bent,
    ]


def controls(lib, rng, f, g):
    """Steps that run the programs `f` and `g` under control flow."""
    xp, lax = lib.numpy, lib.lax
    reverse, length = rng.random() < 0.5, rng.choice([0, 1, 2, 3, 5])
    weights = np.linspace(-1, 1, length, dtype=np.float32)

    def scan(x, y):
        def step(carry, row):
            return (xp.tanh(f(carry[0], y * row)), carry[0]), g(carry[1], x)

        (last, before), stacked = lax.scan(
            step, (x, xp.zeros(SHAPE)), weights * y[0, 0], reverse=reverse
        )
        return last + before * 0.5 + xp.tensordot(weights, stacked, 1) / 2

    def scan_rows(x, y):
        def step(carry, rows):
            carry = xp.tanh(f(carry * rows[0], y) + rows[1])
            return carry, carry.sum(0) / 2

        return lax.scan(step, y, (x, y), reverse=reverse)[1]

    def affine(x, y):
        return lax.scan(
            lambda h, s: (h * s[0] + s[1],) * 2, y[0], (xp.tanh(f(x, y)), y), reverse=reverse
        )[1]

    def indexed(x, y):
        return lax.fori_loop(0, 3, lambda i, c: c.at[i].set(xp.sin(f(c, y)[2 - i] * x[i])), x)

    return [
        scan,
        scan_rows,
        affine,
        indexed,
        lambda x, y: lax.cond(x.sum() > 0.01, f, g, x, y),
        lambda x, y: lax.cond(y[0, 0] > 0.01, lambda: f(x, x) * xp.sqrt(y[0, 0]), lambda: y),
        lambda x, y: lax.switch((x[0] > 0.01).sum(), [f, g, lambda a, b: a * 0.5], x, y),
        lambda x, y: lib.checkpoint(f)(x, g(x, y)),
        lambda x, y: lib.jit(f)(y, x),
    ]


def program(lib, rng, depth, reversed_later):
    """A few steps, each of which reads earlier values."""
    steps = []
    for known in range(2, 2 + rng.randint(1, 3)):
        if depth > 0 and rng.random() < 0.5:
            f, g = (program(lib, rng, level, reversed_later) for level in (depth - 1, 0))
            step = rng.choice(controls(lib, rng, f, g))
            if not reversed_later and rng.random() < 0.4:
                step = until_large(lib, f)
        else:
            step = rng.choice(leaves(lib))
        steps.append((step, known - 1, rng.randrange(known)))

    def run(*values):
        for step, a, b in steps:
            values += (step(values[a], values[b]),)
        return values[-1]

    return run


def until_large(lib, f):
    xp = lib.numpy

    def run(x, y):
        return lib.lax.while_loop(
            lambda s: s[0] < xp.minimum((y[0] > 0.01).sum(), 3),
            lambda s: (s[0] + 1, xp.tanh(f(s[1], y)) + x[s[0]]),
            (0, x),
        )[1]

    return run


def stacked(xp, x):
    return xp.stack([x, -0.7 * x + 0.2], 1)


TRANSFORMS = {
    "jit": lambda t, f: t.jit(f),
    "checkpoint": lambda t, f: t.checkpoint(f),
    "jvp": lambda t, f: lambda x, y: t.jvp(f, (x, y), (t.numpy.cos(y), x))[1],
    "jvp of one": lambda t, f: lambda x, y: sum(t.jvp(lambda a: f(x, a), (y,), (x,))),
    "jacfwd": lambda t, f: lambda x, y: t.jacfwd(lambda s: f(x * s[0], y + s[1]))(x[0, :2]).sum(-1),
    "vmap": lambda t, f: (
        lambda x, y: t.vmap(f, 1, 2)(stacked(t.numpy, x), stacked(t.numpy, y)).sum(2)
    ),
    "vmap of first": lambda t, f: lambda x, y: t.vmap(f, (1, None))(stacked(t.numpy, x), y).mean(0),
    "vmap of second": lambda t, f: lambda x, y: t.vmap(f, (None, 1))(x, stacked(t.numpy, y))[1],
    "grad": lambda t, f: t.grad(lambda x, y: t.numpy.sin(f(x, y)).sum()),
    "grad of second": lambda t, f: t.grad(lambda x, y: f(x, y).sum(), 1),
    "vjp": lambda t, f: lambda x, y: sum(t.vjp(f, x, y)[1](t.numpy.cos(x))),
    "jacrev": lambda t, f: lambda x, y: t.jacrev(lambda a: f(a, y)[0, 1:3])(x).sum(0),
}
REVERSE = {"grad", "grad of second", "vjp", "jacrev"}


def transformed_program(lib, seed):
    """The function, and the names of its transforms from the innermost on."""
    rng = random.Random(seed)
    names = rng.choices(list(TRANSFORMS), k=rng.randint(1, 3))
    f = program(lib, rng, rng.randint(0, 2), bool(REVERSE & set(names)))
    for name in names:
        f = TRANSFORMS[name](lib, f)
    return f, names
