"""The passes between a graph and its bytecode, in order."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tensorkiln.dialects import common, tfl, tfrt
from tensorkiln.dialects.func import Func, functions
from tensorkiln.evaluate import execute
from tensorkiln.ir import Module, Op, Value, const
from tensorkiln.rewrite import ModulePass, apply_rules, register_pass, rule
from tensorkiln.runtime.native_runs import outline_native_runs
from tensorkiln.runtime.passes import erasure
from tensorkiln.runtime.passes.calls import CallGraph, Effect
from tensorkiln.runtime.passes.outlining import outline_control_flow
from tensorkiln.runtime.passes.saved_model import lower_saved_model
from tensorkiln.runtime.passes.sinking import sink_invariant_ops

# Handing work to a thread takes about as long as NumPy needs for this many elements.
COST_THRESHOLD = 1 << 17


def passes_to_kernels(threads: int, cost_threshold: int = COST_THRESHOLD) -> list[ModulePass]:
    """Returns the passes: to tfrt's one sequence for one thread, else to mlrt's streams."""
    shared: list[ModulePass] = [
        partial(outline_control_flow, keep_native=True),
        sink_invariant_ops,
        outline_native_runs,
        partial(lower_saved_model, hoist_invariant_ops=True),
    ]
    if threads == 1:
        return [*shared, erasure.lower_to_tfrt]
    from tensorkiln.runtime.passes import copies, fusion, parallelization

    return [
        *shared,
        erasure.assign_op_keys,
        partial(copies.insert_copies, tfrt_cost_threshold=cost_threshold),
        partial(
            parallelization.parallelize, tfrt_cost_threshold=cost_threshold, max_streams=threads
        ),
        erasure.lower_to_mlrt,
        fusion.fuse,
    ]


@register_pass("tf-executor-to-tfrt-pipeline")
def lower(module: Module, *, threads: int = 1, tfrt_cost_threshold: int = COST_THRESHOLD) -> None:
    """Run all the passes by which the native engine lowers a graph."""
    lower_saved_model(module)
    _fold(module)
    for each in passes_to_kernels(threads, tfrt_cost_threshold):
        each(module)


def _fold(module: Module) -> None:
    """Folds until kernels have their static shapes, dense weights and constant sizes."""
    has_regions = any(isinstance(op, common.Loop | common.Branch) for op in module.walk())
    if has_regions:
        _infer_through_regions(module)
    while apply_rules(module, [_densify]) and has_regions:
        _infer_through_regions(module)


def _infer_through_regions(module: Module) -> None:
    from tensorkiln.transforms.control_flow.shape_inference import infer_shapes
    from tensorkiln.transforms.control_flow.simplify import simplify_branch

    infer_shapes(module)
    for op in module.walk():
        if isinstance(op, common.Branch) and op.taken is not None:
            simplify_branch(op)


@rule
def _densify(op: tfl.Densify) -> Value | None:
    """densify(sparse constant)  ->  constant"""
    if not isinstance(sparse := op.input.op, tfl.SparseConst):
        return None
    return const(execute(sparse, None, [])[0], op.result.element)


def specialized(module: Module, name: str, shapes: Sequence[tuple[int, ...]]) -> Module:
    """Returns a copy for calls of one function with these shapes.

    Other functions that write state stay in it, since they decide what is invariant.
    """
    graph, entry = CallGraph(module), module.symbols()[name]
    assert isinstance(entry, Func)
    writers = [x for x in functions(module) if x is not entry and graph.effect(x) is Effect.WRITES]
    kept = graph.reached_from([entry, *graph.initializers(), *writers])
    copies = {op: op.clone() for op in module.body.block if op in kept or not isinstance(op, Func)}
    for argument, shape in zip(copies[entry].regions[0].arguments, shapes):
        argument.type = argument.tensor.with_shape(shape)
    return Module.of(*copies.values())


def folded(module: Module, name: str, shapes: Sequence[tuple[int, ...]] = ()) -> Func:
    """Returns a copy of one function as its kernels would see it, for these shapes or for any."""
    copy = specialized(module, name, shapes)
    _fold(copy)
    function = copy.symbols()[name]
    assert isinstance(function, Func)
    return function


def without_semantics(module: Module) -> list[Op]:
    """Returns the ops that neither a kernel nor NumPy can run."""
    ops = (op for function in tfrt.interpreted(module) for op in function.body.walk())
    return [op for op in ops if erasure.falls_back(op) and not _has_semantics(op)]


def _has_semantics(op: Op) -> bool:
    kind = type(op)
    if op.regions:
        return isinstance(op, common.Loop | common.Branch)
    computes = kind.compute is not Op.compute or kind.compute_all is not Op.compute_all
    return computes or kind.execute not in (Op.execute, tfl.TflOp.execute)
