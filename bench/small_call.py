"""What one call of a model with one operation costs, beside onnxruntime."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import parser

from timing import interleave, table

CALLS = 100
MODEL = '<ir_version: 9, opset_import: ["": 18]> one (float[8] x) => (float[8] y) { y = Relu(x) }'


def calls(ort: Any) -> dict[str, Callable[[], object]]:
    session = ort.InferenceSession(parser.parse_model(MODEL).SerializeToString())
    x = np.linspace(-1, 1, 8, dtype=np.float32)
    feeds, options = {"x": x}, ort.RunOptions()
    values = {"x": ort.OrtValue.ortvalue_from_numpy(x)}
    y = ort.OrtValue.ortvalue_from_shape_and_type([8], np.float32)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", values["x"])
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal([y.numpy(), *session.run(None, feeds)], [x.clip(0)] * 2)
    return {
        "run": lambda: session.run(None, feeds),
        "run, with names and options": lambda: session.run(["y"], feeds, options),
        "run_with_ort_values": lambda: session.run_with_ort_values(["y"], values),
        "run_with_iobinding": lambda: session.run_with_iobinding(binding),
    }


def repeated(call: Callable[[], object]) -> Callable[[], None]:
    def run() -> None:
        for _ in range(CALLS):
            call()

    return run


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    import treadle

    each = {"Treadle": calls(treadle), "onnxruntime": calls(onnxruntime)}
    rows = []
    for row in each["Treadle"]:
        times = interleave({name: repeated(each[name][row]) for name in each}, 3, turn=0.05)
        rows.append([f"{row}, µs", *(f"{t.median_ms * 1e3 / CALLS:.2f}" for t in times.values())])
    print(table(["", *each], rows))


if __name__ == "__main__":
    main()
