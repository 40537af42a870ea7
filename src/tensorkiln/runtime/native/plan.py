"""Kernels in order, and their linking into one module, one block of constants and one arena."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tensorkiln.ir import Array
from tensorkiln.runtime.native.builder import PARAMETERS, Builder
from tensorkiln.runtime.native.image import ALIGNMENT, Entry, Layout, Port, aligned, pages
from tensorkiln.runtime.native.targets import Target
from tensorkiln.runtime.native.views import Buffer, Size, View, capacity_of

T = TypeVar("T")

SLACK = 4  # Bytes that may be read past a buffer: a dot product's last group meets zero weights.
WORTH_SPLITTING = 2500  # Cycles. Below this, moving data between cores costs what is gained.
MAX_SHARED = 256 << 10  # Bytes. Equal constants up to this, as of each band, are stored once.
TURNS = 1024  # Jumps after which `run` returns, so that Python can interrupt an endless loop.

# Runs steps from `first` until `stop`, and returns the next. A step without a kernel is a jump.
# A pool begins with the function that shares a kernel out.
_DRIVER = """
%Step = type {ptr, i64, i64, i1}          ; kernel, first place, tasks or target, worth splitting
%Frame = type {ptr, ptr, ptr, i64, i64}   ; arena, constants, pool, first, stop

define i64 @run(ptr %pointer) nounwind {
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
  %s = phi i64 [%first, %entry], [%next, %shared], [%next, %alone], [%chosen, %jump]
  %turns = phi i64 [TURNS, %entry], [%turns, %shared], [%turns, %alone], [%fewer, %jump]
  %has_steps = icmp slt i64 %s, %stop
  %has_turns = icmp sgt i64 %turns, 0
  %more = and i1 %has_steps, %has_turns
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
  %is_jump = icmp eq ptr %kernel, null
  br i1 %is_jump, label %jump, label %launch
jump:
  %offset = load i64, ptr %places
  %address = getelementptr i8, ptr %arena, i64 %offset
  %condition = load float, ptr %address, align 1
  %is_false = fcmp oeq float %condition, 0.0
  %chosen = select i1 %is_false, i64 %tasks, i64 %next
  %fewer = sub i64 %turns, 1
  br label %check
launch:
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
  ret i64 %s
}
""".replace("TURNS", str(TURNS))


class Launch(NamedTuple):
    kernel: int
    places: list[tuple[Buffer, int]]
    tasks: int
    cycles: float


class Jump:
    """Goes to the step `target` if a float of the arena is 0."""

    def __init__(self, condition: View, target: int) -> None:
        self.target = target
        self.places = [condition.place]


class Plan:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.steps: list[Launch | Jump] = []
        self._kernels: dict[str, int] = {}
        self._declarations: set[str] = set()
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Returns what `make` gave for this key, as for a copy that several kernels need."""
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Keeps what `once` makes meanwhile from later steps, which may run without these."""
        outer, self._made = self._made, dict(self._made)
        yield
        self._made = outer

    @contextmanager
    def kernel(self, grid: Sequence[Size], cycles: float) -> Iterator[Builder]:
        """Adds a launch of a grid of independent tasks, which together take about `cycles`."""
        builder = Builder(self.target, grid)
        yield builder
        kernel = self._kernels.setdefault(builder.text(), len(self._kernels))
        self._declarations |= builder.declarations
        tasks = math.prod(map(capacity_of, grid))
        self.steps.append(Launch(kernel, list(builder.places), tasks, cycles))

    @contextmanager
    def only_if(self, condition: View) -> Iterator[None]:
        """Skips the steps added meanwhile if `condition` is 0."""
        self.steps.append(jump := Jump(condition, 0))
        with self.scope():
            yield
        jump.target = len(self.steps)

    def link(
        self, entries: Sequence[Entry[View]], state: Sequence[View] = ()
    ) -> tuple[str, Array, Layout]:
        """Returns the module's text, the constants, and how to call them."""
        lasting = [view.buffer for entry in entries for view in (*entry.faults, *state)]
        given = [view.buffer for entry in entries for view in entry.inputs]
        uses = self._uses([*given, *lasting])
        uses.append([*(view.buffer for entry in entries for view in entry.outputs), *lasting])
        places, arena_size = place_in_arena(
            [[x for x in used if not x.is_constant] for used in uses]
        )
        constants, tables = _gather([x for used in uses for x in used if x.is_constant], places)

        def ports(views: Sequence[View]) -> list[Port]:
            return [
                Port(list(x.shape), x.array.dtype.name, _place(x, places), list(x.array.strides))
                for x in views
            ]

        linked = [
            Entry(ports(inputs), ports(outputs), first, groups, ports(faults))
            for inputs, outputs, first, groups, faults in entries
        ]
        return self._module(places), constants, Layout(arena_size, linked, tables)

    def _uses(self, given: list[Buffer]) -> list[list[Buffer]]:
        """Returns `given`, then each step's buffers. A loop holds what it takes in to its end."""
        uses = [given, *([buffer for buffer, _ in step.places] for step in self.steps)]
        first_use = _first_uses(uses)
        for end, step in enumerate(self.steps, 1):
            if isinstance(step, Jump) and step.target < end:
                inside = {x: None for used in uses[step.target + 1 : end] for x in used}
                uses[end] += [x for x in inside if first_use[x] <= step.target]
        return uses

    def _module(self, places: dict[Buffer, int]) -> str:
        offsets: list[int] = []
        rows = []
        for step in self.steps:
            if isinstance(step, Jump):
                rows.append(f"%Step {{ptr null, i64 {len(offsets)}, i64 {step.target}, i1 0}}")
            else:
                splits = int(step.tasks > 1 and step.cycles > WORTH_SPLITTING)
                fields = f"i64 {len(offsets)}, i64 {step.tasks}, i1 {splits}"
                rows.append(f"%Step {{ptr @k{step.kernel}, {fields}}}")
            offsets += [places[buffer] + start for buffer, start in step.places]
        kernels = [
            f"define internal void @k{number}({PARAMETERS}) nounwind {{\n{text}\n}}"
            for text, number in self._kernels.items()
        ]
        words = ", ".join(f"i64 {offset}" for offset in offsets)
        tables = [
            f"@steps = internal constant [{len(rows)} x %Step] [{', '.join(rows)}]",
            f"@places = internal constant [{len(offsets)} x i64] [{words}]",
        ]
        return "\n".join([_DRIVER, *sorted(self._declarations), *kernels, *tables])


