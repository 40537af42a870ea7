"""Readers that turn model files into modules. `FRONTENDS` tells the formats apart.

A format is detected by its content, whatever the file is called. Its reader is imported only then.
"""

from __future__ import annotations

import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from tensorkiln.errors import ModelError, UsageError
from tensorkiln.frontends.claims import check_splats
from tensorkiln.frontends.lookalikes import (
    holds_exported_program,
    what_else,
    what_folder_holds,
    what_zip_holds,
)
from tensorkiln.frontends.selection import Selection, fix_input_shapes, select_signatures
from tensorkiln.ir import Module, Op

HEAD = 1 << 16  # Bytes that are read to tell a file's format.
MLIR_BYTECODE = b"ML\xefR"
ZIP = b"PK\x03\x04"


class Frontend(NamedTuple):
    name: str
    reader: str  # "module:function" in this package, from a path and a Selection to a Module.
    matches: Callable[
        [Path, bytes], object
    ]  # From the path and its first bytes; a folder has none.
    cuts: bool = False  # The reader itself applies the selection's inputs and outputs.

    def read(self, path: Path, selection: Selection) -> Module:
        module_name, _, function = self.reader.partition(":")
        module = getattr(import_module(f"{__name__}.{module_name}"), function)(path, selection)
        return narrowed(module, Selection(selection.signatures) if self.cuts else selection)


def _is_saved_model(path: Path, head: bytes) -> bool:
    starts = b"\x08\x01\x12", b"saved_model_schema_version"
    return any(path.glob("saved_model.pb*")) or head.removeprefix(BOM_UTF8).startswith(starts)


def _is_exported_program(path: Path, head: bytes) -> object:
    """Tells by the first member's name, which a truncated file still has."""
    first = rb"[^/]+/(data/(weights|constants|sample_inputs)/|models/\w+\.json|archive_format)"
    return head.startswith(ZIP) and (re.match(first, head[30:]) or holds_exported_program(path))


def _is_onnx(path: Path, head: bytes) -> object:
    """Tells by `ir_version` and the next tag. A SavedModel has the number 1 in that place."""
    return re.match(rb"\x08[\x02-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]", head)


def _is_keras(path: Path, head: bytes) -> bool:
    if path.is_dir():
        return (path / "config.json").is_file() and any(path.glob("*.weights.*"))
    return head.startswith(b"\x89HDF\r\n") or (head.startswith(ZIP) and not what_zip_holds(path))


def _is_hugging_face(path: Path, head: bytes) -> bool:
    if not path.is_dir() or (path / "metadata.json").is_file():  # Keras writes that one.
        return False
    return (path / "config.json").is_file() or any(path.glob("*.safetensors"))


def _is_graph_def(path: Path, head: bytes) -> bool:
    from tensorkiln.frontends.tensorflow import is_graph_def

    return not head.startswith(ZIP) and is_graph_def(head)


def _is_mlir(path: Path, head: bytes) -> object:
    return re.search(rb'^(\xef\xbb\xbf)?\s*(module\b|"?func\.func|"builtin\.|#loc)', head, re.M)


TFLITE = Frontend("TFLite", "tflite:read", lambda _, head: head[4:8] == b"TFL3")
LITERTLM = Frontend("LiteRT-LM", "litertlm:read", lambda _, head: head.startswith(b"LITERTLM"))

# The first that matches wins, so formats with a magic number come before those without.
FRONTENDS = (
    TFLITE,
    LITERTLM,
    Frontend(
        "StableHLO bytecode",
        "stablehlo.reader:read_bytecode_file",
        lambda _, head: head.startswith(MLIR_BYTECODE),
    ),
    Frontend("PyTorch", "torch:read", _is_exported_program),
    Frontend("SavedModel", "tensorflow:read_saved_model", _is_saved_model),
    Frontend("ONNX", "onnx:read", _is_onnx),
    Frontend("Keras", "keras:read", _is_keras),
    Frontend("Hugging Face", "huggingface.reader:read", _is_hugging_face),
    Frontend("GraphDef", "tensorflow:read_graph_def", _is_graph_def, cuts=True),
    Frontend(
        "jax.export",
        "stablehlo.reader:read_exported",
        lambda _, head: MLIR_BYTECODE in head and not head.startswith(ZIP),
    ),
    Frontend(
        "MLIR", "mlir:read", lambda path, head: not head.startswith(ZIP) and _is_mlir(path, head)
    ),
)


def frontend_for(path: Path) -> Frontend:
    """Returns the frontend that reads `path`, or raises with what it is instead."""
    head = b""
    try:
        if not path.is_dir():
            with path.open("rb") as file:
                head = file.read(HEAD)
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}") from error
    for frontend in FRONTENDS:
        if frontend.matches(path, head):
            return frontend
    if path.is_dir():
        raise ModelError(f"{path}: {what_folder_holds(path)}")
    raise ModelError(f"{path}: {what_zip_holds(path) if head.startswith(ZIP) else what_else(head)}")


def import_model(path: Path) -> Module:
    return frontend_for(path).read(path, Selection())


def files_of(model: str | os.PathLike[str]) -> list[Path]:
    """Lists the path itself, and the files in or beside it that are read with it."""
    path = Path(model)
    if not (path.is_dir() or path.match("saved_model.pb*")):
        return [path, *_external_data(path)]
    folder = path if path.is_dir() else path.parent
    patterns: tuple[str, ...] = "saved_model.pb*", "variables/**/*", "assets/**/*", "*.weights.*"
    if _is_hugging_face(path, b""):
        patterns += (
            "*.safetensors",
            "*config.json",
            "*.index.json",
            "tokenizer.*",
            "*_map.json",
            "chat_template.*",
        )
    return [path, *(file for pattern in patterns for file in folder.glob(pattern))]


def _external_data(path: Path) -> list[Path]:
    with suppress(ModelError):
        if path.is_file() and frontend_for(path).name == "ONNX":
            from tensorkiln.frontends.onnx import external_files

            return external_files(path)
    return []


def narrowed(module: Module, selection: Selection) -> Module:
    """Keeps the selected signatures, and gives their inputs the selected shapes."""
    if selection.outputs:
        raise UsageError("--output-tensor cuts only a GraphDef; others give their whole signature")
    if sites := [op for op in module.walk() if _embeds_stablehlo(op)]:
        from tensorkiln.frontends.stablehlo.reader import expand_embedded

        expand_embedded(module, sites)
    select_signatures(module, selection.signatures)
    fix_input_shapes(module, selection.inputs)
    check_splats(module)
    return module


def _embeds_stablehlo(op: Op) -> bool:
    return op.name == "tf.XlaCallModule" and bool(op.attributes.get("module"))
