"""Kernels in order, and their linking into one module, one block of constants and one arena."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tensorkiln.ir import Array
from tensorkiln.runtime.native.builder import PARAMETERS, Builder
from tensorkiln.runtime.native.image import ALIGNMENT, Entry, Layout, Port, aligned, pages
from tensorkiln.runtime.native.targets import Target
from tensorkiln.runtime.native.views import Buffer, View

SLACK = 4  # Bytes that may be read past a buffer: a dot product's last group meets zero weights.
WORTH_SPLITTING = 20_000  # Cycles. Below this, moving data between cores costs what is gained.

# Runs the launches first ≤ s < stop. A pool begins with the function that shares a kernel out.
_DRIVER = """
%Step = type {ptr, i64, i64, i1}          ; kernel, its first place, tasks, worth splitting
%Frame = type {ptr, ptr, ptr, i64, i64}   ; arena, constants, pool, first, stop

define void @run(ptr %pointer) nounwind {
entry:
  %frame = load %Frame, ptr %pointer
  %arena = extractvalue %Frame %frame, 0
  %constants = extractvalue %Frame %frame, 1
  %pool = extractvalue %Frame %frame, 2
  %first = extractvalue %Frame %frame, 3
  %stop = extractvalue %Frame %frame, 4
  %has_pool = icmp ne ptr %pool, null
  br label %check
check:
  %s = phi i64 [%first, %entry], [%next, %shared], [%next, %alone]
  %more = icmp slt i64 %s, %stop
  br i1 %more, label %fetch, label %done
fetch:
  %next = add i64 %s, 1
  %row = getelementptr %Step, ptr @steps, i64 %s
  %step = load %Step, ptr %row
  %kernel = extractvalue %Step %step, 0
  %place = extractvalue %Step %step, 1
  %tasks = extractvalue %Step %step, 2
  %is_large = extractvalue %Step %step, 3
  %places = getelementptr i64, ptr @places, i64 %place
  %splits = and i1 %is_large, %has_pool
  br i1 %splits, label %shared, label %alone
shared:
  %split = load ptr, ptr %pool
  call void %split(ptr %pool, ptr %kernel, ptr %arena, ptr %constants, ptr %places, i64 %tasks)
  br label %check
alone:
  call void %kernel(ptr %arena, ptr %constants, ptr %places, i64 0, i64 %tasks)
  br label %check
done:
  ret void
}
"""


class Launch(NamedTuple):
    kernel: int
    buffers: list[Buffer]
    tasks: int
    cycles: float


class Plan:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.launches: list[Launch] = []
        self._kernels: dict[str, int] = {}
        self._declarations: set[str] = set()

    @contextmanager
    def kernel(self, tasks: int, cycles: float) -> Iterator[Builder]:
        """Adds a launch of independent tasks, which together take about `cycles`."""
        builder = Builder(self.target)
        yield builder
        kernel = self._kernels.setdefault(builder.text(), len(self._kernels))
        self._declarations |= builder.declarations
        self.launches.append(Launch(kernel, list(builder.buffers), tasks, cycles))

    def link(
        self, entries: Sequence[Entry[View]], state: Sequence[View] = ()
    ) -> tuple[str, Array, Layout]:
        """Returns the module's text, the constants, and how to call them."""
        uses = [
            [view.buffer for entry in entries for view in (*entry.inputs, *state)],
            *(launch.buffers for launch in self.launches),
            [view.buffer for entry in entries for view in (*entry.outputs, *state)],
        ]
        places, arena_size = place_in_arena(
            [[x for x in used if not x.is_constant] for used in uses]
        )
        constants = _gather([x for used in uses for x in used if x.is_constant], places)

        def port(view: View) -> Port:
            size = view.array.itemsize
            start, strides = places[view.buffer] + view.offset * size, view.array.strides
            return Port(list(view.shape), view.array.dtype.name, start, list(strides))

        linked = [
            Entry([*map(port, inputs)], [*map(port, outputs)], first, groups)
            for inputs, outputs, first, groups in entries
        ]
        return self._module(places), constants, Layout(arena_size, linked)

    def _module(self, places: dict[Buffer, int]) -> str:
        offsets: list[str] = []
        rows = []
        for kernel, buffers, tasks, cycles in self.launches:
            splits = int(tasks > 1 and cycles > WORTH_SPLITTING)
            rows.append(f"%Step {{ptr @k{kernel}, i64 {len(offsets)}, i64 {tasks}, i1 {splits}}}")
            offsets += [f"i64 {places[buffer]}" for buffer in buffers]
        kernels = [
            f"define internal void @k{number}({PARAMETERS}) nounwind {{\n{text}\n}}"
            for text, number in self._kernels.items()
        ]
        tables = [
            f"@steps = internal constant [{len(rows)} x %Step] [{', '.join(rows)}]",
            f"@places = internal constant [{len(offsets)} x i64] [{', '.join(offsets)}]",
        ]
        return "\n".join([_DRIVER, *sorted(self._declarations), *kernels, *tables])


def place_in_arena(uses: list[list[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """Returns offsets and the size. Buffers never live at once share the largest one's slot.

    Each lies in the middle of its slot. Two threads take half of a buffer each, so memory that
    is reused stays with one core, and need not be fetched from the other's cache.
    """
    last_use = {buffer: time for time, used in enumerate(uses) for buffer in used}
    first_use = {buffer: time for time, used in reversed([*enumerate(uses)]) for buffer in used}
    places: dict[Buffer, int] = {}
    taken: dict[int, int] = {}  # For the middle of each slot, a bit for each time that it is taken.
    size = 0
    for buffer in sorted(last_use, key=lambda buffer: -buffer.array.nbytes):
        lifetime = (2 << last_use[buffer]) - (1 << first_use[buffer])
        half = aligned(buffer.array.nbytes + SLACK, 2 * ALIGNMENT) // 2
        free = (middle for middle, times in taken.items() if not times & lifetime)
        middle = next(free, size + half)
        taken[middle] = taken.get(middle, 0) | lifetime
        places[buffer], size = middle - half, max(size, middle + half)
    return places, size


def _gather(constants: list[Buffer], places: dict[Buffer, int]) -> Array:
    """Packs the constants in order of use, so that fetching past one's end warms the next."""
    size = 0
    for buffer in dict.fromkeys(constants):
        places[buffer], size = size, size + aligned(buffer.array.nbytes + SLACK)
    block = pages(size)
    for buffer in dict.fromkeys(constants):
        block[places[buffer] :][: buffer.array.nbytes] = buffer.array.reshape(-1).view(np.uint8)
    return block
