"""What only the Level Zero test driver can show. tests/core has what all back ends share."""

import ctypes
import gc
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import treadle
from onnx_text import model_of
from sampling import is_software, require

ROOT = Path(__file__).parents[2]
X = np.arange(6, dtype=np.float32)


class Controls(ctypes.Structure):
    """As in tests/oneapi/driver.cpp."""

    _fields_ = [
        *((name, ctypes.c_int) for name in ["builds", "modules", "lists", "submissions", "copies"]),
        *((name, ctypes.c_bool) for name in ["refuses_builds", "is_lost"]),
    ]


@pytest.fixture
def driver():
    if not is_software(require("oneapi")):
        pytest.skip("oneapi:0 is not the test driver")
    library = ctypes.CDLL(os.environ["ZE_ENABLE_ALT_DRIVERS"].split(",")[-1])
    controls = Controls.in_dll(library, "treadle_test_controls")
    yield controls
    controls.refuses_builds = controls.is_lost = False


def doubling(device, dtype="float"):
    text = f"g ({dtype}[6] x) => ({dtype}[6] y) {{ y = Add(x, x) }}"
    return treadle.InferenceSession(model_of(text).SerializeToString(), device=device)


@pytest.mark.parametrize(("device", "copies"), [("oneapi:0", 0), ("oneapi:1", 1)])
def test_a_run_is_one_submission_of_the_same_list(driver, device, copies):
    """Tensors are never staged. A discrete device only gets a copy of the kernels' arguments."""
    before = driver.lists, driver.submissions, driver.copies
    session = doubling(device)
    for i in range(5):
        np.testing.assert_array_equal(session.run(None, {"x": X + i})[0], 2 * (X + i))
    after = driver.lists, driver.submissions, driver.copies
    assert list(np.subtract(after, before)) == [1, 5, copies]


def test_modules_are_shared_released_and_cached_on_disk(driver, tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    gc.collect()
    builds, modules = driver.builds, driver.modules
    for _ in range(2):
        sessions = [doubling("oneapi"), doubling("oneapi")]
        assert all(session.run(None, {"x": X})[0][5] == 10 for session in sessions)
        assert (driver.builds, driver.modules) == (builds + 1, modules + 1)
        del sessions
        assert driver.modules == modules


def test_a_failed_build_gives_the_drivers_log(driver, tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    driver.refuses_builds = True
    with pytest.raises(treadle.DeviceError, match="told to refuse"):
        doubling("oneapi").run(None, {"x": X})


def test_a_failed_build_is_an_error_beside_another_driver(driver, tmp_path, monkeypatch):
    ours = os.environ["ZE_ENABLE_ALT_DRIVERS"].split(",")[-1]
    monkeypatch.setenv("ZE_ENABLE_ALT_DRIVERS", f"libze_intel_gpu.so.1,{ours}")
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path))
    script = f"""from test_oneapi import *
require("oneapi")
Controls.in_dll(ctypes.CDLL({ours!r}), "treadle_test_controls").refuses_builds = True
with pytest.raises(treadle.DeviceError, match="could not build"):
    doubling("oneapi").run(None, {{"x": X}})"""
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent).returncode == 0


def test_a_lost_device_is_an_error(driver):
    session = doubling("oneapi")
    session.run(None, {"x": X})
    driver.is_lost = True
    with pytest.raises(treadle.DeviceError, match="reset or removed"):
        session.run(None, {"x": X})


def test_float64_is_refused_where_the_device_lacks_it(driver):
    with pytest.raises(treadle.UnsupportedError, match="float64"):
        doubling("oneapi:1", "double").run(None, {"x": X.astype(np.float64)})


