"""Hash tables that a model fills from its text files, as tables filled from constants."""

from __future__ import annotations

from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from tensorkiln.dialects import common, tf
from tensorkiln.frontends.tensorflow.graph import Node
from tensorkiln.ir import STRING, Element, Op, Value, const

TEXT_FILE_OPS = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")

_LINE_NUMBER, _WHOLE_LINE = -1, -2  # Otherwise, an index is a column's.


def import_text_file(node: Node, operands: list[Value], assets: Path | None) -> Op:
    table, filename = operands
    lines = _read_lines(node, _constant_behind(filename), assets)
    size = node.typed("vocab_size", int, -1)
    if size > len(lines):
        raise node.error(f"it wants {size} lines, but its file has {len(lines)}")
    lines = lines if size < 0 else lines[:size]
    key, value = (held.element for held in common.held_types(table))
    return tf.LookupTableImportV2(
        table,
        _column(node, lines, node.typed("key_index", int), key),
        _column(node, lines, node.typed("value_index", int), value),
    )


def _constant_behind(value: Value) -> Any:
    """Returns a constant, even through the variable in which TF2 keeps an asset's path."""
    if isinstance(value.op, tf.ReadVariableOp):
        writes = [op for op in value.op.resource.users if isinstance(op, tf.AssignVariableOp)]
        value = writes[-1].value if writes else value
    return None if value.constant is None else value.item


def _read_lines(node: Node, filename: Any, assets: Path | None) -> list[bytes]:
    if assets is None or not isinstance(filename, bytes):
        raise node.error("its vocabulary is not a file of the model. Export a SavedModel.")
    path = assets / PurePosixPath(filename.decode()).name
    if not path.is_file():
        raise node.error(f"its vocabulary is missing. Put the file at {path}")
    # Its lines go into the result, so a link could publish any file on this machine.
    if not path.resolve().is_relative_to(assets.parent.resolve() / assets.name):
        raise node.error(f"{path} is a link that leads out of the assets. Copy the file there.")
    try:
        return path.read_bytes().replace(b"\r", b"").splitlines()
    except OSError as error:
        raise node.error(f"cannot read {path}: {error.strerror}") from None


def _column(node: Node, lines: list[bytes], index: int, element: Element) -> Value:
    if index == _LINE_NUMBER:
        return const(np.arange(len(lines)) + node.typed("offset", int, 0), element)
    if index != _WHOLE_LINE:
        delimiter = node.typed("delimiter", str, "\t").encode()
        lines = [line.split(delimiter)[index] for line in lines]
    return const(np.array(lines, object) if element is STRING else np.array(lines), element)
