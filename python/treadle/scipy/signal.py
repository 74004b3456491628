"""Convolution and correlation in any number of axes, as in `jax.scipy.signal`."""

from typing import Any

from treadle import _core
from treadle import numpy as tnp
from treadle._core import Array
from treadle._errors import ArgumentError, UnsupportedError
from treadle.numpy._support import ArrayLike, as_array, choose, fused

__all__ = ["convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve"]


@fused
def convolve(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto", precision: Any = None
) -> Array:
    """Sums directly, whatever the `method`."""
    x, taps = (as_array(given) / 1 for given in (in1, in2))
    if x.ndim != taps.ndim:
        raise ArgumentError(f"the shapes {x.shape} and {taps.shape} differ in rank")
    if mode == "valid" and any(a < b for a, b in zip(x.shape, taps.shape, strict=True)):
        x, taps = taps, x
    pads = {
        "full": [(size - 1, size - 1) for size in taps.shape],
        "same": [(size // 2, (size - 1) // 2) for size in taps.shape],
        "valid": [],
    }
    sliding = ((), choose("mode", mode, pads), (), ())
    return _core.lax.conv(x[None, None], tnp.flip(taps)[None, None], sliding, 1, None)[0, 0]


@fused
def correlate(in1: ArrayLike, in2: ArrayLike, *arguments: Any, **options: Any) -> Array:
    return convolve(in1, tnp.flip(tnp.conj(in2)), *arguments, **options)


def convolve2d(
    in1: ArrayLike,
    in2: ArrayLike,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: float = 0,
    precision: Any = None,
) -> Array:
    if (boundary, fillvalue) != ("fill", 0):
        raise UnsupportedError("the boundary is always zeros. For another, pad the array first")
    return convolve(in1, in2, mode)


@fused
def correlate2d(in1: ArrayLike, in2: ArrayLike, *arguments: Any, **options: Any) -> Array:
    # For an even window, SciPy centres this one element away from where it centres `correlate`.
    return tnp.flip(convolve2d(tnp.flip(in1), tnp.conj(in2), *arguments, **options))


@fused
def fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full") -> Array:
    x, taps = as_array(in1), as_array(in2)
    pairs = [*zip(x.shape, taps.shape, strict=True)]
    whole = [a + b - 1 for a, b in pairs]
    padded = [1 << (int(size) - 1).bit_length() for size in whole]
    real = not tnp.iscomplexobj(x) and not tnp.iscomplexobj(taps)
    forth, back = (tnp.fft.rfftn, tnp.fft.irfftn) if real else (tnp.fft.fftn, tnp.fft.ifftn)
    result = back(forth(x, padded) * forth(taps, padded), padded)
    sizes: dict[str, Any] = {
        "full": whole,
        "same": x.shape,
        "valid": [abs(a - b) + 1 for a, b in pairs],
    }
    kept = zip(whole, choose("mode", mode, sizes), strict=True)
    return result[tuple(slice((full - size) // 2, (full + size) // 2) for full, size in kept)]
