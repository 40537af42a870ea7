"""An op's tensors as a device sees them: weights or activations, and of which type."""

from __future__ import annotations

from tensorkiln.dialects import tfl
from tensorkiln.ir import Op, Tensor, Value


def activations(op: Op) -> list[Value]:
    values = (*op.inputs, *op.results)
    return [x for x in values if isinstance(x.type, Tensor) and not tfl.is_weight(x)]


def weights_of(op: Op) -> Value | None:
    """Returns a layer's filter, a lookup's table, or one of a recurrent layer's matrices."""
    if isinstance(op, tfl.Gather):
        return op.params if tfl.is_weight(op.params) else None
    names = "filter", "table", "input_to_output_weights", "weights", "feature_weights"
    return next((getattr(op, name) for name in names if name in op.fields.operands), None)


TYPE_NAMES = (
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool"),
    *("int2", "int4", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"),
    *("plain int8", "plain uint8", "plain int16", "plain uint16", "string", "resource", "variant"),
)
