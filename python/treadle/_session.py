"""Sessions, made and called as onnxruntime's are. `run` is inherited, so no Python delays it."""

import contextlib
import dataclasses
import functools
import json
import os
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from treadle import _core
from treadle._errors import ArgumentError, Error
from treadle._host import HostOperator
from treadle._options import RunOptions, SessionOptions
from treadle._providers import CPU, Providers, Settings, choose, provider_of
from treadle._values import IOBinding, OrtValue

_KEYWORDS_OF_ONNXRUNTIME = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}

# The sessions on the CPU that have not yet been through a fork.
_unforked: "weakref.WeakValueDictionary[int, InferenceSession]" = weakref.WeakValueDictionary()


def _pack_weights() -> None:
    """A model with dynamic sizes packs its weights in its first compile, as each child would."""
    while _unforked:
        with contextlib.suppress(Error, KeyError):  # The model may refuse sizes that are made up.
            _, session = _unforked.popitem()
            if session.compilations == 0 and session.weight_names():
                session.plan(dict.fromkeys(session.dimensions, 64))


os.register_at_fork(before=_pack_weights)


class InferenceSession(_core.Session):
    """An ONNX model, compiled for a device. Any number of threads may call it at once.

    The device is `device`, or that of the first of the `providers` that works. A string in the
    second place is the device too, and one in the third the precision. With `tune`, the kernels are
    chosen by timing them, once for each machine.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview,
        sess_options: SessionOptions | str | None = None,
        providers: Providers | str | None = None,
        provider_options: Sequence[Settings] | None = None,
        *,
        device: str | None = None,
        precision: str | None = None,
        libraries: bool = True,
        tune: bool = False,
        host_operators: Mapping[str, HostOperator | Callable[..., Any]] | None = None,
        **others: Any,
    ) -> None:
        if unknown := others.keys() - _KEYWORDS_OF_ONNXRUNTIME:
            warnings.warn(f"InferenceSession ignores {', '.join(sorted(unknown))}", stacklevel=2)
        if isinstance(sess_options, str):
            device, sess_options = sess_options, None
        if isinstance(providers, str):
            named = providers.endswith("ExecutionProvider")
            precision, providers = (precision, [providers]) if named else (providers, None)
        if device is not None and providers:
            raise ArgumentError("give a device or providers, but not both")
        if not isinstance(sess_options, SessionOptions | None):
            raise ArgumentError(f"sess_options must be Treadle's SessionOptions: {sess_options!r}")

        self._options = dataclasses.replace(sess_options or SessionOptions())
        self._model = (
            bytes(path_or_bytes)
            if isinstance(path_or_bytes, bytearray | memoryview)
            else path_or_bytes
        )
        self._fixed = {
            "precision": precision or "f32",
            "libraries": libraries,
            "tune": tune,
            "host_operators": host_operators,
            "threads": max(self._options.intra_op_num_threads, 0),
            "sizes": dict(self._options._sizes),
        }
        self._replaced: set[str] = set()
        super().__init__(**self._arguments(device or "", providers, provider_options))
        self._follow_options()
        if self.device == "cpu" and not tune:  # A fork would wait for the tuning of made-up sizes.
            _unforked[id(self)] = self

    def _arguments(
        self, device: str, providers: Providers | None, options: Sequence[Settings] | None
    ) -> dict[str, Any]:
        device, self._settings = choose(providers, options) if providers else (device, {})
        limits = [self._options.memory_limit, int(self._settings.get("gpu_mem_limit", 0))]
        limit = min((limit for limit in limits if 0 < limit < 2**63), default=0)
        return {"model": self._model, "device": device, "memory_limit": limit, **self._fixed}

    def _follow_options(self) -> None:
        options = self._options
        if names := options._weights.keys() & set(self.weight_names() if options._weights else ()):
            self.set_weights({name: options._weights[name] for name in names})
        if options.optimized_model_filepath:
            self._write_model(Path(options.optimized_model_filepath))
        self._profile_start = time.time_ns()
        self._events: list[dict[str, Any]] | None = [] if options.enable_profiling else None
        if options.enable_profiling:
            for name in ("run", "run_with_ort_values", "run_with_iobinding"):
                setattr(self, name, functools.partial(self._timed, getattr(self, name)))

    def _write_model(self, path: Path) -> None:
        """Programs load that file later, and the model itself serves as well as any other."""
        if isinstance(self._model, bytes):
            path.write_bytes(self._model)
        elif not (path.exists() and path.samefile(self._model)):
            path.write_bytes(Path(self._model).read_bytes())

    def set_weight(self, name: str, value: Any) -> None:
        """Replaces a weight with a copy of a tensor of the same type and shape."""
        self.set_weights({name: value})

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Replaces several weights, all or none."""
        super().set_weights(weights)
        self._replaced.update(weights.keys())

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        """That of the session's device comes first. As in onnxruntime, the CPU's is always last."""
        return list(dict.fromkeys([provider_of(self.device), CPU]))

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        settings = {key: str(value) for key, value in self._settings.items()}
        if self.device != "cpu":
            settings["device_id"] = self.device.partition(":")[2]
        return {name: {} for name in self.get_providers()} | {provider_of(self.device): settings}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Settings] | None = None
    ) -> None:
        """Loads the model anew, with the weights that have been replaced."""
        fresh = _core.Session(**self._arguments("", providers, provider_options))
        if self._replaced:
            fresh.set_weights({name: self.get_weight(name) for name in self._replaced})
        self._become(fresh)

    def enable_fallback(self) -> None:
        """A session never moves to another device by itself."""

    def disable_fallback(self) -> None:
        """A session never moves to another device by itself."""

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """The results lie on the session's device if any feed does."""
        results = self._run_tensors(output_names, input_dict_ort_values, run_options)
        return [OrtValue(result) for result in results]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(self, run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread runs, and calls `callback(results, user_data, error)`."""
        feeds = dict(input_feed)

        def serve() -> None:
            try:
                results, message = self.run(output_names, feeds, run_options), ""
            except Exception as error:
                results, message = [], str(error) or repr(error)
            callback(results, user_data, message)

        threading.Thread(target=serve).start()

    def _timed(self, run: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        start = time.time_ns()
        results = run(*arguments, **keywords)
        if (events := self._events) is not None:
            times = {
                "ts": (start - self._profile_start) // 1000,
                "dur": (time.time_ns() - start) // 1000,
            }
            place = {"pid": os.getpid(), "tid": threading.get_native_id()}
            events.append(
                {"cat": "Session", "name": "model_run", "ph": "X", "args": {}, **times, **place}
            )
        return results

    def get_profiling_start_time_ns(self) -> int:
        return self._profile_start

    def end_profiling(self) -> str:
        """Writes the time of each run as a Chrome trace, and gives the file's name.

        `profile` gives the time of each kernel.
        """
        events, self._events = self._events, None
        if events is None:
            return ""
        name = f"{self._options.profile_file_prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}.json"
        Path(name).write_text(json.dumps(events))
        return name
