import os

import pytest

from sampling import DEVICES, require, sample

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# On a GPU the oracle would take most of the memory in each worker, and multiply in TF32.
os.environ["JAX_PLATFORMS"] = "cpu"


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """Keeps the tests from reading or filling the user's cache, and from the user's device."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TREADLE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("TREADLE_DEVICE", raising=False)
        yield


@pytest.fixture(params=DEVICES)
def every_device(request):
    return require(request.param)


@pytest.fixture
def device(every_device):
    """Software drivers compile slowly, so they take only a sample of the tests."""
    sample(every_device, 8)
    return every_device


@pytest.fixture
def gpu():
    return require("cuda")
