"""Messages to tokens and tokens to text, by whichever tokenizer and template a file holds."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from tensorkiln.errors import ModelError
from tensorkiln.formats.litertlm import Container
from tensorkiln.formats.prompts import SentencePiece, encode, load_tokenizer, render_prompt

Messages = Sequence[Mapping[str, str]]

_PROBE = "one\ntwo"  # A template that prints a list of parts whole escapes its line break.


class Prompter:
    def __init__(self, file: Container) -> None:
        self._encode: Callable[[str], list[int]]
        self.decode: Callable[[list[int]], str]
        if model := file.sentencepiece():
            pieces = SentencePiece(model)
            self._encode, self.decode = pieces.encode, pieces.decode
        else:
            tokenizer = load_tokenizer(file.tokenizer())
            self._encode, self.decode = partial(encode, tokenizer), tokenizer.decode
        metadata = file.metadata()
        self._render, self._start = _renderer(metadata), self._ids(metadata.start_token)
        self.stops = [ids for ids in map(self._ids, metadata.stop_tokens) if ids]

    def tokens(self, messages: Messages) -> list[int]:
        """Returns the prompt for the next reply."""
        return self._start + self._encode(self._render(messages))

    def _ids(self, token: Any) -> list[int]:
        return list(token.token_ids.ids) or self._encode(token.token_str)


def _renderer(metadata: Any) -> Callable[[Messages], str]:
    """LiteRT-LM gives a template each content as a list of parts, but Hugging Face's take text."""
    if template := metadata.jinja_prompt_template:
        with suppress(ModelError):
            if _PROBE in _render_parts(template, [{"role": "user", "content": _PROBE}]):
                return partial(_render_parts, template)
        return partial(render_prompt, template)
    if not metadata.HasField("prompt_templates"):
        raise ModelError("it has no chat template")
    return partial(_render_affixes, metadata.prompt_templates)


def _render_parts(template: str, messages: Messages) -> str:
    parts = [{**x, "content": [{"type": "text", "text": x["content"]}]} for x in messages]
    return render_prompt(template, parts)


def _render_affixes(affixes: Any, messages: Messages) -> str:
    roles = {"system": affixes.system, "assistant": affixes.model}
    turns = ((roles.get(x["role"], affixes.user), x["content"]) for x in messages)
    return "".join(
        [*(role.prefix + text + role.suffix for role, text in turns), affixes.model.prefix]
    )
