"""Finds a model by its name on the Hugging Face Hub."""

from __future__ import annotations

import re
from pathlib import Path

from tensorkiln.errors import ModelError

_NAME = re.compile(r"\w[\w-]*/\w[\w.-]*")
_FILE_SUFFIX = re.compile(r"\.[a-z][a-z0-9]*$")
_WANTED = ["config.json", "generation_config.json", "tokenizer*.json", "special_tokens_map.json"]
_WANTED += ["chat_template.*", "model*.safetensors", "model.safetensors.index.json"]


def is_hub_name(model: object) -> bool:
    """Returns whether it reads OWNER/NAME, and is not rather a mistyped path."""
    if not (isinstance(model, str) and _NAME.fullmatch(model)):
        return False
    return not (Path(model).parent.exists() or _FILE_SUFFIX.search(model))


def download(name: str) -> Path:
    """Returns the folder in the Hub's cache. Neither code nor pickles are fetched."""
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise ModelError(
            f"{name}: there is no such file. To look on the Hugging Face Hub, "
            "pip install 'tensorkiln[llm]'"
        ) from None
    try:
        return Path(snapshot_download(name, allow_patterns=_WANTED))
    except Exception as error:  # Its errors, and those of its HTTP client, share no other base.
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"{name}: there is no such file, and the Hugging Face Hub gave no such model: {cause}"
        ) from error
