"""Calls, loops and branches. Importers make the region forms; MLIR text may name functions."""

from __future__ import annotations

from typing import Any

from tensorkiln import ir
from tensorkiln.dialects import common
from tensorkiln.dialects.func import CallLike, Terminator
from tensorkiln.dialects.stated import Stated
from tensorkiln.ir import Array, Machine, Op, Symbol, Type, Value


# fmt: off
class Yield(Terminator, name="tf.Yield"): ...
class WhileRegion(common.Loop, name="tf.WhileRegion"): ...
class IfRegion(common.If, name="tf.IfRegion"): ...
class CaseRegion(common.Case, name="tf.CaseRegion"): ...
# fmt: on


class ToBool(Op, name="tf.ToBool"):
    """A scalar is true unless it is zero or empty. Any other tensor is, if it has elements."""

    input: Value

    def infer(self) -> Type:
        return ir.Tensor((), ir.BOOL)

    def compute(self, input: Array) -> Any:
        return common.is_true(input)


def as_condition(value: Value) -> Value:
    """Returns what a region op tests, where a functional op would test `value`."""
    is_scalar_bool = value.element is ir.BOOL and not value.tensor.shape
    return value if is_scalar_bool else ToBool(value).result


class PartitionedCall(CallLike, name="tf.PartitionedCall"):
    f: Symbol
    arguments: list[Value]

    @property
    def target(self) -> str:
        return self.f


class StatefulPartitionedCall(PartitionedCall, name="tf.StatefulPartitionedCall"): ...


class BatchFunction(PartitionedCall, name="tf.BatchFunction"):
    """A call that a server may batch with others, along the first axis of its first operands."""

    operandSegmentSizes: tuple[int, ...] = ()  # How many operands have rows, and how many not.
    max_batch_size: int = 1
    batch_timeout_micros: int = 0
    allowed_batch_sizes: tuple[int, ...] = ()
    max_enqueued_batches: int = 10
    num_batch_threads: int = 1
    shared_name: str = ""

    @property
    def batched_count(self) -> int:
        return self.operandSegmentSizes[0] if self.operandSegmentSizes else len(self.operands)


class Functional(Stated):
    """Its bodies are functions of the module."""

    pure = False


class While(Functional, name="tf.While"):
    initial: list[Value]
    cond: Symbol
    body: Symbol

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None
        while common.is_true(machine.call(self.cond, operands)[0]):
            operands = machine.call(self.body, operands)
        return operands


class If(Functional, name="tf.If"):
    condition: Value
    arguments: list[Value]
    then_branch: Symbol
    else_branch: Symbol

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None
        branch = self.then_branch if common.is_true(operands[0]) else self.else_branch
        return machine.call(branch, operands[1:])


class Case(Functional, name="tf.Case"):
    index: Value
    arguments: list[Value]
    branches: tuple[Symbol, ...]

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        assert machine is not None
        return machine.call(common.picked(self.branches, operands[0].item()), operands[1:])
