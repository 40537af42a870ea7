"""Reads MLIR text, in any of our dialects."""

from __future__ import annotations

from pathlib import Path

from tensorkiln import dialects
from tensorkiln.frontends.selection import Selection
from tensorkiln.frontends.stablehlo.reader import adapt_entry
from tensorkiln.ir import Module, verify
from tensorkiln.text import parse


def read(path: Path, selection: Selection) -> Module:
    dialects.load_all()
    module = parse(path.read_text(encoding="utf-8-sig", errors="replace"), str(path))
    verify(module)
    return adapt_entry(module)
