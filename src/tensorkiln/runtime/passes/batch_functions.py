"""Readies `tf.BatchFunction` for the executor. A conversion inlines it, as a plain call."""

from __future__ import annotations

from collections.abc import Hashable

from tensorkiln.dialects import tf, tfrt
from tensorkiln.dialects.func import BOUND_INPUT, Call, Func, Return, functions
from tensorkiln.ir import Module, Op, Symbol, Value, attribute_key
from tensorkiln.rewrite import register_pass
from tensorkiln.runtime.passes.calls import CallGraph
from tensorkiln.transforms.cleanup import eliminate_dead_functions


@register_pass("tfrt-deduplicate-functions-invoked-by-batch-function")
def deduplicate_batch_functions(module: Module) -> None:
    """Have the batch ops of one shared_name call one function, and so share a queue."""
    graph, firsts = CallGraph(module), dict[str, Func]()
    for op in module.walk():
        if isinstance(op, tf.BatchFunction) and op.shared_name:
            for callee in graph.callees(op):
                first = firsts.setdefault(op.shared_name, callee)
                if _outline(first) != _outline(callee):
                    raise op.error(
                        f"it shares the name '{op.shared_name}' with a batch of "
                        f"'{first.sym_name}', but calls '{callee.sym_name}', which differs"
                    )
                if _details(first) == _details(callee):
                    op.f = Symbol(first.sym_name)
    eliminate_dead_functions(module)


def _outline(function: Func) -> Hashable:
    ops = ((op.name, *(x.type for x in op.results)) for op in function.body.walk())
    return function.type, *ops


def _details(function: Func) -> Hashable:
    """Returns a key of its weights, attributes and wiring, which its outline leaves out."""
    places: dict[Op | None, int] = {op: place for place, op in enumerate(function.body.walk())}
    return tuple(
        (
            attribute_key([getattr(op, name) for name in op.fields.attributes]),
            *((places.get(x.op), x.index) for x in op.inputs),
        )
        for op in function.body.walk()
    )


@register_pass("tfrt-expose-batch-functions")
def expose_batch_functions(module: Module) -> None:
    """Give each batch op a public callee, which is then lowered as a signature is."""
    graph, entries = CallGraph(module), dict[Hashable, Func]()
    for caller in functions(module):
        bound = {x: caller.argument_attributes(x.index).get(BOUND_INPUT) for x in caller.arguments}
        for op in caller.walk():
            if not isinstance(op, tf.BatchFunction):
                continue
            variables = tuple(bound.get(x) for x in op.arguments)
            for callee in graph.callees(op):
                if (callee, variables) not in entries:
                    entries[callee, variables] = _entry(graph, callee, variables)
                passed = [x for x in op.arguments if not bound.get(x)]
                batched = op.batched_count
                attributes = {
                    **op.fields.defaults,
                    **op.attributes,
                    "f": Symbol(entries[callee, variables].sym_name),
                    "operandSegmentSizes": (batched, len(passed) - batched),
                }
                op.replace_with(tfrt.TfBatchFunction.of(passed, callee.type.results, **attributes))


def _entry(graph: CallGraph, callee: Func, variables: tuple[Symbol | None, ...]) -> Func:
    """Adds an entry point that binds the variables itself, so that they can be frozen."""
    ordered: list[Value] = sorted(callee.arguments, key=lambda x: variables[x.index] is not None)
    entry = graph.add(f"{callee.sym_name}_batched", ordered)
    del entry.attributes["sym_visibility"]
    entry.arg_attrs = tuple(
        {BOUND_INPUT: name} if (name := variables[x.index]) else {} for x in ordered
    )
    arguments = dict(zip(ordered, entry.arguments))
    call = entry.body.block.append(Call.to(callee, (arguments[x] for x in callee.arguments)))
    entry.body.block.append(Return(call.results))
    return entry
