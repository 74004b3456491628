import os

import pytest

from sampling import require

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def kernel_cache(tmp_path_factory):
    """Keeps the tests from reading or filling the user's cache, and from the user's device."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TREADLE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("TREADLE_DEVICE", raising=False)
        yield


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return "cpu" if request.param == "cpu" else require(request.param)


@pytest.fixture
def gpu():
    return require("cuda")
