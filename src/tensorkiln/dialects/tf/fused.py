"""A contraction, its bias and its activation as one kernel."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects.common.windows import Padding
from tensorkiln.dialects.tf import elementwise, layers, windows
from tensorkiln.dialects.tf.superseded import Superseded
from tensorkiln.ir import F32, I8, OPS, QINT8, Declined, Machine, Op, Type, Value, const

_ACTIVATIONS = "Relu", "Relu6", "Elu", "Tanh", "Sigmoid"


class Fused(Superseded):
    """`fused_ops` names what follows the contraction. `args` are those ops' other operands."""

    fused_ops: tuple[str, ...] = ()
    epsilon: float = 1e-4

    def contraction(self) -> Op:
        raise NotImplementedError

    def parts(self) -> list[Op]:
        """Returns the ops that it fuses, in order. The last one gives the result."""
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


class _ConvolutionFields(Op):
    input: Value
    filter: Value
    args: list[Value]
    strides: tuple[int, ...]
    padding: Padding


class FusedConv2D(Fused, _ConvolutionFields, name="tf._FusedConv2D"):
    explicit_paddings: tuple[int, ...] | None = None
    data_format: str | None = None
    dilations: tuple[int, ...] | None = None
    num_args: int = 1

    def contraction(self) -> Op:
        names = windows.Conv2D.fields.attributes
        return windows.Conv2D.build(self.inputs[:2], _only(self.attributes, names))

    def parts(self) -> list[Op]:
        """Returns, for int8, round(clamp(relu(conv · scale + bias + side · side_scale))) in f32."""
        if self.input.element not in (I8, QINT8):
            return super().parts()
        layouts = self.data_format or "NHWC", self.attributes.get("filter_format", "HWIO")
        is_known = self.fused_ops in (("BiasAdd",), ("BiasAdd", "Relu")) and len(self.args) == 4
        if not is_known or layouts not in (("NHWC", "HWIO"), ("NCHW", "HWIO")):
            raise Declined("on int8, only BiasAdd and Relu in NHWC or NCHW are known")
        parts: list[Op] = []

        def then(op: Op | None) -> Value:
            assert op is not None
            parts.append(op)
            return op.result

        def real(x: Value) -> Value:
            return x if x.element is F32 else then(elementwise.Cast(x, F32))

        bias, side, scale, side_scale = self.args
        x = then(self.contraction().replace(input=real(self.input), filter=real(self.filter)))
        x = then(layers.BiasAdd(then(elementwise.Mul(x, scale)), real(bias), self.data_format))
        if side.tensor.size != 0:
            x = then(elementwise.AddV2(x, then(elementwise.Mul(real(side), side_scale))))
        low = 0.0 if "Relu" in self.fused_ops else -128.0
        x = then(elementwise.Maximum(x, then(const(low).op)))
        x = then(elementwise.Minimum(x, then(const(127.0).op)))
        then(elementwise.Cast(then(elementwise.Round(x)), self.input.element))
        return parts


class _MatMulFields(Op):
    a: Value
    b: Value
    args: list[Value]


class FusedMatMul(Fused, _MatMulFields, name="tf._FusedMatMul"):
    transpose_a: bool = False
    transpose_b: bool = False

    def contraction(self) -> Op:
        return layers.MatMul(self.a, self.b, self.transpose_a, self.transpose_b)


def _only(attributes: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: attributes[name] for name in names if name in attributes}
