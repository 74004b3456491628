"""Compiles ONNX models and array programs into fused kernels, and runs them on any device."""

import importlib.util
from typing import TYPE_CHECKING

from treadle import capi  # noqa: F401
from treadle._compiled_file import compile_model
from treadle._core import (
    CompiledFile,
    DeviceInfo,
    DeviceRates,
    ModelMetadata,
    NodeArg,
    Plan,
    PlanChoice,
    PlanNode,
    PlanStep,
    PlanValue,
    Tensor,
    __version__,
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
    TerminatedError,
    UnsupportedError,
)
from treadle._host import HostOperator
from treadle._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    enable_telemetry_events,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from treadle._providers import get_all_providers, get_available_providers, get_device, preload_dlls
from treadle._session import InferenceSession
from treadle._values import IOBinding, OrtValue

if TYPE_CHECKING:
    from treadle._array_programs import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Array programs take longer to import than a model to start, so they wait for a use."""
        if (
            name[:1].isalpha()
            and name.isidentifier()
            and importlib.util.find_spec(f"treadle.{name}")
        ):
            return importlib.import_module(f"treadle.{name}")
        if name not in __all__:
            raise AttributeError(f"module 'treadle' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module("treadle._array_programs"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


# ruff: noqa: F405
__all__ = [
    "ArgumentError",
    "Array",
    "CompiledFile",
    "DeviceError",
    "DeviceInfo",
    "DeviceRates",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "HostOperator",
    "IOBinding",
    "InferenceSession",
    "InternalError",
    "ModelError",
    "ModelFunction",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "OutOfMemoryError",
    "Plan",
    "PlanChoice",
    "PlanNode",
    "PlanStep",
    "PlanValue",
    "RunOptions",
    "SessionOptions",
    "ShapeDtypeStruct",
    "Tensor",
    "TerminatedError",
    "UnsupportedError",
    "__version__",
    "block_until_ready",
    "checkpoint",
    "checkpoint_notes",
    "compile_model",
    "config",
    "custom_jvp",
    "custom_vjp",
    "debug",
    "default_backend",
    "default_device",
    "device_get",
    "device_put",
    "devices",
    "disable_telemetry_events",
    "distributed",
    "dlpack",
    "enable_telemetry_events",
    "eval_shape",
    "flatten_util",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "grad",
    "hessian",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "lax",
    "linearize",
    "llm",
    "load_checkpoint",
    "measure_device",
    "nn",
    "numpy",
    "ops",
    "optim",
    "preload_dlls",
    "pure_callback",
    "random",
    "remat",
    "resolve_device",
    "save_checkpoint",
    "scipy",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "signal",
    "tree",
    "tree_util",
    "typing",
    "value_and_grad",
    "vjp",
    "vmap",
]
