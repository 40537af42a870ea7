"""A compiled function in memory, called with NumPy arrays."""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Sequence

import numpy as np

from tensorkiln.errors import DataError
from tensorkiln.ir import Array, Op, format_shape
from tensorkiln.runtime.native.image import Image, pages
from tensorkiln.runtime.native.llvm import Loaded
from tensorkiln.runtime.native.pool import pool_of

_FIRST, _STOP = 3, 4  # Of the driver's %Frame.


class _Frame:
    """The memory of one call. Native code touches nothing else, and never a caller's array."""

    __slots__ = ("arena", "inputs", "outputs", "pointer", "words")

    def __init__(self, image: Image, pool: int) -> None:
        layout = image.layout
        self.arena = arena = pages(layout.arena_size)
        self.inputs = [port.within(arena) for port in layout.inputs]
        self.outputs = [port.within(arena) for port in layout.outputs]
        words = arena.ctypes.data, image.constants.ctypes.data, pool, 0, layout.launch_count
        self.words = np.array(words, np.uint64)
        self.pointer = ctypes.c_void_p(self.words.ctypes.data)

    def fill(self, arrays: Sequence[Array]) -> None:
        if len(arrays) != len(self.inputs):
            raise DataError(f"it takes {len(self.inputs)} inputs, but was given {len(arrays)}")
        for port, array in zip(self.inputs, arrays):
            if array.shape != port.shape or array.dtype != port.dtype:
                raise DataError(
                    f"it takes {port.dtype} {format_shape(port.shape)}, "
                    f"but was given {array.dtype} {format_shape(array.shape)}"
                )
            port[...] = array


class Program:
    """Any number of threads may call it at once: each gets an arena, and none holds the GIL."""

    def __init__(self, image: Image, ops: Sequence[Op], threads: int) -> None:
        self._image, self._ops, self._code = image, ops, Loaded(image.code)
        self._run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._code.address("run"))
        threads = min(threads, os.cpu_count() or 1)  # More would only spin in each other's way.
        self._pool = pool_of(threads) if threads > 1 else 0
        self._idle = [_Frame(image, self._pool)]

    def _take(self) -> _Frame:
        try:
            return self._idle.pop()
        except IndexError:
            return _Frame(self._image, self._pool)

    def __call__(self, *arrays: Array) -> list[Array]:
        frame = self._take()
        frame.fill(arrays)
        self._run(frame.pointer)
        outputs = [port.copy() for port in frame.outputs]
        self._idle.append(frame)
        return outputs

    def profile(self, *arrays: Array) -> list[tuple[tuple[Op, ...], float]]:
        """Runs one call, and returns the seconds of each group of fused ops."""
        frame, first, times = self._take(), 0, []
        frame.fill(arrays)
        for positions, stop in self._image.layout.groups:
            frame.words[_FIRST], frame.words[_STOP], first = first, stop, stop
            started = time.perf_counter()
            self._run(frame.pointer)
            seconds = time.perf_counter() - started
            if positions:
                times.append((tuple(self._ops[position] for position in positions), seconds))
        frame.words[_FIRST] = 0
        self._idle.append(frame)
        return times
