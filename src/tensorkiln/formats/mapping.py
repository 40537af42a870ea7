"""Files as read-only memory, so that weights can be views of them."""

from __future__ import annotations

import mmap
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]


def map_file(path: Path) -> Array:
    """Returns the file's bytes. Raises OSError."""
    with path.open("rb") as file:
        is_empty = not path.stat().st_size  # Which cannot be mapped.
        data = b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.frombuffer(data, np.uint8)


def release(part: Array) -> None:
    """Lets the pages of the file that `part` is from leave this process, until they are read."""
    whole = part.base if isinstance(part.base, np.ndarray) else part
    if isinstance(mapping := getattr(whole.base, "obj", None), mmap.mmap):
        with suppress(AttributeError, OSError):  # Windows takes no advice.
            mapping.madvise(mmap.MADV_DONTNEED)
            mapping.madvise(mmap.MADV_NOHUGEPAGE)  # Or one row would bring back 2 MB.