# Treadle's name and Intel's, for what backends/oneapi/level_zero.h declares.
STRUCTS = """
    DriverProperties driver_properties  ExtensionProperties driver_extension_properties
    DeviceProperties device_properties  ComputeProperties device_compute_properties
    ModuleProperties device_module_properties  QueueGroupProperties command_queue_group_properties
    AllocationProperties memory_allocation_properties  KernelProperties kernel_properties
    ContextDesc context_desc  QueueDesc command_queue_desc  ListDesc command_list_desc
    EventPoolDesc event_pool_desc  EventDesc event_desc  FenceDesc fence_desc
    DeviceMemoryDesc device_mem_alloc_desc  HostMemoryDesc host_mem_alloc_desc
    RelaxedDesc relaxed_allocation_limits_exp_desc  KernelDesc kernel_desc  ModuleDesc module_desc
    GroupCount group_count
"""
HANDLES = """
    Driver driver  Device device  Context context  CommandQueue command_queue  Fence fence
    CommandList command_list  EventPool event_pool  Event event  Module module  Kernel kernel
    BuildLog module_build_log
"""
CONSTANTS = """
    kSuccess RESULT_SUCCESS  kDeviceLost RESULT_ERROR_DEVICE_LOST
    kOutOfHostMemory RESULT_ERROR_OUT_OF_HOST_MEMORY
    kBuildFailure RESULT_ERROR_MODULE_BUILD_FAILURE
    kOutOfDeviceMemory RESULT_ERROR_OUT_OF_DEVICE_MEMORY  kUninitialized RESULT_ERROR_UNINITIALIZED
    kNoPermission RESULT_ERROR_INSUFFICIENT_PERMISSIONS
    kUnsupportedSize RESULT_ERROR_UNSUPPORTED_SIZE
    kUnsupportedFeature RESULT_ERROR_UNSUPPORTED_FEATURE  kGpusOnly INIT_FLAG_GPU_ONLY
    kInvalidBinary RESULT_ERROR_INVALID_NATIVE_BINARY  kGpu DEVICE_TYPE_GPU  kCpu DEVICE_TYPE_CPU
    kIntegrated DEVICE_PROPERTY_FLAG_INTEGRATED  kHasF16 DEVICE_MODULE_FLAG_FP16
    kHasF64 DEVICE_MODULE_FLAG_FP64  kRoundedDivision DEVICE_FP_FLAG_ROUNDED_DIVIDE_SQRT
    kComputeGroup COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE  kHostScope EVENT_SCOPE_FLAG_HOST
    kAsynchronous COMMAND_QUEUE_MODE_ASYNCHRONOUS  kHostVisible EVENT_POOL_FLAG_HOST_VISIBLE
    kUnknownMemory MEMORY_TYPE_UNKNOWN  kHostMemory MEMORY_TYPE_HOST
    kDeviceMemory MEMORY_TYPE_DEVICE  kSharedMemory MEMORY_TYPE_SHARED
    kSpirv MODULE_FORMAT_IL_SPIRV  kNative MODULE_FORMAT_NATIVE
    kIndirectHost KERNEL_INDIRECT_ACCESS_FLAG_HOST
    kIndirectDevice KERNEL_INDIRECT_ACCESS_FLAG_DEVICE
    kIndirectShared KERNEL_INDIRECT_ACCESS_FLAG_SHARED
    kAnySize RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE
"""


def pairs(text):
    return dict(zip(text.split()[::2], text.split()[1::2], strict=True))


def test_declarations_agree_with_intels_header():
    if not Path("/usr/include/level_zero/ze_api.h").exists():
        pytest.skip("Level Zero's headers are not installed (Debian: libze-dev)")
    header = ROOT / "backends/oneapi/level_zero.h"
    text = re.sub("//.*", "", header.read_text())
    claims = ["std::string_view(kRelaxedLimits) == ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME"]
    for name in re.findall(r"(k[A-Z]\w+) = \d", text):
        claims.append(f"{name} == ZE_{pairs(CONSTANTS)[name]}")
    for name, body in re.findall(r"struct (\w+) +\{(.*?)\};", text, re.DOTALL):
        stem = pairs(STRUCTS)[name]
        claims.append(f"sizeof({name}) == sizeof(ze_{stem}_t)")
        for field in re.findall(r"(\w+)(?:\[\d+\]| = \w+)?[,;]", body):
            claims.append(f"offsetof({name}, {field}) == offsetof(ze_{stem}_t, {field})")
        if "stype" in body:
            version = "_1_2" if name == "DeviceProperties" else ""
            claims.append(f"{name}().stype == ZE_STRUCTURE_TYPE_{stem.upper()}{version}")
    types = {name: f"ze_{stem}_t" for name, stem in pairs(STRUCTS).items()}
    types |= {name: f"_ze_{stem}_handle_t" for name, stem in pairs(HANDLES).items()}
    for name, parameters in re.findall(r"X\((ze\w+), (.*)\)", text):
        parameters = re.sub(r"\w+", lambda word: types.get(word[0], word[0]), parameters)
        claims.append(f"std::is_same_v<decltype({name}), ze_result_t({parameters})>")

    includes = [header, "/usr/include/level_zero/ze_api.h", "string_view", "type_traits"]
    source = [f"#include <{path}>" for path in includes] + ["using namespace treadle::ze;"]
    source += [f"static_assert({claim});" for claim in claims]
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-fsyntax-only", "-xc++", "-"]
    subprocess.run(command, input="\n".join(source), text=True, check=True)
