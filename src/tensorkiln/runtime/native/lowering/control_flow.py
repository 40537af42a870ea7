"""Loops and branches, as jumps between kernels. What they carry or give has memory of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import Block, Value
from tensorkiln.runtime.native.kernels.epilogue import Epilogue, Stage
from tensorkiln.runtime.native.kernels.map_reduce import map_reduce
from tensorkiln.runtime.native.lowering.context import Context
from tensorkiln.runtime.native.plan import Jump
from tensorkiln.runtime.native.vectors import FLOAT
from tensorkiln.runtime.native.views import View

LowerBlock = Callable[[Context, Block], object]


def loop(context: Context, op: tfl.While, lower_block: LowerBlock) -> None:
    plan, carried = context.plan, []
    for initial, argument, yielded in zip(op.initial, op.body.arguments, op.body.yielded):
        view = context.view(initial)
        if yielded is not argument:
            view = context.copy(view, context.allocate(argument))
            context.writable.add(argument)
        carried.append(view)
    for values in op.cond.arguments, op.body.arguments, op.results:
        context.views.update(zip(values, carried))
    never, top = _flag(context, View.constant(0, np.float32)), len(plan.steps)
    with plan.scope():
        lower_block(context, op.cond.block)
        with plan.only_if(_flag(context, context.view(op.cond.yielded[0]))):
            lower_block(context, op.body.block)
            _assign(context, op.body.yielded, carried)
            plan.steps.append(Jump(never, top))


def branch(context: Context, op: tfl.If, lower_block: LowerBlock) -> None:
    results, condition = [*map(context.allocate, op.results)], context.view(op.condition)
    flags = _flag(context, condition), _flag(context, condition, Stage(lambda x: 1 - x.to(FLOAT)))
    for flag, region in zip(flags, op.regions):
        with context.plan.only_if(flag):
            lower_block(context, region.block)
            _assign(context, region.yielded, results)


def _flag(context: Context, condition: View, *stages: Stage) -> View:
    """Returns a condition as a float of the arena, which is what a jump reads."""
    if condition.kind == FLOAT and not condition.buffer.is_constant and not stages:
        return condition
    flag = View.empty(condition.shape, np.float32)
    map_reduce(context.plan, condition, Epilogue.into(flag, *stages))
    return flag


def _assign(context: Context, values: Sequence[Value], targets: Sequence[View]) -> None:
    """Copies values to their targets as if all at once, since one may lie in another's target."""
    pairs = zip(map(context.view, values), targets)
    moves = [(source, target) for source, target in pairs if source.array is not target.array]
    written = {target.buffer for _, target in moves}
    sources = [context.copy(x) if x.buffer in written else x for x, _ in moves]
    for source, (_, target) in zip(sources, moves):
        context.copy(source, target)
