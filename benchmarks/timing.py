"""Times calls in turns, and measures the limits of one core."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tensorkiln.runtime.native import llvm
from tensorkiln.runtime.native.image import Entry, Group, Image
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.program import Program
from tensorkiln.runtime.native.views import View

Call = Callable[[], object]

TURNS, CHAINS = 20_000, 12
STREAMED = 256 << 20  # Bytes, far more than any cache holds.


def fastest_calls(calls: Sequence[tuple[Call, int]], seconds: float) -> list[float]:
    """Calls, each with its threads, take turns of 20 ms or more, so a slow spell hits all alike.

    One thread is timed by its CPU clock, which other processes do not advance.
    """
    best, end = [float("inf")] * len(calls), time.perf_counter() + seconds
    while time.perf_counter() < end:
        for place, (call, threads) in enumerate(calls):
            clock, times = time.thread_time if threads == 1 else time.perf_counter, []
            while len(times) < 3 or sum(times) < 0.02:
                started = clock()
                call()
                times.append(clock() - started)
            best[place] = min(best[place], *times)
    return best


class Peaks(NamedTuple):
    """Multiply-adds a second of loops that touch no memory, and bytes a second of reading."""

    fp32: float
    int8: float
    bandwidth: float

    def __str__(self) -> str:
        cpu, (fp32, int8, bandwidth) = llvm.host(), np.divide(self, 1e9)
        return (
            f"One core of this {cpu.name} ({cpu.target.name}) peaks at {fp32:.0f} G multiply-adds "
            f"a second in fp32 and {int8:.0f} in int8, and reads {bandwidth:.0f} GB a second."
        )


def peaks() -> Peaks:
    target = llvm.host().target
    lanes, dot = target.lanes, target.dot

    def multiply(b, turn, values):
        return [x * x + x for x in values]

    def multiply_integers(b, turn, values):
        narrow = (x.bits_as(f"i{32 // dot.group}", lanes * dot.group) for x in values)
        return [b.dot(dot, total, x, x) for total, x in zip(values, narrow)]

    def read(b, turn, values):
        (b.at(memory, *turn) + 4096).prefetch()
        return [x + b.at(memory, *turn, row).read(lanes) for row, x in enumerate(values)]

    memory = View.constant(np.ones([STREAMED // (CHAINS * lanes * 4), CHAINS, lanes], np.int32))
    loops = (np.float32, TURNS, multiply), (np.int32, TURNS, multiply_integers)
    programs = [_loop(*each) for each in (*loops, (np.int32, memory.shape[0], read))]
    work = TURNS * CHAINS * lanes
    seconds = fastest_calls([(program, 1) for program in programs], 2)
    return Peaks(*np.divide([work, work * dot.group, memory.array.nbytes], seconds))


def _loop(dtype, turns: int, step) -> Program:
    plan = Plan(llvm.host().target)
    registers = View.empty([CHAINS, plan.target.lanes], dtype)
    with plan.kernel([], 0) as b:
        initial = [b.at(registers, row).read(plan.target.lanes) for row in range(CHAINS)]
        for row, total in enumerate(b.fold([turns], initial, lambda *each: step(b, *each))):
            b.at(registers, row).write(total)
    text, constants, layout = plan.link([Entry([], [registers], 0, [Group("", [], 1)], [])])
    return Program(Image(llvm.host().compile(text), constants, layout), [], threads=1)
