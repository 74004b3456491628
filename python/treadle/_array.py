"""How an array meets Python and NumPy: conversions, printing and DLPack."""

from collections.abc import Callable
from typing import Any

import numpy as np

from treadle import _core
from treadle._core import Array

__all__ = ["Array", "add_methods"]


def add_methods(methods: type) -> type:
    """A class decorator that gives `Array` the methods and properties of the class."""
    for name, member in vars(methods).items():
        if callable(member) or isinstance(member, property):
            setattr(Array, name, member)
    return methods


def _host(x: Any) -> np.ndarray[Any, Any]:
    """The elements in host memory, which must not be written."""
    elements: np.ndarray[Any, Any] = x._tensor().numpy()
    if x.dtype.kind == "c":
        elements = elements.view(x.dtype).reshape(elements.shape[:-1])
    elements.flags.writeable = False
    return elements


def _scalar(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def method(self: Any) -> Any:
        if self.ndim != 0:
            raise TypeError(f"only a scalar becomes a number, but the shape is {self.shape}")
        return convert(self._item())

    return method


def _restore(elements: Any, weak: bool) -> Array:
    import treadle.numpy  # noqa: F401 (it gives arrays their methods)

    return _core.as_array(elements.item() if weak and elements.ndim == 0 else elements)


@add_methods
class _Conversions:
    __float__ = _scalar(float)
    __complex__ = _scalar(complex)

    def __int__(self: Any) -> int:
        return _scalar(int)(_core.flat.stop_gradient(self))

    def __bool__(self: Any) -> bool:
        return bool(_core.flat.stop_gradient(self)._item())

    def __index__(self: Any) -> int:
        if self.ndim != 0 or self.dtype.kind not in "iu":
            raise TypeError(f"only an integer scalar is an index, not {self.dtype}{[*self.shape]}")
        return int(self._item())

    def __len__(self: Any) -> int:
        if self.ndim == 0:
            raise TypeError("a scalar has no len()")
        return int(self.shape[0])

    def item(self: Any, *position: int) -> Any:
        """The only element, or that at a position, as a Python number."""
        return _host(self).item(*position) if position else self._item()

    def tolist(self: Any) -> Any:
        return _host(self).tolist()

    def tobytes(self: Any, order: Any = "C") -> bytes:
        return _host(self).tobytes(order)

    @property
    def itemsize(self: Any) -> int:
        return int(self.dtype.itemsize)

    @property
    def nbytes(self: Any) -> Any:
        return self.size * self.itemsize

    def devices(self: Any) -> set[str]:
        return {self.device}

    def block_until_ready(self: Any) -> Any:
        """Gives the array itself: a call returns only when its results are complete."""
        return self

    def __array__(self: Any, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False and self.device != "cpu":
            raise ValueError(f"an array on {self.device} reaches NumPy only by a copy")
        return _host(self).astype(self.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack__(self: Any, **options: Any) -> Any:
        return _core.Tensor.__dlpack__(self, **options)

    def __dlpack_device__(self: Any) -> Any:
        return self._tensor().__dlpack_device__()

    def __reduce__(self: Any) -> Any:
        return _restore, (_host(self), self.weak_type)

    def __copy__(self: Any) -> Any:
        return self if self._traced else _core.device_put(self, "")

    def __deepcopy__(self: Any, memo: Any) -> Any:
        return self.__copy__()

    def __repr__(self: Any) -> str:
        if self._traced or self.is_deleted():
            state = "Traced" if self._traced else "Deleted"
            return f"{state}<{self.dtype}{[*self.shape]}>"
        text = np.array2string(_host(self), separator=", ", prefix="Array(")
        weak = ", weak_type=True" if self.weak_type else ""
        return f"Array({text}, dtype={self.dtype}{weak})"

    def __str__(self: Any) -> str:
        return repr(self) if self._traced or self.is_deleted() else str(_host(self))

    def __format__(self: Any, spec: str) -> str:
        return format(_host(self), spec) if spec else str(self)


# NumPy's operators then leave the work to the array's own.
setattr(Array, "__array_priority__", 100)  # noqa: B010
