"""What a target lets the quantizer do. A precision is judged on a stand-in op that has it."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, NotKnown, Op, Quantized, Scalar, Tensor, Value, const
from tensorkiln.targets.facts import type_name
from tensorkiln.targets.target import HOST, Target


def may_introduce(target: Target, op: Op) -> bool:
    """Whether the quantizer may put `op` in another's place.

    It would trade a pool for a mean, which rounds less, but is slower on all but a host's CPU.
    """
    return target.supports(op) and (target.device == HOST or not isinstance(op, tfl.Mean))


def precision_veto(
    target: Target, op: Op, weights: Scalar | None, activations: Scalar | None, per_channel: bool
) -> str:
    """Why `op`, which is in float, must not get this precision, or "".

    An op that the target refuses in int8 and in float alike may have any: a CPU will run it.
    """
    try:
        refusal = _refusal(target, op, weights, activations, per_channel)
    except NotKnown:
        return ""
    has_better = any(target._replace(floats_as=x).supports(op) for x in ("int8", "float32"))
    return f"on {target.name}, {refusal}" if refusal and has_better else ""


def _refusal(
    target: Target, op: Op, weights: Scalar | None, activations: Scalar | None, per_channel: bool
) -> str:
    floats_as = type_name(Quantized(activations, 1.0)) if activations else "float32"
    target, trait = target._replace(floats_as=floats_as), getattr(op, "quant", None)
    stand_in = op
    if weights and isinstance(trait, tfl.Weighted):
        operands, place = list(op.operands), op.fields.operands.index(trait.weight)
        axis = trait.axis if per_channel else None
        operands[place] = _stored(getattr(op, trait.weight), weights, axis)
        stand_in = op.build(operands, op.attributes, [x.type for x in op.results])
    if weights and not activations:
        # Float kernels that read compressed weights, or a dequantize before them: both must run.
        widening = tfl.Dequantize(_stored(Value(Tensor((1,), F32)), weights, None))
        if not target.supports(widening):
            return "weights cannot be stored narrower than they are used"
        stand_in = stand_in if weights.is_integer else op
    refusal = target.refusal(stand_in)
    return refusal.cause if refusal else ""


def _stored(weight: Value, storage: Scalar, axis: int | None) -> Value:
    scales = 1.0 if axis is None else np.ones(weight.dim(axis))
    element = Quantized(storage, scales, axis=axis) if storage.is_integer else storage
    if weight.op is not None and weight.constant is None:
        return Value(weight.tensor.with_element(element))
    return const(np.broadcast_to(element.dtype.type(0), weight.static_shape), element)
