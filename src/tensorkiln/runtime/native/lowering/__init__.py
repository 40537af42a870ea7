"""Lowers tfl ops to kernels. Every op here has passed support.py."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.func import Func
from tensorkiln.ir import Array, Op
from tensorkiln.runtime.native import support
from tensorkiln.runtime.native.image import Group, Layout
from tensorkiln.runtime.native.lowering import layers, movement, reductions
from tensorkiln.runtime.native.lowering.context import Context
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.targets import Target

_RULES: dict[type[Op] | tuple[type[Op], ...], Callable[[Context, Any], None]] = {
    tfl.Conv2D: layers.convolution,
    tfl.DepthwiseConv2D: layers.depthwise,
    tfl.TransposeConv: layers.transposed,
    tfl.FullyConnected: layers.fully_connected,
    tfl.BatchMatMul: layers.batch_matmul,
    tfl.MaxPool2D: reductions.max_pool,
    tfl.AveragePool2D: reductions.average_pool,
    support.REDUCTIONS: reductions.reduction,
    tfl.Softmax: reductions.softmax,
    tfl.LogSoftmax: reductions.log_softmax,
    tfl.L2Normalization: reductions.l2_normalization,
    support.ELEMENTWISE: movement.elementwise,
    support.RESHAPES: movement.reshape,
    support.SELECTIONS: movement.selection,
    support.CONCATENATIONS: movement.concatenate,
    support.BLOCK_MOVES: movement.move_blocks,
    tfl.Tile: movement.tile,
    common.Resize: movement.resize,
    (tfl.Pad, tfl.PadV2): movement.pad,
    tfl.MirrorPad: movement.mirror_pad,
}


def lower(function: Func, target: Target) -> tuple[str, Array, Layout]:
    """Returns the text of an LLVM module, the constants that it reads, and how to call it."""
    plan = Plan(target)
    context = Context(plan)
    positions = {op: position for position, op in enumerate(function.body.block)}
    inputs = [*map(context.input_port, function.arguments)]
    groups = [Group([], len(plan.launches))]
    for op in positions:
        if op.is_terminator or op in context.fused or tfl.is_weight(op.results[0]):
            continue
        context.group = [op]
        next(rule for kinds, rule in _RULES.items() if isinstance(op, kinds))(context, op)
        groups.append(Group([positions[each] for each in context.group], len(plan.launches)))
    outputs = [*map(context.output_port, function.returned)]
    return plan.link(inputs, outputs, [*groups, Group([], len(plan.launches))])
