"""Whether the native engine would beat LiteRT on a model, which is what `load` goes by."""

from __future__ import annotations

from tensorkiln.analysis import elements, multiply_adds
from tensorkiln.dialects import common, tfl, tfrt
from tensorkiln.dialects.func import Func, signatures
from tensorkiln.errors import ModelError
from tensorkiln.ir import Module, Op
from tensorkiln.runtime import lowering
from tensorkiln.runtime.native.support import seems_supported
from tensorkiln.runtime.native.support.layers import widens_weights
from tensorkiln.runtime.padding.dispatch import can_pad, has_dynamic_length

# Rough costs in nanoseconds. Where they mislead, the engines are close.
GAIN_PER_CALL, GAIN_PER_MULTIPLY_ADD, GAIN_PER_ELEMENT = 5000, 0.002, 0.05
GAIN_PER_OP = 100  # In a loop, which XNNPACK cannot take whole.
LOSS_PER_OP, LOSS_PER_MULTIPLY_ADD, LOSS_PER_ELEMENT = 10_000, 0.05, 1
MANY_TURNS = 20  # Of a loop or a recurrent layer.


def native_is_faster(module: Module) -> bool:
    if any(isinstance(op, tfrt.Batched) for op in module.walk()):  # LiteRT would not batch.
        return True
    return all(_is_faster(module, each.function) for each in signatures(module))


def _is_faster(module: Module, function: Func) -> bool:
    if any(isinstance(op, tfl.Linear) and widens_weights(op) for op in function.body.walk()):
        return False
    try:
        if has_dynamic_length(function):  # Unless it is padded, each length would compile.
            return can_pad(lowering.folded(module, function.sym_name))
        if not all(x.tensor.is_static for x in function.arguments):
            shapes = [tuple(size or 1 for size in x.shape) for x in function.arguments]
            function = lowering.folded(module, function.sym_name, shapes)
    except ModelError:  # A batch of one does not suit it.
        return not has_dynamic_length(function)
    *ops, _ = function.body.block
    return (
        all(op.constant is not None or seems_supported(op) for op in ops)
        or GAIN_PER_CALL + sum(map(_gain, ops)) > 0
    )


def _gain(op: Op) -> float:
    """Returns the time that an op saves with a kernel, or loses in NumPy."""
    if all(map(tfl.is_weight, op.results)) and op.results:
        return 0
    ops = [inner for inner in op.walk() if inner.constant is None]
    work = sum(map(multiply_adds, ops))
    size = sum(elements(x) for inner in ops for x in inner.results)
    is_recurrent = isinstance(op, common.Loop) or (isinstance(op, tfl.TflOp) and op.states)
    turns = MANY_TURNS if is_recurrent else 1
    if seems_supported(op):
        return (turns - 1) * len(ops) * GAIN_PER_OP + turns * (
            work * GAIN_PER_MULTIPLY_ADD + size * GAIN_PER_ELEMENT
        )
    return -turns * (
        len(ops) * LOSS_PER_OP + work * LOSS_PER_MULTIPLY_ADD + size * LOSS_PER_ELEMENT
    )
