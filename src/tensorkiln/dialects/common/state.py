"""Variables and tables. At run time a handle is a key into the machine's state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln.ir import Array, Handle, Machine, Op, Tensor, Type, Value


def held_types(value: Value) -> tuple[Tensor, ...]:
    """Returns what a handle's type says of its contents, if anything."""
    match value.type:
        case Tensor(_, Handle() as handle):
            return handle.held
    return ()


def is_resource(value: Value) -> bool:
    match value.type:
        case Tensor(_, Handle(kind="resource")):
            return True
    return False


class Stateful(Op):
    """Reads or writes what its first operand is a handle to."""

    resource: Value
    pure = False

    def infer(self) -> Type | Sequence[Type]:
        return ()

    def apply(self, state: dict[Any, Any], key: str, *operands: Any, **_: Any) -> Any:
        """Runs the op on `state[key]`, and returns its result if it has one."""
        raise NotImplementedError

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None
        result = self.apply(machine.state, *operands)
        return [np.asarray(result, x.dtype) for x in self.results]


def contents(state: dict[Any, Any], key: str) -> Any:
    if key not in state:
        raise ValueError(f"'{key}' is used before it has a value")
    return state[key]


class ReadVariable(Stateful):
    def apply(self, state: dict[Any, Any], key: str) -> Any:
        return contents(state, key)


class AssignVariable(Stateful):
    value: Value

    def apply(self, state: dict[Any, Any], key: str, value: Array) -> Any:
        state[key] = value


class TableImport(Stateful):
    keys: Value
    values: Value

    def apply(self, state: dict[Any, Any], key: str, keys: Array, values: Array) -> Any:
        state[key] = dict(zip(keys.ravel().tolist(), values.ravel().tolist(), strict=True))


class TableFind(Stateful):
    keys: Value
    default_value: Value

    def infer(self) -> Type:
        return self.keys.tensor.with_element(self.default_value.element)

    def apply(self, state: dict[Any, Any], key: str, keys: Array, default_value: Array) -> Any:
        table, default = contents(state, key), default_value.item()
        found = [table.get(each, default) for each in keys.ravel().tolist()]
        return np.array(found, default_value.dtype).reshape(keys.shape)


class TableSize(Stateful):
    def apply(self, state: dict[Any, Any], key: str) -> Any:
        return np.full(self.result.tensor.shape or (), len(contents(state, key)))
