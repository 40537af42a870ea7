"""Ops that matter to training and debugging, and change no value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkiln.ir import (
    Array,
    Machine,
    MaybeDims,
    Op,
    ShapeAttribute,
    Tensor,
    Type,
    Value,
    merge_shapes,
)


class Identity(Op, name="tf.Identity"):
    input: Value
    symbolic = True

    def infer(self) -> Type:
        return self.input.type

    def result_dims(self, index: int) -> MaybeDims:
        return self.input.dims

    def compute(self, input: Array) -> Any:
        return input

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        return operands


# fmt: off
class StopGradient(Identity, name="tf.StopGradient"): ...
class PreventGradient(Identity, name="tf.PreventGradient"): ...
class Snapshot(Identity, name="tf.Snapshot"): ...
class CheckNumerics(Identity, name="tf.CheckNumerics"): ...
class CheckNumericsV2(Identity, name="tf.CheckNumericsV2"): ...
class DebugIdentity(Identity, name="tf.DebugIdentity"): ...
class DeepCopy(Identity, name="tf.DeepCopy"): ...
# fmt: on


class Print(Identity, name="tf.Print"):
    data: list[Value]
    symbolic = False

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        return operands[:1]


class GuaranteeConst(Identity, name="tf.GuaranteeConst"): ...


class XlaSharding(Identity, name="tf.XlaSharding"): ...


class PlaceholderWithDefault(Identity, name="tf.PlaceholderWithDefault"):
    """A placeholder that nothing feeds."""


class EnsureShape(Identity, name="tf.EnsureShape"):
    shape: ShapeAttribute

    def infer(self) -> Tensor:
        type = self.input.tensor
        return type.with_shape(merge_shapes(type.shape, self.shape.shape))


class IdentityN(Op, name="tf.IdentityN"):
    values: list[Value]

    def infer(self) -> Sequence[Type]:
        return [value.type for value in self.values]

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        return operands


class NoOp(Op, name="tf.NoOp"):
    """It has no result, so it is dead, and so is whatever only it uses."""

    values: list[Value]

    def infer(self) -> Sequence[Type]:
        return ()

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        return []


class Assert(NoOp, name="tf.Assert"):
    """A device has nowhere to report to, so the condition is not checked."""


class PrintV2(NoOp, name="tf.PrintV2"): ...
