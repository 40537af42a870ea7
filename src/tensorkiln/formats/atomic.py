"""Writing a file or folder so that a failure or an interrupt leaves the old one whole."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tensorkiln.errors import TensorkilnError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a file beside `path`, which replaces it if the block ends without an error."""
    final = path.resolve()  # Through a link, so that the link stays.
    partial = _beside(final, "partial")
    try:
        if path.exists() and not path.is_file():  # A pipe or device is written to, not replaced.
            with path.open("wb") as file:
                yield file
            return
        final.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                yield file
            if final.exists():
                shutil.copymode(final, partial)
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise TensorkilnError(f"{path}: cannot be written: {error.strerror}") from error


def replace_folder(path: Path, files: Mapping[str, bytes]) -> None:
    """Puts a folder of `files` in the place of the old one. Call `check_outputs` first."""
    final = path.resolve()
    try:
        held = final.exists() and any(final.iterdir())
        partial, old = _beside(final, "partial"), _beside(final, "old")
        try:
            partial.mkdir(parents=True)
            for name, content in files.items():
                (partial / name).write_bytes(content)
            if held:
                final.rename(old)
            partial.replace(final)
        finally:
            if old.exists() and not final.exists():
                old.rename(final)
            for leftover in (partial, old):
                shutil.rmtree(leftover, ignore_errors=True)
    except OSError as error:
        raise TensorkilnError(f"{path}: cannot be written: {error.strerror}") from error


def _beside(final: Path, suffix: str) -> Path:
    return final.with_name(f".{final.name[:64]}.{os.urandom(4).hex()}.{suffix}")
