"""Moves each cluster of like-annotated ops into a function of its own."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import count

from tensorkiln.backends.tflite.devices.tac.annotation import DEVICE, INFERENCE_TYPE, INTERFACE
from tensorkiln.backends.tflite.devices.target import HOST
from tensorkiln.dialects.func import Call, Func, Return, functions
from tensorkiln.ir import Block, Module, Op, Symbol
from tensorkiln.rewrite import register_pass

GROUP = "tac.group"  # Ops that differ in this are kept apart, though their device is the same.


@register_pass("tfl-raise-target-subgraphs")
def raise_subgraphs(
    module: Module, *, skip_raise_cpu_ops: bool = False, ignore_inference_type: bool = False
) -> None:
    """Outline clusters as func_<n>_<DEVICE>_<TYPE>, in as few calls as their order allows."""
    numbers = count()

    def kind(op: Op, around: Hashable) -> Hashable:
        device = op.attributes.get(DEVICE)
        if device is None or isinstance(op, Call) or (skip_raise_cpu_ops and device == HOST):
            return None
        type = None if ignore_inference_type else op.attributes.get(INFERENCE_TYPE)
        own = device, type, op.attributes.get(GROUP)
        return None if own == around else own

    def raise_in(block: Block, around: Hashable) -> None:
        for cluster in list(_clusters(block, lambda op: kind(op, around))):
            own = kind(cluster[0], around)
            if own is not None:
                _outline(module, block, cluster, f"func_{next(numbers)}")
            for op in cluster:
                for region in op.regions:
                    raise_in(region.block, own or around)

    for function in functions(module):
        if INTERFACE not in function.attributes:
            raise_in(function.body.block, None)


def _clusters(block: Block, kind: Callable[[Op], Hashable]) -> Iterator[list[Op]]:
    """Yields clusters, reordering the block so that one kind runs while any op of it is ready."""
    *ops, terminator = block
    places = {op: place for place, op in enumerate(ops) if op.constant is None}
    followers: dict[Op, list[Op]] = defaultdict(list)
    waits: dict[Op, int] = {}
    last_effect = None
    for op in places:
        before = {value.op for value in op.inputs + op.captures()}
        if not op.is_pure:
            before.add(last_effect)
            last_effect = op
        earlier = [each for each in before if each is not None and each in places]
        waits[op] = len(earlier)
        for each in earlier:
            followers[each].append(op)

    ready: dict[Hashable, list[int]] = defaultdict(list)
    for op, place in places.items():
        if not waits[op]:
            ready[kind(op)].append(place)
    while any(ready.values()):
        queue, cluster = min(filter(None, ready.values()), key=lambda each: each[0]), []
        while queue:
            cluster.append(op := ops[heapq.heappop(queue)])
            block.unlink(op)
            block.insert([op], terminator)
            for follower in followers[op]:
                waits[follower] -= 1
                if not waits[follower]:
                    heapq.heappush(ready[kind(follower)], places[follower])
        yield cluster


def _outline(module: Module, block: Block, cluster: list[Op], interface: str) -> None:
    inside = {inner for op in cluster for inner in op.walk()}
    members = set(cluster)
    inputs = [
        *dict.fromkeys(
            x for op in cluster for x in op.inputs + op.captures() if x.op not in members
        )
    ]
    outputs = [x for op in cluster for x in op.results if not inside.issuperset(x.users)]
    labels = {name: cluster[0].attributes.get(name, "UNKNOWN") for name in (DEVICE, INFERENCE_TYPE)}

    name = "_".join([interface, *labels.values()])
    function = Func.empty(name, [value.type for value in inputs], private=True)
    call = Call.build(inputs, {"callee": Symbol(name)}, [value.type for value in outputs])
    for labelled in (function, call):
        labelled.attributes |= labels | {INTERFACE: interface}
    block.insert([call], cluster[0], cluster[0].loc)
    for old, new in zip(outputs, call.results):
        for user in [user for user in old.users if user not in inside]:
            user.set_operands(new if x is old else x for x in user.operands)

    arguments = dict(zip(inputs, function.arguments))
    for op in cluster:
        block.unlink(op)
        for inner in op.walk():
            inner.set_operands(x and arguments.get(x, x) for x in inner.operands)
        function.body.block.append(op)
    function.body.block.append(Return(outputs))
    module.body.block.append(function)
