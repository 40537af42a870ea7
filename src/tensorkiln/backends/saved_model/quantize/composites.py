"""Turns calls of composite functions, with statistics around them, into their integer twins'."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from tensorkiln.backends.saved_model.quantize.backend import OpSet, TfBackend
from tensorkiln.backends.saved_model.quantize.library import (
    DEQUANTIZE,
    QUANTIZE,
    Library,
    kept_as_integers,
    twin_name,
)
from tensorkiln.backends.saved_model.quantize.uniform import UniformLibrary
from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.func import Func, functions
from tensorkiln.dialects.quant import DequantizeCast, QuantizeCast
from tensorkiln.dialects.tfl.base import quantized_element
from tensorkiln.errors import ModelError
from tensorkiln.ir import (
    F32,
    I8,
    I32,
    Module,
    NotKnown,
    Op,
    Quantized,
    Symbol,
    Tensor,
    Value,
    const,
)
from tensorkiln.quantize.lifting.backend import IntegerCall, stored
from tensorkiln.rewrite import register_pass
from tensorkiln.transforms.cleanup import eliminate_dead_code, eliminate_dead_functions


def _library(op_set: OpSet) -> Library:
    if op_set is OpSet.UNIFORM_QUANTIZED:
        return UniformLibrary()
    return Library(simulates_in_float=op_set is OpSet.TF)


@register_pass("quant-insert-quantized-functions")
def insert_library(module: Module, *, target_opset: str = "TF") -> None:
    """Add quantize_i8, dequantize_i8, and two integer twins of each composite function."""
    backend = TfBackend(module, OpSet.named(target_opset))
    library, taken = _library(backend.op_set), module.symbols()
    added = library.casts()
    for composite in backend.composites.values():
        if not backend.lack(composite.contraction):
            with suppress(NotKnown):
                added += [library.twin(composite, wants_float) for wants_float in (False, True)]
    module.body.block.insert([each for each in added if each.sym_name not in taken], None)


def call_twins(backend: TfBackend) -> None:
    """Replaces each call between casts by one of its twin, and the other casts by calls too."""
    module, library = backend.module, _library(backend.op_set)
    known = {function.sym_name: function for function in functions(module)}
    for found in backend.integer_calls():
        _call_twin(found, known, backend.op_set is OpSet.UNIFORM_QUANTIZED)
    eliminate_dead_code(module)
    for op in module.walk():
        if isinstance(op, QuantizeCast | DequantizeCast):
            op.replace_with([_cast(op, known)])
    for op in module.walk():
        for result in op.results:
            if element := quantized_element(result):
                storage = library.narrow if element.storage is I8 else library.wide
                result.type = result.tensor.with_element(storage)
    eliminate_dead_code(module)
    eliminate_dead_functions(module)


def _call_twin(found: IntegerCall, known: dict[str, Func], is_per_channel: bool) -> None:
    """Calls a twin. With `is_per_channel`, even a single scale is passed for each channel."""
    call, composite, result, wants_float = found
    operands = list(map(stored, call.inputs))
    elements = [x.element for x in operands if isinstance(x.element, Quantized)]
    parameters = _parameters(elements[0])
    for element in elements[1:]:
        channels = (call.result.dim(-1),) if is_per_channel else element.scales.shape
        parameters += _parameters(element, channels)
    type = call.result.tensor.with_element(F32 if wants_float else result)
    name, arguments = twin_name(composite, wants_float), [*operands, *parameters]
    new = _call(call, known, name, [*arguments, *_parameters(result)], type)
    assert call.block is not None
    call.block.insert([new], call, call.loc)
    for quantize in list(call.result.users):
        for dequantize in list(quantize.result.users) if wants_float else ():
            dequantize.replace_with(new.results)
        quantize.replace_with(new.results)
    call.erase()


def _cast(op: QuantizeCast | DequantizeCast, known: dict[str, Func]) -> Value:
    element = op.element
    if op.arg.constant is None:
        if not element.is_per_tensor or element.limits != I8.limits:
            raise op.error(f"an activation takes one scale and all of int8, not {element}")
        name = QUANTIZE if isinstance(op, QuantizeCast) else DEQUANTIZE
        return _call(op, known, name, [op.arg, *_parameters(element)], op.result.tensor).result
    integers = kept_as_integers(b.tensor(op.arg.array, element.storage))
    shape = [-1 if axis == element.axis else 1 for axis in range(op.arg.rank)]
    zero_points, scales = (x.reshape(shape) for x in (element.zero_points, element.scales))
    steps = b.cast(integers, F32)
    return ((steps - zero_points if zero_points.any() else steps) * scales).value


def _parameters(element: Quantized, shape: tuple[int, ...] = ()) -> list[Value]:
    scales, zero_points = (np.broadcast_to(x, shape) for x in (element.scales, element.zero_points))
    return [const(scales, F32), const(zero_points, I32)]


def _call(site: Op, known: dict[str, Func], name: str, arguments: list[Value], type: Tensor) -> Op:
    if name not in known:
        raise ModelError(f"{site} needs '{name}'; run --quant-insert-quantized-functions first")
    return tf.PartitionedCall.build(arguments, {"f": Symbol(name)}, [type])
