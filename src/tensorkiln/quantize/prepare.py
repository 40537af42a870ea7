"""Turns ranges into quantize/dequantize pairs around each op that is to compute in integers.

The graph stays in float and shows just what the integers will lose. A back end then collapses
each `dequantize -> op -> quantize` into one integer op.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from tensorkiln.dialects.common import Branch, Loop
from tensorkiln.dialects.func import Func, Return
from tensorkiln.ir import UNIT, Array, Op, Quantized, Scalar, Value, unsplat
from tensorkiln.quantize.backend import Backend, Layer
from tensorkiln.quantize.calibration import after_definition, is_real, take_ranges
from tensorkiln.quantize.parameters import (
    activation_type,
    bias_type,
    least_weight_scales,
    range_of,
    weight_type,
)
from tensorkiln.quantize.recipe import FLOAT32, Precision, fallbacks
from tensorkiln.quantize.scales import Scales, producer_of

STAYS_FLOAT = "quant.stays_float"  # On an op, with the reason.
VOLATILE = "volatile"  # On a quantize that we inserted, and may take out again.


class IntegerIO(NamedTuple):
    """Whether a function's inputs and outputs will be integers, whatever the ops next to them."""

    inputs: bool = False
    outputs: bool = False


FLOAT_IO = IntegerIO()


def computes_reals(op: Op, backend: Backend) -> bool:
    """Returns whether a precision means anything for `op`."""
    passive = Branch, backend.quantize_op, backend.dequantize_op
    if op.is_terminator or not op.operands or isinstance(op, passive):
        return False
    return any(map(is_real, (*op.operands, *op.results)))


def resolve(op: Op, wanted: Precision, backend: Backend) -> tuple[Precision, str]:
    """Returns the first of `wanted` and its fallbacks that `op` can have, or float32 and why."""
    reason = "the recipe says so"
    for precision in fallbacks(wanted):
        if not (reason := backend.veto(op, precision)):
            return precision, ""
    return FLOAT32, reason


def insert_casts(
    function: Func,
    backend: Backend,
    wanted: Callable[[Op], Precision],
    integer_io: IntegerIO = FLOAT_IO,
) -> None:
    """Consumes the function's `quantfork.stats`. Ops that cannot follow get `STAYS_FLOAT`."""
    ranges = take_ranges(function)
    precisions = {}
    for op in function.walk():
        if computes_reals(op, backend) and STAYS_FLOAT not in op.attributes:
            precision, reason = resolve(op, wanted(op), backend)
            if not all(np.isfinite(unsplat(x.array)).all() for x in _real_constants(op)):
                op.attributes[STAYS_FLOAT] = "a constant of it holds infinity or NaN"
            elif precision.activations is None:
                op.attributes[STAYS_FLOAT] = reason or "the recipe says so"
            else:
                precisions[op] = precision
    storages = {op: p.activations for op, p in precisions.items() if p.activations}
    scales = Scales(function, backend, storages, ranges)
    for op in list(precisions):
        values = [*backend.real_operands(op).values(), *filter(is_real, op.results)]
        layer = backend.layer(op)
        trained = layer and _trained_weights(layer, backend) and layer.operand(layer.weight)
        if not all(x is trained or x.constant is not None or scales.of(x) for x in values):
            op.attributes[STAYS_FLOAT] = "neither training nor calibration gave it a finite range"
            del precisions[op]
    _Casts(backend, scales, precisions, integer_io).insert(function)


def _real_constants(op: Op) -> list[Value]:
    return [x for x in op.inputs if is_real(x) and x.constant is not None]


def _trained_weights(layer: Layer, backend: Backend) -> Quantized | None:
    producer = layer.operand(layer.weight).op
    if producer is None or not isinstance(producer, backend.dequantize_op):
        return None
    element = producer.inputs[0].element
    return element if isinstance(element, Quantized) and not element.zero_points.any() else None


class _Casts:
    def __init__(
        self,
        backend: Backend,
        scales: Scales,
        precisions: dict[Op, Precision],
        integer_io: IntegerIO,
    ) -> None:
        self.backend, self.scales = backend, scales
        self.precisions, self.integer_io = precisions, integer_io
        self.pairs: dict[Hashable, Value] = {}

    def insert(self, function: Func) -> None:
        for op in list(function.body.walk()):
            wanted = self.operand_types(op)
            operands = list(op.operands)
            for place, value in enumerate(op.operands):
                if value is not None and is_real(value):
                    operands[place] = self.cast(value, wanted.get(place), op)
            op.set_operands(operands)

    def cast(self, value: Value, element: Quantized | None, user: Op) -> Value:
        """Returns `value` as `user` reads it: as `element`, or in float."""
        producer = producer_of(value)
        is_made_integer = producer in self.precisions or (
            self.integer_io.inputs and isinstance(producer, Func)
        )
        own = self.scales.of(value)
        is_paired = value.op is not None and isinstance(value.op, self.backend.dequantize_op)
        if value.op and is_paired and element in (None, value.op.inputs[0].element):
            return value
        if own is not None and is_made_integer:
            if isinstance(user, self.backend.quantize_op) and user.result.element == own:
                return value
            value = self.pair(value, own)
            return value if element in (None, own) else self.pair(value, element or own)
        return value if element is None else self.pair(value, element)

    def pair(self, value: Value, element: Quantized) -> Value:
        if (value, element) not in self.pairs:
            stored = self.backend.quantize(value, element)
            restored = self.pairs[value, element] = self.backend.dequantize(stored)
            assert stored.op and restored.op and value.block
            stored.op.attributes[VOLATILE] = UNIT
            value.block.insert(
                [restored.op], after_definition(value), (value.op and value.op.loc) or ""
            )
        return self.pairs[value, element]

    def operand_types(self, op: Op) -> dict[int, Quantized | None]:
        if isinstance(op, Return):
            returned = enumerate(op.values) if self.integer_io.outputs else ()
            return {place: self.scales.of(value) for place, value in returned}
        owner = op.parent if op.is_terminator and isinstance(op.parent, Loop) else op
        precision = self.precisions.get(owner) if owner else None
        if precision is None or (storage := precision.activations) is None:
            return {}
        if layer := self.backend.layer(op):
            return self.layer_types(layer, precision, storage)
        places = self.backend.real_operands(op)
        return {place: self.scales.of_use(op, place, storage) for place in places}

    def layer_types(
        self, layer: Layer, precision: Precision, storage: Scalar
    ) -> dict[int, Quantized | None]:
        input = self.scales.of_use(layer.op, layer.input, storage)
        result = self.scales.of(layer.op.result)
        assert input and result and precision.weights
        bias: Array | None = None if layer.bias is None else layer.operand(layer.bias).array
        weights = layer.operand(layer.weight)
        if weights.constant is not None:
            axis = layer.axis if precision.per_channel else None
            least = least_weight_scales(bias, input, result)
            stored = precision.weights if layer.mixes_types else storage
            weight = weight_type(weights.array, stored, axis, least)
        elif trained := _trained_weights(layer, self.backend):
            weight = trained
        else:
            computed = self.scales.of(weights)
            assert computed
            weight = activation_type(range_of(computed), precision.weights, symmetric=True)
        types: dict[int, Quantized | None] = {layer.input: input, layer.weight: weight}
        if layer.bias is not None:
            types[layer.bias] = bias_type(input, weight)
        return types
