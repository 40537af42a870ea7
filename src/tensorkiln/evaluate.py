"""Runs any graph, in any mix of dialects, with its ops' NumPy semantics."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorkiln.dialects.func import BOUND_INPUT, Func, signatures
from tensorkiln.errors import ModelError
from tensorkiln.ir import MALFORMED, MAX_NESTING, Array, Block, Machine, Module, Op, Region, Value

# Sees each op's results, and returns those to go on with.
Observer = Callable[[Op, list[Any]], list[Any]]
# Sees each op's operands and results, and raises to refuse them.
Guard = Callable[[Op, list[Any], list[Any]], None]


class NoSemantics(ModelError):
    """The graph holds an op whose meaning we do not know."""


class Evaluator:
    """A loaded module. Its globals and initializers run once; state lasts from call to call."""

    def __init__(
        self, module: Module, observer: Observer | None = None, guard: Guard | None = None
    ) -> None:
        self.state: dict[Any, Any] = {}
        self.signatures = {signature.key: signature for signature in signatures(module)}
        self._symbols = module.symbols()
        self._observer, self._guard = observer, guard
        self._values: dict[Value, Any] = {}  # Of the function that is running.
        self._schedules: dict[Block, list[tuple[Op, list[Value]]]] = {}
        self._depth = 0
        top_level = [op for op in module.body.block if not isinstance(op, Func)]
        for op in sorted(top_level, key=lambda op: "sym_name" not in op.attributes):
            self._execute(op)
        self._initial_state = dict(self.state)

    @property
    def has_changed_state(self) -> bool:
        return any(value is not self._initial_state.get(key) for key, value in self.state.items())

    def __call__(self, inputs: Mapping[str, Array], key: str | None = None) -> dict[str, Array]:
        """Runs a signature, by default the first. A bound argument gets its global's name."""
        signature = self.signatures[key or next(iter(self.signatures))]
        function = signature.function
        fed = {argument: inputs[name] for name, argument in signature.inputs.items()}
        arguments = [
            fed[x] if x in fed else str(function.argument_attributes(x.index)[BOUND_INPUT])
            for x in function.arguments
        ]
        return dict(zip(signature.outputs, self.call(function.sym_name, arguments)))

    def call(self, function: str, arguments: Sequence[Any]) -> list[Any]:
        callee = self._symbols.get(function)
        if not isinstance(callee, Func) or not callee.body.blocks:
            raise NoSemantics(f"the function '{function}' has no body")
        if self._depth >= MAX_NESTING:
            raise ModelError(f"calls nest deeper than {MAX_NESTING}, at '{function}'")
        caller_values, self._values = self._values, {}
        self._depth += 1
        try:
            with np.errstate(all="ignore"):
                return self.run(callee.body, arguments)
        finally:
            self._values = caller_values
            self._depth -= 1

    def run(self, region: Region, arguments: Sequence[Any]) -> list[Any]:
        block, values = region.block, self._values
        if block not in self._schedules:
            self._schedules[block] = schedule(block)
        values.update(zip(block.arguments, arguments, strict=True))
        for op, last_used in self._schedules[block]:
            values.update(zip(op.results, self._execute(op)))
            for value in last_used:
                del values[value]
        return [values[value] for value in region.yielded]

    def _execute(self, op: Op) -> list[Any]:
        operands = [None if x is None else self._values[x] for x in op.operands]
        results = execute(op, self, operands)
        if self._guard is not None:
            self._guard(op, operands, results)
        return results if self._observer is None else self._observer(op, results)


def execute(op: Op, machine: Machine | None, operands: list[Any]) -> list[Any]:
    """Calls `op.execute`, with errors that name the op."""
    try:
        return op.execute(machine, operands)
    except NotImplementedError:
        raise NoSemantics(f"{op} has no reference implementation") from None
    except MALFORMED as error:
        raise op.error(str(error)) from error


def schedule(block: Block) -> list[tuple[Op, list[Value]]]:
    """Returns each op but the terminator, with the block's values that nothing after it needs."""
    *ops, terminator = block
    needed = set(terminator.inputs)
    steps = []
    for op in reversed(ops):
        used = [*op.results, *op.inputs, *op.captures()]
        steps.append((op, [x for x in dict.fromkeys(used) if x not in needed and x.block is block]))
        needed.update(used)
    return steps[::-1]
