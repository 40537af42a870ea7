"""Text as the token IDs, mask and segments that a text encoder takes."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tensorkiln.errors import DataError, ModelError
from tensorkiln.formats.mapping import Array
from tensorkiln.formats.prompts import load_tokenizer

TOKENIZER = "tokenizer.json"
_ROLES = {"mask": "attention_mask", "type": "type_ids", "segment": "type_ids", "pos": "positions"}
_PADDING = "[PAD]", "<pad>", "<|pad|>"


def tokenizer_beside(path: Path) -> Path | None:
    found = (path if path.is_dir() else path.parent) / TOKENIZER
    return found if found.is_file() else None


class Tokens:
    """Inputs are told apart by name. Text is cut or padded to a fixed length, if they have one."""

    def __init__(self, path: Path, shapes: Mapping[str, tuple[int | None, ...] | None]) -> None:
        try:
            self._tokenizer = tokenizer = load_tokenizer(path.read_bytes())
        except OSError as error:
            raise DataError(f"{path}: {error.strerror}") from error
        except ModelError as error:
            raise DataError(f"{path}: {error}") from error
        self._roles = {
            name: next((role for word, role in _ROLES.items() if word in name.lower()), "ids")
            for name in shapes
        }
        if len(ids := [name for name, role in self._roles.items() if role == "ids"]) != 1:
            raise DataError(
                f"of the inputs {', '.join(shapes)}, no name tells which takes the token IDs; name "
                "the others as attention_mask and token_type_ids are, or give an .npz"
            )
        padding = tokenizer.padding or {}
        tokenizer.no_padding()
        if length := (shapes[ids[0]] or [None])[-1]:
            known = (x for x in map(tokenizer.token_to_id, _PADDING) if x is not None)
            pad_id, side = padding.get("pad_id", next(known, 0)), padding.get("direction", "right")
            tokenizer.enable_truncation(length)
            tokenizer.enable_padding(direction=side, pad_id=pad_id, length=length)

    def encode(self, text: str) -> dict[str, Array]:
        encoded = self._tokenizer.encode(text)
        return {
            name: np.array(range(len(encoded)) if role == "positions" else getattr(encoded, role))
            for name, role in self._roles.items()
        }
