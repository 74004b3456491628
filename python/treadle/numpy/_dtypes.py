"""Element types and their promotion."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy import (
    character,
    complexfloating,
    dtype,
    flexible,
    floating,
    generic,
    inexact,
    integer,
    number,
    object_,
    signedinteger,
    unsignedinteger,
)

from treadle._core import Array
from treadle.numpy._creation import asarray
from treadle.numpy._support import ARRAYS, ArrayLike, DTypeLike, as_array, choose, native

# fmt: off
__all__ = [
    "astype", "bfloat16", "bool_", "can_cast", "cdouble", "character", "complex64", "complex128",
    "complex_", "complexfloating", "csingle", "double", "dtype", "finfo", "flexible", "float16",
    "float32", "float64", "float_", "floating", "generic", "iinfo", "inexact", "int8", "int16",
    "int32", "int64", "int_", "integer", "iscomplexobj", "isdtype", "isrealobj", "isscalar",
    "issubdtype", "number", "object_", "promote_types", "result_type", "signedinteger", "single",
    "uint", "uint8", "uint16", "uint32", "uint64", "unsignedinteger",
]
# fmt: on


class ScalarType(type):
    """Such as `float32`: it stands for a dtype, and calling it makes an array."""

    dtype: np.dtype[Any]

    def __call__(cls, x: Any) -> Array:
        return asarray(x, cls.dtype)

    def __eq__(cls, other: object) -> bool:
        return cls is other or cls.dtype.type == other

    def __ne__(cls, other: object) -> bool:
        return not cls == other

    def __hash__(cls) -> int:
        return hash(cls.dtype.type)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.dtype.type)


def _scalar_type(kind: Any) -> ScalarType:
    members = {"dtype": np.dtype(kind), "__module__": "treadle.numpy"}
    return ScalarType(np.dtype(kind).name, (), members)


bool_ = _scalar_type("bool")
int8 = _scalar_type("int8")
int16 = _scalar_type("int16")
int32 = _scalar_type("int32")
int64 = _scalar_type("int64")
uint8 = _scalar_type("uint8")
uint16 = _scalar_type("uint16")
uint32 = _scalar_type("uint32")
uint64 = _scalar_type("uint64")
bfloat16 = _scalar_type(ml_dtypes.bfloat16)
float16 = _scalar_type("float16")
float32 = single = _scalar_type("float32")
float64 = double = _scalar_type("float64")
complex64 = csingle = _scalar_type("complex64")
complex128 = cdouble = _scalar_type("complex128")
# Python's types stand for those of the default width.
int_, float_, complex_ = int, float, complex
uint = uint32


def result_type(*arguments: Any) -> np.dtype[Any]:
    weak = {int: 0, float: 0.0, complex: 0j}
    return native.result_type([weak.get(x, x) if type(x) is type else x for x in arguments])[0]


def promote_types(a: DTypeLike, b: DTypeLike) -> np.dtype[Any]:
    return result_type(a, b)


def issubdtype(arg1: DTypeLike, arg2: DTypeLike) -> bool:
    a, b = (x.dtype if isinstance(x, ScalarType) else x for x in (arg1, arg2))
    if a == bfloat16.dtype.type and any(b is kind for kind in (floating, inexact, number)):
        return True
    return np.issubdtype(a, b)


def isdtype(dtype: DTypeLike, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return bool(np.dtype(dtype) == np.dtype(kind))
    kinds = {
        "bool": np.bool_,
        "signed integer": signedinteger,
        "unsigned integer": unsignedinteger,
        "integral": integer,
        "real floating": floating,
        "complex floating": complexfloating,
        "numeric": number,
    }
    return issubdtype(dtype, choose("kind", kind, kinds))


def _dtype_of(given: Any) -> Any:
    return np.dtype(given.dtype if isinstance(given, Array | np.ndarray | np.generic) else given)


def finfo(dtype: DTypeLike) -> Any:
    describe: Any = ml_dtypes.finfo
    return describe(_dtype_of(dtype))


def iinfo(dtype: DTypeLike) -> Any:
    return np.iinfo(_dtype_of(dtype))


def astype(x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = False, device: Any = None) -> Array:
    return asarray(as_array(x), float if dtype is None else dtype, device=device)


def isscalar(element: Any) -> bool:
    return np.isscalar(element) or (isinstance(element, ARRAYS) and as_array(element).ndim == 0)


def iscomplexobj(x: Any) -> bool:
    return x is not None and asarray(x).dtype.kind == "c"


def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)


def can_cast(from_: Any, to: DTypeLike, casting: Any = "safe") -> bool:
    return np.can_cast(result_type(from_), result_type(to), casting)
