"""Text for a model: its tokenizer and its chat template, from a folder or from a GGUF file."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from treadle._errors import ModelError
from treadle.llm._hub import extra

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# A GGUF file only names how its text is cut into words. For each name: a pattern, and whether
# GPT-2's follows it.
_CUTS = {
    "gpt-2": (None, True),
    "smollm": (r"\p{N}", True),
    "llama-bpe": (_WORDS % r"\p{N}{1,3}", False),
    "qwen2": (_WORDS % r"\p{N}", False),
    "deepseek-r1-qwen": (_WORDS % r"\p{N}", False),
}
_CONTROL, _USER_DEFINED = 3, 4


@dataclass
class Text:
    tokenizer: Any
    template: str | None
    named_tokens: dict[str, str]
    """Such as "eos_token"."""

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text).ids

    def encode_chat(self, messages: list[dict[str, str]]) -> list[int]:
        """The conversation, up to where the assistant's answer begins."""
        if not self.template:
            raise ModelError("the model has no chat template. Give it a prompt to complete")
        sandbox = extra("jinja2.sandbox").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            text = sandbox.from_string(self.template).render(
                messages=messages,
                add_generation_prompt=True,
                raise_exception=_refuse,
                strftime_now=lambda pattern: datetime.now().strftime(pattern),
                **self.named_tokens,
            )
        except Exception as error:  # A template is a program, and may fail in any way.
            raise ModelError(f"the model's chat template failed: {error}") from error
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def stream(self, tokens: Iterable[int], after: list[int]) -> Iterator[str]:
        """The text of each token. One that ends inside a character has none."""
        decoder = extra("tokenizers.decoders").DecodeStream(after, skip_special_tokens=True)
        return (decoder.step(self.tokenizer, token) or "" for token in tokens)

    def stop_tokens(self) -> list[int]:
        end = self.tokenizer.token_to_id(self.named_tokens.get("eos_token", ""))
        return [] if end is None else [end]


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def from_folder(path: Path) -> Text:
    """Reads tokenizer.json, which `path` is or holds, and the files beside it."""
    file = path if path.is_file() else path / "tokenizer.json"
    if not file.is_file():
        raise ModelError(f'"{file}" is missing. Name the model\'s tokenizer with --tokenizer')
    settings, template = (
        file.with_name("tokenizer_config.json"),
        file.with_name("chat_template.jinja"),
    )
    tokenizers = extra("tokenizers")
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(file))
        config = json.loads(settings.read_bytes()) if settings.is_file() else {}
        chat = template.read_text("utf-8") if template.is_file() else config.get("chat_template")
        if isinstance(chat, list):
            chat = {entry["name"]: entry["template"] for entry in chat}.get("default")
        named = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in config.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }
    except Exception as error:  # That is all that tokenizers raises.
        raise ModelError(f'the tokenizer in "{file.parent}" is damaged: {error}') from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return Text(tokenizer, chat, named)


def from_gguf(path: Path, metadata: dict[str, Any]) -> Text:
    """Takes the file's own tokenizer if it is a byte-level BPE, and else the one beside it."""
    own = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    if own.get("model") != "gpt2" or str(own.get("pre")) not in _CUTS:
        text = from_folder(path.parent)
        text.template = text.template or metadata.get("tokenizer.chat_template")
        return text
    tokenizers = extra("tokenizers")
    try:
        named = {
            f"{name}_token": own["tokens"][own[f"{name}_token_id"]]
            for name in ["bos", "eos"]
            if f"{name}_token_id" in own
        }
        return Text(_byte_pairs(tokenizers, own), metadata.get("tokenizer.chat_template"), named)
    except Exception as error:
        raise ModelError(
            f'the tokenizer in "{path}" is damaged ({error!r}). Name another with --tokenizer'
        ) from error


def _byte_pairs(tokenizers: Any, own: dict[str, Any]) -> Any:
    is_llama = own["pre"] == "llama-bpe"
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(
            {token: i for i, token in enumerate(own["tokens"])},
            [tuple(merge.split(" ")) for merge in own["merges"]],
            ignore_merges=is_llama,
        )
    )
    pattern, as_gpt2 = _CUTS[own["pre"]]
    cuts = tokenizers.pre_tokenizers
    first = [cuts.Split(tokenizers.Regex(pattern), "isolated")] if pattern else []
    last = cuts.ByteLevel(add_prefix_space=False, use_regex=as_gpt2)
    tokenizer.pre_tokenizer = cuts.Sequence([*first, last])
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_tokens(
        [
            tokenizers.AddedToken(token, normalized=False, special=kind == _CONTROL)
            for token, kind in zip(own["tokens"], own["token_type"], strict=True)
            if kind in (_CONTROL, _USER_DEFINED)
        ]
    )
    if own.get("add_bos_token", is_llama):
        start = {"id": "start", "ids": [own["bos_token_id"]], "tokens": ["start"]}
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single="start $A", special_tokens=[start]
        )
    return tokenizer
