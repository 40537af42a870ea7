"""Layers with float inputs and integer weights. Each row or image of the input is quantized.

With x ≈ (q − z) · s for a row and w · t for a column:  x · (w · t) ≈ (q · w − z · Σw) · s · t
"""

from __future__ import annotations

from functools import partial

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.base import quantized_element
from tensorkiln.ir import Array, Quantized, Value
from tensorkiln.runtime.native.kernels.blockwise import multiply_blocks, pack_blocks
from tensorkiln.runtime.native.kernels.epilogue import Epilogue, Stage
from tensorkiln.runtime.native.kernels.matmul import multiply
from tensorkiln.runtime.native.kernels.rows import quantize_images, quantize_rows
from tensorkiln.runtime.native.kernels.tiles import Panels
from tensorkiln.runtime.native.lowering.context import Context
from tensorkiln.runtime.native.lowering.formulas import settle
from tensorkiln.runtime.native.targets import Target
from tensorkiln.runtime.native.vectors import FLOAT, Register
from tensorkiln.runtime.native.views import View, identity_of


def fully_connected(context: Context, op: tfl.Linear) -> None:
    plan, element = context.plan, quantized_element(op.filter)
    assert element is not None
    shape = *op.result.static_shape[:-1], op.filter.dim(-1)
    held, zeros, steps = plan.once(
        ("quantized rows", op.input, shape),
        lambda: quantize_rows(plan, context.as_rows(context.view(op.input), shape)),
    )
    panels, sums, scales = packed_weights(context, op.filter)
    epilogue = _epilogue(context, op, zeros, sums, steps, scales)
    if element.block_size:
        multiply_blocks(plan, held, panels, epilogue)
    else:
        multiply(plan, held, panels, None, epilogue)


def convolution(context: Context, op: tfl.Conv2D) -> None:
    """Quantizes the padded image, so that its padding becomes z."""
    if op.window.sizes == op.window.strides == (1, 1):  # XNNPACK takes each pixel for a row.
        fully_connected(context, op)
        return
    element, filter = quantized_element(op.filter), np.asarray(op.filter.array)
    assert element is not None
    image = context.dense(context.windowed(op, context.view(op.input)))
    held, zeros, steps = quantize_images(context.plan, image)
    weights, scales = filter.reshape(len(filter), -1).T, View.constant(element.scales, np.float32)
    epilogue = _epilogue(context, op, zeros, View.constant(weights.sum(0, np.int32)), steps, scales)
    multiply(context.plan, held.windows(op.window), weights, None, epilogue)


def _epilogue(context: Context, op: tfl.Linear, *operands: View) -> Epilogue:
    """`operands` are z, Σw, s and t."""

    def rescale(total: Register, zero: Register, sum: Register, *factors: Register) -> Register:
        step, scale, *bias = factors
        real = (total - zero.to(sum.kind) * sum).to(FLOAT) * step * scale
        return settle(real + bias[0] if bias else real, op)

    biases = [context.view(op.bias)] if op.bias else []
    return context.epilogue(op, Stage(rescale, [*operands, *biases]))


def packed_weights(context: Context, filter: Value) -> tuple[Panels, View, View]:
    """Returns the panels, Σw and t. They suit any number of rows, so signatures share them."""
    element = quantized_element(filter)
    assert element is not None
    pack = partial(_pack, context.plan.target, filter.array, element)
    return context.packed((identity_of(filter.array), element), pack)


def _pack(target: Target, filter: Array, element: Quantized) -> tuple[Panels, View, View]:
    weights = np.asarray(filter).reshape(len(filter), -1)
    if size := element.block_size:  # The blocks' scales are part of w.
        sums = weights.reshape(len(weights), -1, size).sum(-1, np.int32) * element.scales
        columns = View.constant(sums.sum(-1), np.float32), View.constant(1, np.float32)
        return pack_blocks(target, weights, element.scales), *columns
    panels = Panels.packed(weights.T, target.tile_width, weights.shape[1], target.dot.group)
    sums = weights.sum(-1, np.int32)
    return panels, View.constant(sums), View.constant(element.scales, np.float32)
