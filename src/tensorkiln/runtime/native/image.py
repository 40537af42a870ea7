"""Compiled functions: all that is needed to run them, and all that the cache keeps."""

from __future__ import annotations

import ctypes
import gc
import mmap
import sys
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tensorkiln.errors import ModelError
from tensorkiln.ir import Array, Value

ALIGNMENT = 64
HUGE_PAGE = 2 << 20
WORTH_RETURNING = 16 << 20  # Bytes.


class Port(NamedTuple):
    """Where an input or output lies in the arena, in bytes."""

    shape: list[int]
    dtype: str
    offset: int
    strides: list[int]

    def within(self, arena: Array) -> Array:
        return np.ndarray(self.shape, self.dtype, arena, self.offset, self.strides)


class Slot(NamedTuple):
    """A dynamic size: an entry of a padded function's first argument, and the most that it is."""

    entry: int
    capacity: int


Extents = dict[Value, list[list[int | Slot]]]  # For each axis, the sizes that were merged into it.


class Group(NamedTuple):
    """The steps of an op and of those fused into it. They begin where the group before stops."""

    kind: str  # The name of the first op, or of the nn op that the ops make up.
    ops: list[int]  # Positions in the function. Steps that only convert a port have none.
    stop: int


Place = TypeVar("Place")


class Entry(NamedTuple, Generic[Place]):
    """One function. Its tensors are views until they are linked, and then ports."""

    inputs: list[Place]
    outputs: list[Place]
    first: int  # Of its steps.
    groups: list[Group]
    faults: list[Place]  # If it has gathers, where they report an index out of range.

    @property
    def stop(self) -> int:
        return self.groups[-1].stop


class Layout(NamedTuple):
    arena_size: int
    entries: list[Entry[Port]]
    tables: int  # Where they begin among the constants.


class Image(NamedTuple):
    code: bytes  # An object file that defines `run`.
    constants: Array
    layout: Layout
    moved_tables: Array | None = None  # If they are mapped apart, so that unread rows cost nothing.


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return size + -size % alignment


def pages(size: int) -> Array:
    """Returns zeroed bytes on a page boundary; a huge page's, if many and the system has them."""
    alignment = HUGE_PAGE if size > HUGE_PAGE // 8 else mmap.PAGESIZE
    try:
        memory = mmap.mmap(-1, aligned(size, alignment) + alignment, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise ModelError(f"it needs {size:,} bytes of memory: {error.strerror}") from error
    if alignment == HUGE_PAGE:
        with suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(memory, np.uint8)
    return whole[-whole.ctypes.data % alignment :][:size]


def return_heap(packed: int) -> None:
    """Gives back what packing this many bytes of weights took, which glibc would keep."""
    if packed > WORTH_RETURNING and sys.platform == "linux":
        gc.collect()
        with suppress(AttributeError):  # Other C libraries have no such call.
            ctypes.CDLL(None).malloc_trim(0)
