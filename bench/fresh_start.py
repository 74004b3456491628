"""Opens a model in a new process, which holds nothing but NumPy and the runtime."""

import importlib
import multiprocessing
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

type Feeds = dict[str, NDArray[Any]]


@dataclass(frozen=True, order=True)
class Start:
    first_result_s: float
    """From making the session to the end of its first run."""
    import_s: float
    peak_mib: float


def open_session(runtime: str, path: Path, threads: int) -> Any:
    module = importlib.import_module(runtime)
    if runtime == "treadle":
        return module.InferenceSession(path, device="cpu")
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    return module.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def start(
    runtime: str,
    path: Path,
    feeds: Feeds,
    threads: int,
    cache: str,
    then: Callable[[Any], object] | None = None,
) -> tuple[Start, NDArray[Any]]:
    """The figures and the first output. What `then` does with the session counts for the peak."""
    if multiprocessing.parent_process() is None:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as new:
            return new.submit(start, runtime, path, feeds, threads, cache, then).result()
    os.environ["TREADLE_CACHE_DIR"] = cache
    began = time.perf_counter()
    importlib.import_module(runtime)
    imported = time.perf_counter()
    session = open_session(runtime, path, threads)
    result = session.run(None, feeds)[0]
    ended = time.perf_counter()
    if then is not None:
        then(session)
    # getrusage would report the parent's peak, if that is higher.
    peak_kib = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return Start(ended - imported, imported - began, int(peak_kib) / 1024), result
