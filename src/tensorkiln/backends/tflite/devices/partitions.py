"""How LiteRT cuts a graph into partitions, of which a delegate may take only the largest.

LiteRT alternates between the delegate and the CPU, starting with the side of the first op. Each
partition takes every op of that side whose operands are ready.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tensorkiln.ir import Block, Op


def _partitions(ops: Sequence[Op], runs: Mapping[Op, bool]) -> list[list[Op]]:
    """Returns the delegate's partitions of one block's `ops`, largest first."""
    phases: dict[Op | None, int] = {}
    partitions: dict[int, list[Op]] = defaultdict(list)
    last_effect = None
    for op in ops:
        before = [x.op for x in (*op.inputs, *op.captures())]
        if op.regions or not op.pure:  # These keep their order.
            before, last_effect = [*before, last_effect], op
        ready = max((phases.get(each, 0) for each in before), default=0)
        phases[op] = ready + (ready + (runs[op] != runs[ops[0]])) % 2
        if runs[op]:
            partitions[phases[op]].append(op)
    return sorted((partitions[phase] for phase in sorted(partitions)), key=len, reverse=True)


def _by_block(runs: Mapping[Op, bool]) -> dict[Block | None, list[Op]]:
    blocks = defaultdict(list)
    for op in runs:
        blocks[op.block].append(op)
    return blocks


def stranded_ops(runs: Mapping[Op, bool], limit: int) -> set[Op]:
    """Returns the ops that a delegate supports, but that lie outside its `limit` partitions.

    `runs` says of each op, in order, whether the delegate supports it.
    """
    return {
        op
        for ops in _by_block(runs).values()
        for partition in _partitions(ops, runs)[limit:]
        for op in partition
    }


def order_for_partitions(runs: Mapping[Op, bool], limit: int) -> None:
    """Starts each block on the other side, where that strands fewer ops."""
    for block, ops in _by_block(runs).items():
        starters = (op for op in ops if all(x.op not in runs for x in op.inputs))
        movable = (op for op in starters if op.pure and not op.regions)
        first = next((op for op in movable if runs[op] != runs[ops[0]]), None)
        if block is None or first is None:
            continue
        orders = ops, [first, *(op for op in ops if op is not first)]
        now, then = (sum(map(len, _partitions(order, runs)[limit:])) for order in orders)
        if then < now and all(x.op is None or not x.op.inputs for x in first.inputs):
            moved = [x.op for x in first.inputs if x.op and x.op.block is block] + [first]
            for op in dict.fromkeys(moved):
                block.unlink(op)
            block.insert([first], block.first)
