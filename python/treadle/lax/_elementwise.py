"""Functions of each element. Unlike JAX's, they also promote and broadcast."""

import enum
from typing import Any

from treadle import _core
from treadle._core import Array
from treadle.numpy._support import (
    ArrayLike,
    DTypeLike,
    as_array,
    binary,
    fused,
    native,
    unary,
)

# fmt: off
__all__ = [
    "RoundingMethod", "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atan2", "atanh",
    "bessel_i0e", "bessel_i1e", "betainc", "bitcast_convert_type", "bitwise_and", "bitwise_not",
    "bitwise_or", "bitwise_xor", "cbrt", "ceil", "clamp", "clz", "complex", "conj",
    "convert_element_type", "cos", "cosh", "digamma", "div", "eq", "erf", "erf_inv", "erfc", "exp",
    "exp2", "expm1", "floor", "ge", "gt", "igamma", "igammac", "imag", "integer_pow", "is_finite",
    "le", "lgamma", "log", "log1p", "logistic", "lt", "max", "min", "mul", "ne", "neg", "nextafter",
    "polygamma", "population_count", "pow", "real", "reciprocal", "rem", "round", "rsqrt", "select",
    "select_n", "shift_left", "shift_right_arithmetic", "shift_right_logical", "sign", "sin",
    "sinh", "sqrt", "square", "sub", "tan", "tanh", "zeta",
]
# fmt: on

_special = _core.special

neg = unary(native.negative)
abs = unary(native.abs)
sign = unary(native.sign)
floor = unary(native.floor)
ceil = unary(native.ceil)
square = unary(native.square)
reciprocal = unary(native.reciprocal)
sqrt = unary(native.sqrt)
rsqrt = unary(_core.lax.rsqrt)
cbrt = unary(native.cbrt)
exp = unary(native.exp)
exp2 = unary(native.exp2)
expm1 = unary(native.expm1)
log = unary(native.log)
log1p = unary(native.log1p)
logistic = unary(_core.nn.sigmoid)
sin = unary(native.sin)
cos = unary(native.cos)
tan = unary(native.tan)
asin = unary(native.arcsin)
acos = unary(native.arccos)
atan = unary(native.arctan)
sinh = unary(native.sinh)
cosh = unary(native.cosh)
tanh = unary(native.tanh)
asinh = unary(native.arcsinh)
acosh = unary(native.arccosh)
atanh = unary(native.arctanh)
erf = unary(_special.erf)
erfc = unary(_special.erfc)
erf_inv = unary(_special.erfinv)
lgamma = unary(_special.gammaln)
digamma = unary(_special.digamma)
bessel_i0e = unary(_special.i0e)
bessel_i1e = unary(_special.i1e)
is_finite = unary(native.isfinite)
real = unary(native.real)
imag = unary(native.imag)
conj = unary(native.conj)
bitwise_not = unary(native.invert)
clz = unary(_core.lax.clz)

add = binary(native.add)
sub = binary(native.subtract)
mul = binary(native.multiply)
div = binary(_core.lax.div)
rem = binary(native.fmod)
max = binary(native.maximum)
min = binary(native.minimum)
pow = integer_pow = binary(native.power)
atan2 = binary(native.arctan2)
nextafter = binary(native.nextafter)
complex = binary(native.complex)
polygamma = binary(_special.polygamma)
zeta = binary(_special.zeta)
igamma = binary(_special.gammainc)
igammac = binary(_special.gammaincc)
eq = binary(native.equal)
ne = binary(native.not_equal)
lt = binary(native.less)
le = binary(native.less_equal)
gt = binary(native.greater)
ge = binary(native.greater_equal)
bitwise_and = binary(native.bitwise_and)
bitwise_or = binary(native.bitwise_or)
bitwise_xor = binary(native.bitwise_xor)
shift_left = binary(native.left_shift)


class RoundingMethod(enum.IntEnum):
    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


def round(x: ArrayLike, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Array:
    return native.round(x, 0) if rounding_method else _core.lax.round(x)


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    return _special.betainc(a, b, x)


def _as_integers(kind: str, *operands: ArrayLike) -> tuple[DTypeLike, list[Array]]:
    """The common type, and the operands as signed or unsigned integers of its width."""
    dtype = native.result_type(operands)[0]
    return dtype, [native.astype(x, dtype).view(f"{kind}{dtype.itemsize}") for x in operands]


@fused
def shift_right_logical(x: ArrayLike, y: ArrayLike) -> Array:
    dtype, operands = _as_integers("u", x, y)
    return native.right_shift(*operands).view(dtype)


@fused
def shift_right_arithmetic(x: ArrayLike, y: ArrayLike) -> Array:
    dtype, operands = _as_integers("i", x, y)
    return native.right_shift(*operands).view(dtype)


@fused
def population_count(x: ArrayLike) -> Array:
    dtype, operands = _as_integers("u", x)
    return native.bitwise_count(*operands).astype(dtype)


def clamp(min: ArrayLike, x: ArrayLike, max: ArrayLike) -> Array:
    return native.clip(x, min, max)


def select(pred: ArrayLike, on_true: ArrayLike, on_false: ArrayLike) -> Array:
    return native.where(pred, on_true, on_false)


@fused
def select_n(which: ArrayLike, *cases: ArrayLike) -> Array:
    result = as_array(cases[0])
    for number, case in enumerate(cases[1:], 1):
        result = select(ge(which, number), case, result)
    return result


def convert_element_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    return native.astype(operand, new_dtype)


@fused
def bitcast_convert_type(operand: ArrayLike, new_dtype: DTypeLike) -> Array:
    x: Any = as_array(operand)
    width = native.result_type([new_dtype])[0].itemsize
    if width == x.itemsize:
        return x.view(new_dtype)
    return x[..., None].view(new_dtype) if width < x.itemsize else x.view(new_dtype).squeeze(-1)
