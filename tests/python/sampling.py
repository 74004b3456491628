"""Which devices and cases a test run takes. tests/sampling.h does the same for C++."""

import functools
import os
import zlib

import pytest

import treadle

DEVICES = ["cpu", "cuda", "webgpu", "oneapi"]
EVERYTHING = os.environ.get("TREADLE_TEST_ALL") == "1"


def require(name):
    """The device's full name. Its absence is a skip, unless TREADLE_TEST_DEVICES names it."""
    try:
        return treadle.resolve_device(name)
    except treadle.DeviceError as error:
        if name in ["cpu", *os.environ.get("TREADLE_TEST_DEVICES", "").split()]:
            raise
        pytest.skip(str(error))


@functools.cache
def is_software(device):
    name = treadle.resolve_device(device)
    return name != "cpu" and any(d.software for d in treadle.devices() if d.name == name)


def sample(device, count):
    """On a software driver, skips all but one in `count` of the tests that come here."""
    test = os.environ["PYTEST_CURRENT_TEST"].rpartition("::")[2].rpartition(" ")[0]
    draw = zlib.crc32((os.environ.get("TREADLE_TEST_SEED", "") + test).encode()) >> 8
    if is_software(device) and not EVERYTHING and draw % count != 0:
        pytest.skip("not in the sample for a software driver; ./dev test --all runs it")
