"""A config.json that checks each setting as it is read, and refuses those that never were."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from tensorkiln.errors import ModelError

Setting = TypeVar("Setting")
MAX_NUMBER = 2**40

# Bookkeeping, and settings for training or sampling. None of them changes the logits.
_INERT = re.compile(
    r"""_.* | .*_token_id | .*dropout.* | .*_pdrop | .*_version | is_\w+_config | transformers.*
    | unsloth.* | model_type | architectures | auto_map | (torch_)?dtype | initializer_range
    | use_cache | cache_implementation | attn_implementation | pretraining_tp | tokenizer_class
    | gradient_checkpointing | return_dict | output_\w+ | id2label | label2id | name_or_path
    | (max|min)_length | max_sequence_length | do_sample | temperature | top_[kp] | typical_p
    | num_beam\w+ | num_return_sequences | \w+_penalty""",
    re.VERBOSE,
)
_KINDS = {int: "a whole number above 0", float: "a number above 0", bool: "true or false"}
_KINDS |= {str: "a string", list: "a list", dict: "an object"}


def read_json(path: Path) -> dict[str, Any]:
    try:
        table = json.loads(path.read_bytes())
    except OSError as error:
        raise ModelError(f"cannot read {path.name}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{path.name} is not JSON: {error}") from None
    if not isinstance(table, dict):
        raise ModelError(f"{path.name} holds no JSON object")
    return table


class Config:
    """`defaults` stand in for absent settings. `where` names a nested table in errors."""

    def __init__(
        self, settings: Mapping[str, Any], defaults: Mapping[str, Any] = {}, where: str = ""
    ) -> None:
        self._settings, self._where = {**defaults, **settings}, where
        self._unread = dict(settings)

    def optional(self, key: str, kind: type[Setting]) -> Setting | None:
        """Returns a setting, or None if it is null or absent. Numbers must be positive."""
        self._unread.pop(key, None)
        value: Any = self._settings.get(key)
        if kind is float and type(value) is int and abs(value) < MAX_NUMBER:
            value = float(value)
        is_in_range = type(value) not in (int, float) or 0 < value < MAX_NUMBER
        if value is not None and not (type(value) is kind and is_in_range):
            raise self.error(key, f"must be {_KINDS[kind]}, not {_spelled(value)}")
        return value

    def get(self, key: str, kind: type[Setting], default: Setting | None = None) -> Setting:
        """Returns a setting, which must be there unless it has a `default`."""
        value = self.optional(key, kind)
        if value is not None:
            return value
        if default is None:
            raise self.error(key, "is missing")
        return default

    def table(self, key: str) -> Config:
        """Returns the settings that are nested under `key`."""
        return Config(self.get(key, dict, {}), where=f"{self._where}{key}.")

    def raw(self, key: str) -> Any:
        """Returns a setting unchecked, and counts it as read."""
        self._unread.pop(key, None)
        return self._settings.get(key)

    def error(self, key: str, clause: str) -> ModelError:
        return ModelError(f"config.json: {self._where}{key} {clause}")

    def refuse_unread(self) -> None:
        """Raises if a setting is switched on that nothing has read, since it might matter."""
        for key, value in self._unread.items():
            if value and not _INERT.fullmatch(key):
                raise self.error(
                    key,
                    f"= {_spelled(value)} is not implemented. If it does not change what the "
                    "model computes, remove it",
                )


def _spelled(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 60 else text[:59] + "…"
