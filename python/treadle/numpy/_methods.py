"""Gives `Array` its operators, and the library's functions as methods."""

import sys
from collections.abc import Iterator
from typing import Any

from treadle._array import add_methods
from treadle._core import Array
from treadle.numpy import (
    _creation,
    _dtypes,
    _elementwise,
    _indexing,
    _products,
    _reductions,
    _shapes,
    _sorting,
)
from treadle.numpy._support import ARRAYS, DTypeLike, as_array, native

_ARITHMETIC = {
    "add": native.add,
    "sub": native.subtract,
    "mul": native.multiply,
    "truediv": native.divide,
    "floordiv": native.floor_divide,
    "mod": native.remainder,
    "divmod": _elementwise.divmod,
    "pow": native.power,
    "matmul": _products.matmul,
    "and": native.bitwise_and,
    "or": native.bitwise_or,
    "xor": native.bitwise_xor,
    "lshift": native.left_shift,
    "rshift": native.right_shift,
}
_COMPARISONS = {
    "eq": native.equal,
    "ne": native.not_equal,
    "lt": native.less,
    "le": native.less_equal,
    "gt": native.greater,
    "ge": native.greater_equal,
}
_METHODS = {
    _creation: "copy",
    _dtypes: "astype",
    _elementwise: "clip conj conjugate round",
    _indexing: "choose nonzero take",
    _products: "dot",
    _reductions: "all any argmax argmin cumprod cumsum max mean min prod ptp std sum var",
    _shapes: "diagonal ravel repeat squeeze swapaxes trace",
    _sorting: "argpartition argsort searchsorted sort",
}


def _operator(compute: Any, reflected: bool = False) -> Any:
    def method(self: Array, other: Any) -> Any:
        if isinstance(other, ARRAYS):
            return compute(other, self) if reflected else compute(self, other)
        if isinstance(other, list | tuple):
            # Python would repeat the list, or find the two unequal.
            raise TypeError(f"an array does not combine with a {type(other).__name__}. Use asarray")
        return NotImplemented

    return method


for _name, _compute in (_ARITHMETIC | _COMPARISONS).items():
    setattr(Array, f"__{_name}__", _operator(_compute))
for _name, _compute in _ARITHMETIC.items():
    setattr(Array, f"__r{_name}__", _operator(_compute, reflected=True))
for _module, _names in _METHODS.items():
    for _name in _names.split():
        setattr(Array, _name, getattr(_module, _name))
setattr(Array, "__hash__", None)  # noqa: B010


class _At:
    def __init__(self, array: Array) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> _indexing.Places:
        return _indexing.Places(self._array, key)


@add_methods
class _Members:
    __neg__ = _elementwise.negative
    __pos__ = _elementwise.positive
    __abs__ = _elementwise.abs
    __invert__ = _elementwise.invert
    flatten = _shapes.ravel
    at = property(_At)
    real = property(_elementwise.real)
    imag = property(_elementwise.imag)
    T = property(_shapes.transpose)
    mT = property(_shapes.matrix_transpose)

    def __getitem__(self: Any, key: Any) -> Array:
        return _indexing.Places(self, key).get()

    def __setitem__(self: Any, key: Any, value: Any) -> None:
        raise TypeError("arrays are immutable. Instead of x[i] = y, write x = x.at[i].set(y)")

    def __iter__(self: Any) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def __reversed__(self: Any) -> Iterator[Array]:
        return iter(self[::-1])

    def __contains__(self: Any, value: Any) -> bool:
        return bool(native.equal(self, value).any())

    def __round__(self: Any, ndigits: int | None = None) -> Array:
        return self.round().astype(int) if ndigits is None else self.round(ndigits)

    def reshape(self: Any, *shape: Any, order: str = "C") -> Array:
        return _shapes.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self: Any, *axes: Any) -> Array:
        return native.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def compress(self: Any, condition: Any, axis: int | None = None, **options: Any) -> Array:
        return _indexing.compress(condition, self, axis, **options)

    def to_device(self: Any, device: Any) -> Array:
        return _creation.asarray(self, device=device)

    def __array_namespace__(self: Any, *, api_version: str | None = None) -> Any:
        return sys.modules["treadle.numpy"]

    def view(self: Any, dtype: DTypeLike = None) -> Array:
        return as_array(self) if dtype is None else native.view(self, dtype)
