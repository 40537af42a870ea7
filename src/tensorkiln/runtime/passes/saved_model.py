"""Moves to load time what need not be done on each call."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

from tensorkiln.dialects import common, tfl, tfrt
from tensorkiln.dialects.func import BOUND_INPUT, INITIALIZER_TYPE, Func, Return, functions
from tensorkiln.ir import Module, Op, Value, const
from tensorkiln.rewrite import register_pass
from tensorkiln.runtime.passes.calls import CallGraph, Effect, copy_into, is_handle, own_effect


@register_pass("tfrt-lower-tf-savedmodel")
def lower_saved_model(
    module: Module, *, hoist_invariant_ops: bool = False, fuse_get_resource_ops: bool = True
) -> None:
    """Name all state, mark the initializers, and hoist invariant ops into _tfrt_resource_init."""
    tfrt.check_not_lowered(module)
    _mark_initializers(module)
    _unbind_arguments(module)
    _name_recurrent_states(module)
    if hoist_invariant_ops:
        _hoist(CallGraph(module), fuse_get_resource_ops)


def _mark_initializers(module: Module) -> None:
    graph = CallGraph(module)
    for op in module.walk():
        if op.name in ("tfl.call_once", "tf_saved_model.session_initializer"):
            for function in graph.callees(op):
                function.attributes.setdefault(INITIALIZER_TYPE, "init_op")
                function.attributes.pop("sym_visibility", None)
            op.erase()


def _unbind_arguments(module: Module) -> None:
    """Replaces each bound argument by its variable's handle, or its asset's name."""
    for function in functions(module):
        for argument in function.arguments[::-1]:
            if name := function.argument_attributes(argument.index).get(BOUND_INPUT):
                from tensorkiln.dialects import tf

                handle = tf.VarHandleOp.build((), {"shared_name": str(name)}, [argument.type])
                made = handle if common.is_resource(argument) else const(name.encode()).op
                assert made is not None
                function.body.block.insert([made], function.body.block.first)
                argument.replace_uses(made.result)
                function.erase_argument(argument.index)


def _name_recurrent_states(module: Module) -> None:
    """Names recurrent states, which the graph identifies by values that lowering loses."""
    names: dict[object, str] = {}
    for op in module.walk():
        if isinstance(op, tfl.Variable | tfl.Recurrent):
            keys = (names.setdefault(key, f"state {len(names)}") for key in op.state_keys)
            op.attributes.setdefault(tfl.STATE_NAMES, tuple(keys))


def _hoist(graph: CallGraph, fuse: bool) -> None:
    serving, loading = graph.serving(), graph.reached_from(graph.initializers())
    written = {
        _handle_name(op.resource)
        for function in serving
        for op in function.walk()
        if isinstance(op, common.Stateful) and own_effect(op) is Effect.WRITES
    }
    initializer, indices = graph.add(tfrt.RESOURCE_INIT, ()), count()
    for function in (each for each in serving if each not in loading):
        _move_into(initializer, function, _invariant_ops(function, written), indices, fuse)
    if initializer.body.block.first is None:
        initializer.erase()
    else:
        initializer.body.block.append(Return([]))
        initializer.attributes[INITIALIZER_TYPE] = "resource_init"
        del initializer.attributes["sym_visibility"]


def _move_into(
    initializer: Func, function: Func, ops: dict[Op, None], indices: Iterator[int], fuse: bool
) -> None:
    """Moves ops to the initializer, which stores the values that `function` then fetches."""
    copies: dict[Value, Value] = {}
    copy_into(initializer, ops, copies)
    needed = {next(indices): x for op in ops for x in op.results if x.users.keys() - ops}
    for index, value in needed.items():
        initializer.body.block.append(tfrt.TfSetResource.of([copies[value]], index=index))
    groups = [tuple(needed)] if fuse and needed else [(index,) for index in needed]
    for group in groups:
        fetch = tfrt.TfGetResource.of((), (needed[x].type for x in group), indices=group)
        function.body.block.insert([fetch], next(iter(ops)))
        for index, result in zip(group, fetch.results):
            needed[index].replace_uses(result)
    for op in reversed(ops):
        op.erase()


def _invariant_ops(function: Func, written: set[str | None]) -> dict[Op, None]:
    """Returns the ops to hoist. A private function may never run, so what can fail stays."""
    found: dict[Op, None] = {}
    for op in function.body.block:
        if not op.results or op.regions or not all(x.op in found for x in op.inputs):
            continue
        if isinstance(op, common.Stateful):
            is_invariant = function.is_public and not written & {None, _handle_name(op.resource)}
        else:
            takes_indices = any(x.element.is_integer for x in op.inputs)
            is_invariant = op.pure and (function.is_public or not takes_indices)
        if is_invariant:
            found[op] = None
    return found


def _handle_name(value: Value) -> str | None:
    """Returns a handle's name, or None if it could be any."""
    return value.op.execute(None, [])[0] if value.op and is_handle(value) else None
