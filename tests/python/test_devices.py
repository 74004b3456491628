"""Which device `auto` takes, and what is said of the others, on machines with other drivers."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import treadle
from sampling import is_software, require

PROGRAM = Path(shutil.which("treadle") or sys.executable)
MODULES = PROGRAM.parents[1] / "lib"
NO_DRIVERS = {
    "CUDA_VISIBLE_DEVICES": "",
    "VK_DRIVER_FILES": "/nonexistent",
    "VK_ADD_DRIVER_FILES": "",
    "ZE_ENABLE_ALT_DRIVERS": "/nonexistent",
}


def listing(program=PROGRAM, **variables):
    command = [program, "devices", "--json"]
    report = json.loads(subprocess.check_output(command, env=os.environ | variables))
    return report["auto"], {device["name"]: device for device in report["devices"]}


def test_without_drivers_each_says_why_and_auto_takes_the_cpu():
    auto, devices = listing(**NO_DRIVERS)
    assert auto == "cpu"
    assert [name for name, device in devices.items() if device["available"]] == ["cpu"]
    for name, word in [("cuda", "driver"), ("webgpu", "Vulkan"), ("oneapi", "Level Zero")]:
        assert word in devices[name]["description"]


@pytest.mark.parametrize("name", ["webgpu", "oneapi"])
def test_auto_never_takes_a_software_driver(name):
    if not is_software(require(name)):
        pytest.skip(f"{name}:0 is hardware")
    assert not is_software(treadle.resolve_device("auto"))


def mock_library(folder, name, source):
    command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", f"-Wl,-soname,{name}", "-xc", "-"]
    subprocess.run([*command, "-o", folder / name], input=source, text=True, check=True)
    return str(folder / name)


def test_a_loader_that_cannot_be_opened_gives_the_systems_reason(tmp_path):
    require("oneapi")
    _, devices = listing(LD_PRELOAD=mock_library(tmp_path, "libstdc++.so.6", ""), **NO_DRIVERS)
    assert re.search(r"could not be loaded: /.*libze_loader", devices["oneapi"]["description"])


@pytest.mark.parametrize(("version", "reason"), [(12080, "only CUDA 12"), (13000, "libnvrtc")])
def test_auto_passes_an_unusable_cuda_on_to_webgpu(version, reason, tmp_path):
    """An NVIDIA driver that is too old, or has no NVRTC, beside a GPU that is not software."""
    if not is_software(require("oneapi")):
        pytest.skip("it needs the Level Zero test driver to pose as that GPU")
    (tmp_path / "bin").mkdir()
    (tmp_path / "lib").mkdir()
    shutil.copy(PROGRAM, tmp_path / "bin")
    shutil.copy(MODULES / "libtreadle.so", tmp_path / "lib")
    shutil.copy(MODULES / "libtreadle_oneapi.so", tmp_path / "lib/libtreadle_webgpu.so")
    for module in MODULES.iterdir():
        if "oneapi" not in module.name and not (tmp_path / "lib" / module.name).exists():
            (tmp_path / "lib" / module.name).symlink_to(module)

    answers = {
        "cuDriverGetVersion": f"*out = {version};",
        "cuDeviceGetCount": "*out = 1;",
        "cuDeviceGetAttribute": "*out = 9;",
    }
    names = re.findall(rb"(cu[A-Z]\w+)\0", (MODULES / "libtreadle_cuda.so").read_bytes())
    names = {name.decode() for name in names}
    driver = "".join(f"int {n}(int* out) {{ {answers.get(n, '')} return 0; }}" for n in names)
    mocks = [
        mock_library(tmp_path, "libcuda.so.1", driver),
        mock_library(tmp_path, "libnvrtc.so.13", ""),
    ]
    auto, devices = listing(
        tmp_path / "bin/treadle", LD_PRELOAD=" ".join(mocks), TREADLE_TEST_POSE_AS_GPU="1"
    )
    assert reason in (devices.get("cuda") or devices["cuda:0"])["description"]
    assert auto == "webgpu:0"
