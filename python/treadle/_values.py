"""onnxruntime's tensors on devices, and its binding of them to inputs and outputs."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from treadle import _core
from treadle._errors import ArgumentError, OutOfMemoryError

type ElementType = DTypeLike | int

# NumPy's names, by ONNX's numbers.
_ONNX_TYPES = {
    **dict(enumerate(["float32", "uint8", "int8", "uint16", "int16", "int32", "int64"], 1)),
    **dict(enumerate(["bool", "float16", "float64", "uint32", "uint64"], 9)),
    **dict(enumerate(["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"], 16)),
    **dict(enumerate(["float8_e5m2fnuz", "uint4", "int4", "float4_e2m1fn", "float8_e8m0fnu"], 20)),
    **dict(enumerate(["uint2", "int2", "float6_e2m3fn", "float6_e3m2fn"], 25)),
}
# Kernels write in place to memory that is aligned like this.
_ALIGNMENT = 16


def _like(element_type: ElementType) -> NDArray[Any]:
    """An empty array of a type of NumPy's, or of the type that has this number in ONNX."""
    if not isinstance(element_type, int):
        return np.empty(0, element_type)
    if element_type not in _ONNX_TYPES:
        raise ArgumentError(f"an OrtValue cannot hold ONNX's element type {element_type}")
    import ml_dtypes  # noqa: F401 (it tells NumPy the names)

    return np.empty(0, _ONNX_TYPES[element_type])


def _device(device_type: str, device_id: int) -> str:
    kind = device_type.lower()
    return "cpu" if kind == "cpu" else f"{'cuda' if kind == 'gpu' else kind}:{device_id}"


def _moved(tensor: _core.Tensor, device: str) -> _core.Tensor:
    return tensor if tensor.device == device else _core.Tensor(tensor, device)


def from_list(name: str, values: list[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A feed that is a list, in the type of its input."""
    try:
        found = np.asarray(values)
        if dtype.kind in "biu" and not np.array_equal(found, found.astype(dtype)):
            raise ValueError("that would change its values")
        return found.astype(dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(f'the list for "{name}" cannot become {dtype}: {error}') from None
    except MemoryError as error:
        raise OutOfMemoryError(f'the list for "{name}" is too large: {error}') from None


class OrtValue(_core.Value):
    """A tensor on a device."""

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        """On the CPU it shares the memory of a row-major array, and elsewhere it is a copy."""
        return cls(_moved(_core.share_tensor(numpy_obj), _device(device_type, device_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> Self:
        """Takes the bits of each element as a type of the same width."""
        return cls.ortvalue_from_numpy(data.view(_like(onnx_element_type).dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> Self:
        """Its elements hold anything."""
        return cls(_core.make_tensor(_like(element_type), shape, _device(device_type, device_id)))

    @classmethod
    def from_dlpack(cls, data: Any) -> Self:
        return cls(_core.share_tensor(data))

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def device_name(self) -> str:
        return self._tensor.device.partition(":")[0]

    def data_type(self) -> str:
        name = self._tensor.dtype.name
        spelled = {"float32": "float", "float64": "double"}.get(name, name.replace("_", ""))
        return f"tensor({spelled})"

    def element_type(self) -> int:
        return {name: number for number, name in _ONNX_TYPES.items()}[self._tensor.dtype.name]

    def tensor_size_in_bytes(self) -> int:
        return int(np.prod(self._tensor.shape)) * self._tensor.dtype.itemsize

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def numpy(self) -> NDArray[Any]:
        """The elements in host memory: a copy, unless they are there."""
        return self._tensor.numpy()

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """Overwrites the elements with as many of the same type."""
        source, target = _core.share_tensor(data), self._tensor
        if (source.dtype, np.prod(source.shape)) != (target.dtype, np.prod(target.shape)):
            raise ArgumentError(f"{target} cannot be overwritten with {source}")
        _core.copy_tensor(source, target)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self._tensor.__array__(dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()


class IOBinding:
    """Where the inputs and outputs of `run_with_iobinding` lie."""

    def __init__(self, session: _core.Session) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        # For each output its memory, or else the device on which each run gives it new memory.
        self._outputs: dict[str, OrtValue | str] = {}
        self._results: dict[str, OrtValue] = {}
        # Set while the bindings stay the same, and a run can use all of them in place.
        self._in_place: tuple[_core.Bound, _core.Bound] | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        """A session on a GPU copies the array now, and one on the CPU reads it at each run."""
        tensor = _moved(_core.share_tensor(arr_on_cpu), self._session.device)
        self.bind_ortvalue_input(name, OrtValue(tensor))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The memory at `buffer_ptr` must outlive the runs."""
        device = _device(device_type, device_id)
        tensor = _core.make_tensor(_like(element_type), shape, device, buffer_ptr)
        self.bind_ortvalue_input(name, OrtValue(tensor))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue
        self._in_place = None

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run gives the output new memory on the device."""
        device = _device(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = device
            self._results.pop(name, None)
            self._in_place = None
        elif element_type is None or shape is None:
            raise ArgumentError(f'the buffer for "{name}" needs an element_type and a shape')
        else:
            tensor = _core.make_tensor(_like(element_type), shape, device, buffer_ptr)
            self.bind_ortvalue_output(name, OrtValue(tensor))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = self._results[name] = ortvalue
        self._in_place = None

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        if missing := self._outputs.keys() - self._results.keys():
            raise ArgumentError(f'output "{missing.pop()}" has no value before a run')
        return [self._results[name] for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [np.array(value._tensor) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()
        self._in_place = None

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()
        self._in_place = None

    def synchronize_inputs(self) -> None:
        """A run follows the work on the default stream by itself."""

    def synchronize_outputs(self) -> None:
        """A run has finished when it returns."""

    def _bind_in_place(self) -> tuple[_core.Bound, _core.Bound] | None:
        if not self._outputs:
            raise ArgumentError("no output is bound. Call bind_output first")
        given = {name: out for name, out in self._outputs.items() if isinstance(out, OrtValue)}
        if len(given) == len(self._outputs) and all(
            value.data_ptr() % _ALIGNMENT == 0 and value._tensor.dtype.kind in "biuf"
            for value in (*self._inputs.values(), *given.values())
        ):
            self._in_place = _core.Bound(self._inputs), _core.Bound(given)
        return self._in_place

    def _run(self, session: _core.Session, stop: _core.Stop | None) -> None:
        if in_place := self._in_place or self._bind_in_place():
            session._run_into(in_place[0], in_place[1], stop)
            return

        feeds = {name: value._tensor for name, value in self._inputs.items()}
        if feeds and any(out != "cpu" for out in self._outputs.values()):
            # Results stay on the session's device if any feed lies there.
            name = next(iter(feeds))
            feeds[name] = _moved(feeds[name], session.device)
        results = session._run_tensors(list(self._outputs), feeds, stop)
        for (name, out), result in zip(self._outputs.items(), results, strict=True):
            if isinstance(out, str):
                self._results[name] = OrtValue(_moved(result, out))
            elif (result.dtype, result.shape) == (out._tensor.dtype, out._tensor.shape):
                _core.copy_tensor(result, out._tensor)
            else:
                raise ArgumentError(f'output "{name}" is {result}, but is bound to {out._tensor}')
