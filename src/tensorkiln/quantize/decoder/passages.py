"""Cuts text into passages of tokens."""

from __future__ import annotations

import os
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from tensorkiln.errors import DataError, ModelError
from tensorkiln.formats.prompts import encode, load_tokenizer, start_tokens
from tensorkiln.ir import Array

LENGTH, BUILT_IN_LENGTH = 256, 192
FITTED, HELD_OUT = 32, 4  # Passages.
MAX_TOKEN_CHARACTERS = 16  # On average. Only so much of a long text is tokenized.

BUILT_IN_TEXT = (
    "A river begins as rain or melting snow on high ground. At first the water runs in small "
    "streams, which join one another as they flow downhill. Over thousands of years the current "
    "wears away the rock, and carries sand and mud toward the sea. Where the land becomes flat, "
    "the river slows down and drops what it carries, so the soil beside it is often very fertile. "
    "That is one reason why the first cities were built on the banks of rivers.\n\n"
    "People have always used rivers to move heavy goods. Before there were railways, a single "
    "barge could carry more grain than fifty carts, and at a much lower cost. Mills used the "
    "current to grind flour and to saw timber. Today large dams produce electricity in much the "
    "same way, but they also stop fish from swimming upstream, and they hold back the mud on which "
    "farmers once depended. Engineers must therefore ask a difficult question: how much water can "
    "be taken from a river before it stops being useful to the people who live further down? The "
    "answer depends on the climate, on the season, and on whom you ask."
)


class Passages:
    """Each passage starts as the tokenizer starts a text, which may be with a special token."""

    def __init__(self, tokenizer: bytes, vocabulary: int, context: int) -> None:
        self._tokenizer, self._vocabulary = load_tokenizer(tokenizer), vocabulary
        self._length = min(LENGTH, context)
        self._start = start_tokens(self._tokenizer)

    def built_in(self) -> Array:
        """Returns one passage of plain English."""
        tokens = self._start + self._encode(BUILT_IN_TEXT)
        return self._checked(np.resize(tokens, min(BUILT_IN_LENGTH, self._length)))

    def calibration(self, data: Any) -> tuple[Array, Array]:
        """Returns passages to fit on, and others from among them that are held out."""
        passages = self.spread(data, FITTED + HELD_OUT, least=2)
        is_held = np.arange(len(passages)) % (1 + FITTED // HELD_OUT) == 1
        return passages[~is_held], passages[is_held]

    def spread(self, data: Any, count: int, least: int = 1) -> Array:
        """Returns up to `count` passages that do not overlap, from all over the text."""
        (text, origin), room = _read(data), self._length - len(self._start)
        # A span ends before a space, so a short text loses nothing and gains no split word.
        ends = [text.rfind(" ", 0, n * len(text) // count) for n in range(1, count)]
        bounds = [0, *np.maximum(ends, 0).tolist(), len(text)]
        if len(set(bounds)) <= count:  # The text has few spaces, or none.
            bounds = [n * len(text) // count for n in range(count + 1)]
        spans = (text[a : min(z, a + MAX_TOKEN_CHARACTERS * room)] for a, z in pairwise(bounds))
        tokens = [token for span in spans for token in self._encode(span)[:room]]
        if len(tokens) < least * room:
            raise DataError(
                f"{origin} has {len(tokens):,} tokens, but {least * room} are needed, and "
                f"{count * room:,} would be used"
            )
        starts = range(0, len(tokens) - room + 1, room)
        return self._checked(np.array([self._start + tokens[n : n + room] for n in starts]))

    def _encode(self, text: str) -> list[int]:
        return encode(self._tokenizer, text)

    def _checked(self, tokens: Array) -> Array:
        if tokens.max() >= self._vocabulary:
            raise ModelError(
                f"tokenizer.json gives token {tokens.max()}, but vocab_size is {self._vocabulary}"
            )
        return tokens.astype(np.int32)


def _read(data: Any) -> tuple[str, str]:
    """Returns the text of a file or of a list of strings, and what to call it."""
    if isinstance(data, str | os.PathLike):
        try:
            return Path(data).read_text(encoding="utf-8-sig"), os.fspath(data)
        except OSError as error:
            raise DataError(f"{data}: {error.strerror}") from None
        except ValueError:
            raise DataError(
                f"{data}: a language model's samples are a file of UTF-8 text"
            ) from None
    if isinstance(data, list | tuple) and all(isinstance(each, str) for each in data):
        return "\n\n".join(data), "the text"
    raise DataError("a language model's samples are a text file, or a list of strings")
