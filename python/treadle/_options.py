"""onnxruntime's options. Those that only steer its internals are kept, and change nothing."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import TYPE_CHECKING

from treadle import _core
from treadle._errors import ArgumentError, UnsupportedError

if TYPE_CHECKING:
    from treadle._values import OrtValue


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _look_up(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise ArgumentError(f'the options have no entry "{key}"')
    return entries[key]


@dataclasses.dataclass(slots=True, weakref_slot=True, eq=False, kw_only=True)
class SessionOptions:
    """How a session is made."""

    intra_op_num_threads: int = 0
    """On the CPU, the session has so many threads to itself. With 0 it shares the process's."""
    memory_limit: int = 0
    """A run whose weights, arena and outputs need more bytes is refused. 0 sets no limit."""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""

    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    _entries: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    _sizes: dict[str, int] = dataclasses.field(default_factory=dict, repr=False)
    _weights: dict[str, "OrtValue"] = dataclasses.field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _look_up(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Makes a dynamic dimension a fixed one."""
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """The dimension stays dynamic, and a session compiles for the size that it is fed."""

    def add_initializer(self, name: str, value: "OrtValue") -> None:
        """Replaces the weight of this name, in the models that have one."""
        self._weights[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence["OrtValue"]) -> None:
        self._weights.update(zip(names, values, strict=True))

    def register_custom_ops_library(self, path: str) -> None:
        raise UnsupportedError(
            f"{path} is a library for onnxruntime. Give its operators as host_operators instead"
        )


class RunOptions(_core.Stop):
    """While `terminate` is set, runs with these options end with a `TerminatedError`."""

    def __init__(self) -> None:
        super().__init__()
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._entries: dict[str, str] = {}

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _look_up(self._entries, key)


def set_default_logger_severity(severity: int) -> None:
    """Treadle logs nothing."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Treadle logs nothing."""


def enable_telemetry_events() -> None:
    """Treadle has no telemetry."""


def disable_telemetry_events() -> None:
    """Treadle has no telemetry."""
