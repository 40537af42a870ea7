"""Dense layers and batch matmuls."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.base import quantized_element
from tensorkiln.ir import F32, Array
from tensorkiln.runtime.native.kernels.epilogue import Epilogue, Stage
from tensorkiln.runtime.native.kernels.map_reduce import map_reduce
from tensorkiln.runtime.native.kernels.matmul import multiply
from tensorkiln.runtime.native.kernels.packing import pack_matrix
from tensorkiln.runtime.native.kernels.tiles import Panels
from tensorkiln.runtime.native.lowering import hybrid
from tensorkiln.runtime.native.lowering.context import Context
from tensorkiln.runtime.native.lowering.formulas import scale_of, settle
from tensorkiln.runtime.native.lowering.weights import input_dtype, weights_of
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.support.layers import MAX_INTEGER_DEPTH, quantizes_input
from tensorkiln.runtime.native.vectors import FLOAT
from tensorkiln.runtime.native.views import View, identity_of

MIN_PACKED_ROWS = 32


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
    return [Stage(lambda total: settle(total.to(FLOAT) * scale, op))]


def multiplies_integers(context: Context, op: tfl.BatchMatMul) -> bool:
    """Returns whether it is quantized, and has rows enough to repay the packing of `y`."""
    depth = context.sizes(op.x)[-2 if op.adj_x else -1]
    is_quantized = all(map(quantized_element, (op.x, op.y))) and context.plan.target.dot.group > 1
    fits = isinstance(depth, int) and depth <= MAX_INTEGER_DEPTH // 2
    return is_quantized and fits and op.result.dim(-2) >= MIN_PACKED_ROWS


def batch_matmul(context: Context, op: tfl.BatchMatMul) -> None:
    """Multiplies in integers; or in floats, which for those is exact while sums stay below 2²⁴."""
    plan, is_integer = context.plan, multiplies_integers(context, op)
    dtype = plan.target.dot.dtype if is_integer else "float32"
    x, y = (
        context.held_as(value, dtype).moveaxis(-1, -2 if is_adjoint else -1)
        for value, is_adjoint in ((op.x, op.adj_x), (op.y, op.adj_y))
    )
    x, epilogue = context.with_dense_rows(x), context.epilogue(op, *rescaling(op))
    batch, depth = epilogue.shape[:-2], context.sizes(op.x)[-2 if op.adj_x else -1]
    left, length = (
        x.broadcast_to([*batch, *x.shape[-2:]]),
        None if isinstance(depth, int) else depth,
    )
    if is_integer:
        panels, column_sums, zero = pack_matrix(plan, y)
        panels = panels._replace(
            first=panels.first.broadcast_to([*batch, *panels.first.shape[-2:]])
        )
        centered = epilogue.after(*_centering(plan, x, column_sums, zero))
        multiply(plan, left, panels, None, centered, len(batch))
    elif y.buffer.is_constant and len(y.shape) == 2 and not length:  # Weights, met by all rows.
        multiply(plan, left, y.array, None, epilogue)
    else:
        y = context.with_dense_rows(y).broadcast_to([*batch, *y.shape[-2:]])
        multiply(plan, left, y, None, epilogue, len(batch), length)


def _centering(plan: Plan, x: View, column_sums: View, zero: int) -> Iterator[Stage]:
    """Yields the last terms of Σ (x − a)(w − b) = Σ x · w − a · Σ w − b · Σ (x − a)."""
    if x.zero:
        yield Stage(lambda total, weights: total - weights * x.zero, [column_sums])
    if zero:
        row_sums = x[..., 0].like(np.int32)
        map_reduce(plan, x, Epilogue.into(row_sums))
        yield Stage(lambda total, row: total - row * zero, [row_sums[..., None]])
