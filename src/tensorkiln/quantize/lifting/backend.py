"""The call of a composite function, as a layer between quantize and dequantize casts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tensorkiln.dialects.func import CallLike, Func, functions
from tensorkiln.dialects.quant import DequantizeCast, QuantizeCast
from tensorkiln.ir import F32, I8, UNIT, Array, Module, Op, Quantized, Region, Value, const
from tensorkiln.quantize.backend import Backend, Layer, replace_constant, replace_operand
from tensorkiln.quantize.calibration import is_real, take_ranges
from tensorkiln.quantize.lifting.outline import (
    BOUNDS,
    COMPOSITE,
    GATHER,
    TRAIT,
    Composite,
    Form,
    QuantizableUnit,
    composites_in,
)
from tensorkiln.quantize.parameters import activation_type, weight_type
from tensorkiln.quantize.prepare import STAYS_FLOAT, VOLATILE, insert_casts
from tensorkiln.quantize.recipe import PRECISIONS, Precision
from tensorkiln.rewrite import apply_rules, rule

MIN_WEIGHTS = 1024  # Under float activations, fewer gain too little for what they lose.
MIN_ROW = 16  # Of a table whose rows get their own scales, which take four bytes each.


class IntegerCall(NamedTuple):
    """A call that reads only dequantized values, and whose result is only quantized."""

    call: CallLike
    composite: Composite
    result: Quantized
    wants_float: bool  # Nothing reads the result's integers.


class LiftingBackend(Backend):
    """The back end for outlined layers. A subclass knows its dialect's contractions."""

    quantize_op, dequantize_op = QuantizeCast, DequantizeCast

    def __init__(self, module: Module) -> None:
        self.module, self.composites = module, composites_in(module)

    def contraction_layer(self, layer: Layer, contraction: Op) -> Layer | None:
        """Returns `layer` with the geometry of its contraction, or None if that is not known."""
        raise NotImplementedError

    def contraction_veto(self, contraction: Op, precision: Precision) -> str:
        """Returns why the runtime cannot give it this precision, or ""."""
        return ""

    def row_axis(self, call: Op, gather: Op) -> int | None:
        """Returns the one axis of its table that a lookup indexes, if it is so plain."""
        raise NotImplementedError

    def times_looked_up(self, call: Op, gather: Op, factors: Value) -> Op:
        """Builds `call · gather(factors, its ids)`. `factors` varies only along the row axis."""
        raise NotImplementedError

    def composite(self, op: Op) -> Composite | None:
        return self.composites.get(op.target) if isinstance(op, CallLike) else None

    @property
    def callers(self) -> list[Func]:
        """Returns the functions that call composites."""
        others = [each for each in functions(self.module) if COMPOSITE not in each.attributes]
        return [each for each in others if any(map(self.composite, each.walk()))]

    @property
    def calls(self) -> list[tuple[CallLike, Composite]]:
        ops = (op for op in self.module.walk() if isinstance(op, CallLike))
        return [(op, composite) for op in ops if (composite := self.composite(op))]

    def quantize(self, value: Value, element: Quantized) -> Value:
        return QuantizeCast.to(value, element)

    def dequantize(self, value: Value) -> Value:
        return DequantizeCast(value).result

    def layer(self, op: Op) -> Layer | None:
        composite = self.composite(op)
        if composite is None or (form := composite.form).kind == GATHER:
            return None
        bias, clamp = 2 if form.has_bias else None, BOUNDS[form.activation]
        layer = Layer(op, input=0, weight=1, bias=bias, clamp=clamp)
        return self.contraction_layer(layer, composite.contraction)

    def body_of(self, function: str) -> Region:
        composite = self.composites.get(function)
        return composite.function.body if composite else super().body_of(function)

    def shares_scale(self, op: Op) -> bool:
        composite = self.composite(op)
        return composite is not None and composite.form.kind == GATHER

    def weights(self, call: Op) -> Value:
        return call.inputs[0 if self.shares_scale(call) else 1]

    def veto(self, op: Op, precision: Precision) -> str:
        if (composite := self.composite(op)) is None:
            return "it has no integer form"
        if any(real_values(x) is None for x in (self.weights(op), *op.inputs[2:])):
            return "its weights or its bias are computed"
        if not (self.shares_scale(op) or self.layer(op)):
            return "the shapes of its input and weights are not known"
        if reason := self.contraction_veto(composite.contraction, precision):
            return reason
        return "" if TRAIT in op.attributes else "it is not marked as quantizable"

    def insert_casts(self, wanted: Callable[[Op], Precision]) -> dict[Op, str]:
        """Consumes the `quantfork.stats`. Returns the calls that stay in float, with the reason."""
        for call, _ in self.calls:
            self._free_trained_constants(call)
        for function in self.callers:
            if any(wanted(op).activations for op in function.walk() if self.composite(op)):
                insert_casts(function, self, wanted)
            take_ranges(function)
        reasons = {op: op.attributes.pop(STAYS_FLOAT, "") for op in self.module.walk()}
        for call, _ in self.calls:
            if not (precision := wanted(call)).activations:
                is_shrunk = precision.weights is not None
                reasons[call] = self._shrink(call, precision) if is_shrunk else "the recipe says so"
        return {call: reasons[call] for call, _ in self.calls if reasons[call]}

    def _free_trained_constants(self, call: Op) -> None:
        """Turns constants whose trained parameters no integer form takes into rounded floats."""
        layer = self.layer(call)
        for place, value in enumerate(call.inputs):
            if isinstance(value.op, DequantizeCast) and (array := real_values(value)) is not None:
                element = value.op.element
                suits = layer and element.axis in (None, layer.axis)
                if not (
                    layer and suits and place == layer.weight and not element.zero_points.any()
                ):
                    replace_constant(call, place, array)

    def _shrink(self, call: CallLike, precision: Precision) -> str:
        """Quantizes only the weights. A table's rows stay integers until they are gathered."""
        if reason := self.veto(call, precision):
            return reason
        weights, layer = self.weights(call), self.layer(call)
        if (array := weights.constant) is None or array.size < MIN_WEIGHTS:
            return ""
        if not np.isfinite(array).all():
            return "its weights hold infinity or NaN"
        if layer:
            element = weight_type(array, I8, layer.axis if precision.per_channel else None)
        else:
            if precision.per_channel:
                self._level_rows(call)
            array = (weights := self.weights(call)).array
            element = activation_type((float(array.min()), float(array.max())))
            pair_result(call, element).attributes[VOLATILE] = UNIT
        place = layer.weight if layer else 0
        replace_operand(call, place, self.dequantize(self.quantize(weights, element)))
        return ""

    def _level_rows(self, call: CallLike) -> None:
        """table[i]  ->  (table / s)[i] · s[i], so that one large row does not coarsen the rest"""
        gather, table = self.composites[call.target].contraction, self.weights(call).array
        axis = self.row_axis(call, gather)
        if axis is None or table.size < MIN_ROW * table.shape[axis]:
            return
        peaks = np.abs(table).max(tuple(i for i in range(table.ndim) if i != axis), keepdims=True)
        peaks[peaks == 0] = 1
        replace_constant(call, 0, table / peaks)
        scaled = self.times_looked_up(call, gather, const(peaks, F32))
        scaled.loc = call.loc
        call.result.pass_through(scaled)

    def integer_calls(self) -> Iterator[IntegerCall]:
        """Yields the calls between casts, after storing constants and folding inverse casts."""
        apply_rules(self.module, [store_constant, fold_inverse_casts], folding=False)
        for call, composite in self.calls:
            result, reals = _quantized_as(call.result), list(filter(is_real, call.inputs))
            is_fed = all(isinstance(x.op, DequantizeCast) for x in reals)
            # Training may have put casts around a call that has no integer form.
            if result and is_fed and not self.veto(call, PRECISIONS["int8"]):
                yield IntegerCall(call, composite, result, self._wants_float(call))

    def _wants_float(self, call: Op) -> bool:
        """Returns whether the casts after it are our own, and only lead to float ops."""
        casts = call.result.users
        readers = (x for cast in casts for back in cast.result.users for x in back.result.users)
        is_ours = all(VOLATILE in cast.attributes for cast in casts)
        return is_ours and not any(map(self._reads_integers, readers))

    def _reads_integers(self, op: Op) -> bool:
        users = op.results[0].users if self.composite(op) else ()
        return any(isinstance(user, QuantizeCast) for user in users)


