"""Finds a model's files, on this machine or on the Hugging Face hub."""

import importlib
import os
import re
from pathlib import Path
from types import ModuleType

from treadle._errors import ModelError, UnsupportedError

WEIGHTS = [
    "config.json",
    "generation_config.json",
    "model*.safetensors",
    "*.safetensors.index.json",
]
TEXT = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]


def extra(name: str) -> ModuleType:
    """A module of the extra treadle[llm]."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"{error.name} is missing: pip install 'treadle[llm]'") from None


def find(source: str | os.PathLike[str], patterns: list[str]) -> Path:
    """A path as it is. For "owner/name", a folder with that repository's files that match the
    `patterns`. For "owner/name/file.gguf", that file, with any further parts beside it."""
    path = Path(source).expanduser()
    name = re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?:/(.+\.gguf))?", os.fspath(source))
    # A mistyped file in a folder that exists is no name of a repository.
    is_local = os.path.lexists(path) or (path.suffix == ".gguf" and path.parent.is_dir())
    if not isinstance(source, str) or is_local or not name:
        return path
    repository, file = name.groups()
    if file:
        patterns = [re.sub(r"-\d{5}(?=-of-\d{5}\.gguf$)", "-*", file)]
    try:
        folder = extra("huggingface_hub").snapshot_download(repository, allow_patterns=patterns)
    except Exception as error:  # The hub's client passes on those of its HTTP library.
        raise ModelError(
            f'"{source}" is no file or folder, and the hub did not give it: {error}'
        ) from error
    return Path(folder, file or "")
