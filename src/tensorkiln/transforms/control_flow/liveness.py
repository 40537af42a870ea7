"""Removes what no output can observe: ops, carried values, results of branches, and state.

A counter that only feeds itself is used, so it is not dead by its users. Nor is a random seed that
is only read to be advanced. So this marks from the outputs backwards, and erases the rest.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from tensorkiln.dialects import common, tf
from tensorkiln.dialects.func import BOUND_INPUT, EXPORTED_NAMES, Func, functions
from tensorkiln.ir import Module, Op, Value
from tensorkiln.rewrite import register_pass
from tensorkiln.transforms.control_flow.counting import source_of

_STRUCTURED = common.Loop, common.Branch


@register_pass("tf-remove-unobserved")
def remove_unobserved(module: Module) -> None:
    """Remove the ops, the carried values and the writes to state on which no output depends."""
    ops = [op for function in functions(module) for op in function.body.walk()]
    live = _Liveness(module, ops).marked
    structured: list[Op] = [op for op in ops if isinstance(op, _STRUCTURED) and op in live]
    for op in structured:
        _stop_passing_dead_values(op, live)
    for op in reversed(ops):
        if op not in live and not op.is_terminator and op.parent in live:
            op.erase()
    for op in structured:
        for result in reversed(op.results):
            if result not in live and isinstance(op, common.Loop):
                op.cond.block.erase_argument(result.index)
                op.body.block.erase_argument(result.index)
        op.results = [result for result in op.results if result in live]
        for index, result in enumerate(op.results):
            result.index = index


def _stop_passing_dead_values(op: Op, live: set[Op | Value]) -> None:
    passers = [region.block.terminator for region in op.regions]
    for passer in [op, passers[1]] if isinstance(op, common.Loop) else passers:
        passer.set_operands(x for x, result in zip(passer.operands, op.results) if result in live)


class _Liveness:
    def __init__(self, module: Module, ops: list[Op]) -> None:
        self._symbols = module.symbols()
        self._writers: dict[str, list[Op]] = defaultdict(list)
        escaped: set[str] = set()  # State with a use that we cannot follow.
        stack: list[Op | Value] = []
        for op in ops:
            uses = op.inputs[1:] if isinstance(op, common.Stateful) else op.inputs
            escaped.update(self._state_of(x) for x in uses if common.is_resource(x))
            if isinstance(op, common.Stateful):
                if not op.results:
                    self._writers[self._state_of(op.resource)].append(op)
            elif not (op.pure or isinstance(op, _STRUCTURED)):
                stack.append(op)
        stack += (writer for state in {"", *escaped} for writer in self._writers[state])
        stack += (function.body.block.terminator for function in functions(module))

        self.marked: set[Op | Value] = set()
        while stack:
            item = stack.pop()
            if item not in self.marked:
                self.marked.add(item)
                stack += self._op_needs(item) if isinstance(item, Op) else _value_needs(item)

    def _state_of(self, handle: Value) -> str:
        """Returns the variable's or table's name, or "" if it is unknown or seen from outside."""
        if isinstance(handle.op, tf.VarHandleOp | tf.HashTableV2):
            return handle.op.shared_name
        function = source_of(handle)
        if isinstance(function, Func):
            name = function.argument_attributes(handle.index).get(BOUND_INPUT, "")
            if name in self._symbols and EXPORTED_NAMES not in self._symbols[name].attributes:
                return str(name)
        return ""

    def _op_needs(self, op: Op) -> Iterator[Op | Value]:
        if op.parent is not None:
            yield op.parent
        if isinstance(op, common.Loop):
            yield from op.cond.yielded
            return
        yield from op.inputs
        if isinstance(op, common.Stateful) and op.results:
            yield from self._writers.pop(self._state_of(op.resource), ())
        elif not isinstance(op, common.Branch | Func | Module):
            yield from (inner for region in op.regions for inner in region.walk())


def _value_needs(value: Value) -> Iterator[Op | Value]:
    op = source_of(value)
    if op is not None:
        yield op
    if isinstance(op, common.Loop):
        yield from (each[value.index] for each in (op.results, op.initial, op.body.yielded))
    elif isinstance(op, common.Branch):
        yield from (region.yielded[value.index] for region in op.regions)
