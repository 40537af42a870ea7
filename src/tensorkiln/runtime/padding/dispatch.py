"""Chooses capacities for a call, and keeps the padded programs that calls have needed."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensorkiln.dialects.func import Func
from tensorkiln.errors import ModelError
from tensorkiln.ir import MALFORMED, Declined
from tensorkiln.runtime import native
from tensorkiln.runtime.native.support import check_function
from tensorkiln.runtime.padding.builder import Padder
from tensorkiln.runtime.padding.rules import pad
from tensorkiln.runtime.padding.sizes import Shapes, Size

if TYPE_CHECKING:
    from tensorkiln.runtime.native.program import Program

MAX_PROGRAMS, MAX_SHAPES = 16, 4096  # That are remembered.
LEAST_LENGTH = 64  # Of a capacity, on any axis but the first.
LEAST_TOKENS = 512  # Of the batch times the length, where no input has two lengths.
PROBED_LENGTHS = 4, 64, 1024  # Quarters of capacities. A model that can be padded takes one.


def has_dynamic_length(function: Func) -> bool:
    return any(x.tensor.shape is None or None in x.shape[1:] for x in function.arguments)


def can_pad(function: Func) -> bool:
    def shapes(batch: int, length: int) -> Shapes:
        stated = (enumerate(x.shape) for x in function.arguments)
        return [tuple(n or (length if axis else batch) for axis, n in axes) for axes in stated]

    is_ranked = all(x.tensor.shape is not None for x in function.arguments)
    probes = (_padded(function, shapes(3, 3 * n), shapes(4, 4 * n)) for n in PROBED_LENGTHS)
    return is_ranked and any(probes)


class _Compiled(NamedTuple):
    padder: Padder
    program: Program
    example: Shapes


class PaddedPrograms:
    def __init__(self, function: Func, threads: int) -> None:
        self._function, self._threads, self._lock = function, threads, Lock()
        self._known: dict[Shapes, Program | None] = {}
        self._compiled: list[_Compiled] = []  # The newest first.

    def program_for(self, shapes: Shapes) -> Program | None:
        """Returns a program for inputs of these shapes, or None if they cannot be padded."""
        if program := self._known.get(shapes):
            return program
        with self._lock:
            if len(self._known) >= MAX_SHAPES:
                self._known.clear()
            if shapes not in self._known:
                self._known[shapes] = self._bind(shapes)
            return self._known[shapes]

    def _bind(self, shapes: Shapes) -> Program | None:
        if any(x.tensor.shape is None for x in self._function.arguments):
            return None
        found = next((x for x in self._compiled if x.padder.sizes.admit(shapes)), None)
        if found is None and (found := self._compile(shapes)) is None:
            return None
        padder = found.padder

        def values(sizes: Sequence[Size]) -> list[int]:
            return [padder.sizes.value(size, shapes) for size in sizes]

        lengths = np.array(values([*padder.slots, 0]), np.int32)
        computed = [
            np.array(values(sizes)).astype(x.dtype).reshape(x.static_shape)
            for x, sizes in padder.size_inputs.items()
        ]
        results = [values(sum(padder.layout(x), ())) for x in self._function.returned]
        return found.program.for_sizes(lengths, computed, results)

    def _compile(self, shapes: Shapes) -> _Compiled | None:
        last = self._compiled[0].padder.sizes.capacities if self._compiled else None
        function, wanted = self._function, _capacities(self._function, shapes, last)
        padder = _padded(function, shapes, wanted) or _largest_within(function, shapes, wanted)
        if padder is None:
            return None
        program = native.compile_function(padder.function, self._threads, padder.extents)
        needed = [x for x in self._compiled if not padder.sizes.admit(x.example)]
        self._compiled = [_Compiled(padder, program, shapes), *needed][:MAX_PROGRAMS]
        self._known.clear()  # So that programs which were outgrown are freed.
        return self._compiled[0]


def _capacities(function: Func, shapes: Shapes, last: Shapes | None) -> Shapes:
    """Rounds dynamic sizes up to powers of two. No capacity shrinks."""
    stated = [x.shape for x in function.arguments]
    batch = max((shape[0] for x, shape in zip(stated, shapes) if x[:1] == (None,)), default=1)
    has_images = any(x[1:].count(None) > 1 for x in stated)
    least = LEAST_LENGTH if has_images else max(LEAST_LENGTH, LEAST_TOKENS // max(batch, 1))
    return [
        tuple(
            size
            if n is not None
            else max(old, 1 << (max(size, least if axis else 1) - 1).bit_length())
            for axis, (n, size, old) in enumerate(zip(*sizes))
        )
        for sizes in zip(stated, shapes, last or shapes)
    ]


def _largest_within(function: Func, shapes: Shapes, wanted: Shapes) -> Padder | None:
    """Searches for the limit that something such as a table of positions sets on the lengths."""

    def limited(limit: int) -> Padder | None:
        pairs = zip(shapes, wanted)
        return _padded(function, shapes, [tuple(np.clip(limit, *pair).tolist()) for pair in pairs])

    if limited(0) is None:
        return None
    longest = max(size for shape in wanted for size in shape)
    return limited(bisect_left(range(longest), True, key=lambda limit: not limited(limit)) - 1)


def _padded(function: Func, shapes: Shapes, capacities: Shapes) -> Padder | None:
    try:
        padder = pad(function, shapes, capacities)
        check_function(padder.function)
    except (Declined, ModelError, *MALFORMED):
        return None
    return padder
