import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from treadle._host import HostOperator

__version__: str

class _SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...
    def __dlpack_device__(self) -> tuple[Any, int]: ...

type _TensorLike = ArrayLike | _SupportsDLPack

class DeviceInfo:
    """A device, or a back end that has none."""

    @property
    def name(self) -> str: ...
    @property
    def available(self) -> bool: ...
    @property
    def description(self) -> str:
        """The hardware's own name, or why the device is not available."""
    @property
    def architecture(self) -> str: ...
    @property
    def cores(self) -> int: ...
    @property
    def software(self) -> bool:
        """Whether a driver imitates a GPU on the CPU. "auto" never selects such a device."""

def devices() -> list[DeviceInfo]:
    """Every device, and every back end that has none."""

def resolve_device(name: str | None = None) -> str:
    """The full name of the device that a name such as "auto" selects."""

class DeviceRates:
    """What a device can do at best, in one second."""

    @property
    def flops(self) -> float: ...
    @property
    def narrow_flops(self) -> float: ...
    @property
    def bytes(self) -> float: ...

def measure_device(name: str | None = None) -> DeviceRates:
    """Measures a device's peak rates with generated kernels."""

class Tensor:
    """A tensor on a device, which others take through DLPack."""

    def __init__(self, array: _TensorLike, device: str | None = None) -> None:
        """Copies an array to a device."""
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def device(self) -> str: ...
    def numpy(self) -> NDArray[Any]:
        """The elements in host memory: a copy, unless they are there."""
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

class NodeArg:
    """An input or output, as the model declares it."""

    @property
    def name(self) -> str: ...
    @property
    def type(self) -> str:
        """As onnxruntime spells it: "tensor(float)"."""
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def shape(self) -> list[int | str | None] | None:
        """A number, a name or None for each axis. It is None if even the rank is unknown."""

class PlanValue:
    """A value in the arena, alive from `first_step` to `last_step`, both included."""

    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def shape(self) -> list[int]: ...
    @property
    def offset(self) -> int: ...
    @property
    def bytes(self) -> int: ...
    @property
    def first_step(self) -> int: ...
    @property
    def last_step(self) -> int: ...

class PlanStep:
    """The launch of one fused kernel."""

    @property
    def label(self) -> str: ...
    @property
    def origins(self) -> list[str]:
        """The model's values that it computes."""
    @property
    def kernel(self) -> int:
        """Its place in `Plan.sources`."""
    @property
    def workgroups(self) -> int: ...
    @property
    def flops(self) -> int: ...
    @property
    def bytes(self) -> int: ...
    @property
    def depth(self) -> int: ...
    @property
    def form(self) -> str: ...
    @property
    def reason(self) -> str: ...
    @property
    def downloads(self) -> list[int]: ...
    @property
    def uploads(self) -> list[int]: ...
    @property
    def seconds(self) -> float:
        """Only `InferenceSession.profile` sets it."""

class Plan:
    """How a model runs for one set of sizes."""

    @property
    def values(self) -> list[PlanValue]: ...
    @property
    def steps(self) -> list[PlanStep]: ...
    @property
    def sources(self) -> list[str]: ...
    @property
    def arena_bytes(self) -> int: ...
    @property
    def most_alive_bytes(self) -> int: ...
    @property
    def weight_bytes(self) -> int: ...

