"""onnxruntime's execution providers, as names for devices."""

import ctypes
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from treadle import _core
from treadle._errors import ArgumentError, DeviceError, UnsupportedError

type Settings = Mapping[str, Any]
type Providers = Sequence[str | tuple[str, Settings]]

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
_KINDS = {CUDA: "cuda", "WebGpuExecutionProvider": "webgpu", CPU: "cpu"}


def get_all_providers() -> list[str]:
    return list(_KINDS)


def get_available_providers() -> list[str]:
    """CUDA's is among them if its driver is installed.

    The driver is not started, so that the process can still fork workers that use a GPU.
    """
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return [CPU]
    return [CUDA, CPU]


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Treadle finds NVIDIA's libraries when it needs them."""


def provider_of(device: str) -> str:
    kind = device.partition(":")[0]
    return next((provider for provider, known in _KINDS.items() if known == kind), kind)


def choose(providers: Providers, options: Sequence[Settings] | None) -> tuple[str, Settings]:
    """The device and settings of the first provider that works. It warns of those before that."""
    if options and len(options) != len(providers):
        raise ArgumentError("provider_options must have a dict for each of the providers")
    reasons: list[str] = []
    for i, entry in enumerate(providers):
        name, settings = (entry, options[i] if options else {}) if isinstance(entry, str) else entry
        settings = settings or {}
        kind = _KINDS.get(name, name)
        if kind.endswith("ExecutionProvider"):
            reasons.append(f"Treadle has no {name}, but only {', '.join(_KINDS)}")
            continue
        numbered = kind != "cpu" and "device_id" in settings
        try:
            device = _core.resolve_device(f"{kind}:{settings['device_id']}" if numbered else kind)
        except DeviceError as error:
            reasons.append(str(error))
            continue
        if int(settings.get("user_compute_stream") or 0) != 0:
            raise UnsupportedError(
                "Treadle cannot run on a user_compute_stream. Leave it out, and synchronize that "
                "stream before each run"
            )
        if reasons:
            warnings.warn(f"using {name}: {'; '.join(reasons)}", stacklevel=4)
        return device, settings
    raise DeviceError("; ".join(reasons))
