"""Copies weights and handles into the functions that are passed them."""

from __future__ import annotations

from collections import Counter

from tensorkiln.dialects import tfl, tfrt
from tensorkiln.dialects.func import Func
from tensorkiln.ir import Module, Op
from tensorkiln.rewrite import register_pass
from tensorkiln.runtime.passes.calls import CallGraph, copy_of, is_handle, passed_to


@register_pass("tfrt-sink-in-invariant-ops")
def sink_invariant_ops(module: Module) -> None:
    """Copy constants and handles into each private callee that has one caller."""
    graph, interpreted = CallGraph(module), tfrt.interpreted(module)
    callers = Counter(
        x for each in interpreted for op in each.body.walk() for x in graph.callees(op)
    )
    sole = {x for x in interpreted if callers[x] == 1 and not x.is_public}
    pending = [function for function in interpreted if function not in sole]
    while pending:  # Callers first, so that a constant sinks through all of them.
        for op in pending.pop().body.walk():
            callees = graph.callees(op)
            for callee in filter(sole.__contains__, callees):
                _sink(op, callee, callees)
                pending.append(callee)


def _sink(op: Op, callee: Func, callees: list[Func]) -> None:
    body = next((x for x in callees if x.sym_name == op.attributes.get("body")), None)
    segments = op.attributes.get("operandSegmentSizes")
    # The operands whose rows a batch concatenates must stay.
    batched = segments[0] if segments else 0
    block = callee.body.block
    returned = [] if body is None else body.returned
    for passed, argument in list(zip(passed_to(callee, op), callee.arguments))[batched:]:
        if body is not None and returned[argument.index] is not body.arguments[argument.index]:
            continue
        # A loop's body goes on returning its argument, and so stays seen to leave it unchanged.
        users = [x for x in argument.users if not (callee is body and x is block.last)]
        if users and (tfl.is_weight(passed) or is_handle(passed)):
            copy = copy_of(passed)
            assert copy.op is not None
            block.insert([copy.op], block.first)
            for user in users:
                user.set_operands(copy if x is argument else x for x in user.operands)
