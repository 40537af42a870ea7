"""A folder's tokenizer, chat template and stop tokens, each made to stand alone."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorkiln.errors import ModelError
from tensorkiln.formats.prompts import load_tokenizer, render_prompt, start_tokens
from tensorkiln.frontends.huggingface.config import read_json

PLAIN_TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
SPECIAL_TOKENS = [f"{kind}_token" for kind in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]


class Folder:
    """`notes` gathers what the user should be told."""

    def __init__(self, path: Path, vocabulary: int) -> None:
        self._path, self._vocabulary = path, vocabulary
        self.notes: list[str] = []
        if not (path / "tokenizer.json").is_file():
            raise ModelError(
                "tokenizer.json is missing. transformers writes one from any other tokenizer: "
                "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)"
            )
        # transformers neither pads nor truncates unless it is asked to, whatever the file says.
        table = read_json(path / "tokenizer.json") | {"truncation": None, "padding": None}
        self._json = json.dumps(table, separators=(",", ":")).encode()
        self._tokenizer = load_tokenizer(self._json)
        self._settings = self._optional("tokenizer_config.json")
        named = self._optional("special_tokens_map.json") | self._settings
        tokens = {name: named.get(name) for name in SPECIAL_TOKENS}
        tokens = {
            name: x.get("content") if isinstance(x, dict) else x for name, x in tokens.items()
        }
        self._special = {name: x for name, x in tokens.items() if isinstance(x, str)}

    def tokenizer(self) -> bytes:
        return self._json

    def template(self) -> str:
        """Returns the chat template, after lines that define the special tokens that it names."""
        template = self._stored_template()
        if template is None:
            self.notes.append("the model has no chat template, so it continues its prompt as text")
            start = self._tokenizer.token_to_id(self._special.get("bos_token", ""))
            has_start = start_tokens(self._tokenizer) == [start]
            template = "{{ bos_token }}" * has_start + PLAIN_TEMPLATE
        # These tags only mark the replies for training.
        template = re.sub(r"({%-?\s*)generation(\s*-?%})", r"\1if true\2", template)
        template = re.sub(r"({%-?\s*)endgeneration(\s*-?%})", r"\1endif\2", template)
        definitions = [
            f"{{%- set {name} = {json.dumps(token, ensure_ascii=False)} %}}\n"
            for name, token in self._special.items()
            if name in template
        ]
        template = "".join(definitions) + template
        render_prompt(template, [{"role": "user", "content": "Hello"}])  # A faulty one fails now.
        return template

    def stop_tokens(self, config: Mapping[str, Any]) -> tuple[int, ...]:
        """Returns the ids at which transformers stops, and the tokenizer's own end of text."""
        stated = self._optional("generation_config.json").get("eos_token_id")
        stated = config.get("eos_token_id") if stated is None else stated
        own = self._tokenizer.token_to_id(self._special.get("eos_token", ""))
        ids = [
            x for x in (*(stated if isinstance(stated, list) else [stated]), own) if x is not None
        ]
        if not ids or not all(type(x) is int and 0 <= x < self._vocabulary for x in ids):
            raise ModelError(
                f"generation_config.json: eos_token_id must name tokens below {self._vocabulary}"
            )
        return tuple(dict.fromkeys(ids))

    def _stored_template(self) -> str | None:
        if (file := self._path / "chat_template.jinja").is_file():
            try:
                return file.read_text(encoding="utf-8")
            except ValueError as error:
                raise ModelError(f"{file.name}: {error}") from None
        template = (self._settings | self._optional("chat_template.json")).get("chat_template")
        if isinstance(template, list):
            named = (x for x in template if isinstance(x, dict) and x.get("name") == "default")
            template = next(named, {}).get("template", template)
        if not isinstance(template, str | None):
            raise ModelError("tokenizer_config.json: chat_template has no default template")
        return template

    def _optional(self, name: str) -> dict[str, Any]:
        return read_json(self._path / name) if (self._path / name).is_file() else {}
