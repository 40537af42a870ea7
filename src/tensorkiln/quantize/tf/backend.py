"""TensorFlow's contractions as layers, and what each op set has integers for."""

from __future__ import annotations

from enum import StrEnum

from tensorkiln.dialects import tf
from tensorkiln.errors import UsageError
from tensorkiln.ir import Module, NotKnown, Op
from tensorkiln.passes.optimize_tf import output_axis
from tensorkiln.quantize.backend import Layer
from tensorkiln.quantize.lifting.backend import SpotBackend
from tensorkiln.quantize.lifting.outline import Composite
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


class TfBackend(SpotBackend):
    def __init__(self, module: Module, op_set: OpSet) -> None:
        super().__init__(module)
        self.op_set = op_set

    def spot_layer(self, call: Op, composite: Composite) -> Layer | None:
        op = composite.contraction
        try:
            axis = output_axis(op)
            layer = Layer(call, 0, 1, 2 if composite.form.has_bias else None, axis)
            if isinstance(op, tf.Convolution):
                return layer._replace(
                    window=op.window, groups=groups_of(op), has_patches=axis is not None
                )
        except NotKnown:
            return None
        return layer._replace(has_patches=_multiplies_rows(op))

    def spot_veto(self, call: Op, composite: Composite, precision: Precision) -> str:
        return self.lack(composite.contraction) if precision.activations else ""

    def lack(self, op: Op) -> str:
        """Why the op set cannot compute this contraction in integers, or ""."""
        if self.op_set is not OpSet.UNIFORM_QUANTIZED or isinstance(
            op, tf.Convolution | tf.GatherV2
        ):
            return ""
        is_known = isinstance(op, tf.MatMul) or op.inputs[0].tensor.shape is not None
        is_taken = is_known and _multiplies_rows(op)
        return "" if is_taken else "the uniform-quantized op set only multiplies rows by a matrix"


def _multiplies_rows(op: Op) -> bool:
    """Whether it multiplies the last axis of its input by one matrix."""
    is_transposed = op.attributes.get("transpose_a") or op.attributes.get("adj_x")
    is_matrix = len(op.inputs[1].tensor.shape or ()) == 2
    return is_matrix and not is_transposed and not isinstance(op, tf.Einsum)


def groups_of(op: tf.Convolution) -> int:
    if isinstance(op, tf.DepthwiseConv2dNative):
        return op.filter.dim(2)
    return op.input.dim(-1) // op.filter.dim(-2)
