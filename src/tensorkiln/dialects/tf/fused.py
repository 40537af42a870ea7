"""A contraction, its bias and its activation as one kernel."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects.common.windows import Padding
from tensorkiln.dialects.tf import layers, windows
from tensorkiln.dialects.tf.superseded import Superseded
from tensorkiln.ir import OPS, Declined, Machine, Op, Type, Value

_ACTIVATIONS = "Relu", "Relu6", "Elu", "Tanh", "Sigmoid"


class Fused(Superseded):
    """`fused_ops` names what follows the contraction. `args` are those ops' other operands."""

    fused_ops: tuple[str, ...] = ()
    epsilon: float = 1e-4

    def contraction(self) -> Op:
        raise NotImplementedError

    def parts(self) -> list[Op]:
        """Each takes the result of the one before."""
        first, *others = self.fused_ops or ("",)
        is_known = first == "BiasAdd" and set(others) <= {*_ACTIVATIONS} and len(self.inputs) == 3
        if not (is_known and self.inputs[0].element.is_float):
            raise Declined("only a float contraction, BiasAdd and a plain activation are known")
        parts = [self.contraction()]
        data_format = self.attributes.get("data_format")
        parts.append(layers.BiasAdd(parts[-1].result, self.inputs[2], data_format))
        for name in others:
            parts.append(OPS[f"tf.{name}"](parts[-1].result))
        return parts

    def successor(self) -> Op:
        return self.parts()[-1]

    def infer(self) -> list[Type]:
        return [self.contraction().result.type]

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        try:
            parts = self.parts()
        except Declined:
            raise NotImplementedError from None
        known = dict(zip(self.inputs, operands))
        for part in parts:
            (known[part.result],) = part.execute(machine, [known[x] for x in part.inputs])
        return [known[parts[-1].result]]


class FusedConv2D(Fused, name="tf._FusedConv2D"):
    input: Value
    filter: Value
    args: list[Value]
    strides: tuple[int, ...]
    padding: Padding
    explicit_paddings: tuple[int, ...] | None = None
    data_format: str | None = None
    dilations: tuple[int, ...] | None = None
    num_args: int = 1

    def contraction(self) -> Op:
        names = windows.Conv2D.fields.attributes
        return windows.Conv2D.build(self.inputs[:2], _only(self.attributes, names))


class FusedMatMul(Fused, name="tf._FusedMatMul"):
    a: Value
    b: Value
    args: list[Value]
    transpose_a: bool = False
    transpose_b: bool = False

    def contraction(self) -> Op:
        return layers.MatMul(self.a, self.b, self.transpose_a, self.transpose_b)


def _only(attributes: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: attributes[name] for name in names if name in attributes}
