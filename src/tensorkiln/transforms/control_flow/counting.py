"""Induction variables and trip counts of loops."""

from __future__ import annotations

from tensorkiln.dialects import common, tf
from tensorkiln.ir import Op, Value


def source_of(value: Value) -> Op | None:
    """Returns the op that defines `value`, as a result or as an argument of a region."""
    return value.op if value.argument_of is None else value.argument_of.owner


def known_scalar(value: Value) -> int | None:
    constant = value.constant
    is_count = constant is not None and constant.ndim == 0 and value.element.is_integer
    return value.item if is_count else None


def counter_of(loop: common.Loop, index: int) -> tuple[int, int] | None:
    """Returns the start and step of a carried value that is `start + iteration · step`."""
    match loop.body.yielded[index]:
        case Value(tf.AddV2(x, y) | tf.Add(x, y)) if loop.body.arguments[index] in (x, y):
            start = known_scalar(loop.initial[index])
            step = known_scalar(y if x is loop.body.arguments[index] else x)
            if start is not None and step is not None:
                return start, step
    return None


def is_iteration_counter(loop: common.Loop, value: Value) -> bool:
    """Returns whether `value` is the argument that counts iterations: 0, 1, 2, ..."""
    return value.op is None and source_of(value) is loop and counter_of(loop, value.index) == (0, 1)


def limits_of(loop: common.Loop) -> list[Value] | None:
    """Returns a, b, ... if the condition is `i < a and i < b ...` and they are loop-invariant."""
    limits, tests = list[Value](), list(loop.cond.yielded)
    while tests:
        match tests.pop():
            case Value(tf.LogicalAnd(x, y)) if len(limits) + len(tests) < 8:
                tests += x, y
            case Value(tf.Less(counter, limit)) if is_iteration_counter(loop, counter) and (
                limit.constant is not None or limit.block is not loop.cond.block
            ):
                limits.append(limit)
            case _:
                return None
    return limits


def trip_count(loop: common.Loop) -> int | None:
    counts = [known_scalar(limit) for limit in limits_of(loop) or ()]
    fixed = [count for count in counts if count is not None]
    return max(0, min(fixed)) if fixed and fixed == counts else None


def is_same_number(a: Value, b: Value) -> bool:
    return a is b or (known_scalar(a) is not None and known_scalar(a) == known_scalar(b))
