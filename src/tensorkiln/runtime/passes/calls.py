"""Who calls whom, what each op does to the model's state, and how ops move to new functions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import IntEnum

from tensorkiln.dialects import common, tfrt
from tensorkiln.dialects.func import INITIALIZER_TYPE, Func, functions
from tensorkiln.ir import Module, Op, Value
from tensorkiln.transforms.cleanup import symbols_in


class Effect(IntEnum):
    NONE = 0
    READS = 1
    WRITES = 2


class CallGraph:
    """The calls of a module as it is now. Functions added through it get unique names."""

    def __init__(self, module: Module) -> None:
        self.module, self._symbols = module, module.symbols()
        self._effects: dict[Func, Effect] = {}

    def add(self, name: str, arguments: Iterable[Value]) -> Func:
        """Adds an empty private function that takes values like `arguments`."""
        unique = name
        while unique in self._symbols:
            unique = f"{name}_{len(self._symbols)}{unique.removeprefix(name)}"
        function = Func.empty(unique, (x.type for x in arguments), private=True)
        self._symbols[unique] = self.module.body.block.append(function)
        return function

    def callees(self, op: Op) -> list[Func]:
        if op.pure and not isinstance(op, tfrt.NativeCall):
            return []
        named = (self._symbols.get(name) for name in symbols_in(op.attributes))
        return [each for each in named if isinstance(each, Func) and each.body.blocks]

    def reached_from(self, roots: Iterable[Func]) -> set[Func]:
        reached = set(roots)
        pending = list(reached)
        while pending:
            found = {callee for op in pending.pop().body.walk() for callee in self.callees(op)}
            pending += found - reached
            reached |= found
        return reached

    def initializers(self) -> list[Func]:
        return [each for each in functions(self.module) if INITIALIZER_TYPE in each.attributes]

    def serving(self) -> list[Func]:
        """Returns the interpreted functions that may run after the model is loaded."""
        interpreted, initializers = tfrt.interpreted(self.module), self.initializers()
        roots = (x for x in interpreted if x.is_public and x not in initializers)
        loading = self.reached_from(initializers) - self.reached_from(roots)
        return [function for function in interpreted if function not in loading]

    @property
    def is_stateful(self) -> bool:
        return any(self.effect(function) is Effect.WRITES for function in self.serving())

    def effect(self, op: Op) -> Effect:
        """Returns the strongest effect of the op, and of all that it contains or calls."""
        if not isinstance(op, Func):
            return max([own_effect(op), *map(self.effect, self.callees(op))])
        if op not in self._effects:
            ops = (inner for each in self.reached_from([op]) for inner in each.body.walk())
            self._effects[op] = max(map(own_effect, ops), default=Effect.NONE)
        return self._effects[op]


def own_effect(op: Op) -> Effect:
    """Returns its own effect: none for a call, or a lowered op, which is ordered already."""
    if isinstance(op, common.Stateful):
        return Effect.READS if op.results else Effect.WRITES
    if op.pure or op.is_random or isinstance(op, tfrt.RuntimeOp) or any(symbols_in(op.attributes)):
        return Effect.NONE
    return Effect.WRITES


def is_handle(value: Value) -> bool:
    """Returns whether it names a variable or table outright."""
    op = value.op
    return op is not None and op.pure and not op.operands and common.is_resource(value)


def copy_of(value: Value) -> Value:
    """Returns a detached copy of a handle or weight."""
    assert value.op is not None
    return value.op.clone({x: copy_of(x) for x in value.op.inputs}).results[value.index]


def copy_into(function: Func, ops: Iterable[Op], mapping: dict[Value, Value]) -> None:
    function.body.block.insert([op.clone(mapping) for op in ops], None)


def passed_to(callee: Func, op: Op) -> Sequence[Value]:
    """Returns the operands that a callee takes: the last, since a selector comes first."""
    return op.inputs[len(op.inputs) - len(callee.arguments) :]
