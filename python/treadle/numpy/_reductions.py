"""Reductions and running reductions."""

from collections.abc import Callable
from typing import Any

from treadle import _core
from treadle._core import Array
from treadle._errors import UnsupportedError
from treadle.numpy._support import (
    ArrayLike,
    Axes,
    DTypeLike,
    as_array,
    flat_unless,
    from_front,
    fused,
    named,
    native,
    no_out,
)

# fmt: off
__all__ = [
    "add", "all", "amax", "amin", "any", "argmax", "argmin", "bitwise_and", "bitwise_or",
    "bitwise_xor", "count_nonzero", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum",
    "logaddexp", "logical_and", "logical_or", "logical_xor", "max", "maximum", "mean", "min",
    "minimum", "multiply", "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean",
    "nanmin", "nanprod", "nanstd", "nansum", "nanvar", "prod", "ptp", "std", "subtract", "sum",
    "ufunc", "var",
]
# fmt: on

type _Function = Callable[..., Array]
type _Optional = ArrayLike | None

# Each of these makes the functions that share a signature. A name with "nan" skips NaN.


def _total(name: str, compute: Any) -> _Function:
    def function(
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike = None,
        out: None = None,
        keepdims: bool = False,
        initial: _Optional = None,
        where: _Optional = None,
        promote_integers: bool = True,
    ) -> Array:
        no_out(out)
        if dtype is None and not promote_integers and as_array(a).dtype != bool:
            dtype = as_array(a).dtype
        return compute(a, axis, (keepdims, dtype, where, initial, "nan" in name))

    return named(function, name)


def _extreme(name: str, compute: Any) -> _Function:
    def function(
        a: ArrayLike,
        axis: Axes = None,
        out: None = None,
        keepdims: bool = False,
        initial: _Optional = None,
        where: _Optional = None,
    ) -> Array:
        no_out(out)
        return compute(a, axis, (keepdims, None, where, initial, "nan" in name))

    return named(function, name)


def _mean(name: str) -> _Function:
    def function(
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike = None,
        out: None = None,
        keepdims: bool = False,
        where: _Optional = None,
    ) -> Array:
        no_out(out)
        return native.mean(a, axis, (keepdims, dtype, where, None, "nan" in name))

    return named(function, name)


def _spread(name: str, compute: Any) -> _Function:
    def function(
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike = None,
        out: None = None,
        ddof: ArrayLike = 0,
        keepdims: bool = False,
        where: _Optional = None,
        *,
        correction: _Optional = None,
    ) -> Array:
        no_out(out)
        how = (keepdims, dtype, where, None, "nan" in name)
        return compute(a, axis, how, ddof if correction is None else correction)

    return named(function, name)


def _position(name: str, compute: Any) -> _Function:
    def function(
        a: ArrayLike, axis: int | None = None, out: None = None, keepdims: bool | None = None
    ) -> Array:
        no_out(out)
        found = compute(*flat_unless(a, axis), keepdims, "nan" in name)
        return (
            native.reshape(found, (1,) * as_array(a).ndim) if keepdims and axis is None else found
        )

    return fused(named(function, name))


def _running(name: str, compute: Any, nan: int | None = None) -> _Function:
    def function(
        a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None, out: None = None
    ) -> Array:
        no_out(out)
        x, axis = flat_unless(a, axis)
        x = x if nan is None else native.where(native.isnan(x), nan, x)
        return compute(x if dtype is None else native.astype(x, dtype), axis)

    return fused(named(function, name))


def _cumulative(name: str, running: _Function, first: int) -> _Function:
    def function(
        x: ArrayLike,
        /,
        *,
        axis: int | None = None,
        dtype: DTypeLike = None,
        include_initial: bool = False,
    ) -> Array:
        result = running(x, axis, dtype)
        margins = [(0, 0)] * result.ndim
        margins[from_front(axis or 0, result.ndim)] = (int(include_initial), 0)
        return native.pad(result, margins, 0, first)

    return fused(named(function, name))


