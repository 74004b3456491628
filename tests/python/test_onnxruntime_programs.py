"""Programs for onnxruntime. On any device, Treadle must give what that does on the CPU."""

import json
import queue
import threading
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

import treadle
from samples import ENCODER, WEIGHTS, assert_close, encode, model, normal, request
from sampling import require

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X = normal(4, 3)
SCALE = onnx.load_from_string(
    model(
        """(float[n, 3] x, float[3] gain, float[3] bias) => (float[n, 3] y, float[n, 3] z) {
            scaled = Mul(x, gain)
            y = Add(scaled, bias)
            z = Neg(y)
        }""",
        gain=normal(3, seed=1),
        bias=normal(3, seed=2),
    )
)
SCALE.MergeFrom(onnx.ModelProto(producer_name="é", domain="a.b", doc_string="c", model_version=7))
SCALE.graph.doc_string = "It scales."
onnx.helper.set_model_props(SCALE, {"labels": "cat,dog", "stride": "32"})
SCALE = SCALE.SerializeToString()
ENDLESS = model(
    """(float x) => (float y) {
        yes = Constant<value = bool {1}>()
        y = Loop("", yes, x) <body = step (int64 i, bool on, float a) => (bool again, float b) {
            b = Cos(a)
            again = Equal(b, b)
        }>
    }"""
)
PROGRAMS = []
program = PROGRAMS.append


def ports(found):
    return [(port.name, port.type, port.shape) for port in found]


def described(value, place):
    sizes = value.shape(), value.tensor_size_in_bytes()
    kind = value.data_type(), value.element_type(), value.is_tensor()
    return value.device_name() == place, kind, sizes


def failure(ort, kind, call):
    with pytest.raises(getattr(ort.capi.onnxruntime_pybind11_state, kind)) as caught:
        call()
    return str(caught.value)


@program
def options(ort, provider, place, folder):
    ort.set_default_logger_severity(3)
    options = ort.SessionOptions()
    defaults = [options.intra_op_num_threads, options.enable_mem_pattern, options.logid]
    options.intra_op_num_threads, options.inter_op_num_threads = 3, 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.optimized_model_filepath = str(folder / "again.onnx")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 2)
    second = ort.OrtValue.ortvalue_from_numpy(doubled := 2 * WEIGHTS["second"])
    options.add_initializer("second", second)
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1
    session = ort.InferenceSession(ENCODER, options, [provider], [{}])
    kept = session.get_session_options()
    again = ort.InferenceSession(folder / "again.onnx", providers=[provider])
    return (
        [*defaults, kept.intra_op_num_threads, int(kept.graph_optimization_level), doubled],
        kept.get_session_config_entry("session.intra_op.allow_spinning"),
        ports(session.get_inputs() + session.get_outputs()),
        session.run(output_names=["pooled"], input_feed=request(2, 5), run_options=None),
        [port.name for port in again.get_inputs()],
    )


@program
def providers(ort, provider, place, folder):
    wanted = ["TensorrtExecutionProvider", (provider, {"device_id": 0} if place != "cpu" else {})]
    with pytest.warns(UserWarning, match="Tensorrt"):
        session = ort.InferenceSession(ENCODER, providers=wanted)
    first = session.get_providers()[0] == provider, provider in session.get_provider_options()
    session.disable_fallback()
    session.set_providers([CPU])
    offered = provider in ort.get_available_providers(), ort.get_device() in ("CPU", "GPU")
    return first, offered, session.get_providers(), session.run(None, request(1, 4))


@program
def metadata(ort, provider, place, folder):
    meta = ort.InferenceSession(SCALE, providers=[provider]).get_modelmeta()
    names = "producer_name domain description graph_name graph_description version"
    return [getattr(meta, name) for name in names.split()], sorted(meta.custom_metadata_map.items())


@program
def overridden_initializers(ort, provider, place, folder):
    session = ort.InferenceSession(SCALE, providers=[provider])
    gain, bias = normal(3, seed=3), normal(3, seed=4)
    extras = [{}, {"gain": gain}, {"gain": -gain}, {"bias": bias, "gain": gain}, {"bias": bias}, {}]
    failure(ort, "InvalidArgument", lambda: session.run(None, {"x": X, "gain": X}))
    return (
        ports(session.get_inputs()),
        ports(session.get_overridable_initializers()),
        [session.run(None, extra | {"x": X}) for extra in extras],
    )


