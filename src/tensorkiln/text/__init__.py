"""MLIR text, in and out. Ops are made by name, so import a dialect before parsing its ops."""

import re
from collections.abc import Iterator

from tensorkiln.ir import Module
from tensorkiln.text import forms
from tensorkiln.text.parser import Parser
from tensorkiln.text.printer import Printer

__all__ = ["forms", "parse", "print_module", "split_chunks"]


def parse(text: str, origin: str = "<text>") -> Module:
    """Raises a ModelError that starts with `origin:line:column`. It does not run the verifier."""
    return Parser(text, origin).module()


def print_module(module: Module, *, locations: bool = False) -> str:
    return Printer(locations).module(module)


def split_chunks(text: str) -> Iterator[str]:
    """Yields the chunks between `// -----` lines, padded so that line numbers stay right."""
    lines_before = 0
    for chunk in re.split(r"(?m)^[ \t]*// -----[ \t\r]*$", text):
        yield "\n" * lines_before + chunk
        lines_before += chunk.count("\n")
