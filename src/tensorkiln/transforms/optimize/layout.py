"""Chooses the order of axes in which ops work, so that transposes cancel.

    f(transpose(x, p), transpose(y, p))  ->  transpose(f′(x, y), p)

That sinks a transpose along a chain. Where values fork, as in x · sigmoid(x) or a residual block,
one rewrite may add a transpose that only a later one removes. So connected ops that can work in any
layout form an island, which changes layout as a whole if that does not add to the transposes at its
boundary.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tensorkiln.dialects import tfl
from tensorkiln.ir import Module, Op, Value
from tensorkiln.rewrite import Rule, rule
from tensorkiln.transforms.optimize.guard import is_plain
from tensorkiln.transforms.optimize.relayout import (
    Movable,
    in_layout,
    laid_out_operands,
    layout_rank,
    result_permutation,
)
from tensorkiln.transforms.optimize.trained import is_constant
from tensorkiln.transforms.optimize.transposes import (
    Permutation,
    compose,
    inverse,
    is_ordered,
    moves_data,
    permutation,
)

RESHAPE_COST = 0.125  # Of a transpose that moves no data, where one that does costs 1.
MAX_CANDIDATES = 4  # Layouts that are tried for an island.


@rule
def sink_transposes(op: Movable) -> list[Value] | None:
    """f(transpose(x, p), transpose(y, p))  ->  transpose(f′(x, y), p)"""
    if not any(isinstance(x.op, tfl.Transpose) for x in op.inputs):
        return None
    operands = {x for x in laid_out_operands(op) if not is_constant(x)}
    perms = {_permutation(x.op) for x in operands}
    perm = perms.pop() if len(perms) == 1 else None
    if perm is None or len(perm) != layout_rank(op):
        return None
    freed = sum(len(x.users) == 1 for x in operands)
    added = 0 if is_ordered(result_permutation(op, perm)) else len(op.results)
    return in_layout(op, perm) if freed >= added else None


def plan_layouts(module: Module) -> Rule | None:
    """Returns the rule that moves each island to a better layout, if any has one."""
    plan: dict[Op, Permutation] = {}
    claimed: set[Op] = set()  # Two islands cannot both count on removing the same transpose.
    for island in _islands(module):
        boundary = island.transposes()
        candidates = [perm for perm, _ in Counter(boundary.values()).most_common(MAX_CANDIDATES)]
        best = min(candidates, key=island.cost_change, default=None)
        if best and island.gains_by(best) and claimed.isdisjoint(boundary):
            claimed.update(boundary)
            plan.update(dict.fromkeys(island.ops, best))

    @rule
    def change_layout(op: Op) -> list[Value] | None:
        return in_layout(op, plan[op]) if op in plan else None

    return change_layout if plan else None


class _Island:
    def __init__(self, ops: dict[Op, list[Value]], rank: int) -> None:
        self.ops, self.rank = ops, rank
        operands = dict.fromkeys(x for operands in ops.values() for x in operands)
        self.inputs = [x for x in operands if not is_constant(x) and not self.makes(x)]
        self.results = [result for op in ops for result in op.results]

    def makes(self, value: Value) -> bool:
        return value.op in self.ops and value.rank == self.rank

    def transposes(self) -> dict[Op, Permutation]:
        """Returns those on its boundary, each with the layout that would cancel it."""
        before = {x.op: perm for x in self.inputs if x.op and (perm := _permutation(x.op))}
        users = [user for result in self.results for user in result.users]
        after = {user: inverse(perm) for user in users if (perm := _permutation(user))}
        return {op: perm for op, perm in (before | after).items() if len(perm) == self.rank}

    def gains_by(self, perm: Permutation) -> bool:
        """Returns whether `perm` pays. On a tie, it does if transposes move toward the outputs."""
        change = self.cost_change(perm)
        return change < 0 or (change == 0 and {_permutation(x.op) for x in self.inputs} == {perm})

    def cost_change(self, perm: Permutation) -> float:
        change = sum(self.input_change(x, inverse(perm)) for x in self.inputs)
        for result in self.results:
            assert result.op is not None
            change += self.result_change(result, result_permutation(result.op, perm))
        return change

    def input_change(self, x: Value, back: Permutation) -> float:
        if x.rank == self.rank and x.op and (present := _permutation(x.op)):
            source = x.op.inputs[0]
            if self.makes(source):
                return 0 if present != inverse(back) else 2  # It leads back in, so it stays.
            freed = _cost(x, inverse(present)) if x.users.keys() <= self.ops.keys() else 0
            return _cost(x, back, present) - freed
        return 0 if any(_permutation(user) == back for user in x.users) else _cost(x, back)

    def result_change(self, result: Value, perm: Permutation) -> float:
        change, is_needed = 0.0, False
        for user in result.users:
            if present := _permutation(user):
                change += _cost(result, present, perm) - _cost(result, present)
            elif user not in self.ops or not self.makes(result):
                is_needed = True
        return change + _cost(result, inverse(perm)) if is_needed else change


def _cost(x: Value, perm: Permutation, made_by: Permutation | None = None) -> float:
    """Returns the cost of transposing `x` by `perm`, merged with the transpose that makes it."""
    shape = (1,) * (len(perm) - x.rank) + x.shape
    if made_by:
        shape, perm = tuple(shape[axis] for axis in inverse(made_by)), compose(made_by, perm)
    if moves_data(shape, perm):
        return 1
    return 0 if is_ordered(perm) else RESHAPE_COST


def _permutation(op: Op | None) -> Permutation | None:
    if isinstance(op, tfl.Transpose) and op.perm.constant is not None:
        return permutation(op)
    return None


def _islands(module: Module) -> Iterator[_Island]:
    movable = {op: xs for op in module.walk() if (xs := laid_out_operands(op)) and is_plain(op)}
    ranks = {op: layout_rank(op) for op in movable}
    for start in list(movable):
        ops, pending, rank = {}, [start], ranks[start]
        while pending:
            op = pending.pop()
            if op in movable and ranks[op] == rank:
                ops[op] = movable.pop(op)
                pending += (x.op for x in ops[op] if x.op and x.rank == rank)
                pending += (user for x in op.results if x.rank == rank for user in x.users)
        if ops:
            yield _Island(ops, rank)
