"""Where arrays lie, and how they move between devices and libraries."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from treadle import _core
from treadle._array import Array
from treadle._core import DeviceInfo
from treadle.tree_util import broadcast_prefix, tree_flatten, tree_leaves, tree_map

type Device = str | DeviceInfo


def device_name(device: Device | None) -> str:
    name = device.name if isinstance(device, DeviceInfo) else device or ""
    return "cuda" if name == "gpu" else name


def devices(backend: str | None = None) -> list[DeviceInfo]:
    """Every device and every back end that has none, or else the devices of one back end."""
    if backend is None:
        return _core.devices()
    kind = _core.resolve_device(device_name(backend)).partition(":")[0]
    return [device for device in _core.devices() if device.name.startswith(kind)]


def default_backend() -> str:
    return _core.default_device().partition(":")[0]


@contextlib.contextmanager
def default_device(device: Device) -> Iterator[None]:
    """Meanwhile, all threads compute on `device` what no `device_put` has placed elsewhere."""
    before = _core.default_device()
    _core.set_default_device(device_name(device))
    try:
        yield
    finally:
        _core.set_default_device(before)


def device_put(x: Any, device: Any = None) -> Any:
    """Puts a tree's arrays on a device, to which computations on them then keep."""
    leaves, treedef = tree_flatten(x)
    places = broadcast_prefix(device, x, lambda place: place is None)
    return treedef.unflatten(map(_core.device_put, leaves, map(device_name, places)))


def device_get(x: Any) -> Any:
    """The tree with NumPy's arrays for Treadle's."""
    return tree_map(lambda leaf: np.asarray(leaf) if isinstance(leaf, Array) else leaf, x)


def block_until_ready(x: Any) -> Any:
    """Waits for the arrays of a tree. Treadle's own are complete as soon as a call returns."""
    for leaf in tree_leaves(x):
        if hasattr(leaf, "block_until_ready"):
            leaf.block_until_ready()
    return x
