"""Divides a function's ops into streams: sequences that can run side by side.

Going forward, each op hangs from the producer with the costliest path from the start, which makes
a tree. Going backward, siblings merge until each is worth a thread, and their parent joins the
costliest.
"""

from __future__ import annotations

from collections import defaultdict
from operator import attrgetter

from tensorkiln.dialects.func import Func
from tensorkiln.ir import Op
from tensorkiln.runtime.passes.calls import CallGraph, Effect
from tensorkiln.runtime.passes.costs import Costs

_COST = attrgetter("cost")


class _Stream:
    __slots__ = ("cost", "ops")

    def __init__(self) -> None:
        self.cost = 0
        self.ops: list[Op] = []

    def merged(self, other: _Stream) -> _Stream:
        larger, smaller = (self, other) if len(self.ops) >= len(other.ops) else (other, self)
        larger.cost += smaller.cost
        larger.ops += smaller.ops
        return larger


class Streams:
    """`of` numbers each op's stream. Stream 0 is the caller's, and holds the terminator."""

    def __init__(
        self,
        function: Func,
        graph: CallGraph,
        threshold: int = 1,
        prefer_related: bool = False,
        limit: int = 0,
    ) -> None:
        *ops, terminator = function.body.block
        self.after = _effect_order(ops, graph)
        self._threshold, self._prefer_related = threshold, prefer_related
        streams = self._form(ops, Costs(function, graph))
        if 0 < limit < len(streams):
            streams = _spread(streams, limit)
        self.of = {op: number for number, stream in enumerate(streams) for op in stream.ops}
        self.of[terminator] = 0

    def _producers(self, op: Op) -> list[Op]:
        return [*(x.op for x in op.inputs if x.op), *self.after.get(op, ())]

    def _form(self, ops: list[Op], cost_of: Costs) -> list[_Stream]:
        costs = {op: cost_of(op) for op in ops}
        paths: dict[Op | None, int] = {None: 0}
        parents: dict[Op, Op | None] = {}
        for op in ops:
            parents[op] = max(self._producers(op), key=paths.__getitem__, default=None)
            paths[op] = paths[parents[op]] + costs[op]
        children: dict[Op | None, list[_Stream]] = defaultdict(list)
        finished: list[_Stream] = []
        for op in reversed(ops):
            stream, *others = self._merge(children.pop(op, []))
            stream.ops.append(op)
            stream.cost += costs[op]
            children[parents[op]].append(stream)
            finished += others
        return [*self._merge(children[None]), *reversed(finished)]

    def _merge(self, siblings: list[_Stream]) -> list[_Stream]:
        """Merges siblings, costliest first, until all reach the threshold or one is left."""
        waiting = sorted(siblings, key=_COST, reverse=True)
        ready: list[_Stream] = []
        while waiting:
            stream = waiting.pop()
            while stream.cost < self._threshold and (pool := waiting or ready):
                stream = stream.merged(pool.pop(self._partner(stream, pool)))
            ready.append(stream)
        return sorted(ready, key=_COST, reverse=True) or [_Stream()]

    def _partner(self, stream: _Stream, candidates: list[_Stream]) -> int:
        """Returns the index of a candidate that exchanges data with `stream`, or of the last."""
        if not self._prefer_related:
            return -1
        related = {x for op in stream.ops for x in self._producers(op)}
        related |= {user for op in stream.ops for x in op.results for user in x.users}
        places = (i for i, other in enumerate(candidates) if not related.isdisjoint(other.ops))
        return max(places, default=-1)


def _effect_order(ops: list[Op], graph: CallGraph) -> dict[Op, list[Op]]:
    """Returns what each op follows: a read the last write, and a write the reads since too."""
    after: dict[Op, list[Op]] = {}
    write: list[Op] = []
    reads: list[Op] = []
    for op in ops:
        if (effect := graph.effect(op)) is Effect.READS:
            after[op] = write
            reads.append(op)
        elif effect is Effect.WRITES:
            after[op], write, reads = reads or write, [op], []
    return after


def _spread(streams: list[_Stream], limit: int) -> list[_Stream]:
    """Merges each stream past `limit` into the one that has the least to do so far."""
    kept = streams[:limit]
    for stream in streams[limit:]:
        lightest = min(range(limit), key=lambda place: kept[place].cost)
        kept[lightest] = kept[lightest].merged(stream)
    return kept
