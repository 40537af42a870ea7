"""The memory that TFLite Micro plans for a model's tensors, and an order of ops that lowers it.

Its planner places the largest tensor first, each at the lowest address that is free while it lives.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorkiln.analysis import size_in_bytes
from tensorkiln.backends.tflite.devices.micro_kernels import Kernels, aligned, scratch_buffers
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func, functions
from tensorkiln.ir import Block, Module, Op, Value
from tensorkiln.transforms.aliasing import separate_aliases

MAX_REORDERED_OPS = 2000
SEARCH_EFFORT = 4000  # The partial orders that are kept, over all ops.


class _Buffer(NamedTuple):
    size: int
    first: int
    last: int


def arena_bytes(module: Module) -> int:
    """Returns the most that any function's tensors and scratch need on reference kernels."""
    return max((planned_bytes(function) for function in functions(module)), default=0)


def planned_bytes(function: Func, kernels: Kernels = Kernels.REFERENCE) -> int:
    """Returns the bytes that the planner needs for `function`'s tensors and scratch buffers."""
    return _planned(function.body.block, _running(function.body.block), kernels)


def _running(block: Block) -> list[Op]:
    return [op for op in block if op.inputs and not op.is_terminator]


def _reads(op: Op) -> set[Value]:
    return {*op.inputs, *_captures(op)}


def _captures(op: Op | None) -> list[Value]:
    return [x for x in op.captures() if x.constant is None] if op else []


def _scratch(op: Op, kernels: Kernels) -> list[int]:
    if isinstance(op, tfl.While):
        return [size_in_bytes(x) for x in _captures(op)]  # The file carries these through it.
    return scratch_buffers(op, kernels)


def _add_buffers(
    block: Block, ops: Sequence[Op], time: int, buffers: list[_Buffer], kernels: Kernels
) -> int:
    """Adds the buffers of a block that starts at `time`, and returns when it ends."""
    inputs = [*block.arguments, *_captures(block.owner)]
    born = dict.fromkeys(inputs, time)
    last, others = dict(born), list[_Buffer]()
    for op in ops:
        first = time = time + 1
        for region in op.regions:
            time = _add_buffers(region.block, _running(region.block), time + 1, others, kernels)
        born |= dict.fromkeys(op.results, first)
        last |= dict.fromkeys((*_reads(op), *op.results), time)
        others += [_Buffer(size, first, time) for size in _scratch(op, kernels)]
    kept = inputs if isinstance(block.owner, tfl.While) else []
    last |= dict.fromkeys((*block.terminator.inputs, *kept), time)
    buffers += [_Buffer(size_in_bytes(x), first, last[x]) for x, first in born.items()] + others
    return time


def _planned(block: Block, ops: Sequence[Op], kernels: Kernels = Kernels.REFERENCE) -> int:
    buffers: list[_Buffer] = []
    steps = _add_buffers(block, ops, 0, buffers, kernels) + 1
    buffers = [each._replace(size=aligned(each.size)) for each in buffers]
    taken: list[list[tuple[int, int]]] = [[] for _ in range(steps)]  # By time.
    top = 0
    buffers.sort(key=lambda buffer: buffer.size)
    for size, first, end in reversed(buffers):
        address = 0
        for start, stop in sorted({span for spans in taken[first : end + 1] for span in spans}):
            if start - address >= size:
                break
            address = max(address, stop)
        for spans in taken[first : end + 1]:
            spans.append((address, address + size))
        top = max(top, address + size)
    return top


def order_for_memory(module: Module) -> None:
    """Reorders each function's ops, where another order needs a smaller arena."""
    for function in functions(module):
        block = function.body.block
        ops = _running(block)
        if len(ops) > MAX_REORDERED_OPS:
            continue
        better = _least_peak(block, ops)
        if better != ops and _planned(block, better) < _planned(block, ops):
            for op in better:
                block.unlink(op)
                block.insert([op], block.terminator)
            separate_aliases(function)


class _Partial(NamedTuple):
    peak: int
    live: int
    ready: tuple[int, ...]
    order: tuple[int, ...]


def _least_peak(block: Block, ops: Sequence[Op]) -> list[Op]:
    """Returns the order of least peak memory, by a beam search over bit masks of ops run."""
    places = {op: place for place, op in enumerate(ops)}
    reads = [[x for x in _reads(op) if x.op is None or x.op in places] for op in ops]
    readers = dict.fromkeys(block.terminator.inputs, 1 << len(ops))  # Outputs are never freed.
    needs, unlocks = [0] * len(ops), [list[int]() for _ in ops]
    last_effect: list[int] = []
    for place, op in enumerate(ops):
        before = {places[x.op] for x in reads[place] if x.op}
        if not op.is_pure:
            before, last_effect = before.union(last_effect), [place]
        for earlier in before:
            needs[place] |= 1 << earlier
            unlocks[earlier].append(place)
        for value in reads[place]:
            readers[value] = readers.get(value, 0) | 1 << place
    sizes = {x: size_in_bytes(x) for x in readers}
    made = [sum(map(size_in_bytes, op.results)) for op in ops]

    def after(state: _Partial, done: int, place: int) -> _Partial:
        freed = sum(sizes[x] for x in reads[place] if not readers[x] & ~done)
        ready = [each for each in state.ready if each != place]
        ready += [each for each in unlocks[place] if not needs[each] & ~done]
        live = state.live + made[place]
        return _Partial(max(state.peak, live), live - freed, tuple(ready), (*state.order, place))

    start = tuple(place for place, needed in enumerate(needs) if not needed)
    beam = {0: _Partial(0, sum(map(size_in_bytes, block.arguments)), start, ())}
    for _ in ops:
        reached: dict[int, _Partial] = {}
        for done, state in beam.items():
            for place in state.ready:
                new = after(state, key := done | 1 << place, place)
                reached[key] = min(new, reached.get(key, new))
        kept = sorted(reached, key=reached.__getitem__)[: SEARCH_EFFORT // len(ops)]
        beam = {done: reached[done] for done in kept}
    return [ops[place] for place in min(beam.values()).order]
