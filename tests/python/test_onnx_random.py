"""Seeded random models, with dynamic sizes, against onnxruntime."""

import random

import numpy as np
import pytest
from onnx import helper, numpy_helper

import treadle
from onnx_text import oracle

SIZES = [1, 2, 3, 5, 8, 16, 17, 24, 40]
LAST = np.iinfo(np.int64).max
ZERO = numpy_helper.from_array(np.zeros(1, np.int64))


def model_bytes(nodes, inputs, outputs, constants):
    """`inputs` and `outputs` give an array of the right type for each name."""

    def ports(values):
        kinds = {name: helper.np_dtype_to_tensor_dtype(v.dtype) for name, v in values.items()}
        return [helper.make_tensor_value_info(name, kind, None) for name, kind in kinds.items()]

    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "random", ports(inputs), ports(outputs), weights)
    opsets = [helper.make_opsetid("", 21)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


class RandomModel:
    """Grows a model by trying nodes, and keeping those that onnxruntime accepts in every run."""

    def __init__(self, seed, length):
        self.random = random.Random(seed)
        self.rng = np.random.default_rng(seed)
        shape = [self.pick(*SIZES) for _ in range(self.pick(2, 3, 3, 4, 4))]
        varying = self.random.sample(range(len(shape)), self.pick(1, 2))
        self.runs = []
        for _ in range(3):
            self.runs.append({"x": self.normal(*shape), "y": self.normal(*shape)})
            for axis in varying:
                shape[axis] = self.pick(*SIZES)
        self.nodes, self.constants, self.names = [], {}, ["x", "y"]
        while len(self.names) < length:
            self.attempt()
        self.outputs = list(dict.fromkeys([self.names[-1], self.pick(*self.names[2:])]))

    def pick(self, *choices):
        return self.random.choice(choices)

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def node(self, kind, *inputs, **attributes):
        names = []
        for value in inputs:
            names.append(value if isinstance(value, str) else f"c{len(self.constants)}")
            if not isinstance(value, str):
                self.constants[names[-1]] = np.asarray(value)
        self.nodes.append(helper.make_node(kind, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def attempt(self):
        kept = len(self.nodes)
        x = self.pick(*self.names[-2:], self.names[-1], self.pick(*self.names))
        family = self.pick(self.pointwise, self.view, self.indexed, self.reduced, self.product)
        result = self.pick(*family(x, self.pick(*self.names), self.runs[0][x].shape))()
        inputs = {name: self.runs[0][name] for name in self.names}
        model = model_bytes(self.nodes[kept:], inputs, {result: inputs[x]}, self.constants)
        try:
            session = oracle(model)
            values = [session.run(None, run)[0] for run in self.runs]
        except Exception:  # onnxruntime's errors share no narrower base.
            values = [np.zeros(())]
        if all(0 < v.ndim < 6 and 0 < v.size < 300_000 and abs(v).max() < 50 for v in values):
            self.names.append(result)
            for run, value in zip(self.runs, values, strict=True):
                run[result] = value
        else:
            del self.nodes[kept:]

    def pointwise(self, x, other, shape):
        node, pick = self.node, self.pick
        weight = self.normal(*(pick(1, size) for size in shape))
        return (
            lambda: node(pick("Relu", "Tanh", "Sigmoid", "Gelu", "HardSwish", "Neg", "Elu"), x),
            lambda: node(pick("Add", "Sub", "Mul", "Max"), x, other),
            lambda: node(pick("Add", "Sub", "Mul", "Min"), *pick((x, weight), (weight, x))),
            lambda: node(pick("Mul", "Div"), x, np.float32(1.5)),
            lambda: node("Where", weight > 0, x, other),
            lambda: node("Cast", node("Cast", x, to=11), to=1),
        )

    def view(self, x, other, shape):
        node, pick, rank = self.node, self.pick, len(shape)
        axis = self.random.randrange(rank)
        mode = pick("constant", "constant", "edge", "wrap")
        return (
            lambda: node("Transpose", x, perm=self.random.sample(range(rank), rank)),
            lambda: node("Reshape", x, [0] * axis + pick([-1], [-1, 2], [4, -1], [-1, shape[-1]])),
            lambda: node("Unsqueeze", x, [axis]),
            lambda: node("Slice", x, [pick(0, 1, -3)], [pick(-1, 4, LAST)], [axis], [pick(1, 2)]),
            lambda: node("Slice", x, [-1], [-LAST], [axis], [pick(-1, -3)]),
            lambda: node("Concat", x, pick(x, other), axis=axis),
            lambda: node("Pad", x, [pick(0, 1, 3), pick(0, 2)], "", [axis], mode=mode),
            lambda: node("Tile", x, [pick(1, 1, 2) for _ in shape]),
            lambda: node("Expand", x, node("Shape", other)),
            lambda: node("Trilu", x, upper=pick(0, 1)),
        )

    def indexed(self, x, other, shape):
        node, pick = self.node, self.pick
        axis = self.random.randrange(len(shape))
        indices = self.rng.integers(-shape[axis], shape[axis], pick((), (5,), (2, 3)))
        scales = np.float32([1, 1] + [pick(0.5, 1, 2, 3) for _ in shape[2:]])

        def zeros():
            return node("ConstantOfShape", node("Shape", other), value=ZERO)

        return (
            lambda: node("Gather", x, indices, axis=axis),
            lambda: node("GatherElements", x, zeros(), axis=axis),
            lambda: node("ScatterElements", x, zeros(), other, axis=axis, reduction="add"),
            lambda: node("Resize", x, "", scales, mode=pick("nearest", "linear")),
            lambda: node("CumSum", x, axis, reverse=pick(0, 1)),
        )

    def reduced(self, x, other, shape):
        node, pick, rank = self.node, self.pick, len(shape)
        axes = self.random.sample(range(rank), min(pick(1, 1, 2), rank))
        window = [pick(1, 2, 3) for _ in shape[2:]] or [1]
        pads = [size // 2 for size in window * 2]
        sliding = {"kernel_shape": window, "strides": [pick(1, 2) for _ in window], "pads": pads}
        return (
            lambda: node(pick("ReduceMean", "ReduceMax", "ReduceL2"), x, axes, keepdims=pick(0, 1)),
            lambda: node("Sub", x, node(pick("ReduceMean", "ReduceMin"), x, axes)),
            lambda: node(pick("Softmax", "LogSoftmax"), x, axis=pick(-1, axes[0])),
            lambda: node("LayerNormalization", x, self.normal(shape[-1]), epsilon=0.1),
            lambda: node(pick("MaxPool", "AveragePool"), x, **sliding),
        )

    def product(self, x, other, shape):
        node, pick = self.node, self.pick

        def weight(*sizes, depth):
            return self.normal(*sizes) / np.float32(depth**0.5)

        def against(y):
            turned = node("Transpose", y, perm=[*range(len(shape) - 2), *range(len(shape))[:-3:-1]])
            return node("Mul", node("MatMul", x, turned), np.float32(0.125))

        def convolution():
            window = [pick(1, 3, 3, 2)] * max(len(shape) - 2, 1)
            channels = shape[1 % len(shape)]
            groups = pick(1, 1, channels, 2 - channels % 2)
            outputs = groups * pick(1, *SIZES[: 9 if groups < 3 else 1])
            filters = weight(outputs, channels // groups, *window, depth=channels * np.prod(window))
            steps = {
                "strides": [pick(1, 1, 2)] * len(window),
                "pads": [pick(0, 1)] * 2 * len(window),
            }
            return node("Conv", x, filters, self.normal(outputs), group=groups, **steps)

        return (
            lambda: node("MatMul", x, weight(shape[-1], pick(*SIZES), depth=shape[-1])),
            lambda: node("MatMul", weight(pick(*SIZES), shape[-2:][0], depth=shape[-2:][0]), x),
            lambda: against(other),
            lambda: node("MatMul", node("Softmax", against(other)), pick(x, other)),
            convolution,
            convolution,
        )


@pytest.mark.parametrize("seed", range(60))
def test_random_model(seed, device):
    made = RandomModel(seed, length=12)
    inputs = {name: made.runs[0][name] for name in ("x", "y")}
    outputs = {name: made.runs[0][name] for name in made.outputs}
    model = model_bytes(made.nodes, inputs, outputs, made.constants)
    session = treadle.InferenceSession(model, device)
    for run in made.runs:
        results = session.run(None, {name: run[name] for name in inputs})
        for name, result in zip(outputs, results, strict=True):
            np.testing.assert_allclose(result, run[name], rtol=1e-4, atol=1e-4, strict=True)
