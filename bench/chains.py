"""Times the first result of long chains of nodes, to show how compiling grows with their length."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

import treadle

node = helper.make_node
SIZE = 16
CONSTANTS = {
    "half": np.float32(0.5),
    "zero": np.float32(0),
    "matrix": np.eye(SIZE, dtype=np.float32),
    "order": np.arange(SIZE)[::-1].copy(),
    "flat": np.array([-1]),
}


def branch(x: str, y: str) -> list[NodeProto]:
    def arm(kind: str) -> object:
        result = helper.make_empty_tensor_value_info(f"{y}{kind}")
        return helper.make_graph([node(kind, [x], [result.name])], kind, [], [result])

    return [
        node("ReduceMax", [x], [f"{y}m"], keepdims=0),
        node("Greater", [f"{y}m", "zero"], [f"{y}c"]),
        node("If", [f"{y}c"], [y], then_branch=arm("Neg"), else_branch=arm("Abs")),
    ]


# Each gives the nodes that lead from `x` to `y`, both of shape [n, SIZE].
LINKS: dict[str, Callable[[str, str], list[NodeProto]]] = {
    "functions": lambda x, y: [node("Mul", [x, "half"], [f"{y}a"]), node("Tanh", [f"{y}a"], [y])],
    "weights": lambda x, y: [
        node("Constant", [], [f"{y}w"], value_floats=[1 / int(y[1:])] * SIZE),
        node("Add", [x, f"{y}w"], [y]),
    ],
    "products": lambda x, y: [
        node("MatMul", [x, "matrix"], [f"{y}a"]),
        node("Add", [f"{y}a", "v0"], [y]),
    ],
    "softmaxes": lambda x, y: [node("Softmax", [x], [y])],
    "gathers": lambda x, y: [node("Gather", [x, "order"], [y], axis=1)],
    "views": lambda x, y: [
        node("Shape", [x], [f"{y}s"]),
        node("Transpose", [x], [f"{y}t"]),
        node("Reshape", [f"{y}t", "flat"], [f"{y}f"]),
        node("Reshape", [f"{y}f", f"{y}s"], [y]),
    ],
    "branches": branch,
    "stages": lambda x, y: [
        node("ReduceMax", [x, "flat"], [f"{y}m"], keepdims=0),
        node("Greater", [f"{y}m", "zero"], [f"{y}c"]),
        node("Compress", [x, f"{y}c"], [y], axis=0),
    ],
}


def chain(kind: str, length: int) -> bytes:
    nodes: list[NodeProto] = []
    links = 0
    while len(nodes) < length:
        nodes += LINKS[kind](f"v{links}", f"v{links + 1}")
        links += 1
    ports = [
        [helper.make_tensor_value_info(f"v{i}", TensorProto.FLOAT, ["n", SIZE])] for i in (0, links)
    ]
    weights = [numpy_helper.from_array(np.asarray(v), name) for name, v in CONSTANTS.items()]
    model = helper.make_model(
        helper.make_graph(nodes, kind, ports[0], ports[1], weights),
        opset_imports=[helper.make_opsetid("", 21)],
    )
    return bytes(model.SerializeToString())


def seconds(model: bytes) -> float:
    """The processor time of all threads, with an empty kernel cache."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TREADLE_CACHE_DIR"] = cache
        start = time.process_time()
        treadle.InferenceSession(model).run(None, {"v0": np.ones((4, SIZE), np.float32)})
        return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(LINKS))
    parser.add_argument("--nodes", type=int, default=10_000, help="the shorter length")
    arguments = parser.parse_args()
    for kind in arguments.kinds:
        short, long = (seconds(chain(kind, arguments.nodes * times)) for times in (1, 10))
        print(f"{kind:10} {short:7.2f} s {long:7.2f} s {long / short:5.1f}x", flush=True)


if __name__ == "__main__":
    main()
