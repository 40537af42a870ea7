"""Gives the regions of loops and branches functions of their own: bytecode has no nesting."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.dialects import common, tfrt
from tensorkiln.dialects.func import Func, Return
from tensorkiln.ir import Module, Op, Region, Symbol, Value, const
from tensorkiln.rewrite import register_pass
from tensorkiln.runtime import native
from tensorkiln.runtime.passes.calls import CallGraph, copy_into


@register_pass("tf-region-control-flow-to-functional")
def outline_control_flow(module: Module, *, keep_native: bool = False) -> None:
    """Replace loops and branches with regions by tf.While, tf.If and tf.Case."""
    graph, pending = CallGraph(module), tfrt.interpreted(module)
    compiling = set(graph.serving() if keep_native else ())  # Those that get native calls.
    while pending:
        function = pending.pop()
        for op in function.body.block:
            if function in compiling and op.regions and native.supports(op):
                continue
            if isinstance(op, common.Loop | common.Branch):
                functional = _functional(op, function.sym_name, graph)
                function.body.block.insert([functional], op, op.loc)
                op.replace_with(functional.results[: len(op.results)])
                pending += graph.callees(functional)
                compiling.update(graph.callees(functional) if function in compiling else ())


def _functional(op: common.Loop | common.Branch, caller: str, graph: CallGraph) -> Op:
    """Returns the op's functional form. Captures are passed last; a loop carries them."""
    from tensorkiln.dialects import tf  # Slow to import, and most .tflite files have no region.

    captured = op.captures()

    def scalar(test: Value) -> Value:
        """Reshapes a test to a scalar: a functional op takes any vector, even [False], for true."""
        return test if test.tensor.shape == () else tf.Reshape(test, const([])).result

    def outlined(region: Region, role: str, passed_on: Sequence[Value] = ()) -> Symbol:
        taken = [*region.arguments, *captured]
        function: Func = graph.add(f"{caller}_{role}", taken)
        mapping = dict(zip(taken, function.arguments))
        copy_into(function, list(region.block)[:-1], mapping)
        returned = [mapping[x] for x in (*region.yielded, *passed_on)]
        function.body.block.append(Return([*map(scalar, returned)] if role == "cond" else returned))
        return Symbol(function.sym_name)

    operands, types = [*op.inputs, *captured], [x.type for x in op.results]
    if isinstance(op, common.Loop):
        named = {"cond": outlined(op.cond, "cond"), "body": outlined(op.body, "body", captured)}
        return tf.While.build(operands, named, [*types, *(x.type for x in captured)])
    if isinstance(op, common.If):
        then, otherwise = outlined(op.then_region, "then"), outlined(op.else_region, "else")
        named = {"then_branch": then, "else_branch": otherwise}
        return tf.If.build([scalar(op.condition), *captured], named, types)
    branches = tuple(outlined(region, "branch") for region in op.regions)
    return tf.Case.build(operands, {"branches": branches}, types)
