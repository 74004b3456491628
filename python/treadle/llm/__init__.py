"""Language models, on token ids. `python -m treadle.llm` works on text.

model = treadle.llm.load("HuggingFaceTB/SmolLM2-135M-Instruct", device="auto")
for token in model.generate([504, 3575, 282, 4649, 314], max_tokens=16):
    print(token)
"""

from treadle.llm._model import Model, Statistics, load

__all__ = ["Model", "Statistics", "load"]
