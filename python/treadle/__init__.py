"""Compiles ONNX models and array programs into fused kernels, and runs them on any device."""

from treadle import _size, config, debug, dlpack, lax, tree, tree_util, typing  # noqa: F401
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
    measure_device,
    resolve_device,
)
from treadle._custom import custom_jvp, custom_vjp
from treadle._derivatives import (
    checkpoint,
    grad,
    hessian,
    jacfwd,
    jacrev,
    jvp,
    linearize,
    value_and_grad,
    vjp,
)
from treadle._devices import (
    block_until_ready,
    default_backend,
    default_device,
    device_get,
    device_put,
    devices,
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
from treadle._jit import jit
from treadle._model import ModelFunction
from treadle._transforms import ShapeDtypeStruct, eval_shape, pure_callback, vmap

jacobian = jacrev
remat = checkpoint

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
    "ModelFunction",
    "NodeArg",
    "OutOfMemoryError",
    "Plan",
    "PlanStep",
    "PlanValue",
    "ShapeDtypeStruct",
    "Tensor",
    "UnsupportedError",
    "__version__",
    "block_until_ready",
    "checkpoint",
    "config",
    "custom_jvp",
    "custom_vjp",
    "debug",
    "default_backend",
    "default_device",
    "device_get",
    "device_put",
    "devices",
    "dlpack",
    "eval_shape",
    "grad",
    "hessian",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "lax",
    "linearize",
    "measure_device",
    "pure_callback",
    "remat",
    "resolve_device",
    "tree",
    "tree_util",
    "typing",
    "value_and_grad",
    "vjp",
    "vmap",
]
