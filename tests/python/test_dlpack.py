import gc

import numpy as np
import pytest

import treadle
from samples import ENCODER, assert_close, encode, model, normal, request
from sampling import require
from treadle import InferenceSession, Tensor

NEGATE = model("(float[a, b] x) => (float[a, b] y) { y = Neg(x) }")


class Foreign:
    """Offers a tensor through DLPack alone."""

    def __init__(self, tensor):
        self.__dlpack__ = tensor.__dlpack__
        self.__dlpack_device__ = tensor.__dlpack_device__


@pytest.mark.parametrize("x", [normal(3, 5), normal(6, 4)[1::2, ::-1], normal(3, 5).T])
def test_host_tensors_of_any_strides(x, device):
    (y,) = InferenceSession(NEGATE, device).run(None, {"x": Foreign(x)})
    np.testing.assert_array_equal(y, -x)


def test_a_tensor_shares_its_memory_and_outlives_its_name():
    x = normal(3, 5)
    tensor = Tensor(x, "cpu")
    assert (tensor.shape, tensor.dtype, tensor.device) == ((3, 5), np.float32, "cpu")
    shared = np.from_dlpack(tensor)
    assert np.shares_memory(shared, np.asarray(tensor))
    assert not np.shares_memory(shared, np.from_dlpack(tensor, copy=True))
    del tensor
    gc.collect()
    np.testing.assert_array_equal(shared, x)


def test_tensors_stay_on_the_gpu(gpu):
    feeds = request(3, 11)
    resident = {"ids": Foreign(Tensor(feeds["ids"], gpu)), "mask": feeds["mask"]}
    (pooled,) = InferenceSession(ENCODER, gpu).run(None, resident)
    assert (pooled.device, pooled.__dlpack_device__()) == (gpu, (2, 0))
    assert_close(pooled.numpy(), encode(feeds)["pooled"])
    with pytest.raises(treadle.ArgumentError, match=f'"ids" lies on {gpu}'):
        InferenceSession(ENCODER, "cpu").run(None, resident)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_pytorch_tensors(device):
    require(device)
    torch = pytest.importorskip("torch", reason="PyTorch is only in the benchmark's environment")
    session = InferenceSession(NEGATE, device)
    whole = torch.randn(4, 5, device=device)
    for x in (whole, whole[1:]):  # The second is not aligned for vector loads.
        assert torch.equal(torch.from_dlpack(session.run(None, {"x": x})[0]), -x)
    if device == "cpu":
        assert_close(session.run(None, {"x": whole.T})[0], -whole.T.numpy())
    else:
        with pytest.raises(treadle.ArgumentError, match="contiguous"):
            session.run(None, {"x": whole.T})


@pytest.mark.parametrize("side_stream", [False, True])
def test_a_run_waits_for_the_producer(side_stream, gpu):
    torch = pytest.importorskip("torch", reason="PyTorch is only in the benchmark's environment")
    session = InferenceSession(NEGATE, gpu)
    x = torch.zeros(64, 64, device=gpu)
    session.run(None, {"x": x})
    with torch.cuda.stream(torch.cuda.Stream() if side_stream else torch.cuda.default_stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(3)
        (y,) = session.run(None, {"x": x})
    assert (y.numpy() == -3).all()
