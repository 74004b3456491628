"""The onnx package's conformance cases: each is computed rightly or refused, and never wrong."""

from pathlib import Path

import onnx
from onnx import numpy_helper

import treadle
from onnx_text import assert_same
from sampling import EVERYTHING, is_software

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
FEWEST_PASSING = 1339

# Where the stored result is not what onnxruntime computes either.
DISPUTED = {
    "qk_matmul_softcap": "later ONNX releases cap the scores before masking them",
    "qk_matmul_bias": "later ONNX releases swap the second and third stage",
    "qlinearmatmul_2D_int8": "the stored result wraps, where the specification saturates",
    "qlinearmatmul_3D_int8": "the stored result wraps, where the specification saturates",
    "maxunpool_export_with_output_shape": "the stored result reads indices against another shape",
    "downsample_scales_cubic_align_corners": "the stored result takes a fractional length",
    "downsample_scales_linear_align_corners": "the stored result takes a fractional length",
}


def tensors(case, kind):
    paths = sorted(case.glob(f"test_data_set_0/{kind}_*.pb"), key=lambda p: (len(p.name), p.name))
    return [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def check(case, device):
    session = treadle.InferenceSession(case / "model.onnx", device)
    names = [port.name for port in session.get_inputs()]
    actual = session.run(None, dict(zip(names, tensors(case, "input"), strict=True)))
    narrow = any(result.itemsize == 2 for result in actual)
    assert_same(actual, tensors(case, "output"), rtol=1e-2 if narrow else 1e-3)


def test_each_case_is_right_or_refused(every_device):
    passed, wrong = 0, {}
    step = 60 if is_software(every_device) and not EVERYTHING else 1
    for case in sorted(CASES.iterdir())[::step]:
        if any(part in case.name for part in DISPUTED) and "expanded" not in case.name:
            continue
        try:
            check(case, every_device)
            passed += 1
        except treadle.UnsupportedError:
            pass
        except (treadle.Error, AssertionError) as error:
            wrong[case.name] = " ".join(str(error).split())[:200]
    assert not wrong, "\n".join(f"{name}: {fault}" for name, fault in wrong.items())
    assert passed >= (FEWEST_PASSING if step == 1 else FEWEST_PASSING // step // 2)
