"""Text for a model: its tokenizer and its chat template, from a folder or from a GGUF file."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from treadle._errors import ModelError, UnsupportedError
from treadle.llm._hub import extra

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
# A GGUF file only names how its text is cut into words. For each name: a pattern, and whether
# GPT-2's follows it.
_CUTS = {
    "gpt-2": (None, True),
    "smollm": (r"\p{N}", True),
    "llama-bpe": (_WORDS + r"\p{N}{1,3}" + _REST, False),
    "qwen2": (_WORDS + r"\p{N}" + _REST, False),
    "deepseek-r1-qwen": (_WORDS + r"\p{N}" + _REST, False),
}
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4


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
        """The text of `tokens` in pieces, none of which ends inside a character.

        A token's text depends on what it follows. The library's own stream fails on bytes that
        are not UTF-8, which a model is free to give.
        """
        decode = self.tokenizer.decode
        held: list[int] = []
        piece = ""
        for token in tokens:
            held.append(token)
            piece = decode(after + held)[len(decode(after)) :]
            if piece and not piece.endswith("\N{REPLACEMENT CHARACTER}"):
                yield piece
                after, held, piece = held, [], ""
        yield piece

    def stop_tokens(self) -> list[int]:
        end = self.tokenizer.token_to_id(self.named_tokens.get("eos_token", ""))
        return [] if end is None else [end]


def _tokenizers() -> Any:
    library = extra("tokenizers")
    if not library.__version__.startswith("0."):
        raise UnsupportedError(
            f"tokenizers {library.__version__} has another interface than the one that Treadle "
            "uses. Install 'tokenizers<1', as the extra treadle[llm] does"
        )
    return library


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
    tokenizers = _tokenizers()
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
    """Takes the file's own tokenizer if it is of a known kind, and else the one beside it."""
    own = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    template = metadata.get("tokenizer.chat_template")
    has_pieces = own.get("model") == "llama"
    if not has_pieces and (own.get("model") != "gpt2" or str(own.get("pre")) not in _CUTS):
        text = from_folder(path.parent)
        return replace(text, template=text.template or template)
    tokenizers = _tokenizers()
    try:
        tokenizer = (_sentence_pieces if has_pieces else _byte_pairs)(tokenizers, own)
        tokenizer.add_tokens(
            [
                tokenizers.AddedToken(token, normalized=False, special=kind != _USER_DEFINED)
                for token, kind in zip(own["tokens"], own["token_type"], strict=True)
                if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED)
            ]
        )
        if own.get("add_bos_token", has_pieces or own["pre"] == "llama-bpe"):
            tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
                single="start $A", special_tokens=[("start", own["bos_token_id"])]
            )
        names = [name for name in ["bos_token", "eos_token"] if f"{name}_id" in own]
        return Text(tokenizer, template, {name: own["tokens"][own[f"{name}_id"]] for name in names})
    except Exception as error:
        raise ModelError(
            f'the tokenizer in "{path}" is damaged ({error!r}). Name another with --tokenizer'
        ) from error


def _byte_pairs(tokenizers: Any, own: dict[str, Any]) -> Any:
    ids = {token: i for i, token in enumerate(own["tokens"])}
    merges = [tuple(merge.split(" ")) for merge in own["merges"]]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(ids, merges, ignore_merges=own["pre"] == "llama-bpe")
    )
    pattern, as_gpt2 = _CUTS[own["pre"]]
    cuts = tokenizers.pre_tokenizers
    first = [cuts.Split(tokenizers.Regex(pattern), "isolated")] if pattern else []
    last = cuts.ByteLevel(add_prefix_space=False, use_regex=as_gpt2)
    tokenizer.pre_tokenizer = cuts.Sequence([*first, last])
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return tokenizer


def _sentence_pieces(tokenizers: Any, own: dict[str, Any]) -> Any:
    """Any two pieces merge if they make a third, those that make the best score first."""
    ids = {token: i for i, token in enumerate(own["tokens"])}
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(ids, key=lambda piece: -own["scores"][ids[piece]])
        if own["token_type"][ids[piece]] == _NORMAL
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    ]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, byte_fallback=True))
    before, after = tokenizers.normalizers, tokenizers.decoders
    spaces = [before.Prepend(" ")] if own.get("add_space_prefix", True) else []
    tokenizer.normalizer = before.Sequence([*spaces, before.Replace(" ", "▁")])
    tokenizer.decoder = after.Sequence(
        [after.Replace("▁", " "), after.ByteFallback(), after.Fuse(), after.Strip(" ", len(spaces))]
    )
    return tokenizer
