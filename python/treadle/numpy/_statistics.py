"""Statistics, calculus on samples, and polynomials."""

from collections.abc import Callable
from typing import Any

import numpy as np

from treadle._core import Array
from treadle._errors import ArgumentError, UnsupportedError
from treadle.numpy._creation import array, asarray, full_like, ones_like, zeros
from treadle.numpy._reductions import mean
from treadle.numpy._support import (
    ArrayLike,
    Axes,
    as_array,
    as_tuple,
    choose,
    from_front,
    fused,
    named,
    native,
    no_out,
    together,
)

# fmt: off
__all__ = [
    "average", "bincount", "corrcoef", "cov", "diff", "ediff1d", "gradient", "histogram",
    "histogram2d", "histogram_bin_edges", "histogramdd", "interp", "median", "nanmedian",
    "nanpercentile", "nanquantile", "percentile", "poly", "polyadd", "polyder", "polyint",
    "polymul", "polysub", "polyval", "quantile", "trapezoid", "unwrap",
]
# fmt: on

type _Optional = ArrayLike | None

_METHODS = {"linear": 0, "lower": 1, "higher": 2, "midpoint": 3, "nearest": 4}


def _quantile(name: str, whole: int) -> Callable[..., Array]:
    def function(
        a: ArrayLike,
        q: Any,
        axis: Axes = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Array:
        no_out(out)
        between = choose("method", method, _METHODS)
        share = q / whole if type(q) in (int, float) else asarray(q) / whole
        return native.quantile(a, share, axis, keepdims, between, "nan" in name)

    return fused(named(function, name))


quantile = _quantile("quantile", 1)
nanquantile = _quantile("nanquantile", 1)
percentile = _quantile("percentile", 100)
nanpercentile = _quantile("nanpercentile", 100)


def median(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    return quantile(a, 0.5, axis, out, overwrite_input, "midpoint", keepdims)


def nanmedian(
    a: ArrayLike,
    axis: Axes = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    return nanquantile(a, 0.5, axis, out, overwrite_input, "midpoint", keepdims)


@fused
def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: _Optional = None,
    returned: bool = False,
    keepdims: bool = False,
) -> Any:
    x = as_array(a)
    if weights is None:
        result = mean(x, axis, keepdims=keepdims)
        return (result, full_like(result, x.size // max(result.size, 1))) if returned else result
    shares = as_array(weights)
    if shares.shape != x.shape:
        if axis is None or shares.shape != tuple(x.shape[i] for i in as_tuple(axis)):
            raise ArgumentError(f"weights of shape {shares.shape} do not fit {x.shape} on {axis}")
        shares = native.expand_dims(shares, range(shares.ndim, x.ndim))
        shares = native.moveaxis(shares, range(len(as_tuple(axis))), axis)
    results = native.average(x, shares, axis, keepdims)
    return results if returned else results[0]


def _variables(m: ArrayLike, y: _Optional, rowvar: bool) -> Array:
    given = [array(x, copy=None, ndmin=2) for x in (m, y) if x is not None]
    return native.concatenate([x if rowvar or x.shape[0] == 1 else x.T for x in given], 0)


@fused
def cov(
    m: ArrayLike,
    y: _Optional = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: _Optional = None,
    aweights: _Optional = None,
) -> Array:
    correction = int(not bias) if ddof is None else ddof
    return native.cov(_variables(m, y, rowvar), correction, fweights, aweights).squeeze()


@fused
def corrcoef(x: ArrayLike, y: _Optional = None, rowvar: bool = True) -> Array:
    return native.corrcoef(_variables(x, y, rowvar)).squeeze()


def histogram_bin_edges(
    a: ArrayLike, bins: Any = 10, range: Any = None, weights: _Optional = None
) -> Array:
    x = as_array(a) / 1
    if asarray(bins).ndim == 1:
        return asarray(bins, x.dtype)
    low, high = (x.min(), x.max()) if range is None else (asarray(end, x.dtype) for end in range)
    return native.bin_edges(low, high, bins)


def histogram(
    a: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: _Optional = None,
    density: bool | None = None,
) -> tuple[Array, Array]:
    edges = histogram_bin_edges(a, bins, range)
    shares = ones_like(a, edges.dtype) if weights is None else as_array(weights) / 1
    return native.histogram([a], [edges], shares, density), edges


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    weights: _Optional = None,
    density: bool | None = None,
) -> tuple[Array, list[Array]]:
    columns = list(as_array(sample).T)
    each = bins if isinstance(bins, list | tuple) else [bins] * len(columns)
    given = zip(columns, each, range or [None] * len(columns), strict=True)
    edges = [histogram_bin_edges(*arguments) for arguments in given]
    return native.histogram(columns, edges, 1 if weights is None else weights, density), edges


def histogram2d(x: ArrayLike, y: ArrayLike, *arguments: Any, **options: Any) -> tuple[Array, ...]:
    counts, edges = histogramdd(native.stack([x, y], 1), *arguments, **options)
    return counts, *edges


def bincount(
    x: ArrayLike, weights: _Optional = None, minlength: int = 0, *, length: int | None = None
) -> Array:
    bins = native.maximum(x, 0)
    if length is None:
        length = max(minlength, int(bins.max(initial=0)) + 1 if bins.size else 0)
    shares = as_array(1 if weights is None else weights)
    return zeros(length, shares.dtype).at[bins].add(shares, mode="drop")


@fused
def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: _Optional = None, append: _Optional = None
) -> Array:
    edge = list(as_array(a).shape)
    edge[from_front(axis, len(edge))] = 1
    parts = [as_array(x) for x in together((prepend, a, append)) if x is not None]
    parts = [native.broadcast_to(x, edge) if x.ndim == 0 else x for x in parts]
    return native.diff(native.concatenate(parts, axis) if n else a, n, axis)


@fused
def ediff1d(ary: ArrayLike, to_end: _Optional = None, to_begin: _Optional = None) -> Array:
    steps = diff(as_array(ary).ravel())
    parts = [asarray(x, steps.dtype).ravel() for x in (to_begin, steps, to_end) if x is not None]
    return native.concatenate(parts, 0)


@fused
def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes = None) -> Any:
    axes = range(as_array(f).ndim) if axis is None else as_tuple(axis)
    spacings = varargs if len(varargs) > 1 else (varargs or (1,)) * len(axes)
    slopes = [native.gradient(f, spacing, i) for spacing, i in zip(spacings, axes, strict=True)]
    return slopes[0] if len(slopes) == 1 else slopes


def trapezoid(y: ArrayLike, x: _Optional = None, dx: ArrayLike = 1.0, axis: int = -1) -> Array:
    return native.trapezoid(y, dx if x is None else x, axis)


def unwrap(
    p: ArrayLike, discont: _Optional = None, axis: int = -1, period: ArrayLike = 2 * np.pi
) -> Array:
    return native.unwrap(p, period, 0 if discont is None else discont, axis)


@fused
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | str | None = None,
    right: ArrayLike | str | None = None,
    period: _Optional = None,
) -> Array:
    knots, values = as_array(xp), as_array(fp)
    if period is not None:
        period = native.abs(period)
        order = (knots % period).argsort()
        knots, values = (knots % period)[order], values[order]
        knots = native.concatenate([knots[-1:] - period, knots, knots[:1] + period], 0)
        values = native.concatenate([values[-1:], values, values[:1]], 0)
        return interp(native.remainder(x, period), knots, values)
    extend = [
        isinstance(end, str) and choose("end", end, {"extrapolate": True}) for end in (left, right)
    ]
    y = native.interp(x, knots, values, *extend)
    if left is not None and not extend[0]:
        y = native.where(knots[0] > x, left, y)
    return y if right is None or extend[1] else native.where(knots[-1] < x, right, y)


def polyval(p: ArrayLike, x: ArrayLike, *, unroll: int = 16) -> Array:
    return native.polyval(p, x)


@fused
def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    short, long = sorted((as_array(a1), as_array(a2)), key=len)
    return native.pad(short, [(len(long) - len(short), 0)], 0, 0) + long


@fused
def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    return polyadd(a1, native.negative(a2))


def polymul(a1: ArrayLike, a2: ArrayLike) -> Array:
    return native.convolve(a1, a2, 0, None)


@fused
def poly(seq_of_zeros: ArrayLike) -> Array:
    zeros = as_array(seq_of_zeros) / 1
    if zeros.ndim != 1:
        raise UnsupportedError("poly takes a vector of zeros, and not a matrix")
    product = native.full((1,), 1, zeros.dtype)
    for zero in zeros:
        product = polymul(product, asarray([1, -zero]))
    return product


@fused
def polyder(p: ArrayLike, m: int = 1) -> Array:
    for _ in range(m):
        p = native.polyder(p)
    return as_array(p)


@fused
def polyint(p: ArrayLike, m: int = 1, k: Any = None) -> Array:
    for constant in native.broadcast_to(asarray(0 if k is None else k), (m,)):
        p = native.polyint(p, constant)
    return as_array(p)
