"""Makes a symbolic size stand in for an `int`.

Sums, products, quotients and comparisons of whole numbers stay symbolic. Everything else takes the
size's value, so the traced code then serves that size alone.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle._core import Array, Size

type _Binary = Callable[[Any, Any], Any]

_SYMBOLIC: dict[str, _Binary] = {
    "add": Size._add,
    "sub": lambda a, b: Size._add(a, -b),
    "mul": Size._mul,
    "floordiv": Size._floordiv,
    "mod": lambda a, b: a - a // b * b,
    "eq": Size._eq,
    "ne": lambda a, b: not Size._eq(a, b),
    "lt": Size._lt,
    "gt": lambda a, b: Size._lt(b, a),
    "le": lambda a, b: not Size._lt(b, a),
    "ge": lambda a, b: not Size._lt(a, b),
}


def _binary(name: str, reflected: bool) -> _Binary:
    plain = divmod if name == "divmod" else getattr(operator, f"__{name}__")

    def method(self: Size, other: Any) -> Any:
        if type(other) is Array:
            return NotImplemented
        if name in _SYMBOLIC and (
            type(other) is Size or (type(other) is int and abs(other) < 2**20)
        ):
            return _SYMBOLIC[name](other, self) if reflected else _SYMBOLIC[name](self, other)
        return plain(other, self.__index__()) if reflected else plain(self.__index__(), other)

    return method


def _by_value(name: str) -> Callable[..., Any]:
    return lambda self, *arguments: getattr(self.__index__(), name)(*arguments)


for _name in (*_SYMBOLIC, "truediv", "pow", "divmod", "lshift", "rshift", "and", "or", "xor"):
    setattr(Size, f"__{_name}__", _binary(_name, reflected=False))
    if hasattr(int, f"__r{_name}__"):
        setattr(Size, f"__r{_name}__", _binary(_name, reflected=True))

for _name in (
    "int",
    "float",
    "hash",
    "repr",
    "format",
    "invert",
    "round",
    "floor",
    "ceil",
    "trunc",
):
    setattr(Size, f"__{_name}__", _by_value(f"__{_name}__"))

_OTHERS: dict[str, Any] = {
    "__neg__": lambda self: self * -1,
    "__pos__": lambda self: self,
    "__array__": lambda self, dtype=None, copy=None: np.asarray(int(self), dtype),
    "__abs__": lambda self: -self if self < 0 else self,
    "__bool__": lambda self: self != 0,
}
for _name, _value in _OTHERS.items():
    setattr(Size, _name, _value)
