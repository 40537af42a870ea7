"""Fuses neighbouring kernels of the mlrt lowering, so that there are fewer to dispatch."""

from __future__ import annotations

from itertools import groupby

from tensorkiln.dialects import mlrt, tfrt
from tensorkiln.dialects.func import Return
from tensorkiln.ir import Block, Module, Op
from tensorkiln.rewrite import register_pass

_FUSED: dict[type[Op], type[tfrt.RuntimeOp]] = {
    mlrt.Await: mlrt.AwaitAll,
    mlrt.AwaitControl: mlrt.AwaitAllControl,
    mlrt.AwaitHandle: mlrt.AwaitAllHandle,
    mlrt.GetResource: mlrt.GetResource,
}


@register_pass("tf-mlrt-fuse")
def fuse(module: Module) -> None:
    """Merge adjacent awaits, adjacent resource reads, and a promise with the return after it."""
    for function in tfrt.interpreted(module):
        block = function.body.block
        for kind, ops in [(kind, list(ops)) for kind, ops in groupby(block, type)]:
            if kind in _FUSED and len(ops) > 1:
                _fuse(block, ops, _FUSED[kind])
        match block.terminator, block.terminator.previous:
            case Return([]) as end, mlrt.Promise(arguments) as promise:
                end.erase()
                promise.replace_with(mlrt.PromiseReturn.of(arguments))


def _fuse(block: Block, ops: list[Op], kind: type[tfrt.RuntimeOp]) -> None:
    fused = kind.of(
        (x for op in ops for x in op.inputs), (x.type for op in ops for x in op.results)
    )
    if isinstance(fused, tfrt.Fetch):
        fused.indices = tuple(index for op in ops for index in op.attributes["indices"])
    block.insert([fused], ops[0])
    results = iter(fused.results)
    for op in ops:
        op.replace_with([next(results) for _ in op.results])
