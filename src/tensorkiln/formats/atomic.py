"""Writing a file so that a failure or an interrupt leaves the old one whole."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tensorkiln.errors import TensorkilnError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file beside `path`, which takes its place when the block ends well."""
    final = path.resolve()  # Through a link, so that the link stays.
    partial = final.with_name(f".{final.name[:64]}.{os.urandom(4).hex()}.partial")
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