sum = _total("sum", native.sum)
nansum = _total("nansum", native.sum)
prod = _total("prod", native.prod)
nanprod = _total("nanprod", native.prod)
max = amax = _extreme("max", native.max)
nanmax = _extreme("nanmax", native.max)
min = amin = _extreme("min", native.min)
nanmin = _extreme("nanmin", native.min)
all = _extreme("all", native.all)
any = _extreme("any", native.any)
mean = _mean("mean")
nanmean = _mean("nanmean")
var = _spread("var", native.var)
nanvar = _spread("nanvar", native.var)
std = _spread("std", native.stddev)
nanstd = _spread("nanstd", native.stddev)
argmax = _position("argmax", native.argmax)
nanargmax = _position("nanargmax", native.argmax)
argmin = _position("argmin", native.argmin)
nanargmin = _position("nanargmin", native.argmin)
cumsum = _running("cumsum", native.cumsum)
nancumsum = _running("nancumsum", native.cumsum, nan=0)
cumprod = _running("cumprod", native.cumprod)
nancumprod = _running("nancumprod", native.cumprod, nan=1)
cumulative_sum = _cumulative("cumulative_sum", cumsum, 0)
cumulative_prod = _cumulative("cumulative_prod", cumprod, 1)


@fused
def ptp(a: ArrayLike, axis: Axes = None, out: None = None, keepdims: bool = False) -> Array:
    return max(a, axis, out, keepdims) - min(a, axis, out, keepdims)


@fused
def count_nonzero(a: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Array:
    return sum(native.astype(a, bool), axis, keepdims=keepdims)


class ufunc:
    """A function of two operands that can also combine the elements along an axis."""

    def __init__(self, compute: Any, reduce: _Function | None = None, running: Any = None) -> None:
        self.__name__ = self.__qualname__ = compute.__name__
        self._compute = compute
        self._reduce = reduce
        self._running = running

    def __repr__(self) -> str:
        return f"<ufunc '{self.__name__}'>"

    def __call__(self, x: ArrayLike, y: ArrayLike, /) -> Array:
        return self._compute(x, y)

    def reduce(self, a: ArrayLike, axis: Axes = 0, **options: Any) -> Array:
        if self._reduce is None:
            raise UnsupportedError(f"{self.__name__} has no reduce. Use lax.reduce")
        return self._reduce(a, axis, **options)

    def accumulate(self, a: ArrayLike, axis: int = 0, dtype: DTypeLike = None) -> Array:
        if self._running is None:
            raise UnsupportedError(f"{self.__name__} has no accumulate. Use lax.associative_scan")
        return self._running(a if dtype is None else native.astype(a, dtype), axis)

    def at(self, a: ArrayLike, indices: Any, b: ArrayLike, /, *, inplace: bool = True) -> Array:
        update = getattr(as_array(a).at[indices], self.__name__.removesuffix("imum"), None)
        if inplace or update is None:
            raise UnsupportedError("arrays are immutable. Use x = x.at[indices].add(values)")
        return update(b)

    def outer(self, A: ArrayLike, B: ArrayLike, /) -> Array:
        return self(native.expand_dims(A, range(-as_array(B).ndim, 0)), B)


def _log_sum_exp(a: ArrayLike, axis: Axes, keepdims: bool = False) -> Array:
    return _core.nn.logsumexp(a, axis, keepdims, None)


add = ufunc(native.add, sum, native.cumsum)
subtract = ufunc(native.subtract)
multiply = ufunc(native.multiply, prod, native.cumprod)
maximum = ufunc(native.maximum, max, native.cummax)
minimum = ufunc(native.minimum, min, native.cummin)
logaddexp = ufunc(native.logaddexp, _log_sum_exp, native.cumlogsumexp)
logical_and = ufunc(native.logical_and, all)
logical_or = ufunc(native.logical_or, any)
logical_xor = ufunc(native.logical_xor)
bitwise_and = ufunc(native.bitwise_and)
bitwise_or = ufunc(native.bitwise_or)
bitwise_xor = ufunc(native.bitwise_xor)
