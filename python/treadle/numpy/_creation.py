"""Functions that make arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treadle import _core
from treadle._core import Array
from treadle._errors import ArgumentError
from treadle.numpy._support import (
    ARRAYS,
    ArrayLike,
    DTypeLike,
    Shape,
    as_array,
    as_tuple,
    choose,
    fused,
    native,
    together,
)

# fmt: off
__all__ = [
    "arange", "array", "asarray", "bartlett", "blackman", "c_", "copy", "diag", "diagflat", "empty",
    "empty_like", "eye", "frombuffer", "fromfunction", "full", "full_like", "geomspace", "hamming",
    "hanning", "identity", "indices", "kaiser", "linspace", "load", "logspace", "meshgrid", "mgrid",
    "ogrid", "ones", "ones_like", "r_", "tri", "tril", "triu", "vander", "zeros", "zeros_like",
]
# fmt: on

_MOST_AXES = 64
_NUMBERS = frozenset((bool, int, float, complex))
# Beside an array or a Python number, these count as Python's.
_WIDE_SCALARS: dict[type, type] = {np.int64: int, np.float64: float, np.complex128: complex}


def _placed(x: Array, device: Any) -> Array:
    return x if device is None else _core.device_put(x, str(device))


def _leaves(items: Any) -> Sequence[Any]:
    """What nested lists and tuples hold."""
    for _ in range(_MOST_AXES):
        if not any(issubclass(kind, list | tuple) for kind in set(map(type, items))):
            return items
        items = [x for item in items for x in (item if isinstance(item, list | tuple) else [item])]
    raise ArgumentError(f"the lists nest more than {_MOST_AXES} deep")


def _stacked(items: Any, dtype: DTypeLike) -> Array:
    if not isinstance(items, list | tuple):
        return native.astype(items, dtype)
    return native.stack([_stacked(item, dtype) for item in items], 0)


def _from_lists(items: Any, dtype: DTypeLike) -> Array:
    leaves = _leaves(items)
    kinds = set(map(type, leaves))
    if not all(issubclass(kind, (*ARRAYS, range)) for kind in kinds):
        raise TypeError(f"an array cannot hold {sorted(kind.__name__ for kind in kinds)}")
    if Array in kinds or _core.Size in kinds:
        if dtype is None:
            dtype = native.result_type(x.item() if type(x) in _WIDE_SCALARS else x for x in leaves)[
                0
            ]
        return _stacked(items, dtype)
    if dtype is None and (not kinds or kinds & _NUMBERS) and not kinds & {np.ndarray, range}:
        examples = [_WIDE_SCALARS.get(kind, kind)(0) for kind in kinds]
        dtype = native.result_type(examples or [0.0])[0]
    return as_array(np.array(items, None if dtype is None else native.result_type([dtype])[0]))


def array(
    object: Any,
    dtype: DTypeLike = None,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
    *,
    device: Any = None,
) -> Array:
    x = asarray(object, dtype, device=device)
    if copy and x is object and not x._traced:
        x = _core.device_put(x, "")  # Either may be donated without the other.
    return native.expand_dims(x, range(ndmin - x.ndim)) if ndmin > x.ndim else x


def asarray(
    a: Any,
    dtype: DTypeLike = None,
    order: str | None = None,
    *,
    copy: bool | None = None,
    device: Any = None,
) -> Array:
    if copy:
        return array(a, dtype, device=device)
    if isinstance(a, list | tuple | range):
        a = _from_lists(a, dtype)
    elif hasattr(a, "__jax_array__"):
        a = a.__jax_array__()
    elif not isinstance(a, ARRAYS) and (hasattr(a, "__array__") or hasattr(a, "__buffer__")):
        a = np.asarray(a)
    if dtype is not None and isinstance(a, np.ndarray | np.generic):
        # On the host, so that a device need not have the type that the data came in.
        a = (
            np.asarray(a, native.result_type([dtype])[0])
            if a.dtype.kind == "f" == np.dtype(dtype).kind
            else a
        )
    if type(a) is Array and (
        dtype is None or (a.dtype == native.result_type([dtype])[0] and not a.weak_type)
    ):
        return _placed(a, device)
    return _placed(as_array(a) if dtype is None else native.astype(a, dtype), device)


def copy(a: ArrayLike, order: str | None = None) -> Array:
    return array(a)


def frombuffer(buffer: Any, dtype: DTypeLike = float, count: int = -1, offset: int = 0) -> Array:
    return asarray(np.frombuffer(buffer, dtype, count, offset))


def load(file: Any, *arguments: Any, **options: Any) -> Any:
    loaded = np.load(file, *arguments, **options)
    return asarray(loaded) if isinstance(loaded, np.ndarray) else loaded


def full(shape: Shape, fill_value: Any, dtype: DTypeLike = None, *, device: Any = None) -> Array:
    return _placed(native.full(as_tuple(shape), asarray(fill_value), dtype), device)


def zeros(shape: Shape, dtype: DTypeLike = None, *, device: Any = None) -> Array:
    return full(shape, 0, float if dtype is None else dtype, device=device)


def ones(shape: Shape, dtype: DTypeLike = None, *, device: Any = None) -> Array:
    return full(shape, 1, float if dtype is None else dtype, device=device)


def full_like(
    a: Any, fill_value: Any, dtype: DTypeLike = None, shape: Any = None, *, device: Any = None
) -> Array:
    like = as_array(a) if isinstance(a, ARRAYS) or not hasattr(a, "dtype") else a
    if shape is None and type(like) is Array:
        return _placed(native.full_like(like, fill_value, dtype), device)
    dtype = like.dtype if dtype is None else dtype
    return full(like.shape if shape is None else shape, fill_value, dtype, device=device)


def zeros_like(a: Any, dtype: DTypeLike = None, shape: Any = None, *, device: Any = None) -> Array:
    return full_like(a, 0, dtype, shape, device=device)


def ones_like(a: Any, dtype: DTypeLike = None, shape: Any = None, *, device: Any = None) -> Array:
    return full_like(a, 1, dtype, shape, device=device)


empty = zeros
empty_like = zeros_like


def arange(
    start: Any, stop: Any = None, step: Any = None, dtype: DTypeLike = None, *, device: Any = None
) -> Array:
    if stop is None:
        start, stop = 0, start
    # The bounds decide a shape, so they are plain numbers, whose own types do not matter.
    given = (start, stop, 1 if step is None else step)
    start, stop, step = (
        x.item() if isinstance(x, Array | np.generic | np.ndarray) else x for x in given
    )
    if (
        type(start) is type(step) is int
        and (start, step) == (0, 1)
        and isinstance(stop, int | _core.Size)
    ):
        return _placed(native.iota(stop, int if dtype is None else dtype), device)
    if any(isinstance(x, _core.Size) for x in (start, stop)) and type(step) is int and step != 0:
        counted = native.iota(-((start - stop) // step), int) * step + start
        return asarray(counted, dtype, device=device)
    return _placed(native.arange(start, stop, step, dtype), device)


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    samples = native.linspace(start, stop, num, endpoint, dtype)
    samples = _placed(native.moveaxis(samples, 0, axis) if axis else samples, device)
    if not retstep:
        return samples
    step = native.subtract(stop, start) / (num - endpoint if num > endpoint else np.nan)
    return samples, native.astype(step, step.dtype)


def _as_floats(dtype: DTypeLike, start: ArrayLike, stop: ArrayLike) -> tuple[Array, Array]:
    """Bounds that are as precise as the result is to be."""
    common = native.result_type([start, stop, float, float if dtype is None else dtype])[0]
    return native.astype(start, common), native.astype(stop, common)


@fused
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Array:
    exponents = linspace(*_as_floats(dtype, start, stop), num, endpoint, axis=axis)
    return asarray(native.power(base, exponents), dtype)


@fused
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    dtype: DTypeLike = None,
    axis: int = 0,
) -> Array:
    return asarray(
        native.moveaxis(native.geomspace(*_as_floats(dtype, start, stop), num, endpoint), 0, axis),
        dtype,
    )


def eye(
    N: int, M: int | None = None, k: ArrayLike = 0, dtype: DTypeLike = None, *, device: Any = None
) -> Array:
    return _placed(
        native.eye(N, N if M is None else M, k, float if dtype is None else dtype), device
    )


def identity(n: int, dtype: DTypeLike = None) -> Array:
    return eye(n, dtype=dtype)


@fused
def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = None) -> Array:
    return tril(ones((N, N if M is None else M), dtype), k)


def tril(m: ArrayLike, k: ArrayLike = 0) -> Array:
    return native.tril(m, k)


def triu(m: ArrayLike, k: ArrayLike = 0) -> Array:
    return native.triu(m, k)


def diag(v: ArrayLike, k: int = 0) -> Array:
    return native.diag(v, k)


def diagflat(v: ArrayLike, k: int = 0) -> Array:
    return diag(native.reshape(v, (-1,)), k)


def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    return native.vander(x, as_array(x).size if N is None else N, increasing)


@fused
def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> list[Array]:
    axes = list(range(len(xi)))
    if choose("indexing", indexing, {"xy": True, "ij": False}) and len(xi) > 1:
        axes[:2] = 1, 0
    if any(as_array(x).ndim != 1 for x in xi):
        raise ArgumentError("meshgrid takes vectors")
    grids = [
        native.expand_dims(x, [other for other in axes if other != axis])
        for x, axis in zip(xi, axes, strict=True)
    ]
    shape = native.broadcast_shapes([grid.shape for grid in grids])
    return grids if sparse else [native.broadcast_to(grid, shape) for grid in grids]


@fused
def indices(dimensions: Sequence[int], dtype: DTypeLike = None, sparse: bool = False) -> Any:
    grids = meshgrid(*(arange(n, dtype=dtype) for n in dimensions), sparse=sparse, indexing="ij")
    return tuple(grids) if sparse else native.stack(grids, 0)


def fromfunction(
    function: Callable[..., Any], shape: Shape, *, dtype: DTypeLike = float, **options: Any
) -> Any:
    return function(*indices(as_tuple(shape), dtype), **options)


def _from_slice(span: slice) -> Array:
    start = 0 if span.start is None else span.start
    if isinstance(span.step, complex):
        return linspace(start, span.stop, int(abs(span.step)))
    return arange(start, span.stop, span.step)


class _Grid:
    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return _from_slice(key)
        lines = [_from_slice(span) for span in key]
        dtype = native.result_type(lines)[0]
        grids = meshgrid(*(asarray(x, dtype) for x in lines), sparse=self._sparse, indexing="ij")
        return grids if self._sparse else native.stack(grids, 0)


class _Joiner:
    def __init__(self, columns: bool) -> None:
        self._columns = columns

    def __getitem__(self, key: Any) -> Array:
        items = together(key if isinstance(key, tuple) else (key,))
        parts = [
            _from_slice(x) if isinstance(x, slice) else array(x, copy=None, ndmin=1) for x in items
        ]
        if self._columns:
            return native.concatenate([x[:, None] if x.ndim == 1 else x for x in parts], -1)
        return native.concatenate(parts, 0)


mgrid = _Grid(sparse=False)
ogrid = _Grid(sparse=True)
r_ = _Joiner(columns=False)
c_ = _Joiner(columns=True)


def hanning(M: int) -> Array:
    return native.hanning(M)


def hamming(M: int) -> Array:
    return native.hamming(M)


def blackman(M: int) -> Array:
    return native.blackman(M)


def bartlett(M: int) -> Array:
    return native.bartlett(M)


def kaiser(M: int, beta: ArrayLike) -> Array:
    return native.kaiser(M, beta)
