"""Shapes the arguments of the C++ model."""

import json
import operator
import os
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from treadle import _core
from treadle._errors import ArgumentError
from treadle.llm import _hub

type _Tokens = Iterable[SupportsIndex]


class Statistics(NamedTuple):
    """What a model has done since it was loaded."""

    compilations: int
    prompt_tokens: int
    reused_tokens: int
    """Those of the prompts that a cache held already."""


def _integer(name: str, value: Any, bits: int = 64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} must be an integer, not {value!r:.40}") from None
    if number.bit_length() >= bits:
        raise ArgumentError(f"{name} is out of range: {number}")
    return number


def _real(name: str, value: Any) -> float:
    if not isinstance(value, SupportsFloat):
        raise ArgumentError(f"{name} must be a number, not {value!r:.40}")
    return float(value)


def _word(name: str, value: Any) -> str:
    if not isinstance(value, str | None):
        raise ArgumentError(f"{name} must be a string, not {value!r:.40}")
    return value or ""


def _ids(name: str, tokens: Any) -> list[int]:
    if hasattr(tokens, "tolist"):  # An array of any library, on any device.
        tokens = tokens.tolist()
    if isinstance(tokens, str | bytes) or not isinstance(tokens, Iterable):
        raise ArgumentError(f"{name} must be a sequence of token ids, not {tokens!r:.40}")
    return [_integer(f"each token of {name}", token, 32) for token in tokens]


def _options(
    max_tokens: Any, temperature: Any, top_k: Any, top_p: Any, seed: Any, stop_tokens: Any
) -> tuple[Any, ...]:
    return (
        None if max_tokens is None else _integer("max_tokens", max_tokens),
        _real("the temperature", temperature),
        _integer("top_k", top_k or 0),
        1.0 if top_p is None else _real("top_p", top_p),
        None if seed is None else _integer("the seed", seed, 65) % 2**64,
        None if stop_tokens is None else _ids("stop_tokens", stop_tokens),
    )


def _steps[T](
    batch: _core.LanguageBatch, shape: Callable[[list[Any]], T]
) -> Generator[T, None, None]:
    try:
        while tokens := batch.next():
            yield shape(tokens)
    finally:
        batch.close()  # A traceback may keep this frame, but not the cache.


class Model:
    """A language model on a device, from `load`. Any number of threads may use it at once.

    A generation leaves its key-value cache to the next, which reads only the part of its prompt
    that differs. So each turn of a chat passes the whole conversation, and pays for what is new.
    """

    def __init__(self, core: _core.LanguageModel) -> None:
        self._core = core
        self.architecture = core.architecture
        self.device = core.device
        self.vocabulary = core.vocabulary
        self.context = core.context
        self.start_token = core.start_token
        self.stop_tokens = tuple(core.stop_tokens)

    def __repr__(self) -> str:
        return f"Model({self.architecture} on {self.device}, context of {self.context})"

    @property
    def statistics(self) -> Statistics:
        return Statistics(*self._core.statistics())

    @property
    def metadata(self) -> dict[str, Any]:
        """That of a GGUF file. A folder has none."""
        return json.loads(self._core.metadata() or "{}")

    def generate(
        self,
        token_ids: _Tokens,
        max_tokens: int | None = None,
        temperature: float = 0,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_tokens: _Tokens | None = None,
    ) -> Generator[int, None, None]:
        """Yields the ids that follow `token_ids`, up to and including a stop token.

        Without `max_tokens`, it ends at a stop token or with the context. A `temperature` of 0
        takes the likeliest token. Any other draws from the `top_k` likeliest, and of those from
        the fewest whose probability adds up to `top_p`. `stop_tokens` replace the model's.
        """
        options = _options(max_tokens, temperature, top_k, top_p, seed, stop_tokens)
        batch = self._core.generate([_ids("the prompt", token_ids)], *options)
        return _steps(batch, operator.itemgetter(0))

    def generate_batch(
        self,
        prompts: Iterable[_Tokens],
        max_tokens: int | None = None,
        temperature: float = 0,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_tokens: _Tokens | None = None,
    ) -> Generator[list[int | None], None, None]:
        """Yields for each step a list: the next id of each sequence, or None once it has ended."""
        options = _options(max_tokens, temperature, top_k, top_p, seed, stop_tokens)
        if not isinstance(prompts, Iterable):
            raise ArgumentError(f"the prompts must be a sequence, not {prompts!r:.40}")
        listed = [_ids(f"prompt {i}", prompt) for i, prompt in enumerate(prompts)]
        return _steps(self._core.generate(listed, *options), list)

    def logits(self, token_ids: _Tokens, first: int = 0) -> NDArray[np.float32]:
        """A row for each token from `first` on, with the logits of what follows it."""
        return self._core.logits(_ids("the text", token_ids), _integer("first", first))

    def profile(self, length: int = 0, rows: int = 1, repeats: int = 10) -> _core.Plan:
        """The kernels that continue a sequence of `length` tokens by `rows` more, with their
        median times. One row is a step of decoding, and more are a chunk of a prompt."""
        return self._core.profile(length, rows, repeats)


def load(
    path_or_hub_name: str | os.PathLike[str],
    device: str | None = None,
    *,
    precision: str = "f32",
    cache_type: str | None = None,
    context: int | None = None,
    quantize: str | None = None,
    round_activations: bool = True,
) -> Model:
    """Compiles a Hugging Face folder, a GGUF file, "owner/name" or "owner/name/file.gguf".

    With the `precision` "bf16" or "f16", the factors of products are rounded to that type, and by
    default so is the cache. The `context` is by default what the model was made for. `quantize`
    names a block format for float matrices, such as "q8_0". With `round_activations`, products by
    quantized weights run on integers.
    """
    return Model(
        _core.LanguageModel(
            os.fsencode(_hub.find(path_or_hub_name, _hub.WEIGHTS)),
            _word("the device", device),
            _word("the precision", precision),
            _word("cache_type", cache_type) or precision,
            None if context is None else _integer("the context", context),
            _word("quantize", quantize),
            bool(round_activations),
        )
    )