@program
def inner_values_as_untyped_outputs(ort, provider, place, folder):
    edited = onnx.load_from_string(
        model("(float[n, 3] x) => (bool[n, 3] y) { at = ArgMax(x)  s = Sin(x)  y = Less(s, x) }")
    )
    edited.graph.output.extend(onnx.ValueInfoProto(name=name) for name in ["at", "s"])
    session = ort.InferenceSession(edited.SerializeToString(), None, [provider])
    types = {port.name: port.type for port in session.get_outputs()}
    return list(types.values()), session.run(types.keys(), {"x": X})


@program
def an_empty_shape_admits_any(ort, provider, place, folder):
    text = "(float x) => (float y) { y = Neg(x) }"
    session = ort.InferenceSession(model(text), providers=[provider])
    return [session.run(None, {"x": np.asarray(x)}) for x in (X[0, 0], X[0, :1], X, X[1, 1])]


@program
def lists_as_feeds(ort, provider, place, folder):
    session = ort.InferenceSession(ENCODER, providers=[provider])
    return session.run([], {"ids": [[1, 2, 3]], "mask": [[1.0, 0.5, 0.0]]})


@program
def values(ort, provider, place, folder):
    session = ort.InferenceSession(SCALE, providers=[provider])
    array = X.copy()
    x = ort.OrtValue.ortvalue_from_numpy(array, place, 0)
    seen = [
        described(x, place),
        (x.data_ptr() == array.ctypes.data) == (place == "cpu"),
        session.run(None, {"x": x}),
    ]
    x.update_inplace(2 * X)
    seen += [value.numpy() for value in session.run_with_ort_values(["z", "y"], {"x": x})]
    for kind in (np.float16, np.bool_, np.int64, onnx.TensorProto.BFLOAT16):
        seen.append(
            described(ort.OrtValue.ortvalue_from_shape_and_type([2, 0], kind, place), place)
        )
    return seen


@program
def outputs_bound_to_devices(ort, provider, place, folder):
    session = ort.InferenceSession(SCALE, providers=[provider])
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    seen = []
    for _ in range(3):  # Each step takes the state that the last left on the device.
        binding.bind_output("z", place)
        binding.bind_output("y")
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        seen += [
            binding.copy_outputs_to_cpu(),
            list(map(described, binding.get_outputs(), [place, "cpu"])),
        ]
        binding.bind_ortvalue_input("x", binding.get_outputs()[0])
        binding.clear_binding_outputs()
    return seen


@program
def outputs_bound_to_memory(ort, provider, place, folder):
    session = ort.InferenceSession(SCALE, providers=[provider])
    x, z = (ort.OrtValue.ortvalue_from_numpy(X.copy(), place) for _ in range(2))
    y = np.zeros_like(X)
    binding = ort.IOBinding(session)
    binding.bind_input("x", place, 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    binding.bind_ortvalue_output("z", z)
    session.run_with_iobinding(binding, ort.RunOptions())
    seen = [y.copy(), z.numpy().copy()]
    x.update_inplace(3 * X)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    seen += [z.numpy().copy(), binding.copy_outputs_to_cpu()]
    binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_numpy(normal(5, 3), place))
    with pytest.raises(RuntimeError, match=r"5, ?3"):
        session.run_with_iobinding(binding)
    return seen


@program
def termination(ort, provider, place, folder):
    session = ort.InferenceSession(ENDLESS, providers=[provider])
    options = ort.RunOptions()
    options.log_severity_level = 4
    threading.Timer(0.2, setattr, (options, "terminate", True)).start()
    endless = failure(ort, "Fail", lambda: session.run(None, {"x": np.zeros((), "f4")}, options))
    other = ort.InferenceSession(SCALE, providers=[provider])
    short = failure(ort, "Fail", lambda: other.run(None, {"x": X}, options))
    options.terminate = False
    return "terminate" in endless, "terminate" in short, other.run(None, {"x": X}, options)


