"""The exceptions, one for each kind of failure."""

import os
import sys

_PACKAGE = os.path.dirname(__file__) + os.sep


class Error(RuntimeError):
    """Every failure in Treadle. The object that raised it stays usable."""


class ArgumentError(Error, ValueError):
    """A feed, option or index that the caller gave is wrong."""


class ModelError(Error):
    """A model's file is missing, damaged or inconsistent."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but Treadle cannot do it."""


class DeviceError(Error):
    """A device is missing, or its driver failed."""


class OutOfMemoryError(Error, MemoryError):
    """There is too little memory, on the host or on a device."""


class InternalError(Error):
    """A bug in Treadle."""


class TerminatedError(Error):
    """The `terminate` flag of a run's options was set."""


BY_KIND: dict[str, type[Error]] = {
    "argument": ArgumentError,
    "model": ModelError,
    "unsupported": UnsupportedError,
    "device": DeviceError,
    "memory": OutOfMemoryError,
    "internal": InternalError,
    "terminated": TerminatedError,
}


def user_line() -> str:
    """The innermost line that is running outside this package, such as "model.py:12"."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return f"{frame.f_code.co_filename.rpartition(os.sep)[2]}:{frame.f_lineno}"
