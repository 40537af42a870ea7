"""Rows and tables for a terminal."""

from __future__ import annotations

import glob
import textwrap
from collections.abc import Iterable, Sequence

WIDTH = 100
NAMES_SHOWN = 2
NAME_WIDTH = 48


def short_name(name: str) -> str:
    """Returns the end of a layer's name, in whole scopes where they fit: the start says least."""
    name = name.partition(";")[0]  # TFLiteConverter names a fused op by all its parts.
    if len(name) <= NAME_WIDTH:
        return name
    end = name[len("...") - NAME_WIDTH :]
    cut = end.find("/", 0, NAME_WIDTH // 2)
    return "..." + end[max(cut, 0) :]


def recipe_key(name: str) -> str:
    """Returns what selects a layer in a recipe: its whole name, or a pattern for a fused one."""
    first, _, rest = name.partition(";")
    return f"{glob.escape(first)};*" if rest else name


def some_names(names: Sequence[str]) -> str:
    """Lists the first few names, as in: 'a', 'b' and 7 more."""
    shown = ", ".join(f"'{short_name(name)}'" for name in names[:NAMES_SHOWN])
    return f"{shown} and {len(names) - NAMES_SHOWN} more" if names[NAMES_SHOWN:] else shown


def labelled(label: str, value: str) -> list[str]:
    head = f"  {label:<12}"
    return textwrap.wrap(
        value, WIDTH, initial_indent=head, subsequent_indent=" " * len(head), break_long_words=False
    )


def table(heads: Sequence[str], rows: Iterable[Sequence[str]], numbers: int) -> list[str]:
    """Lays out a table after a blank line, with the first `numbers` columns right-aligned."""
    rows = [heads, *rows]
    if len(rows) == 1:
        return []
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [""]
    for row in rows:
        cells = (
            cell.rjust(width) if place < numbers else cell.ljust(width)
            for place, (cell, width) in enumerate(zip(row, widths))
        )
        lines.append("  " + "  ".join(cells).rstrip())
    return lines
