"""Special functions, as in `jax.scipy.special`."""

from typing import Any

from treadle import _core
from treadle._core import Array
from treadle.numpy._support import ArrayLike, Axes, as_array, binary, fused, native, unary

_special = _core.special

expit = unary(_core.nn.sigmoid)
erf = unary(_special.erf)
erfc = unary(_special.erfc)
erfcx = unary(_special.erfcx)
erfinv = unary(_special.erfinv)
ndtr = unary(_special.ndtr)
log_ndtr = unary(_special.log_ndtr)
ndtri = unary(_special.ndtri)
logit = unary(_special.logit)
gamma = unary(_special.gamma)
gammaln = unary(_special.gammaln)
gammasgn = unary(_special.gammasgn)
digamma = unary(_special.digamma)
i0 = unary(_special.i0)
i0e = unary(_special.i0e)
i1 = unary(_special.i1)
i1e = unary(_special.i1e)
entr = unary(_special.entr)

polygamma = binary(_special.polygamma)
poch = binary(_special.poch)
beta = binary(_special.beta)
betaln = binary(_special.betaln)
zeta = binary(_special.zeta)
gammainc = binary(_special.gammainc)
gammaincc = binary(_special.gammaincc)
xlogy = binary(_special.xlogy)
xlog1py = binary(_special.xlog1py)
rel_entr = binary(_special.rel_entr)
kl_div = binary(_special.kl_div)


def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    return _special.betainc(a, b, x)


def multigammaln(a: ArrayLike, d: int) -> Array:
    return _special.multigammaln(a, d)


@fused
def factorial(n: ArrayLike) -> Array:
    return native.where(native.less(n, 0), 0, gamma(native.add(n, 1)))


@fused
def erfcinv(x: ArrayLike) -> Array:
    return ndtri(native.divide(x, 2)) * -(0.5**0.5)


def softmax(x: ArrayLike, /, *, axis: Axes = None) -> Array:
    return _core.nn.softmax(x, axis, None)


def log_softmax(x: ArrayLike, /, *, axis: Axes = None) -> Array:
    return _core.nn.log_softmax(x, axis, None)


@fused
def logsumexp(
    a: ArrayLike,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    if b is None and not return_sign:
        return _core.nn.logsumexp(a, axis, keepdims, where)
    weights = native.where(True if where is None else where, 1 if b is None else b, 0)
    size, sign = _core.nn.weighted_logsumexp(as_array(a), weights, axis, keepdims)
    # The logarithm of the sign is 0, NaN or an imaginary phase.
    return (size, sign) if return_sign else size + native.log(native.where(sign == 0, 1, sign))
