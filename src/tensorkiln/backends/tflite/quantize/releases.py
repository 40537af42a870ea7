"""Which quantized forms an older LiteRT release can run.

A precision is judged on stand-in ops that have it, by the rule that dates the written file.
"""

from __future__ import annotations

import numpy as np

from tensorkiln.backends.tflite.quantize.weights import WeightStore, weight_axes
from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.kernel import parse_release
from tensorkiln.dialects.tfl.releases import need_of
from tensorkiln.ir import F16, I4, I8, NotKnown, Op, Quantized, Scalar, Value, const
from tensorkiln.quantize.calibration import is_real
from tensorkiln.quantize.recipe import Precision, Veto


def older_runtime_veto(runtime_version: str) -> Veto:
    """Returns a veto on the precisions whose kernels `runtime_version` lacks."""
    release = parse_release(runtime_version)

    def veto(op: Op, precision: Precision) -> str:
        if not isinstance(op, tfl.TflOp) or op.regions or precision.weights is None:
            return ""
        try:
            if precision.activations:
                stand_ins = _in_integers(op, precision, precision.activations)
            else:
                stand_ins = _with_stored_weights(op, precision)
        except NotKnown:
            return ""
        need = max(map(need_of, stand_ins), default=None)
        if need is None or need.is_met_by(release):
            return ""
        return f"runtime {runtime_version} lacks {need.feature}"

    return veto


def _in_integers(op: tfl.TflOp, precision: Precision, storage: Scalar) -> list[tfl.TflOp]:
    """Returns `op` on integers, and the casts at the edges of its region."""
    element = Quantized(storage, 1.0)
    real = const(0.0)
    casts = [tfl.Quantize.to(real, element), tfl.Dequantize(const(0, element))]

    def quantized(value: Value) -> Value:
        return Value(value.tensor.with_element(element)) if is_real(value) else value

    operands = [x and quantized(x) for x in op.operands]
    if isinstance(op.quant, tfl.Weighted):
        for place, axis in weight_axes(op).items():
            operands[place] = _stored(op.inputs[place], precision, axis)
    return [op.build(operands, op.attributes, [quantized(x).type for x in op.results]), *casts]


def _with_stored_weights(op: tfl.TflOp, precision: Precision) -> list[tfl.TflOp]:
    """Returns `op` as `WeightStore.shrink` would leave it, and the ops that widen its weights."""
    if isinstance(op, tfl.Convolution):
        op = op.build(op.written_operands(), op.attributes, [op.result.type])
    operands, attributes = list(op.operands), dict(op.attributes)
    is_hybrid = precision.is_hybrid or precision.weights is I4
    is_lookup = isinstance(op, tfl.Gather | tfl.EmbeddingLookup) and precision.weights is I8
    widening: list[tfl.TflOp] = []
    for place, axis in WeightStore().places(op, precision).items():
        weights = operands[place]
        assert weights is not None
        operands[place] = stored = _stored(weights, precision, axis)
        if not (is_hybrid or is_lookup):
            widening.append(tfl.Dequantize(stored))
            operands[place] = widening[-1].result
        elif is_hybrid and "asymmetric_quantize_inputs" in op.fields.attributes:
            attributes["asymmetric_quantize_inputs"] = True
    return [op.build(operands, attributes, [x.type for x in op.results]), *widening]


def _stored(weights: Value, precision: Precision, axis: int | None) -> Value:
    format, axis = precision.format, axis if precision.per_channel else None
    assert format is not None
    shape: tuple[int, ...] = () if axis is None else (weights.dim(axis),)
    if format.block_size:
        shape = weights.dim(0), weights.dim(1) // format.block_size
    element = format.element(np.broadcast_to(format.scale_type.dtype.type(1), shape), axis)
    return Value(weights.tensor.with_element(F16 if format.storage is F16 else element))
