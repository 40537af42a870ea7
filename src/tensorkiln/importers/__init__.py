"""Readers that turn model files into modules. Each is imported only when its kind is met."""

from __future__ import annotations

import os
import re
from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path

from tensorkiln import dialects
from tensorkiln.errors import ModelError, UsageError
from tensorkiln.importers.claims import check_splats
from tensorkiln.importers.lookalikes import what_else, what_zip_holds
from tensorkiln.importers.selection import (
    fix_input_shapes,
    merge_equal_signatures,
    select_signatures,
)
from tensorkiln.ir import Module, Op, Shape, verify

HEAD = 1 << 16  # Bytes that are read to tell a file's kind.
MLIR_BYTECODE = b"ML\xefR"
ZIP = b"PK\x03\x04"


class Kind(StrEnum):
    SAVED_MODEL = "SavedModel"
    GRAPH_DEF = "GraphDef"
    KERAS = "Keras"
    TFLITE = "TFLite"
    MLIR = "MLIR"
    BYTECODE = "StableHLO bytecode"
    JAX_EXPORT = "jax.export"


def kind_of(path: Path) -> Kind:
    """By content, whatever the file is called."""
    if path.is_dir():
        if any(path.glob("saved_model.pb*")):
            return Kind.SAVED_MODEL
        if (path / "config.json").is_file() and any(path.glob("*.weights.*")):
            return Kind.KERAS
        inner = next(path.glob("*/saved_model.pb"), None)
        hint = f"; try {inner.parent}" if inner else ", so it is not a SavedModel"
        raise ModelError(f"{path}: the folder holds no saved_model.pb{hint}")
    try:
        with path.open("rb") as file:
            head = file.read(HEAD)
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}") from error
    if head[4:8] == b"TFL3":
        return Kind.TFLITE
    if head.startswith(MLIR_BYTECODE):
        return Kind.BYTECODE
    if head.startswith(ZIP) and (cause := what_zip_holds(path)):
        raise ModelError(f"{path}: {cause}")
    if head.startswith((b"\x89HDF\r\n", ZIP)):
        return Kind.KERAS
    if head.removeprefix(BOM_UTF8).startswith((b"\x08\x01\x12", b"saved_model_schema_version")):
        return Kind.SAVED_MODEL
    from tensorkiln.importers.tensorflow import is_graph_def

    if is_graph_def(head):
        return Kind.GRAPH_DEF
    if MLIR_BYTECODE in head:
        return Kind.JAX_EXPORT
    if re.search(rb'^(\xef\xbb\xbf)?\s*(module\b|"?func\.func|"builtin\.|#loc)', head, re.M):
        return Kind.MLIR
    raise ModelError(f"{path}: {what_else(head)}")


def files_of(model: str | os.PathLike[str]) -> list[Path]:
    """Lists the path itself, and the files in or beside it that are read with it."""
    path = Path(model)
    if not (path.is_dir() or path.match("saved_model.pb*")):
        return [path]
    folder = path if path.is_dir() else path.parent
    patterns = "saved_model.pb*", "variables/**/*", "assets/**/*", "*.weights.*"
    return [path, *(file for pattern in patterns for file in folder.glob(pattern))]


def import_model(
    path: Path,
    kind: Kind,
    signatures: Sequence[str] = (),
    inputs: Mapping[str, Shape | None] | None = None,
    outputs: Sequence[str] = (),
) -> Module:
    """`inputs` fixes shapes. With `outputs`, it also says where to cut a GraphDef."""
    inputs = inputs or {}
    if kind is Kind.GRAPH_DEF:
        from tensorkiln.importers.tensorflow import import_graph_def

        return narrowed(import_graph_def(path, inputs, outputs), signatures, {}, ())
    if kind is Kind.SAVED_MODEL:
        from tensorkiln.importers.tensorflow import import_saved_model

        module = import_saved_model(path, signatures)
        merge_equal_signatures(module)
    elif kind is Kind.KERAS:
        from tensorkiln.importers.keras import import_keras

        module = import_keras(path, {k: shape for k, shape in inputs.items() if shape is not None})
    elif kind is Kind.TFLITE:
        from tensorkiln.importers.tflite import import_tflite

        module = import_tflite(path)
    elif kind is Kind.MLIR:
        module = _import_text(path)
    else:
        from tensorkiln.importers.stablehlo import import_bytecode, import_exported

        module = import_bytecode(path) if kind is Kind.BYTECODE else import_exported(path)
    return narrowed(module, signatures, inputs, outputs)


def narrowed(
    module: Module,
    signatures: Sequence[str],
    inputs: Mapping[str, Shape | None],
    outputs: Sequence[str],
) -> Module:
    if outputs:
        raise UsageError("--output-tensor cuts only a GraphDef; others give their whole signature")
    if sites := [op for op in module.walk() if _embeds_stablehlo(op)]:
        from tensorkiln.importers.stablehlo import expand_embedded

        expand_embedded(module, sites)
    select_signatures(module, signatures)
    fix_input_shapes(module, inputs)
    check_splats(module)
    return module


def _embeds_stablehlo(op: Op) -> bool:
    return op.name == "tf.XlaCallModule" and bool(op.attributes.get("module"))


def _import_text(path: Path) -> Module:
    from tensorkiln.importers.stablehlo import adapt_entry
    from tensorkiln.text import parse

    dialects.load_all()
    module = parse(path.read_text(encoding="utf-8-sig", errors="replace"), str(path))
    verify(module)
    return adapt_entry(module)
