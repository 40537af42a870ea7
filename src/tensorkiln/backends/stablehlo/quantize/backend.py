"""StableHLO's contractions as layers."""

from __future__ import annotations

from tensorkiln.backends.stablehlo.legalize import forms
from tensorkiln.backends.stablehlo.legalize.sizes import own_sizes
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.common.windows import Padding, Window
from tensorkiln.frontends.stablehlo.legalize.channels_last import has_channels_last
from tensorkiln.ir import Op, Value
from tensorkiln.quantize.backend import Layer
from tensorkiln.quantize.lifting.backend import LiftingBackend


class HloBackend(LiftingBackend):
    def contraction_layer(self, layer: Layer, contraction: Op) -> Layer | None:
        op = contraction
        if not isinstance(op, hlo.Convolution | hlo.DotGeneral) or not op.rhs.tensor.is_static:
            return None
        if isinstance(op, hlo.Convolution):
            return _as_convolution(layer, op)
        input, weights = op.roles
        if weights.batch or len(weights.free) != 1:
            return layer._replace(has_patches=False)
        return layer._replace(axis=weights.free[0], has_patches=input.summed == [op.lhs.rank - 1])

    def row_axis(self, call: Op, gather: Op) -> int | None:
        assert isinstance(gather, hlo.Gather)
        numbers = gather.dimension_numbers
        axes = numbers.start_index_map
        is_plain = len(axes) == 1 and numbers.collapsed_slice_dims == axes
        return axes[0] if is_plain and not numbers.operand_batching_dims else None

    def times_looked_up(self, call: Op, gather: Op, factors: Value) -> Op:
        picked = gather.replace(
            operand=factors, start_indices=call.inputs[1], slice_sizes=(1,) * factors.rank
        )
        return hlo.Multiply(call.result, forms.broadcast(picked.result, own_sizes(call.result)))


def _as_convolution(layer: Layer, op: hlo.Convolution) -> Layer:
    layer = layer._replace(axis=op.layouts.kernel[-1], groups=op.feature_group_count)
    crops = any(amount < 0 for ends in op.edges for amount in ends)
    is_unusual = crops or any(op.gaps) or op.reversed_axes or op.batch_group_count > 1
    if is_unusual or not has_channels_last(op):
        return layer._replace(has_patches=False)
    padded = op.window(op.rhs.static_shape[:-2])
    geometry = padded.sizes[1:], padded.strides[1:], Padding.EXPLICIT, padded.dilations[1:]
    return layer._replace(window=Window(*geometry, op.edges))