def _place(view: View, places: dict[Buffer, int]) -> int:
    buffer, start = view.place
    return places[buffer] + start


def _first_uses(uses: list[list[Buffer]]) -> dict[Buffer, int]:
    return {buffer: time for time, used in reversed([*enumerate(uses)]) for buffer in used}


def place_in_arena(uses: list[list[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """Returns offsets and the size. Buffers never live at once share the largest one's slot.

    Each lies in the middle of its slot. Two threads take half of a buffer each, so memory that
    is reused stays with one core, and need not be fetched from the other's cache.
    """
    last_use = {buffer: time for time, used in enumerate(uses) for buffer in used}
    first_use = _first_uses(uses)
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


def _gather(constants: list[Buffer], places: dict[Buffer, int]) -> tuple[Array, int]:
    """Packs the constants in order of use, so that fetching past one's end warms the next.

    Returns them, and where the tables begin, which come last.
    """
    ordered = sorted(dict.fromkeys(constants), key=lambda buffer: buffer.is_table)
    size = ALIGNMENT  # The first word is for `Image.moved_tables`.
    known: dict[Hashable, int] = {}
    for buffer in ordered:
        content = buffer.array.tobytes() if buffer.array.nbytes <= MAX_SHARED else buffer
        places[buffer] = known.setdefault(content, size)
        size = max(size, places[buffer] + aligned(buffer.array.nbytes + SLACK))
    block = pages(size)
    for buffer in ordered:
        block[places[buffer] :][: buffer.array.nbytes] = buffer.array.reshape(-1).view(np.uint8)
    return block, next((places[buffer] for buffer in ordered if buffer.is_table), size)
