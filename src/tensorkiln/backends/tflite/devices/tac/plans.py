"""The cheapest choice of an option for each step, where steps pay to exchange tensors.

    cost = Σ steps' own costs + Σ over tensors, over each distinct place that reads it, the move

So a tensor with several readers on one device is moved once. Dynamic programming goes through the
steps in order; its state is, for each tensor still to be read, where it was made and where it
has been moved. That is exact until the states outnumber the beam, as only very wide graphs do.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

BEAM_WORK = 1 << 22  # States kept × steps × live tensors, which bounds the time.
MIN_BEAM, MAX_BEAM = 4, 4096

Place = Hashable
MoveCost = Callable[[Any, Any, Any, frozenset[Any]], float]  # Tensor, from, to, where it is too.


class Step(NamedTuple):
    options: Sequence[tuple[Place, float]]
    reads: Sequence[Hashable]  # Tensors that earlier steps make.
    makes: Sequence[Hashable]


class Plan(NamedTuple):
    cost: float
    choices: list[int]


def cheapest_plan(steps: Sequence[Step], move_cost: MoveCost) -> Plan:
    last_read = {tensor: number for number, step in enumerate(steps) for tensor in step.reads}
    live: list[Hashable] = []
    # A state has (maker's place, places reached) for each live tensor. A trail is a linked list.
    states: dict[tuple[Any, ...], tuple[float, Any]] = {(): (0.0, None)}
    for number, step in enumerate(steps):
        slots = {tensor: slot for slot, tensor in enumerate(live)}
        reads = [(tensor, slots[tensor]) for tensor in dict.fromkeys(step.reads)]
        kept = [slot for slot, tensor in enumerate(live) if last_read[tensor] > number]
        made = [tensor for tensor in step.makes if tensor in last_read]
        following: dict[tuple[Any, ...], tuple[float, Any]] = {}
        for state, (so_far, trail) in states.items():
            for choice, (place, own) in enumerate(step.options):
                cost, after = so_far + own, list(state)
                for tensor, slot in reads:
                    origin, reached = state[slot]
                    if place not in reached:
                        cost += move_cost(tensor, origin, place, reached)
                        after[slot] = origin, reached | {place}
                key = (*map(after.__getitem__, kept), *[(place, frozenset([place]))] * len(made))
                if key not in following or cost < following[key][0]:
                    following[key] = cost, (choice, trail)
        live = [*map(live.__getitem__, kept), *made]
        beam = min(max(BEAM_WORK // (len(steps) * (len(live) + 4)), MIN_BEAM), MAX_BEAM)
        states = following
        if len(states) > beam:
            states = dict(heapq.nsmallest(beam, following.items(), key=lambda item: item[1][0]))
    ((cost, trail),) = states.values()
    choices = []
    while trail:
        choice, trail = trail
        choices.append(choice)
    return Plan(cost, choices[::-1])
