"""Functions of each element."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treadle import _core
from treadle._core import Array
from treadle._errors import ArgumentError
from treadle.numpy._creation import asarray, zeros_like
from treadle.numpy._indexing import nonzero
from treadle.numpy._support import (
    ArrayLike,
    as_array,
    binary,
    choose,
    flat_unless,
    fused,
    native,
    no_out,
    unary,
)

# fmt: off
__all__ = [
    "abs", "absolute", "acos", "acosh", "allclose", "angle", "arccos", "arccosh", "arcsin",
    "arcsinh", "arctan", "arctan2", "arctanh", "around", "array_equal", "array_equiv", "asin",
    "asinh", "atan", "atan2", "atanh", "bitwise_count", "bitwise_invert", "bitwise_left_shift",
    "bitwise_not", "bitwise_right_shift", "cbrt", "ceil", "clip", "conj", "conjugate", "copysign",
    "cos", "cosh", "deg2rad", "degrees", "divide", "divmod", "equal", "exp", "exp2", "expm1",
    "fabs", "fix", "float_power", "floor", "floor_divide", "fmax", "fmin", "fmod", "frexp", "gcd",
    "greater", "greater_equal", "heaviside", "hypot", "i0", "imag", "invert", "isclose",
    "iscomplex", "isfinite", "isinf", "isnan", "isneginf", "isposinf", "isreal", "lcm", "ldexp",
    "left_shift", "less", "less_equal", "log", "log1p", "log2", "log10", "logaddexp2",
    "logical_not", "mod", "modf", "nan_to_num", "negative", "nextafter", "not_equal", "packbits",
    "piecewise", "positive", "pow", "power", "rad2deg", "radians", "real", "reciprocal",
    "remainder", "right_shift", "rint", "round", "select", "sign", "signbit", "sin", "sinc", "sinh",
    "spacing", "sqrt", "square", "tan", "tanh", "true_divide", "trunc", "unpackbits", "where",
]
# fmt: on

negative = unary(native.negative)
abs = absolute = unary(native.abs)
sign = unary(native.sign)
square = unary(native.square)
reciprocal = unary(native.reciprocal)
floor = unary(native.floor)
ceil = unary(native.ceil)
trunc = fix = unary(native.trunc)
sqrt = unary(native.sqrt)
cbrt = unary(native.cbrt)
exp = unary(native.exp)
exp2 = unary(native.exp2)
expm1 = unary(native.expm1)
log = unary(native.log)
log2 = unary(native.log2)
log10 = unary(native.log10)
log1p = unary(native.log1p)
sin = unary(native.sin)
cos = unary(native.cos)
tan = unary(native.tan)
arcsin = asin = unary(native.arcsin)
arccos = acos = unary(native.arccos)
arctan = atan = unary(native.arctan)
sinh = unary(native.sinh)
cosh = unary(native.cosh)
tanh = unary(native.tanh)
arcsinh = asinh = unary(native.arcsinh)
arccosh = acosh = unary(native.arccosh)
arctanh = atanh = unary(native.arctanh)
sinc = unary(native.sinc)
deg2rad = radians = unary(native.deg2rad)
rad2deg = degrees = unary(native.rad2deg)
isnan = unary(native.isnan)
isinf = unary(native.isinf)
isfinite = unary(native.isfinite)
signbit = unary(native.signbit)
real = unary(native.real)
imag = unary(native.imag)
conj = conjugate = unary(native.conj)
logical_not = unary(native.logical_not)
invert = bitwise_not = bitwise_invert = unary(native.invert)
bitwise_count = unary(native.bitwise_count)
i0 = unary(_core.special.i0)

divide = true_divide = binary(native.divide)
floor_divide = binary(native.floor_divide)
remainder = mod = binary(native.remainder)
fmod = binary(native.fmod)
power = pow = binary(native.power)
fmax = binary(native.fmax)
fmin = binary(native.fmin)
gcd = binary(native.gcd)
lcm = binary(native.lcm)
arctan2 = atan2 = binary(native.arctan2)
hypot = binary(native.hypot)
logaddexp2 = binary(native.logaddexp2)
heaviside = binary(native.heaviside)
copysign = binary(native.copysign)
nextafter = binary(native.nextafter)
ldexp = binary(native.ldexp)
equal = binary(native.equal)
not_equal = binary(native.not_equal)
less = binary(native.less)
less_equal = binary(native.less_equal)
greater = binary(native.greater)
greater_equal = binary(native.greater_equal)
left_shift = bitwise_left_shift = binary(native.left_shift)
right_shift = bitwise_right_shift = binary(native.right_shift)


def _inexact(x: ArrayLike) -> Array:
    return native.divide(x, 1)


def positive(x: ArrayLike, /) -> Array:
    return as_array(x)


@fused
def fabs(x: ArrayLike, /) -> Array:
    return abs(_inexact(x))


@fused
def float_power(x: ArrayLike, y: ArrayLike, /) -> Array:
    return power(_inexact(x), y)


@fused
def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    return floor_divide(x1, x2), remainder(x1, x2)


@fused
def modf(x: ArrayLike, /, out: None = None) -> tuple[Array, Array]:
    no_out(out)
    whole = trunc(_inexact(x))
    return native.where(isinf(x), 0, native.subtract(x, whole)), whole


def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    return native.frexp(x)


def round(a: ArrayLike, decimals: int = 0, out: None = None) -> Array:
    no_out(out)
    return native.round(a, decimals)


around = round


@fused
def rint(x: ArrayLike, /) -> Array:
    return round(_inexact(x))


def angle(z: ArrayLike, deg: bool = False) -> Array:
    return rad2deg(native.angle(z)) if deg else native.angle(z)


def isposinf(x: ArrayLike, /) -> Array:
    return equal(x, np.inf)


def isneginf(x: ArrayLike, /) -> Array:
    return equal(x, -np.inf)


@fused
def isreal(x: ArrayLike) -> Array:
    return equal(imag(x), 0)


@fused
def iscomplex(x: ArrayLike) -> Array:
    return not_equal(imag(x), 0)


def clip(
    arr: ArrayLike | None = None,
    /,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    *,
    a: ArrayLike | None = None,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
) -> Array:
    low, high = a_min if min is None else min, a_max if max is None else max
    return native.clip(a if arr is None else arr, low, high)


def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:
    return native.nan_to_num(x, nan, posinf, neginf)


def where(
    condition: ArrayLike,
    x: ArrayLike | None = None,
    y: ArrayLike | None = None,
    /,
    *,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    if x is None and y is None:
        return nonzero(condition, size=size, fill_value=fill_value)
    if x is None or y is None:
        raise ArgumentError("where takes both of x and y, or neither")
    return native.where(condition, x, y)


@fused
def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Array:
    result = as_array(default)
    for condition, choice in reversed([*zip(condlist, choicelist, strict=True)]):
        result = native.where(condition, choice, result)
    return result


def piecewise(
    x: ArrayLike,
    condlist: Any,
    funclist: Sequence[ArrayLike | Callable[..., Array]],
    *arguments: Any,
    **options: Any,
) -> Array:
    conditions = condlist if isinstance(condlist, list | tuple) else [condlist]
    values = [f(x, *arguments, **options) if callable(f) else f for f in funclist]
    otherwise = values.pop() if len(values) > len(conditions) else zeros_like(x)
    # Here the last condition that holds decides.
    return asarray(select(conditions[::-1], values[::-1], otherwise), as_array(x).dtype)


def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> Array:
    return native.isclose(a, b, rtol, atol, equal_nan)


@fused
def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> Array:
    return isclose(a, b, rtol, atol, equal_nan).all()


@fused
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Array:
    a, b = asarray(a1), asarray(a2)
    if a.shape != b.shape:
        return as_array(False)
    return (equal(a, b) | (isnan(a) & isnan(b)) if equal_nan else equal(a, b)).all()


def array_equiv(a1: Any, a2: Any) -> Array:
    a, b = asarray(a1), asarray(a2)
    try:
        native.broadcast_shapes([a.shape, b.shape])
    except ArgumentError:
        return as_array(False)
    return equal(a, b).all()


@fused
def spacing(x: ArrayLike, /) -> Array:
    return nextafter(x, copysign(np.inf, _inexact(x))) - x


def _bit_places(bitorder: str) -> Array:
    return asarray([*range(8)][:: choose("bitorder", bitorder, {"big": -1, "little": 1})], np.uint8)


@fused
def packbits(a: ArrayLike, axis: int | None = None, bitorder: str = "big") -> Array:
    x, axis = flat_unless(a, axis)
    bits = native.moveaxis(x != 0, axis, -1)
    bits = native.pad(bits, [(0, 0)] * (x.ndim - 1) + [(0, -bits.shape[-1] % 8)], 0, False)
    shifted = bits.reshape(*bits.shape[:-1], -1, 8) << _bit_places(bitorder)
    return native.moveaxis(shifted.sum(-1, np.uint8), -1, axis)


@fused
def unpackbits(
    a: ArrayLike, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Array:
    x, axis = flat_unless(a, axis)
    bits = (native.moveaxis(x, axis, -1)[..., None] >> _bit_places(bitorder)) & 1
    bits = bits.reshape(*bits.shape[:-2], -1)[..., :count]
    missing = max((count or 0) - bits.shape[-1], 0)
    return native.moveaxis(
        native.pad(bits, [(0, 0)] * (x.ndim - 1) + [(0, missing)], 0, 0), -1, axis
    )
