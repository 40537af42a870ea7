"""Loops, branches, tuples, and ops that only pass their operands on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkiln.dialects import common
from tensorkiln.ir import Machine, Op, OpaqueType, Type, Value


class While(common.Loop, name="stablehlo.while"): ...


class If(common.If, name="stablehlo.if"): ...


class Case(common.Case, name="stablehlo.case"): ...


class Tuple(Op, name="stablehlo.tuple"):
    values: list[Value]
    foldable = False

    def infer(self) -> Type:
        return OpaqueType(f"tuple<{', '.join(str(value.type) for value in self.values)}>")

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        return [tuple(operands)]


class GetTupleElement(Op, name="stablehlo.get_tuple_element"):
    input: Value
    index: int

    def infer(self) -> Type:
        source = self.input.op
        return source.values[self.index].type if isinstance(source, Tuple) else self.result.type

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        return [operands[0][self.index]]


class Annotation(Op):
    """A hint to XLA. Its results are its operands."""

    values: list[Value]

    def infer(self) -> Sequence[Type]:
        return [value.type for value in self.values]

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        return operands


class OptimizationBarrier(Annotation, name="stablehlo.optimization_barrier"): ...


class ShardingConstraint(Annotation, name="sdy.sharding_constraint"): ...


class Mesh(Op, name="sdy.mesh"):
    """Names the devices that sharding constraints refer to."""

    def infer(self) -> Sequence[Type]:
        return ()

    def compute(self) -> Any:
        return ()
