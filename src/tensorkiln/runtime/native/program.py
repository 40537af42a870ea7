"""Compiled functions in memory, called with NumPy arrays."""

from __future__ import annotations

import ctypes
import os
import time
from collections.abc import Sequence

import numpy as np

from tensorkiln.errors import DataError
from tensorkiln.ir import Array, Op, format_shape
from tensorkiln.runtime.native.image import Entry, Image, Port, pages
from tensorkiln.runtime.native.llvm import Loaded
from tensorkiln.runtime.native.pool import pool_of

_FIRST, _STOP = 3, 4  # Of the driver's %Frame.


class _Code:
    def __init__(self, image: Image, threads: int) -> None:
        self.image, self._loaded = image, Loaded(image.code)
        self.run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._loaded.address("run"))
        threads = min(threads, os.cpu_count() or 1)  # More would only spin in each other's way.
        self.pool = pool_of(threads) if threads > 1 else 0


class _Frame:
    """The memory of one call. Native code touches nothing else, and never a caller's array."""

    __slots__ = ("arena", "inputs", "outputs", "pointer", "run", "words")

    def __init__(self, code: _Code, entry: Entry[Port], arena: Array) -> None:
        self.run, self.arena = code.run, arena
        self.inputs = [port.within(arena) for port in entry.inputs]
        self.outputs = [port.within(arena) for port in entry.outputs]
        constants = code.image.constants.ctypes.data
        words = arena.ctypes.data, constants, code.pool, entry.first, entry.stop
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

    def call(self, arrays: Sequence[Array]) -> list[Array]:
        self.fill(arrays)
        self.run(self.pointer)
        return [port.copy() for port in self.outputs]


class Program:
    """Any number of threads may call it at once: each gets an arena, and none holds the GIL."""

    def __init__(self, image: Image, ops: Sequence[Op], threads: int) -> None:
        self._code, self._ops = _Code(image, threads), ops
        self._arena_size, (self._entry,) = image.layout
        self._idle: list[_Frame] = []
        self._idle.append(self._take())

    def _take(self) -> _Frame:
        try:
            return self._idle.pop()
        except IndexError:
            return _Frame(self._code, self._entry, pages(self._arena_size))

    def __call__(self, *arrays: Array) -> list[Array]:
        frame = self._take()
        outputs = frame.call(arrays)
        self._idle.append(frame)
        return outputs

    def profile(self, *arrays: Array) -> list[tuple[str, tuple[Op, ...], float]]:
        """Runs one call, and returns the kind, the fused ops and the seconds of each kernel."""
        frame, first, times = self._take(), 0, []
        frame.fill(arrays)
        for kind, positions, stop in self._entry.groups:
            frame.words[_FIRST], frame.words[_STOP], first = first, stop, stop
            started = time.perf_counter()
            frame.run(frame.pointer)
            seconds = time.perf_counter() - started
            if positions:
                times.append((kind, tuple(self._ops[position] for position in positions), seconds))
        frame.words[_FIRST] = 0
        self._idle.append(frame)
        return times


class StatefulProgram:
    """Functions with one arena, whose state starts as zero bytes. It takes one call at a time."""

    def __init__(self, image: Image, threads: int) -> None:
        self._code, arena = _Code(image, threads), pages(image.layout.arena_size)
        self._frames = [_Frame(self._code, entry, arena) for entry in image.layout.entries]

    def call(self, function: int, arrays: Sequence[Array]) -> list[Array]:
        return self._frames[function].call(arrays)
