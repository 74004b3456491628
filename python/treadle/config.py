"""Settings of the process. The names that JAX gives them work too."""

from typing import Any

from treadle import _core
from treadle._devices import device_name
from treadle._errors import ArgumentError


def update(name: str, value: Any) -> None:
    """Sets "enable_x64", which gives numbers and new arrays 64 bits, or "default_device"."""
    match name.removeprefix("jax_"):
        case "enable_x64":
            _core.enable_x64(bool(value))
        case "default_device" | "platform_name" | "platforms":
            _core.set_default_device(device_name(value).partition(",")[0])
        case "default_matmul_precision":
            pass  # Products always have the full precision of their type.
        case _:
            raise ArgumentError(f'unknown setting "{name}". Choose enable_x64 or default_device')


def read(name: str) -> Any:
    match name.removeprefix("jax_"):
        case "enable_x64" | "x64_enabled":
            return _core.x64_enabled()
        case "default_device":
            return _core.default_device()
    raise AttributeError(f'unknown setting "{name}"')


__getattr__ = read
