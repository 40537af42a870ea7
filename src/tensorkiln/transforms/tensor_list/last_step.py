"""Shortens the list of a recurrent layer's outputs when only the last time step is read."""

from __future__ import annotations

from tensorkiln.dialects import common, tf
from tensorkiln.ir import NotKnown, Op, const
from tensorkiln.transforms.control_flow.counting import (
    is_iteration_counter,
    is_same_number,
    known_scalar,
    limits_of,
    trip_count,
)


def keep_only_last_steps(loop: common.Loop) -> None:
    """stack(list)[-1]  ->  the carried state that was written last, or else a list of one"""
    for index, (initial, yielded) in enumerate(zip(loop.initial, loop.body.yielded)):
        reserve, write, argument = initial.op, yielded.op, loop.body.arguments[index]
        if not (
            isinstance(reserve, tf.TensorListReserve)
            and isinstance(write, tf.TensorListSetItem)
            and write.input_handle is argument
            and all(value.used_once for value in (initial, argument, yielded))
            and not loop.cond.arguments[index].users
        ):
            continue
        stacks = list(loop.results[index].users)
        if not all(isinstance(op, tf.TensorListStack) for op in stacks):
            continue
        reads = [user for stack in stacks for user in stack.result.users]
        if not reads or not all(map(_reads_last_row, reads)):
            continue
        size, limits = reserve.num_elements, limits_of(loop)
        if (
            limits
            and all(is_same_number(x, size) for x in limits)
            and is_iteration_counter(loop, write.index)
        ):
            has_run = True  # Or there would be no last row to read.
        elif (known_scalar(size), known_scalar(write.index)) == (1, 0):
            has_run = bool(trip_count(loop))
        else:
            continue
        if has_run and write.item in loop.body.yielded:
            for read in reads:
                read.replace_with([loop.results[loop.body.yielded.index(write.item)]])
        else:
            reserve.set_operands([reserve.element_shape, const(1)])
            write.set_operands([argument, const(0), write.item])
            for stack in stacks:
                stack.replace_with(stack.replace(num_elements=1))


def _reads_last_row(op: Op) -> bool:
    if not isinstance(op, tf.StridedSlice):
        return False
    try:
        first, *rest = op.known_subscripts()
    except (NotKnown, ValueError):
        return False
    return first == -1 and all(item == slice(None, None, 1) for item in rest)
