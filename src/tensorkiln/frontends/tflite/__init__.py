"""Reads a .tflite file as a module of tfl ops, with nothing lost."""

from pathlib import Path

from tensorkiln.frontends.selection import Selection
from tensorkiln.frontends.tflite.model import import_tflite, import_tflite_bytes
from tensorkiln.ir import Module

__all__ = ["import_tflite", "import_tflite_bytes", "read"]


def read(path: Path, selection: Selection) -> Module:
    return import_tflite(path)
