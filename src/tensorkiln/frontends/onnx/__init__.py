"""ONNX models, read into `nn` and `tf` ops without the `onnx` package."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tensorkiln.errors import ModelError
from tensorkiln.formats.mapping import map_file
from tensorkiln.formats.onnx_protos import parse_model
from tensorkiln.frontends.onnx.model import import_model
from tensorkiln.frontends.onnx.ordering import tensors_in
from tensorkiln.frontends.onnx.tensors import Weights
from tensorkiln.frontends.selection import Selection
from tensorkiln.ir import Array, Module, Shape


def read(path: Path, selection: Selection) -> Module:
    try:
        return _import(map_file(path), path, selection.inputs)
    except (ModelError, OSError) as error:
        raise ModelError(f"{path}: {error}") from None


def import_proto(model: Any, shapes: Mapping[str, Shape | None] = {}) -> Module:
    """Imports a live `onnx.ModelProto`."""
    return _import(np.frombuffer(model.SerializeToString(), np.uint8), None, shapes)


def _import(data: Array, path: Path | None, shapes: Mapping[str, Shape | None]) -> Module:
    return import_model(parse_model(data), Weights(data, path), shapes)


def external_files(path: Path) -> list[Path]:
    """Lists the files that a model names for its weights. A damaged one names none."""
    with suppress(ModelError, OSError):
        model = parse_model(map_file(path))
        entries = (x for tensor in tensors_in(model) for x in tensor.external_data)
        names = dict.fromkeys(x.value for x in entries if x.key == "location")
        return [path.parent / name for name in names if "\0" not in name]
    return []
