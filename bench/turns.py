"""Gets many rows ready at once, in a process each, and then times them one by one."""

import multiprocessing
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection

type Job[Result] = Callable[[], Callable[[], Result]]
"""Gets a row ready, and returns the call that times it."""


def describe(error: BaseException) -> str:
    """Prints the whole of `error`, and returns a line for a table."""
    traceback.print_exception(error)
    return f"{type(error).__name__}: {error}".splitlines()[0][:120]


def work(job: Job[object], cores: int, folder: str, parent: Connection) -> None:
    for cache in ("TREADLE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ[cache] = tempfile.mkdtemp(dir=folder)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(2 * cores)
    import torch

    torch.set_num_threads(cores)
    try:
        take_turn = job()
        parent.send(None)
        parent.recv()
        parent.send(take_turn())
    except (Exception, SystemExit) as error:
        parent.send(describe(error))
    parent.recv()  # Ending frees a GPU's memory, which would disturb the next row.


def answer[Result](child: "Connection[object, Result]") -> Result | str:
    try:
        return child.recv()
    except (EOFError, ConnectionError):
        return "its process crashed"


def in_turns[Result](jobs: Mapping[str, Job[Result]]) -> dict[str, Result | str]:
    """Each job's result, or why it failed. All start with empty caches of kernels."""
    context = multiprocessing.get_context("spawn")
    cores = max(len(os.sched_getaffinity(0)) // max(len(jobs), 1), 1)
    with tempfile.TemporaryDirectory() as folder:
        children, processes = {}, []
        try:
            for name, job in jobs.items():
                children[name], theirs = context.Pipe()
                processes.append(context.Process(target=work, args=(job, cores, folder, theirs)))
                processes[-1].start()
                theirs.close()
            results = {name: answer(child) for name, child in children.items()}
            for name, child in children.items():
                if results[name] is None:
                    child.send(None)
                    results[name] = answer(child)
                print(f"{name}: {results[name]}", file=sys.stderr)
            return results
        finally:
            for process in processes:
                process.kill()
                process.join()
