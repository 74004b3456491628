"""Discrete Fourier transforms of any length, as in `jax.numpy.fft`."""

from collections.abc import Callable, Sequence

from treadle import _core
from treadle._core import Array
from treadle.numpy._support import ArrayLike, Axes, DTypeLike, choose, named

# fmt: off
__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]
# fmt: on

type Transform = Callable[..., Array]
type Ints = Sequence[int] | None


def _norm(norm: str | None) -> int:
    return choose("norm", norm, {None: 0, "backward": 0, "ortho": 1, "forward": 2})


def _family(name: str) -> tuple[Transform, Transform, Transform]:
    """The transform along one axis, along two, and along any."""
    compute: Transform = getattr(_core.fft, f"{name}n")

    def line(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
        return compute(a, (None if n is None else (n,), (axis,)), _norm(norm))

    def plane(
        a: ArrayLike, s: Ints = None, axes: Ints = (-2, -1), norm: str | None = None
    ) -> Array:
        return compute(a, (s, axes), _norm(norm))

    def space(a: ArrayLike, s: Ints = None, axes: Ints = None, norm: str | None = None) -> Array:
        return compute(a, (s, axes), _norm(norm))

    return named(line, name), named(plane, f"{name}2"), named(space, f"{name}n")


fft, fft2, fftn = _family("fft")
ifft, ifft2, ifftn = _family("ifft")
rfft, rfft2, rfftn = _family("rfft")
irfft, irfft2, irfftn = _family("irfft")


def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    return _core.fft.hfft(a, n, axis, _norm(norm))


def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
    return _core.fft.ihfft(a, n, axis, _norm(norm))


def fftshift(x: ArrayLike, axes: Axes = None) -> Array:
    return _core.fft.fftshift(x, axes)


def ifftshift(x: ArrayLike, axes: Axes = None) -> Array:
    return _core.fft.ifftshift(x, axes)


def fftfreq(n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike = None) -> Array:
    return _core.fft.fftfreq(n, d, dtype)


def rfftfreq(n: int, d: ArrayLike = 1.0, *, dtype: DTypeLike = None) -> Array:
    return _core.fft.rfftfreq(n, d, dtype)
