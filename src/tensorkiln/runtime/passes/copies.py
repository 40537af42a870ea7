"""Gives busy streams their own copy of a value, so that they do not contend for its refcount."""

from __future__ import annotations

from collections import defaultdict

from tensorkiln.dialects import tfrt
from tensorkiln.ir import Module, Op, Tensor, Value
from tensorkiln.rewrite import register_pass
from tensorkiln.runtime.passes.calls import CallGraph
from tensorkiln.runtime.passes.streams import Streams

USES_PER_COPY = 16


@register_pass("tfrt-insert-fallback-tensor-copy")
def insert_copies(module: Module, *, tfrt_cost_threshold: int = 1) -> None:
    """Insert copy_if_small where several streams each use one value many times."""
    graph = CallGraph(module)
    for function in tfrt.interpreted(module):
        block = function.body.block
        values = [*block.arguments, *(x for op in block for x in op.results)]
        busy = [x for x in values if _is_tensor(x) and sum(x.users.values()) > USES_PER_COPY]
        if not busy:
            continue
        streams = Streams(function, graph, tfrt_cost_threshold)
        for value in busy:
            if groups := _groups(value, streams)[1:]:
                copies = tfrt.CopyIfSmall.of([value], [value.type] * len(groups))
                block.insert([copies], value.op.next if value.op else block.first)
                for group, copy in zip(groups, copies.results):
                    for user in group:
                        user.set_operands(copy if x is value else x for x in user.operands)


def _is_tensor(value: Value) -> bool:
    return isinstance(value.type, Tensor) or value.type == tfrt.TENSOR


def _groups(value: Value, streams: Streams) -> list[list[Op]]:
    """Returns its users by stream, pooling the streams with few uses."""
    by_stream: dict[int, list[Op]] = defaultdict(list)
    for user in value.users:
        if not user.is_terminator:
            by_stream[streams.of[user]].append(user)
    groups: list[list[Op]] = []
    uses = USES_PER_COPY
    for users in sorted(by_stream.values(), key=len, reverse=True):
        if uses >= USES_PER_COPY:
            groups.append([])
            uses = 0
        groups[-1] += users
        uses += sum(value.users[user] for user in users)
    return groups
