"""Trains the digit classifier, and writes digits.onnx and sample.npy beside this file.

It needs scikit-learn and onnx. The data come with scikit-learn: "Optical Recognition of Handwritten
Digits" by E. Alpaydin and C. Kaynak, from the UCI Machine Learning Repository.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

DARKEST = 16


def export(classifier: MLPClassifier) -> onnx.ModelProto:
    weights = {
        "darkest": DARKEST,
        "hidden.weight": classifier.coefs_[0],
        "hidden.bias": classifier.intercepts_[0],
        "output.weight": classifier.coefs_[1],
        "output.bias": classifier.intercepts_[1],
    }
    graph = helper.make_graph(
        [
            helper.make_node("Flatten", ["image"], ["pixels"]),
            helper.make_node("Div", ["pixels", "darkest"], ["scaled"]),
            helper.make_node("Gemm", ["scaled", "hidden.weight", "hidden.bias"], ["summed"]),
            helper.make_node("Relu", ["summed"], ["hidden"]),
            helper.make_node("Gemm", ["hidden", "output.weight", "output.bias"], ["logits"]),
            helper.make_node("Softmax", ["logits"], ["probabilities"]),
        ],
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 8, 8])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(np.asarray(v, np.float32), name) for name, v in weights.items()],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    train, test, train_labels, test_labels = train_test_split(pixels, labels, random_state=0)
    classifier = MLPClassifier((96,), max_iter=1000, random_state=0)
    classifier.fit(train / DARKEST, train_labels)
    print(f"Accuracy on held-out digits: {classifier.score(test / DARKEST, test_labels):.1%}")

    folder = Path(__file__).parent
    onnx.save(export(classifier), folder / "digits.onnx")
    np.save(folder / "sample.npy", test[:4].reshape(4, 8, 8).astype(np.float32))
    print(f"sample.npy holds the held-out digits {test_labels[:4]}")


if __name__ == "__main__":
    main()
