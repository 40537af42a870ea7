"""Reads the graph in a .litertlm file."""

from pathlib import Path

from tensorkiln.formats.litertlm import Container
from tensorkiln.frontends.selection import Selection
from tensorkiln.frontends.tflite import import_tflite_bytes
from tensorkiln.ir import Module


def read(path: Path, selection: Selection) -> Module:
    return import_tflite_bytes(Container(path).model().data)
