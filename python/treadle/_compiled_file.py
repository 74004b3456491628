"""Writes a model and its kernels to one file."""

import os
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from treadle import _core

type _Path = str | os.PathLike[str]
type _Each[T] = Mapping[str, T] | Sequence[Mapping[str, T]]


def _listed[T](given: _Each[T]) -> Sequence[Mapping[str, T]]:
    return [given] if isinstance(given, Mapping) else given


def compile_model(
    model: _Path,
    output: _Path,
    devices: str | Sequence[str] = (),
    *,
    dimensions: _Each[int | tuple[int, int]] = (),
    shapes: _Each[Sequence[int]] = (),
    inputs: _Each[Any] = (),
    threads: int | Sequence[int] = (),
    precision: str = "f32",
    host_operators: Mapping[str, Any] | None = None,
    tune: bool = False,
) -> None:
    """Writes a file that holds the model and ready kernels, and that serves wherever a model does.

    `devices` are kinds, such as "cpu" and "cuda", or hardware, such as "cuda:sm_90". None need be
    present. `dimensions` (sizes or inclusive ranges), `shapes` and example `inputs` describe the
    requests to expect. Each is a mapping by name, or a list with one for each kind of request.
    `tune` adds kernels that are chosen by timing them here, and needs each kind of device.
    """
    workloads = [
        (
            {name: n if isinstance(n, Sequence) else (n, n) for name, n in (sizes or {}).items()},
            dict(shaped or {}),
            fed or {},
        )
        for sizes, shaped, fed in zip_longest(_listed(dimensions), _listed(shapes), _listed(inputs))
    ]
    _core.compile_model(
        model,
        output,
        [devices] if isinstance(devices, str) else devices,
        workloads,
        threads if isinstance(threads, Sequence) else [threads],
        precision,
        host_operators,
        tune,
    )
