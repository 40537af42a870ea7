"""The quantized function library: the integer twins of a module's composite functions.

A twin takes the composite's tensors, then a scale and a zero point for each real one and for the
result. Weights and biases are symmetric. With `s = input scale · weight scale`:

    sums                 (input − zero point) ∗ weights + bias                   in int32
    quantized_*_fn       round(clip(sums · s / result scale + result zero point))
    *_float_output_fn    clip(sums · s)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.func import Func, Return
from tensorkiln.ir import F32, I8, I32, Op, Scalar, Tensor
from tensorkiln.quantize.calibration import is_real
from tensorkiln.quantize.lifting.outline import BOUNDS, GATHER, Composite, Form

QUANTIZED_OPS = "tf_quant.quantized_ops"  # On a twin: the ops that it stands for.
QUANTIZE, DEQUANTIZE = "quantize_i8", "dequantize_i8"


class Parameters(NamedTuple):
    scale: b.Expr
    zero_point: b.Expr


class Stored(NamedTuple):
    integers: b.Expr
    parameters: Parameters


def twin_name(composite: Composite, wants_float: bool) -> str:
    head, _, number = composite.name.removeprefix("composite_").rpartition("_fn")
    return f"quantized_{head}{'_float_output' if wants_float else ''}_fn{number}"


def kept_as_integers(weights: b.Expr) -> b.Expr:
    """Wraps weights in an Identity, which nothing folds, so that the file keeps the integers."""
    return b.op(tf.Identity, weights)


class Library:
    """Ordinary ops on integers. TensorFlow runs depthwise and 3-D convolutions only in float."""

    narrow: Scalar = I8
    wide: Scalar = I32

    def __init__(self, *, simulates_in_float: bool = False) -> None:
        self._simulates_in_float = simulates_in_float

    def quantize(self, reals: b.Expr, result: Parameters) -> b.Expr:
        return self._rounded(reals * (1 / result.scale), result, "")

    def dequantize(self, x: Stored) -> b.Expr:
        scale, zero_point = x.parameters
        return (b.cast(x.integers, F32) - b.cast(zero_point, F32)) * scale

    def requantize(self, x: Stored, result: Parameters, activation: str) -> b.Expr:
        scale, zero_point = x.parameters
        ratio = Parameters(scale / result.scale, zero_point)
        return self._rounded(self.dequantize(Stored(x.integers, ratio)), result, activation)

    def accumulate(self, op: Op, input: Stored, weights: Stored, bias: Stored | None) -> Stored:
        """Returns the int32 sums of `op`, which is the contraction in float."""
        x = b.cast(input.integers, I32) - input.parameters.zero_point
        is_float_only = isinstance(op, tf.DepthwiseConv2dNative | tf.Conv3D)
        element = F32 if is_float_only and self._simulates_in_float else I32
        operands = b.cast(x, element), b.cast(kept_as_integers(weights.integers), element)
        sums = b.cast(applied(op, operands), I32)
        scale = input.parameters.scale * weights.parameters.scale
        return Stored(sums + bias.integers if bias else sums, Parameters(scale, b.tensor(0)))

    def _rounded(self, steps: b.Expr, result: Parameters, activation: str) -> b.Expr:
        zero_point = b.cast(result.zero_point, F32)
        low, high = (x / result.scale + zero_point for x in _bounds(result, activation))
        return b.cast(b.rint(b.clip(steps + zero_point, low, high)), I8)

    def casts(self) -> list[Func]:
        def dequantize(tensors: Sequence[b.Expr], parameters: Sequence[Parameters]) -> b.Expr:
            return self.dequantize(Stored(tensors[0], parameters[0]))

        return [
            _function(QUANTIZE, [Tensor(None, F32)], 1, lambda x, of: self.quantize(x[0], of[0])),
            _function(DEQUANTIZE, [Tensor(None, self.narrow)], 1, dequantize),
        ]

    def twin(self, composite: Composite, wants_float: bool) -> Func:
        op, form, arguments = composite.contraction, composite.form, composite.function.arguments

        def body(tensors: Sequence[b.Expr], parameters: Sequence[Parameters]) -> b.Expr:
            stored, result = [*map(Stored, tensors, parameters[:-1])], parameters[-1]
            if form.kind == GATHER:
                sums = Stored(applied(op, tensors), parameters[0])
            else:
                sums = self.accumulate(op, stored[0], stored[1], stored[2] if stored[2:] else None)
            if wants_float:
                return b.clip(self.dequantize(sums), *_bounds(result, form.activation))
            return self.requantize(sums, result, form.activation)

        types = [
            x.tensor.with_element(storage) if is_real(x) else x.tensor
            for x, storage in zip(arguments, (self.narrow, self.narrow, self.wide))
        ]
        count = sum(map(is_real, arguments)) + 1
        function = _function(twin_name(composite, wants_float), types, count, body)
        function.attributes[QUANTIZED_OPS] = _op_names(op, form)
        return function


def applied(op: Op, operands: Sequence[b.Expr]) -> b.Expr:
    return b.Expr(type(op).build([x.value for x in operands], op.attributes, loc=op.loc).result)


def _bounds(result: Parameters, activation: str) -> tuple[b.Expr, b.Expr]:
    """Returns the reals that the result's integers cover, and its activation lets through."""
    low, high = ((end - b.cast(result.zero_point, F32)) * result.scale for end in I8.limits)
    floor, ceiling = BOUNDS[activation]
    low = low if floor is None else b.maximum(low, floor)
    return low, high if ceiling is None else b.minimum(high, ceiling)


def _function(
    name: str,
    types: Sequence[Tensor],
    parameter_count: int,
    body: Callable[[Sequence[b.Expr], Sequence[Parameters]], b.Expr],
) -> Func:
    pairs = [Tensor(None, F32), Tensor(None, I32)] * parameter_count
    function = Func.empty(name, [*types, *pairs], private=True)
    arguments = [*map(b.Expr, function.arguments)]
    numbers = arguments[len(types) :]
    result = body(arguments[: len(types)], [*map(Parameters, numbers[::2], numbers[1::2])])
    function.body.block.append(Return([result.value]))
    return function


def _op_names(contraction: Op, form: Form) -> tuple[str, ...]:
    bias = "BiasAdd" if form.has_bias else ""
    names = contraction.name.removeprefix("tf."), bias, form.activation.title()
    return tuple(filter(None, names))
