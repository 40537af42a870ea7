"""Gathers the ops that have native kernels into as few calls as their dependences allow."""

from __future__ import annotations

from tensorkiln.dialects import tfl, tfrt
from tensorkiln.dialects.func import Func, Return
from tensorkiln.ir import UNIT, Module, Op, Symbol, Value
from tensorkiln.rewrite import erase_if_dead, register_pass
from tensorkiln.runtime import native
from tensorkiln.runtime.passes.calls import CallGraph, copy_into, copy_of


@register_pass("tfrt-outline-native-runs")
def outline_native_runs(module: Module) -> None:
    """Replace each run of ops that have native kernels by one tfrt.native_call."""
    graph = CallGraph(module)
    for function in graph.serving():
        block = function.body.block
        terminator = block.terminator
        for phase, ops in enumerate(_phases(list(block)[:-1])):
            if _is_native_phase(phase):
                _outline(ops, f"{function.sym_name}_native_{phase // 2}", terminator, graph)
                continue
            for op in ops:
                block.unlink(op)
                block.insert([op], terminator)
        erase_if_dead(block)


def _phases(ops: list[Op]) -> list[list[Op]]:
    """Splits ops into alternating runs, other ops first, with each op as early as it can be."""
    phases: list[list[Op]] = [[]]
    phase_of: dict[Op | None, int] = {None: 0}
    last_effect: Op | None = None
    for op in ops:
        earliest = max((phase_of[x.op] for x in _read_by(op)), default=0)
        if not op.is_pure:
            earliest, last_effect = max(earliest, phase_of[last_effect]), op
        is_native = not all(map(tfl.is_weight, op.results)) and native.supports(op)
        phase_of[op] = earliest if _is_native_phase(earliest) == is_native else earliest + 1
        if phase_of[op] == len(phases):
            phases.append([])
        phases[phase_of[op]].append(op)
    return phases


def _read_by(op: Op) -> list[Value]:
    return [*op.inputs, *op.captures()]


def _is_native_phase(phase: int) -> bool:
    return phase % 2 == 1


def _outline(run: list[Op], name: str, end: Op, graph: CallGraph) -> None:
    """Outlines a run. One that is a whole function keeps the order of inputs and outputs."""
    inside = set(run)
    used = list(dict.fromkeys(x for op in run for x in _read_by(op) if x.op not in inside))
    passed = sorted((x for x in used if not tfl.is_weight(x)), key=lambda x: (bool(x.op), x.index))
    nested = {inner for op in run for inner in op.walk()}
    escaping = (x for op in run for x in op.results if x.users.keys() - nested)
    given = list(dict.fromkeys([*(x for x in end.inputs if x.op in inside), *escaping]))

    function: Func = graph.add(name, passed)
    function.attributes[tfrt.NATIVE] = UNIT
    copies: dict[Value, Value] = {x: copy_of(x) for x in used if tfl.is_weight(x)}
    captured = (copies[x].op for op in run for x in op.captures() if x in copies)
    function.body.block.insert(filter(None, captured), None)
    copies.update(zip(passed, function.arguments))
    copy_into(function, run, copies)
    function.body.block.append(Return([copies[x] for x in given]))

    call = tfrt.NativeCall.of(passed, function.type.results, callee=Symbol(function.sym_name))
    assert end.block is not None
    end.block.insert([call], end, run[-1].loc)
    for value, result in zip(given, call.results):
        value.replace_uses(result)
    for op in reversed(run):
        op.erase()
