"""Calls, loops and branches. Importers make the region forms; MLIR text may name functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorkiln import ir
from tensorkiln.dialects import common
from tensorkiln.dialects.func import CallLike, Terminator
from tensorkiln.ir import Array, Machine, Op, Symbol, Type, Value


class Yield(Terminator, name="tf.Yield"):
    pass


class WhileRegion(common.Loop, name="tf.WhileRegion"):
    pass


class IfRegion(common.If, name="tf.IfRegion"):
    pass


class CaseRegion(common.Case, name="tf.CaseRegion"):
    pass


class ToBool(Op, name="tf.ToBool"):
    """A scalar is true unless it is zero or empty. Any other tensor is, if it has elements."""

    input: Value

    def infer(self) -> Type:
        return ir.Tensor((), ir.BOOL)

    def compute(self, input: Array) -> Any:
        return _is_true(input)


def _is_true(array: Array) -> bool:
    return bool(array.size if np.ndim(array) else array.item())


def as_condition(value: Value) -> Value:
    """What a region op tests, where a functional op would test `value`."""
    is_scalar_bool = value.element is ir.BOOL and not value.tensor.shape
    return value if is_scalar_bool else ToBool(value).result


class PartitionedCall(CallLike, name="tf.PartitionedCall"):
    f: Symbol
    arguments: list[Value]

    @property
    def target(self) -> str:
        return self.f


class StatefulPartitionedCall(PartitionedCall, name="tf.StatefulPartitionedCall"):
    pass


class Functional(Op):
    """Its bodies are functions of the module, and its results have their stated types."""

    pure = False

    def infer(self) -> Sequence[Type]:
        return [result.type for result in self.results]


class While(Functional, name="tf.While"):
    initial: list[Value]
    cond: Symbol
    body: Symbol

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None
        while _is_true(machine.call(self.cond, operands)[0]):
            operands = machine.call(self.body, operands)
        return operands


class If(Functional, name="tf.If"):
    condition: Value
    arguments: list[Value]
    then_branch: Symbol
    else_branch: Symbol

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None
        branch = self.then_branch if _is_true(operands[0]) else self.else_branch
        return machine.call(branch, operands[1:])


class Case(Functional, name="tf.Case"):
    index: Value
    arguments: list[Value]
    branches: tuple[Symbol, ...]

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None
        return machine.call(common.picked(self.branches, operands[0].item()), operands[1:])
