"""Lowers tfl ops to kernels. Every op here has passed support.py."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.func import Func
from tensorkiln.ir import Array, Op
from tensorkiln.runtime.native import support
from tensorkiln.runtime.native.image import Entry, Group, Layout
from tensorkiln.runtime.native.lowering import layers, movement, reductions
from tensorkiln.runtime.native.lowering.attention import find_attention
from tensorkiln.runtime.native.lowering.context import Context, Fusion
from tensorkiln.runtime.native.lowering.norms import find_norm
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
    support.REDUCTIONS + support.MASK_REDUCTIONS: reductions.reduction,
    tfl.Softmax: reductions.softmax,
    tfl.LogSoftmax: reductions.log_softmax,
    tfl.L2Normalization: reductions.l2_normalization,
    support.ELEMENTWISE: movement.elementwise,
    support.RESHAPES: movement.reshape,
    support.SELECTIONS: movement.selection,
    support.CONCATENATIONS: movement.concatenate,
    support.BLOCK_MOVES: movement.move_blocks,
    tfl.Tile: movement.tile,
    tfl.DynamicUpdateSlice: movement.update_slice,
    common.Resize: movement.resize,
    (tfl.Pad, tfl.PadV2): movement.pad,
    tfl.MirrorPad: movement.mirror_pad,
}


def lower(functions: Sequence[Func], target: Target, kept: int = 0) -> tuple[str, Array, Layout]:
    """Returns the text of an LLVM module, the constants that it reads, and how to call it.

    The first `kept` arguments are no ports. They are memory that the functions share, and that
    lasts from call to call.
    """
    plan = Plan(target)
    context = Context(plan)
    state = [*map(context.allocate, functions[0].arguments[:kept])]
    entries = []
    for function in functions:
        context.views.update(zip(function.arguments, state))
        first = len(plan.launches)
        inputs = [*map(context.input_port, function.arguments[kept:])]
        groups = [Group("", [], len(plan.launches)), *_lower_ops(context, function)]
        outputs = [*map(context.output_port, function.returned)]
        entries.append(Entry(inputs, outputs, first, [*groups, Group("", [], len(plan.launches))]))
    return plan.link(entries, state)


def _lower_ops(context: Context, function: Func) -> Iterator[Group]:
    positions = {op: position for position, op in enumerate(function.body.block)}
    ops = [op for op in positions if not op.is_terminator and not tfl.is_weight(op.results[0])]
    fusions: dict[Op, Fusion] = {}
    for op in ops:
        fusion = None if op in context.fused else find_attention(op) or find_norm(op)
        if fusion and context.fused.isdisjoint(fusion.ops):
            context.fused.update(fusion.ops)
            fusions[fusion.ops[-1]] = fusion
    for op in ops:
        if op in fusions:
            kind, context.group, emit = fusions[op]
            emit(context)
        elif op not in context.fused:
            kind, context.group = op.name, [op]
            next(rule for kinds, rule in _RULES.items() if isinstance(op, kinds))(context, op)
        else:
            continue
        yield Group(kind, sorted(positions[x] for x in context.group), len(context.plan.launches))
