"""Makes each stream a function, which promises what others need of it and awaits what it needs.

Every stream keeps the function's order, promises right after it computes, and awaits right before
it uses. So the earliest op that has not run can always run, and streams cannot deadlock.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.dialects import mlrt, tfrt
from tensorkiln.dialects.func import Func, Return
from tensorkiln.ir import Module, Op, Symbol, Value
from tensorkiln.rewrite import register_pass
from tensorkiln.runtime.passes.calls import CallGraph
from tensorkiln.runtime.passes.streams import Streams

Sent = Value | Op  # What crosses between streams: a value, or the news that an op has run.


@register_pass("tf-mlrt-parallelization")
def parallelize(
    module: Module,
    *,
    tfrt_cost_threshold: int = 1,
    merge_inter_dependent_streams: bool = False,
    max_streams: int = 0,
) -> None:
    """Outline streams as functions that mlrt.async starts, linked by promises and awaits."""
    tfrt.check_not_lowered(module)
    graph = CallGraph(module)
    options = tfrt_cost_threshold, merge_inter_dependent_streams, max_streams
    for function, streams in [(x, Streams(x, graph, *options)) for x in graph.serving()]:
        if any(op.regions for op in function.body.block):
            raise function.error("it has regions; run --tf-region-control-flow-to-functional first")
        if any(number and not _is_repeated(op) for op, number in streams.of.items()):
            _Splitter(function, streams).split(graph)


def _is_repeated(op: Op) -> bool:
    """Returns whether each stream computes it for itself, as for constants and hoisted values."""
    return op.constant is not None or isinstance(op, tfrt.Fetch)


class _Splitter:
    def __init__(self, function: Func, streams: Streams) -> None:
        self._function, self._streams = function, streams
        self._ops = [op for op in function.body.block if not _is_repeated(op)]
        crossing = dict.fromkeys(sent for op in self._ops for sent in self._awaited_by(op))
        self._promises: dict[Sent, Value] = {}
        self._futures: dict[Sent, Value] = {}
        values, news = ([x for x in crossing if isinstance(x, kind)] for kind in (Value, Op))
        self._allocations = [
            *self._allocate(mlrt.AllocateFutures, values),
            *self._allocate(mlrt.AllocateControlFutures, news),
        ]

    def _awaited_by(self, op: Op) -> list[Sent]:
        of = self._streams.of
        values = [x for x in op.inputs if x.op and not _is_repeated(x.op) and of[x.op] != of[op]]
        return [*values, *(x for x in self._streams.after.get(op, ()) if of[x] != of[op])]

    def _allocate(self, kind: type[mlrt.Allocate], sent: Sequence[Sent]) -> list[Op]:
        count = len(sent)
        op = kind.of((), [mlrt.PROMISE] * count + [mlrt.FUTURE] * count, num_futures=count)
        self._promises.update(zip(sent, op.results))
        self._futures.update(zip(sent, op.results[count:]))
        return [op] if sent else []

    def split(self, graph: CallGraph) -> None:
        block = self._function.body.block
        by_stream: dict[int, list[Op]] = {0: []}
        for op in self._ops:
            by_stream.setdefault(self._streams.of[op], []).append(op)
        *own, terminator = self._sequence(by_stream.pop(0))
        launches = [self._launch(graph, *stream) for stream in enumerate(by_stream.values(), 1)]
        joins = [mlrt.AwaitHandle.of(launch.results) for launch in launches]
        for op in reversed(list(block)):
            op.erase()
        block.insert([*self._allocations, *launches, *own, *joins, terminator], None)

    def _sequence(self, ops: list[Op]) -> list[Op]:
        """Copies of one stream's ops, among its awaits and promises. They are in no block."""
        sequence: list[Op] = []
        local: dict[Value, Value] = {}
        awaited: set[Sent] = set()
        for op in ops:
            for sent in self._awaited_by(op):
                if sent in awaited:
                    continue
                awaited.add(sent)
                if isinstance(sent, Op):
                    sequence.append(mlrt.AwaitControl.of([self._futures[sent]]))
                else:
                    sequence.append(mlrt.TfAwait.of([self._futures[sent]], [sent.type]))
                    local[sent] = sequence[-1].result
            sequence += (x.op.clone(local) for x in op.inputs if x.op and x not in local)
            sequence.append(op.clone(local))
            for result in filter(self._promises.__contains__, op.results):
                sequence.append(mlrt.TfPromise.of([self._promises[result], local[result]]))
            if op in self._promises:
                sequence.append(mlrt.PromiseControl.of([self._promises[op]]))
        return sequence

    def _launch(self, graph: CallGraph, number: int, ops: list[Op]) -> Op:
        sequence = self._sequence(ops)
        inside = set(sequence)
        passed = list(dict.fromkeys(x for op in sequence for x in op.inputs if x.op not in inside))
        stream = graph.add(f"{self._function.sym_name}_stream_{number}", passed)
        arguments = dict(zip(passed, stream.arguments))
        for op in sequence:
            op.set_operands(x and arguments.get(x, x) for x in op.operands)
        stream.body.block.insert([*sequence, Return([])], None)
        return mlrt.Async.of(passed, [mlrt.HANDLE], callee=Symbol(stream.sym_name))
