"""Edits of one loop or branch. They reroute uses; `remove_unobserved` then drops what is left."""

from __future__ import annotations

from collections.abc import Hashable

from tensorkiln.dialects import common, tf
from tensorkiln.ir import Value
from tensorkiln.transforms.control_flow.counting import counter_of, is_same_number, trip_count
from tensorkiln.transforms.inline import inline_region


def simplify_branch(op: common.Branch) -> bool:
    """if(true, a, b)  ->  a;   a result that every branch takes from outside  ->  that value"""
    if (taken := op.taken) is not None:
        inline_region(taken, (), op)
        return True
    changed = False
    for result, first, *others in zip(op.results, *(region.yielded for region in op.regions)):
        if others and all(other is first for other in others):
            changed |= _reroute(result, first)
    return changed


def simplify_loop(loop: common.Loop) -> bool:
    if _never_runs(loop):
        loop.replace_with(loop.initial)
        return True
    changed = _capture_invariants(loop) | _merge_twins(loop)
    return _merge_equal_tests(loop) | changed


def _never_runs(loop: common.Loop) -> bool:
    constant = loop.cond.yielded[0].constant
    is_false = constant is not None and not constant.any()
    return (is_false or trip_count(loop) == 0) and all(op.pure for op in loop.cond.walk())


def _capture_invariants(loop: common.Loop) -> bool:
    """Replaces each carried value that the body yields unchanged by its initial value."""
    changed = False
    for index, (initial, yielded) in enumerate(zip(loop.initial, loop.body.yielded)):
        if yielded is loop.body.arguments[index] or yielded is initial:
            for value in _carried(loop, index):
                changed |= _reroute(value, initial)
    return changed


def _merge_twins(loop: common.Loop) -> bool:
    """Merges carried values that start and advance alike, as TensorFlow's two counters do."""
    changed, firsts = False, dict[Hashable, int]()
    for index, course in enumerate(zip(loop.initial, loop.body.yielded)):
        key = counter_of(loop, index) or course, course[0].element
        first = firsts.setdefault(key, index)
        for twin, value in zip(_carried(loop, index), _carried(loop, first)):
            changed |= _reroute(twin, value)
    return changed


def _merge_equal_tests(loop: common.Loop) -> bool:
    """i < n and i < n  ->  i < n"""
    match test := loop.cond.yielded[0]:
        case Value(tf.LogicalAnd(Value(tf.Less(i, n)) as first, Value(tf.Less(j, m)))):
            return i is j and is_same_number(n, m) and _reroute(test, first)
    return False


def _carried(loop: common.Loop, index: int) -> list[Value]:
    return [loop.cond.arguments[index], loop.body.arguments[index], loop.results[index]]


def _reroute(old: Value, new: Value) -> bool:
    is_edit = old is not new and bool(old.users)
    if is_edit:
        old.replace_uses(new)
    return is_edit