def _quantized_as(value: Value) -> Quantized | None:
    """Returns the parameters, if its users all quantize it and do so alike."""
    elements = {user.element if isinstance(user, QuantizeCast) else None for user in value.users}
    return elements.pop() if len(elements) == 1 else None


def stored(value: Value) -> Value:
    """Returns the integers that `value` is made from, if any."""
    return value.op.arg if isinstance(value.op, DequantizeCast) else value


def pair_result(op: Op, element: Quantized) -> Op:
    """Makes its users read it through a quantize and a dequantize. Returns the quantize."""
    integers = QuantizeCast.to(op.result, element)
    restored = DequantizeCast(integers)
    restored.loc = op.loc
    op.result.pass_through(restored)
    assert integers.op is not None
    return integers.op


def lookup_unit(gather: Op) -> QuantizableUnit | None:
    is_table = gather.result.element is F32 and real_values(gather.inputs[0]) is not None
    return QuantizableUnit(Form(GATHER), [gather], gather.inputs) if is_table else None


def real_values(value: Value) -> Array | None:
    """Returns a constant's values, seen through any casts."""
    if isinstance(value.op, QuantizeCast | DequantizeCast):
        array = real_values(value.op.arg)
        return None if array is None else value.op.execute(None, [array])[0]
    return value.constant


@rule
def store_constant(op: QuantizeCast) -> Value:
    """quantize(constant)  ->  its integers"""
    integers = const(op.element.quantize(op.arg.array), op.element)
    integers.name = op.arg.name
    return integers


@rule
def fold_inverse_casts(op: QuantizeCast) -> Value | None:
    """quantize(dequantize(q))  ->  q, where the parameters agree"""
    integers = stored(op.arg)
    return integers if integers.element == op.element else None
