"""What a target lets the quantizer do. A precision is judged on a stand-in op that has it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import NotKnown, Op, Quantized, Scalar, Value, const
from tensorkiln.targets.facts import type_name
from tensorkiln.targets.target import HOST, Target


class Storage(NamedTuple):
    """How a layer holds its numbers. None is float32."""

    weights: Scalar | None
    activations: Scalar | None
    per_channel: bool
    is_widened: bool  # Whether a dequantize stands between the weights and the layer.


def may_introduce(target: Target, op: Op) -> bool:
    """Whether the quantizer may put `op` in another's place.

    It would trade a pool for a mean, which rounds less, but is slower on all but a host's CPU.
    """
    return target.supports(op) and (target.device == HOST or not isinstance(op, tfl.Mean))


def precision_veto(target: Target, op: Op, storage: Storage) -> str:
    """Why `op`, which is in float, must not be stored so, or "".

    An op that the target refuses in int8 and in float alike may have any: a CPU will run it.
    """
    floats_as = type_name(Quantized(storage.activations, 1.0)) if storage.activations else "float32"
    try:
        refusal = target._replace(floats_as=floats_as).refusal(_stand_in(op, storage))
    except NotKnown:
        return ""
    has_better = any(target._replace(floats_as=x).supports(op) for x in ("int8", "float32"))
    return f"on {target.name}, {refusal.cause}" if refusal and has_better else ""


def _stand_in(op: Op, storage: Storage) -> Op:
    """The op that would read the weights."""
    if storage.weights is None:
        return op
    trait = getattr(op, "quant", None)
    if not isinstance(trait, tfl.Weighted):
        widening = tfl.Dequantize(_stored(const([0.0, 0.0]), storage.weights, None))
        return widening if storage.is_widened else op
    axis = trait.axis if storage.per_channel else None
    weights = _stored(getattr(op, trait.weight), storage.weights, axis)
    if storage.is_widened:
        return tfl.Dequantize(weights)
    operands = list(op.operands)
    operands[op.fields.operands.index(trait.weight)] = weights
    return op.build(operands, op.attributes, [x.type for x in op.results])


def _stored(weight: Value, storage: Scalar, axis: int | None) -> Value:
    scales = 1.0 if axis is None else np.ones(weight.dim(axis))
    element = Quantized(storage, scales, axis=axis) if storage.is_integer else storage
    if weight.op is not None and weight.constant is None:
        return Value(weight.tensor.with_element(element))
    return const(np.broadcast_to(element.dtype.type(0), weight.static_shape), element)
