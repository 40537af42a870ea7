"""TensorFlow's contractions as layers, and what each op set has integers for."""

from __future__ import annotations

from enum import StrEnum

from tensorkiln.backends.saved_model.optimize import output_axis
from tensorkiln.dialects import tf
from tensorkiln.errors import UsageError
from tensorkiln.ir import Module, NotKnown, Op, Value
from tensorkiln.quantize.backend import Layer
from tensorkiln.quantize.lifting.backend import LiftingBackend
from tensorkiln.quantize.recipe import Precision


class OpSet(StrEnum):
    TF = "TF"
    XLA = "XLA"
    UNIFORM_QUANTIZED = "UNIFORM_QUANTIZED"

    @classmethod
    def named(cls, name: str) -> OpSet:
        try:
            return cls(name.upper().replace("-", "_"))
        except ValueError:
            raise UsageError(f"'{name}' is not an op set; use {', '.join(cls)}") from None


class TfBackend(LiftingBackend):
    def __init__(self, module: Module, op_set: OpSet) -> None:
        super().__init__(module)
        self.op_set = op_set

    def contraction_layer(self, layer: Layer, contraction: Op) -> Layer | None:
        try:
            layer = layer._replace(axis=output_axis(contraction))
            if isinstance(contraction, tf.Convolution):
                window, groups = contraction.window, groups_of(contraction)
                has_patches = layer.axis is not None
                return layer._replace(window=window, groups=groups, has_patches=has_patches)
        except NotKnown:
            return None
        return layer._replace(has_patches=_multiplies_rows(contraction))

    def contraction_veto(self, contraction: Op, precision: Precision) -> str:
        return self.lack(contraction) if precision.activations else ""

    def row_axis(self, call: Op, gather: Op) -> int | None:
        table, _, axis = call.inputs
        is_plain = axis.constant is not None and not gather.attributes.get("batch_dims")
        return int(axis.item % table.rank) if is_plain else None

    def times_looked_up(self, call: Op, gather: Op, factors: Value) -> Op:
        _, ids, axis = call.inputs
        return tf.Mul(call.result, tf.GatherV2(factors, ids, axis).result)

    def lack(self, op: Op) -> str:
        """Returns why the op set cannot compute this contraction in integers, or ""."""
        is_matmul = not isinstance(op, tf.Convolution | tf.GatherV2)
        if self.op_set is not OpSet.UNIFORM_QUANTIZED or not is_matmul:
            return ""
        is_known = isinstance(op, tf.MatMul) or op.inputs[0].tensor.shape is not None
        is_taken = is_known and _multiplies_rows(op)
        return "" if is_taken else "the uniform-quantized op set only multiplies rows by a matrix"


def _multiplies_rows(op: Op) -> bool:
    """Returns whether it multiplies the last axis of its input by one matrix."""
    is_matrix = len(op.inputs[1].tensor.shape or ()) == 2
    return is_matrix and not transposes_input(op) and not isinstance(op, tf.Einsum)


def transposes_input(product: Op) -> bool:
    return bool(product.attributes.get("transpose_a") or product.attributes.get("adj_x"))


def transposes_weights(product: Op) -> bool:
    return bool(product.attributes.get("transpose_b") or product.attributes.get("adj_y"))


def groups_of(op: tf.Convolution) -> int:
    if isinstance(op, tf.DepthwiseConv2dNative):
        return op.filter.dim(2)
    return op.input.dim(-1) // op.filter.dim(-2)
