"""Lowers tfl ops to kernels. Every op here has passed support/."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.func import Func
from tensorkiln.ir import Array, Block, Op
from tensorkiln.runtime.native.image import Entry, Extents, Group, Layout
from tensorkiln.runtime.native.lowering import (
    control_flow,
    convolutions,
    indexing,
    layers,
    movement,
    reductions,
)
from tensorkiln.runtime.native.lowering.attention import find_attention
from tensorkiln.runtime.native.lowering.context import Context, Fusion
from tensorkiln.runtime.native.lowering.norms import find_norm
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.support import kinds
from tensorkiln.runtime.native.targets import Target

_RULES: dict[type[Op] | tuple[type[Op], ...], Callable[[Context, Any], None]] = {
    tfl.Convolution: convolutions.convolution,
    tfl.TransposeConv: convolutions.transposed,
    tfl.FullyConnected: layers.fully_connected,
    tfl.BatchMatMul: layers.batch_matmul,
    tfl.MaxPool2D: reductions.max_pool,
    tfl.AveragePool2D: reductions.average_pool,
    kinds.REDUCTIONS + kinds.MASK_REDUCTIONS: reductions.reduction,
    tfl.Cumsum: reductions.cumulative_sum,
    tfl.Softmax: reductions.softmax,
    tfl.LogSoftmax: reductions.log_softmax,
    tfl.L2Normalization: reductions.l2_normalization,
    kinds.ELEMENTWISE: movement.elementwise,
    kinds.RESHAPES: movement.reshape,
    kinds.SELECTIONS: movement.selection,
    kinds.CONCATENATIONS: movement.concatenate,
    kinds.BLOCK_MOVES: movement.move_blocks,
    tfl.Tile: movement.tile,
    tfl.DynamicUpdateSlice: indexing.update_slice,
    common.Resize: movement.resize,
    (tfl.Pad, tfl.PadV2): movement.pad,
    tfl.MirrorPad: movement.mirror_pad,
    tfl.While: lambda context, op: control_flow.loop(context, op, _lower_block),
    tfl.If: lambda context, op: control_flow.branch(context, op, _lower_block),
}


def lower(
    functions: Sequence[Func], target: Target, kept: int = 0, extents: Extents | None = None
) -> tuple[str, Array, Layout]:
    """Returns the text of an LLVM module, the constants that it reads, and how to call it.

    The first `kept` arguments are no ports. They are memory that the functions share, and that
    lasts from call to call.
    """
    plan = Plan(target)
    context = Context(plan, functions)
    state = [*map(context.allocate, functions[0].arguments[:kept])]
    entries = []
    for function in functions:
        context.views.update(zip(function.arguments, state))
        context.writable.update(function.arguments)
        context.numbers = {op: number for number, op in enumerate(function.body.walk())}
        first, context.faults = len(plan.steps), []
        with plan.scope():
            inputs = [context.lengths_port(function.arguments[0], extents)] if extents else []
            inputs += map(context.input_port, function.arguments[kept + len(inputs) :])
            groups = [Group("", [], len(plan.steps)), *_lower_block(context, function.body.block)]
            outputs = [*map(context.output_port, function.returned)]
        groups.append(Group("", [], len(plan.steps)))
        entries.append(Entry(inputs, outputs, first, groups, context.faults))
    return plan.link(entries, state)


def _lower_block(context: Context, block: Block) -> list[Group]:
    ops = [op for op in block if not op.is_terminator and not all(map(tfl.is_weight, op.results))]
    fusions: dict[Op, Fusion] = {}
    for op in ops:
        fusion = (
            None if op in context.fused else find_attention(context, op) or find_norm(context, op)
        )
        if fusion and context.fused.isdisjoint(fusion.ops):
            context.fused.update(fusion.ops)
            fusions[fusion.ops[-1]] = fusion
    groups, outer = [], context.group
    for op in ops:
        if op in fusions:
            kind, context.group, emit = fusions[op]
            emit(context)
        elif op not in context.fused:
            kind, context.group = op.name, [op]
            _rule_for(op)(context, op)
        else:
            continue
        numbers = sorted(context.numbers[x] for x in context.group)
        groups.append(Group(kind, numbers, len(context.plan.steps)))
    context.group = outer
    return groups


def _rule_for(op: Op) -> Callable[[Context, Any], None]:
    if kinds.indices_of(op):
        return indexing.pick
    return next(rule for kind, rule in _RULES.items() if isinstance(op, kind))
