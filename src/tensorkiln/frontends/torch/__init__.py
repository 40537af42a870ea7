"""Reads the `.pt2` files of `torch.export.save` without PyTorch, into nn and tf ops."""

from __future__ import annotations

import struct
import zipfile
import zlib
from pathlib import Path

from tensorkiln.errors import ModelError
from tensorkiln.frontends.selection import Selection
from tensorkiln.frontends.torch.archive import Archive
from tensorkiln.frontends.torch.program import import_program
from tensorkiln.ir import MALFORMED, Module

# What zipfile raises for a damaged or encrypted member.
_DAMAGED = (zipfile.BadZipFile, struct.error, zlib.error, EOFError, OSError, RuntimeError)


def read(path: Path, selection: Selection) -> Module:
    try:
        return import_file(path, selection)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error


def import_file(path: Path, selection: Selection) -> Module:
    try:
        return import_program(Archive(path), selection.inputs)
    except RecursionError:
        raise ModelError("its graph nests too deeply") from None
    except _DAMAGED as error:
        raise ModelError(f"the archive is truncated or damaged ({error})") from error
    except (*MALFORMED, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"its program is malformed: {cause}") from error
