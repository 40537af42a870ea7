"""Dense layers and batch matmuls."""

from __future__ import annotations

from functools import partial

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, Array
from tensorkiln.runtime.native.kernels.epilogue import Stage
from tensorkiln.runtime.native.kernels.matmul import multiply
from tensorkiln.runtime.native.kernels.tiles import Panels
from tensorkiln.runtime.native.lowering import hybrid
from tensorkiln.runtime.native.lowering.context import Context
from tensorkiln.runtime.native.lowering.formulas import scale_of, settle
from tensorkiln.runtime.native.lowering.weights import input_dtype, weights_of
from tensorkiln.runtime.native.support.layers import quantizes_input
from tensorkiln.runtime.native.views import identity_of


def fully_connected(context: Context, op: tfl.FullyConnected) -> None:
    if quantizes_input(op):
        hybrid.fully_connected(context, op)
        return
    filter, bias, stage = weights_of(op, 0)
    shape = *op.result.static_shape[:-1], len(filter)
    left = context.as_rows(
        context.held_as(op.input, input_dtype(context.plan.target, op, filter)), shape
    )
    right: Array | Panels = filter
    if context.shares_weights and op.input.element is F32:
        pack = partial(Panels.packed, filter, context.plan.target.tile_width, len(filter), 1)
        stored = tfl.before_widening(op.filter)
        right = context.packed((identity_of(stored.array), stored.element), pack)
    multiply(context.plan, left, right, bias, context.epilogue(op, stage))


def rescaling(op: tfl.BatchMatMul) -> list[Stage]:
    """Returns what takes its sums to the units of its result: nothing, in floats."""
    if all(x.element is F32 for x in (op.x, op.y, op.result)):
        return []
    scale = float(scale_of(op.x) * scale_of(op.y) / scale_of(op.result))
    return [Stage(lambda total: settle(total * scale, op))]


def batch_matmul(context: Context, op: tfl.BatchMatMul) -> None:
    """Multiplies in floats, which for quantized operands is exact while sums stay below 2²⁴."""
    x, y = (
        context.held_as(value, np.float32).moveaxis(-1, -2 if is_adjoint else -1)
        for value, is_adjoint in ((op.x, op.adj_x), (op.y, op.adj_y))
    )
    x, y = context.with_dense_rows(x), context.with_dense_rows(y)
    epilogue = context.epilogue(op, *rescaling(op))
    batch = epilogue.shape[:-2]
    x = x.broadcast_to([*batch, *x.shape[-2:]])
    if y.buffer.is_constant and len(y.shape) == 2:  # Weights: packed, and met by all rows alike.
        multiply(context.plan, x, y.array, None, epilogue)
    else:
        y = y.broadcast_to([*batch, *y.shape[-2:]])
        multiply(context.plan, x, y, None, epilogue, len(batch))
