"""Keeps finished arrays in a temporary file, so that the system can page them out."""

from __future__ import annotations

import mmap
import tempfile
import weakref

import numpy as np

from tensorkiln.formats.mapping import Array

MIN_BYTES = 1 << 16  # Smaller arrays stay in memory.
SEGMENT_BYTES = 1 << 28  # Each mapping takes a file descriptor, so many arrays share one.
ALIGNMENT = 64


class Spill:
    """The file has no name, and is gone with the last array that it holds."""

    def __init__(self) -> None:
        self._segment: Array = np.empty(0, np.uint8)
        self._used = 0

    def keep(self, array: Array) -> Array:
        """Returns a read-only copy of `array`."""
        if array.nbytes < MIN_BYTES:
            return array
        if self._used + array.nbytes > len(self._segment):
            self._open_segment(max(array.nbytes, SEGMENT_BYTES))
        start = self._used
        # Unlike a store into the mapping, a write reports a full disk as an error.
        self._file.seek(start)
        self._file.write(np.ascontiguousarray(array).data)
        self._file.flush()
        self._used += array.nbytes + -array.nbytes % ALIGNMENT
        return self._segment[start : start + array.nbytes].view(array.dtype).reshape(array.shape)

    def _open_segment(self, size: int) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(size)
        mapping = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ)
        self._segment, self._used = np.frombuffer(mapping, np.uint8), 0
