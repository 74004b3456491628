"""Arrays from other libraries. Theirs take Treadle's through `__dlpack__`."""

from typing import Any

from treadle import _core
from treadle._array import Array
from treadle._devices import Device, device_name


def from_dlpack(x: Any, device: Device | None = None, copy: bool | None = None) -> Array:
    """Shares the elements of `x` if it can and `copy` is not set. They must then not change."""
    import treadle.numpy  # noqa: F401 (it gives arrays their methods)

    array = x if isinstance(x, Array) and not copy else _core.import_dlpack(x, copy)
    if device is None:
        return array
    name = _core.resolve_device(device_name(device))
    if copy is False and name != array.device:
        raise ValueError(f"an array on {array.device} reaches {name} only by a copy")
    return _core.device_put(array, name)
