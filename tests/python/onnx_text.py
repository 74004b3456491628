"""Builds test models from ONNX's text format."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import treadle


def model_of(text, opset=21, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, value in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def session_of(model):
    return treadle.InferenceSession(model.SerializeToString())


def oracle(model):
    """onnxruntime's session for a model's bytes, with none of its rewrites."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options)


def assert_same(actual, expected, rtol=1e-4, atol=1e-5):
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, map(np.asarray, expected), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
        else:
            np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol, atol)


def check_against_reference(model, *runs):
    """Makes the runs on one session, beside the onnx package's evaluator. Returns the session."""
    session, reference = session_of(model), ReferenceEvaluator(model)
    for feeds in runs:
        assert_same(session.run(None, feeds), reference.run(None, feeds))
    return session
