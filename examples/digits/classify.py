"""Classifies four handwritten digits that the model was not trained on."""

from pathlib import Path

import numpy as np

import treadle

folder = Path(__file__).parent
session = treadle.InferenceSession(folder / "digits.onnx")
(probabilities,) = session.run(None, {"image": np.load(folder / "sample.npy")})
print(f"On {session.device}, the digits are", *probabilities.argmax(axis=1))
