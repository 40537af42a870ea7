"""A position in the text, and the small tokens. Comments and spaces are skipped after each."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

from tensorkiln.errors import ModelError
from tensorkiln.ir import MAX_NESTING

Item = TypeVar("Item")

STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"')
WORD = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)
INTEGER = re.compile(r"-?(?:0x[0-9a-fA-F]{1,40}|[0-9]{1,40})")

_SPACE = re.compile(r"(?:\s++|//[^\n]*+)*+")
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)")
_ESCAPED = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}
_BRACKET = re.compile(rf"{STRING.pattern}|//[^\n]*|->|>=|[<(\[{{}}\])>]")
_QUOTED_WIDTH = 100  # Of the line that an error shows.


class Scanner:
    def __init__(self, text: str, origin: str) -> None:
        self.text, self.origin = text, origin
        self.depth = self.deepest = 0
        self.position = 0
        self._remembered: dict[str, Any] = {}
        self.advance(0)

    def advance(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        assert space is not None
        self.position = space.end()

    def error(self, cause: str, position: int | None = None) -> ModelError:
        text, position = self.text, self.position if position is None else position
        start = text.rfind("\n", 0, position) + 1
        number = text.count("\n", 0, start) + 1
        shown = max(start, position - _QUOTED_WIDTH // 2)
        line = text[shown : shown + _QUOTED_WIDTH].partition("\n")[0].rstrip()
        line = "".join(letter if letter.isprintable() else " " for letter in line)
        place = f"{self.origin}:{number}:{position - start + 1}"
        return ModelError(f"{place}: {cause}\n{line}\n{' ' * (position - shown)}^")

    def at(self, token: str | tuple[str, ...]) -> bool:
        return self.text.startswith(token, self.position)

    def accept(self, token: str) -> bool:
        if not self.text.startswith(token, self.position):
            return False
        self.advance(self.position + len(token))
        return True

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self.accept(token):
                raise self.error(f"expected '{token}'")

    def peek(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.text, self.position)
        return found[0] if found else ""

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position):
            self.advance(found.end())
        return found

    def take(self, pattern: re.Pattern[str], what: str) -> str:
        if found := self.match(pattern):
            return found[0]
        raise self.error(f"expected {what}")

    def remembered(self, extent: re.Pattern[str], read: Callable[[], Item]) -> Item:
        """Calls `read` once for each distinct text: a model repeats a few types many times.

        `extent` guesses where the item ends. A wrong guess is not remembered.
        """
        start, guess = self.position, self.match(extent)
        if guess and guess[0] in self._remembered:
            known: Item = self._remembered[guess[0]]
            return known
        end, self.position = self.position, start
        item = read()
        if guess and self.position == end:
            self._remembered[guess[0]] = item
        return item

    def keyword(self, word: str) -> bool:
        return self.peek(WORD) == word and self.accept(word)

    def word(self) -> str:
        return self.take(WORD, "a name")

    def integer(self) -> int:
        return to_integer(self.take(INTEGER, "an integer"))

    def raw_string(self) -> bytes:
        start = self.position
        try:
            return unquote(self.take(STRING, "a string"))
        except ValueError:
            raise self.error("the string has an unknown escape", start) from None

    def string(self) -> str:
        return self.raw_string().decode(errors="surrogateescape")

    def name(self) -> str:
        """Reads a word, or any text in quotes."""
        return self.string() if self.at('"') else self.word()

    def separated(self, item: Callable[[], Item]) -> list[Item]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def enclosed(self, brackets: str, item: Callable[[], Item]) -> list[Item]:
        """Reads `(a, b)`, perhaps empty, for `brackets` such as "()"."""
        self.expect(brackets[0])
        self.descend()
        items = [] if self.at(brackets[1]) else self.separated(item)
        self.depth -= 1
        self.expect(brackets[1])
        return items

    def descend(self, levels: int = 1) -> None:
        self.depth += levels
        if self.depth > self.deepest:
            self.deepest = self.depth
            if self.depth > MAX_NESTING:
                raise self.error(f"the text nests deeper than {MAX_NESTING}")

    def balanced(self) -> str:
        """Reads the text from an opening bracket to the matching one."""
        start, depth = self.position, 0
        for found in _BRACKET.finditer(self.text, start):
            if len(found[0]) == 1:
                depth += 1 if found[0] in "<([{" else -1
                if depth == 0:
                    self.advance(found.end())
                    return self.text[start : found.end()]
        raise self.error("this bracket is never closed")


def to_integer(written: str) -> int:
    return int(written, 16 if "x" in written else 10)


def unquote(quoted: str) -> bytes:
    return _ESCAPE.sub(_unescape, quoted[1:-1].encode(errors="surrogateescape"))


def _unescape(escape: re.Match[bytes]) -> bytes:
    return _ESCAPED.get(escape[1]) or bytes.fromhex(escape[1].decode())
