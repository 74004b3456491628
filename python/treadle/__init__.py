"""Compiles ONNX models into fused kernels, and runs them on the CPU or on CUDA."""

from treadle import _size  # noqa: F401
from treadle._array import Array
from treadle._core import (
    DeviceInfo,
    DeviceRates,
    InferenceSession,
    NodeArg,
    Plan,
    PlanStep,
    PlanValue,
    Tensor,
    __version__,
    devices,
    measure_device,
    resolve_device,
)
from treadle._errors import (
    ArgumentError,
    DeviceError,
    Error,
    InternalError,
    ModelError,
    OutOfMemoryError,
    UnsupportedError,
)

__all__ = [
    "ArgumentError",
    "Array",
    "DeviceError",
    "DeviceInfo",
    "DeviceRates",
    "Error",
    "InferenceSession",
    "InternalError",
    "ModelError",
    "NodeArg",
    "OutOfMemoryError",
    "Plan",
    "PlanStep",
    "PlanValue",
    "Tensor",
    "UnsupportedError",
    "__version__",
    "devices",
    "measure_device",
    "resolve_device",
]