@program
def callbacks(ort, provider, place, folder):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 2
    session, done = ort.InferenceSession(SCALE, options, [provider]), queue.Queue()
    session.run_async(["y"], {"x": X}, lambda *given: done.put(given), "token")
    return done.get(timeout=60)


@program
def profiling(ort, provider, place, folder):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "trace")
    session = ort.InferenceSession(SCALE, options, [provider])
    results = [session.run(None, {"x": X}) for _ in range(3)]
    with open(session.end_profiling()) as trace:
        return results, sum(event["name"] == "model_run" for event in json.load(trace))


@program
def subclasses_and_errors(ort, provider, place, folder):
    class Doubling(ort.InferenceSession):
        def run(self, names, feeds):
            return [2 * y for y in super().run(names, feeds)]

    session = Doubling(SCALE, providers=[provider])
    failure(ort, "NoSuchFile", lambda: ort.InferenceSession(str(folder / "absent.onnx")))
    failure(ort, "InvalidProtobuf", lambda: ort.InferenceSession(b"no model"))
    failure(ort, "InvalidArgument", lambda: session.run(None, {"x": X.astype("f8")}))
    return session.run(("z",), {"x": X})


def assert_alike(ours, theirs):
    if isinstance(theirs, np.ndarray):
        assert (type(ours), ours.dtype) == (np.ndarray, theirs.dtype)
        assert_close(ours, theirs)
    elif isinstance(theirs, list | tuple):
        assert type(ours) is type(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    else:
        assert ours == theirs


@pytest.mark.parametrize(("provider", "place"), [(CPU, "cpu"), (CUDA, "cuda")], ids=["cpu", "cuda"])
@pytest.mark.parametrize("run", PROGRAMS, ids=lambda run: run.__name__)
def test_a_program_gives_the_same(run, provider, place, tmp_path):
    require(place)
    theirs = run(onnxruntime, CPU, "cpu", tmp_path)
    assert_alike(run(treadle, provider, place, tmp_path), theirs)


def test_bound_outputs_on_every_device(device):
    session = treadle.InferenceSession(ENCODER, device)
    kind, feeds = device.partition(":")[0], request(3, 5)
    for memory in (None, treadle.OrtValue.ortvalue_from_shape_and_type([3, 8], np.float32, kind)):
        binding = session.io_binding()
        binding.bind_cpu_input("ids", feeds["ids"])
        binding.bind_ortvalue_input("mask", treadle.OrtValue.ortvalue_from_numpy(feeds["mask"]))
        binding.bind_ortvalue_output("pooled", memory) if memory else binding.bind_output(
            "pooled", kind
        )
        session.run_with_iobinding(binding)
        (pooled,) = binding.get_outputs()
        assert pooled.device_name() == kind
        assert_close(pooled.numpy(), encode(feeds)["pooled"])


def test_the_cpu_stands_in_only_if_it_is_listed_and_never_silently():
    missing = (CUDA, {"device_id": 99})
    with pytest.raises(treadle.DeviceError, match="cuda:99"):
        treadle.InferenceSession(ENCODER, providers=[missing])
    with pytest.warns(UserWarning, match="cuda:99"):
        assert treadle.InferenceSession(ENCODER, providers=[missing, CPU]).device == "cpu"
    with warnings.catch_warnings(action="error"):
        treadle.InferenceSession(ENCODER, providers=[CPU, missing])


def test_replaced_weights_reach_fed_initializers_and_other_providers():
    session, ones = treadle.InferenceSession(SCALE), np.ones(3, "f4")
    session.run(None, {"x": X, "gain": ones})
    session.set_weight("bias", 5 * ones)
    assert_close(session.run(["y"], feeds={"x": X, "gain": ones})[0], X + 5)
    session.set_providers([CPU])
    assert_close(session.run(["y"], {"x": X, "gain": ones})[0], X + 5)


def test_a_list_keeps_its_values():
    with pytest.raises(treadle.ArgumentError, match='"ids" cannot become int64'):
        treadle.InferenceSession(ENCODER).run(None, {"ids": [[1.5]], "mask": [[1]]})
