"""Ops that are known by a name: composites and custom calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkiln.dialects.func import Call, CallLike
from tensorkiln.dialects.stablehlo.base import Return
from tensorkiln.dialects.stablehlo.chlo import TopK
from tensorkiln.dialects.stablehlo.control_flow import OptimizationBarrier
from tensorkiln.dialects.stablehlo.elementwise import Unary
from tensorkiln.dialects.stablehlo.reductions import DynamicReduceWindow
from tensorkiln.ir import OPS, Block, Machine, Op, Region, Symbol, Tensor, Type, UnknownOp, Value

SHAPE_ASSERTION = "shape_assertion"
_ANNOTATIONS = "Sharding", "LayoutConstraint", "annotate_device_placement"


def _chlo_op(name: str, operands: list[Value], attributes: dict[str, Any]) -> Op | None:
    """Returns the chlo op that portable bytecode holds as a call of `chlo.x` or `mhlo.x`."""
    dialect, _, short = name.partition(".")
    if dialect not in ("chlo", "mhlo") or len(operands) != 1:
        return None
    if short in ("top_k", "topk") and attributes.get("largest", True) and "k" in attributes:
        return TopK(operands[0], attributes["k"])
    kind = OPS.get(f"chlo.{short}", Op)
    return kind(operands[0]) if issubclass(kind, Unary) else None


class Composite(CallLike, name="stablehlo.composite"):
    """A named op, whose meaning is the function `decomposition`."""

    arguments: list[Value]
    decomposition: Symbol
    composite_attributes: dict[str, Any] | None = None

    @property
    def target(self) -> str:
        return self.decomposition

    def equivalent(self) -> Op | None:
        """Returns a new op of the same meaning, if we know the name."""
        name = self.attributes.get("name", "")
        return _chlo_op(name, self.arguments, self.composite_attributes or {})


class CustomCall(Op, name="stablehlo.custom_call"):
    arguments: list[Value]
    call_target_name: str
    pure = False

    def infer(self) -> Sequence[Type]:
        return [result.type for result in self.results]

    def equivalent(self) -> Op | None:
        """Returns a new op of the same meaning, if we know the target."""
        if self.call_target_name in _ANNOTATIONS:
            return OptimizationBarrier(self.arguments)
        if self.call_target_name == DynamicReduceWindow.name:
            return self._reduce_window()
        stated = self.attributes.get("mhlo.attributes", {})
        return _chlo_op(self.call_target_name, self.arguments, stated)

    def as_foreign_op(self) -> Op:
        """Returns an unknown op named as the target, for a composite or custom kernel to define."""
        configs = (self.attributes.get(key) for key in ("backend_config", "mhlo.backend_config"))
        attributes = next((config for config in configs if isinstance(config, dict)), {})
        types = [x.type for x in self.results]
        op = UnknownOp.build(self.arguments, attributes, types)
        op.name = f"tf.{self.call_target_name}"
        return op

    def _reduce_window(self) -> Op:
        """Builds the reduce_window, whose body calls the function that this names."""
        match self.attributes.get("called_computations"):
            case [Symbol() as reducer]:
                types = [Tensor((), x.element) for x in self.results]
                block = Block(types * 2)
                call = block.append(Call.build(block.arguments, {"callee": reducer}, types))
                block.append(Return(call.results))
                stated = [x.type for x in self.results]
                return DynamicReduceWindow.build(self.arguments, {}, stated, [Region(block)])
        raise self.error("it names no function to reduce with")

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        if self.call_target_name == SHAPE_ASSERTION:
            if not operands[0]:
                raise ValueError("the inputs' shapes break a constraint that it was exported with")
            return []
        if (known := self.equivalent()) is None:
            raise NotImplementedError
        return known.execute(machine, operands)
