"""What a target lets the quantizer do. A precision is judged on a stand-in op that has it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorkiln.analysis import type_name
from tensorkiln.backends.tflite.devices.target import HOST, Target
from tensorkiln.backends.tflite.devices.tensors import weights_of
from tensorkiln.dialects import tfl
from tensorkiln.ir import NotKnown, Op, Quantized, Scalar, Value, const


class Storage(NamedTuple):
    """How a layer holds its numbers. None is float32."""

    weights: Scalar | None
    activations: Scalar | None
    per_channel: bool
    is_widened: bool  # Whether a dequantize stands between the weights and the layer.


def may_introduce(target: Target, op: Op) -> bool:
    """Returns whether the quantizer may put `op` in another's place.

    It would trade a pool for a mean, which rounds less, but is slower on all but a host's CPU.
    """
    return target.supports(op) and (target.device == HOST or not isinstance(op, tfl.Mean))


def precision_veto(target: Target, op: Op, storage: Storage) -> str:
    """Returns why `op`, which is in float, must not be stored so, or "".

    An op that the target refuses in int8 and in float alike may have any: a CPU will run it.
    """
    floats_as = type_name(Quantized(storage.activations, 1.0)) if storage.activations else "float32"
    try:
        refusals = map(target._replace(floats_as=floats_as).refusal, _stand_ins(op, storage))
        refusal = next(filter(None, refusals), None)
    except NotKnown:
        return ""
    if not (
        refusal and any(target._replace(floats_as=x).supports(op) for x in ("int8", "float32"))
    ):
        return ""
    advice = "" if storage.activations else f"; {refusal.advice}"
    return f"once quantized, {refusal.cause}{advice}"


def _stand_ins(op: Op, storage: Storage) -> list[Op]:
    """Returns `op` as it would be, after the op that would widen its weights, if any."""
    weights = weights_of(op)
    if isinstance(op, tfl.BatchMatMul) and op.y.constant is not None and not storage.activations:
        weights = op.y  # Under integer activations it has their type, like any constant.
    if storage.weights is None:
        return [op]
    if weights is None:  # Any constant of it may be stored so.
        widening = tfl.Dequantize(_stored(const([0.0, 0.0]), storage.weights, None))
        return [widening] if storage.is_widened else [op]
    trait = getattr(op, "quant", None)
    axis = trait.axis if isinstance(trait, tfl.Weighted) and storage.per_channel else None
    stored = _stored(weights, storage.weights, axis)
    is_lookup = isinstance(op, tfl.Gather | tfl.EmbeddingLookup)
    if storage.is_widened and not (is_lookup and storage.weights.is_integer):
        widening = tfl.Dequantize(stored)
        return [widening, _with(op, {weights: widening.result})]
    changes = {weights: stored}
    if storage.activations and isinstance(trait, tfl.Weighted):  # Or it would pass for a hybrid.
        input = op.inputs[op.fields.operands.index("input")]
        changes[input] = Value(input.tensor.with_element(Quantized(storage.activations, 1.0)))
    return [_with(op, changes)]


def _with(op: Op, changes: dict[Value, Value]) -> Op:
    operands = (x and changes.get(x, x) for x in op.operands)
    return op.build(operands, op.attributes, [x.type for x in op.results])


def _stored(weight: Value, storage: Scalar, axis: int | None) -> Value:
    scales = 1.0 if axis is None else np.ones(weight.dim(axis))
    element = Quantized(storage, scales, axis=axis) if storage.is_integer else storage
    if weight.op is not None and weight.constant is None:
        return Value(weight.tensor.with_element(element))
    return const(np.broadcast_to(element.dtype.type(0), weight.static_shape), element)