class InferenceSession:
    """An ONNX model, compiled for a device. Any number of threads may call it at once."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview,
        device: str | None = None,
        precision: str | None = None,
        *,
        providers: Sequence[str] | None = None,
        libraries: bool = True,
        host_operators: Mapping[str, HostOperator | Callable[..., Any]] | None = None,
    ) -> None: ...
    def run(
        self, output_names: Sequence[str] | None, feeds: Mapping[str, _TensorLike]
    ) -> list[NDArray[Any] | Any]:
        """Computes the named values, or for None the model's outputs.

        They are NumPy arrays, or each a `Tensor` on the GPU if any feed lies there.
        """
    def get_inputs(self) -> list[NodeArg]: ...
    def get_outputs(self) -> list[NodeArg]: ...
    def prepare(
        self,
        ranges: Mapping[str, int | tuple[int, int]],
        output_names: Sequence[str] | None = None,
    ) -> None:
        """Compiles and reserves for a size, or an inclusive (min, max), of each dimension."""
    def plan(
        self, sizes: Mapping[str, int] | None = None, output_names: Sequence[str] | None = None
    ) -> Plan:
        """The kernel launches and the layout of the arena."""
    def profile(
        self,
        feeds: Mapping[str, _TensorLike],
        repeats: int = 10,
        output_names: Sequence[str] | None = None,
    ) -> Plan:
        """Runs, and gives the plan with the median time of each step."""
    def weight_names(self) -> list[str]: ...
    def get_weight(self, name: str) -> NDArray[Any]:
        """A copy of a weight."""
    def set_weight(self, name: str, value: _TensorLike) -> None:
        """Replaces a weight with a copy of a tensor of the same type and shape."""
    def set_weights(self, weights: Mapping[str, _TensorLike]) -> None:
        """Replaces several weights, all or none."""
    @property
    def device(self) -> str:
        """The device's full name, such as "cuda:0"."""
    @property
    def precision(self) -> str: ...
    @property
    def dimensions(self) -> list[str]:
        """The names of the dynamic dimensions. An unnamed one is called as in "image[0]"."""
    @property
    def compilations(self) -> int:
        """How many programs the session has compiled or taken from the cache so far."""

class Size:
    def __index__(self) -> int: ...
    def __getattr__(self, name: str) -> Any: ...
    @staticmethod
    def _add(a: Any, b: Any) -> int: ...
    @staticmethod
    def _mul(a: Any, b: Any) -> int: ...
    @staticmethod
    def _floordiv(a: Any, b: Any) -> int: ...
    @staticmethod
    def _eq(a: Any, b: Any) -> bool: ...
    @staticmethod
    def _lt(a: Any, b: Any) -> bool: ...

class Array:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def weak_type(self) -> bool: ...
    @property
    def device(self) -> str: ...
    @property
    def _traced(self) -> bool: ...
    def _tensor(self) -> Tensor: ...
    def _item(self) -> Any: ...
    def delete(self) -> None: ...
    def is_deleted(self) -> bool: ...
    def __getattr__(self, name: str) -> Any: ...

# The library's C++ functions, whose signatures are those of their headers.
numpy: Any
lax: Any
nn: Any
signal: Any
special: Any
fft: Any
linalg: Any
random: Any

def as_array(value: object) -> Array: ...
def import_dlpack(array: object, copy: bool | None) -> Array: ...
def device_put(x: object, device: str) -> Array: ...
def default_device() -> str: ...
def set_default_device(device: str) -> None: ...
def x64_enabled() -> bool: ...
def enable_x64(enabled: bool) -> None: ...

class PyTreeDef:
    @property
    def num_leaves(self) -> int: ...
    @property
    def num_nodes(self) -> int: ...
    def children(self) -> list[PyTreeDef]: ...
    def flatten_up_to(self, tree: Any) -> list[Any]: ...
    def unflatten(self, leaves: Iterable[Any]) -> Any: ...
    def node_data(self) -> tuple[Any, Any] | None: ...

tree_registry: dict[type, tuple[Any, Any]]

def flatten(tree: Any, is_leaf: Any = None) -> tuple[list[Any], PyTreeDef]: ...

class Dispatcher:
    def __init__(self, *options: Any) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def plan(self, *args: Any, **kwargs: Any) -> Plan: ...
    @property
    def compilations(self) -> int: ...
    def clear_cache(self) -> None: ...

def describe_plan(plan: Plan) -> str: ...

flat: Any
