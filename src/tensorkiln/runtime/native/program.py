"""Compiled functions in memory, called with NumPy arrays."""

from __future__ import annotations

import copy
import ctypes
import os
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.errors import DataError, ModelError
from tensorkiln.ir import Array, Op, format_shape
from tensorkiln.runtime.native.image import Entry, Image, Port, pages
from tensorkiln.runtime.native.llvm import Loaded
from tensorkiln.runtime.native.pool import pool_of

_FIRST, _STOP = 3, 4  # Of the driver's %Frame.


class _Code:
    def __init__(self, image: Image, threads: int) -> None:
        self.image, self._loaded = image, Loaded(image.code)
        self.run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(self._loaded.address("run"))
        threads = min(threads, os.cpu_count() or 1)  # More would only spin in each other's way.
        self.pool = pool_of(threads) if threads > 1 else 0
        if image.moved_tables is not None:
            home = image.constants.ctypes.data + image.layout.tables
            image.constants[:8].view(np.int64)[0] = image.moved_tables.ctypes.data - home


class _Frame:
    """The memory of one call. Native code touches nothing else, and never a caller's array."""

    def __init__(self, code: _Code, entry: Entry[Port], arena: Array, ops: Sequence[Op]) -> None:
        self._run, self.arena, self._ops = code.run, arena, ops
        self.inputs, self.outputs, faults = (
            [port.within(arena) for port in ports]
            for ports in (entry.inputs, entry.outputs, entry.faults)
        )
        self._types = [(port.shape, port.dtype) for port in self.inputs]
        self._fault = faults[0].view(np.uint8).data.cast("q") if faults else None
        self._first, self._stop = entry.first, entry.stop
        constants = code.image.constants.ctypes.data
        self._words = (ctypes.c_uint64 * 5)(arena.ctypes.data, constants, code.pool)

    def fill(self, arrays: Sequence[Array]) -> None:
        if len(arrays) != len(self.inputs):
            raise DataError(f"it takes {len(self.inputs)} inputs, but was given {len(arrays)}")
        for port, type, array in zip(self.inputs, self._types, arrays):
            if (array.shape, array.dtype) != type:
                raise DataError(
                    f"it takes {port.dtype} {format_shape(port.shape)}, "
                    f"but was given {array.dtype} {format_shape(array.shape)}"
                )
            port[...] = array

    def run(self, step: int, stop: int) -> None:
        words, fault = self._words, self._fault
        words[_STOP] = stop
        if fault:
            fault[0] = 0
        while step < stop:
            words[_FIRST] = step
            step = self._run(words)
            if fault and fault[0]:
                number, index, size = fault
                cause = f"the index {index} is outside [0, {size})"
                raise self._ops[number - 1].error(cause) if self._ops else ModelError(cause)

    def results(self, corners: Sequence[Any] = ()) -> list[Array]:
        """Runs the function, and returns its outputs or these parts of them."""
        self.run(self._first, self._stop)
        if corners:
            return [port[corner].copy() for port, corner in zip(self.outputs, corners)]
        return [*map(np.ndarray.copy, self.outputs)]


def _corner(shape: Sequence[int]) -> Any:
    return *map(slice, shape), ...


class Program:
    """Any number of threads may call it at once: each gets an arena, and none holds the GIL."""

    def __init__(self, image: Image, ops: Sequence[Op], threads: int) -> None:
        self._code, self._ops = _Code(image, threads), ops
        self._arena_size, (self._entry,), _ = image.layout
        self._sizes: Sequence[Array] = ()
        self._corners: Sequence[Any] = ()
        self._idle: list[_Frame] = []
        self._idle.append(self._take())

    def _take(self) -> _Frame:
        try:
            return self._idle.pop()
        except IndexError:
            return _Frame(self._code, self._entry, pages(self._arena_size), self._ops)

    def __call__(self, *arrays: Array) -> list[Array]:
        frame = self._take()
        try:
            self._fill(frame, arrays)
            return frame.results(self._corners)
        finally:
            self._idle.append(frame)

    def for_sizes(
        self, lengths: Array, computed: Sequence[Array], results: Sequence[Sequence[int]]
    ) -> Program:
        """Returns a padded program as a function of the inputs that have these dynamic sizes."""
        bound = copy.copy(self)
        bound._sizes, bound._corners = (lengths, *computed), [*map(_corner, results)]
        return bound

    def _fill(self, frame: _Frame, arrays: Sequence[Array]) -> None:
        if not self._sizes:
            frame.fill(arrays)
            return
        for port, array in zip(frame.inputs, (self._sizes[0], *arrays, *self._sizes[1:])):
            port[_corner(array.shape)] = array

    def profile(self, *arrays: Array) -> list[tuple[str, tuple[Op, ...], float]]:
        """Runs one call, and returns the kind, the fused ops and the seconds of each kernel."""
        frame, first, times = self._take(), 0, []
        self._fill(frame, arrays)
        for kind, positions, stop in self._entry.groups:
            started = time.perf_counter()
            frame.run(first, stop)
            first, seconds = stop, time.perf_counter() - started
            if positions:
                times.append((kind, tuple(self._ops[position] for position in positions), seconds))
        self._idle.append(frame)
        return times


class StatefulProgram:
    """Functions with one arena, whose state starts as zero bytes. It takes one call at a time."""

    def __init__(self, image: Image, threads: int) -> None:
        self._code, arena = _Code(image, threads), pages(image.layout.arena_size)
        self.entries = image.layout.entries
        self._frames = [_Frame(self._code, entry, arena, ()) for entry in self.entries]

    def call(self, function: int, arrays: Sequence[Array]) -> list[Array]:
        self._frames[function].fill(arrays)
        return self._frames[function].results()
