"""A lowered module as three tables: kernel names, attributes, and functions over registers."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

from tensorkiln.dialects import tfrt
from tensorkiln.dialects.func import Func, Terminator
from tensorkiln.ir import Module, Op, Value, attribute_key

DISCARD = 0  # The register of all values that nothing uses.


class Kernel(NamedTuple):
    code: int  # Its place among the kernel names.
    arguments: tuple[int, ...]
    results: tuple[int, ...]
    attributes: dict[str, int]  # Places among the attributes.
    last_uses: tuple[bool, ...]  # For each argument, whether its register is free afterwards.


class Function(NamedTuple):
    name: str
    register_count: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    kernels: list[Kernel]


class Bytecode:
    """A native call's attribute is its callee itself, which stays a graph."""

    def __init__(self, module: Module) -> None:
        self.kernel_names: list[str] = []
        self.attributes: list[Any] = []
        self._places: dict[Hashable, int] = {}
        self._symbols = module.symbols()
        self.functions = {x.sym_name: self._assemble(x) for x in tfrt.interpreted(module)}

    def _assemble(self, function: Func) -> Function:
        ops = [op for op in function.body.block if not isinstance(op, Terminator)]
        end = function.body.block.terminator
        returned = end.inputs if isinstance(end, Terminator) else []
        last_users = {x: op for op in ops for x in op.inputs} | dict.fromkeys(returned, end)
        registers = _Registers()
        inputs = registers.take(function.arguments)
        kernels = []
        for op in ops:
            # Results get theirs first, so that no kernel writes to a register that it frees.
            arguments, results = registers.of(op.inputs), registers.take(op.results)
            last_uses = tuple(last_users[x] is op for x in op.inputs)
            registers.free += {x for x, is_last in zip(arguments, last_uses) if is_last}
            code, attributes = self._code(op), self._attributes(op)
            kernels.append(Kernel(code, arguments, results, attributes, last_uses))
        return Function(function.sym_name, registers.count, inputs, registers.of(returned), kernels)

    def _code(self, op: Op) -> int:
        if op.name not in self.kernel_names:
            self.kernel_names.append(op.name)
        return self.kernel_names.index(op.name)

    def _attributes(self, op: Op) -> dict[str, int]:
        attributes = dict(op.attributes)
        if isinstance(op, tfrt.NativeCall):
            attributes["callee"] = self._symbols[op.callee]
        elif isinstance(op, tfrt.Batched | tfrt.CopyIfSmall):
            attributes["result_count"] = len(op.results)
        return {name: self._place(value) for name, value in attributes.items()}

    def _place(self, attribute: Any) -> int:
        place = self._places.setdefault(attribute_key(attribute), len(self.attributes))
        if place == len(self.attributes):
            self.attributes.append(attribute)
        return place


class _Registers:
    def __init__(self) -> None:
        self.count = DISCARD + 1
        self.free: list[int] = []
        self._held: dict[Value, int] = {}

    def of(self, values: list[Value]) -> tuple[int, ...]:
        return tuple(self._held[x] for x in values)

    def take(self, values: list[Value]) -> tuple[int, ...]:
        for value in values:
            if value.users and not self.free:
                self.free.append(self.count)
                self.count += 1
            self._held[value] = self.free.pop() if value.users else DISCARD
        return self.of(values)
