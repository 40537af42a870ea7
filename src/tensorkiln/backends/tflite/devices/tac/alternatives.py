"""Gives each raised function a twin for every other device that can run it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tensorkiln.backends.tflite.devices.files import Spec
from tensorkiln.backends.tflite.devices.rewrites import fit
from tensorkiln.backends.tflite.devices.tac.annotation import (
    DEVICE,
    INFERENCE_TYPE,
    INTERFACE,
    Devices,
    is_conversion,
    is_work,
)
from tensorkiln.backends.tflite.devices.target import Target
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Call, Func, functions
from tensorkiln.ir import F32, I32, I64, Module, Op, Value
from tensorkiln.rewrite import erase_if_dead, register_pass


@register_pass("tfl-fold-constants-to-subgraph")
def fold_constants(module: Module, *, fold_all_constants: bool = False) -> None:
    """Copy integer constants and biases, which rewrites must see, into the raised functions."""
    calls: dict[str, list[Call]] = defaultdict(list)
    for op in module.walk():
        if isinstance(op, Call):
            calls[op.callee].append(op)
    for function in functions(module):
        if len(calls[function.sym_name]) == 1:
            (call,), block = calls[function.sym_name], function.body.block
            for argument, operand in zip(function.arguments, call.inputs):
                if tfl.is_weight(operand) and (fold_all_constants or _is_index_or_bias(operand)):
                    copy = _copy(operand)
                    block.insert([copy.op] if copy.op else [], block.first)
                    argument.replace_uses(copy)


def _is_index_or_bias(value: Value) -> bool:
    element = tfl.quantized_element(value)
    return (element.storage if element else value.element) in (I32, I64)


def _copy(weight: Value) -> Value:
    assert weight.op is not None
    return weight.op.clone({x: _copy(x) for x in weight.op.inputs}).result


@register_pass("tfl-get-alternative-subgraph")
def add_alternatives(
    module: Module,
    *,
    device_specs: Sequence[Spec] = (),
    float_versions: bool = True,
    rewrite: bool = True,
) -> None:
    """Clone each raised function for each device; a clone stays if it runs there, rewritten."""
    devices = Devices(device_specs)
    for function in [each for each in functions(module) if INTERFACE in each.attributes]:
        own = function.attributes[DEVICE], function.attributes[INFERENCE_TYPE]
        may_widen = float_versions and own[1].startswith("QUANTIZED")
        for device, target in devices.items():
            for type in (own[1], "FLOAT") if may_widen else (own[1],):
                if (device, type) == own:
                    continue
                twin = function.clone()
                twin.sym_name = f"{function.attributes[INTERFACE]}_{device}_{type}"
                if type != own[1]:
                    _compute_in_float(twin)
                ops = _prepare(twin, target, type, rewrite)
                if all(target.supports(op) or any(map(tfl.is_weight, op.results)) for op in ops):
                    module.body.block.append(twin)
        _prepare(function, devices.of(function), own[1], rewrite)


def _prepare(function: Func, target: Target, type: str, rewrite: bool) -> list[Op]:
    """Rewrites and labels it for `target`, and returns its ops."""
    if rewrite:
        fit(function, target)
    ops = [op for op in function.walk() if is_work(op)]
    for op in (function, *ops):
        op.attributes |= {DEVICE: target.device, INFERENCE_TYPE: type}
    return ops


def _compute_in_float(function: Func) -> None:
    """dequantize -> the same ops on floats -> quantize. Its type stays as it was."""
    block = function.body.block
    returned = [value.tensor for value in function.returned]
    real: dict[Value, Value] = {}
    for op in block:
        if op.constant is not None or op.is_terminator:
            continue
        for operand in op.inputs:
            if tfl.quantized_element(operand) and operand not in real:
                real[operand] = tfl.Dequantize(operand).result
        op.set_operands(x and real.get(x, x) for x in op.operands)
        if is_conversion(op):
            op.replace_with(op.inputs)
            continue
        for result in op.results:
            if tfl.quantized_element(result):
                result.type = result.tensor.with_element(F32)
    block.terminator.set_operands(
        x if x.type == type else tfl.Quantize(x, type).result
        for x, type in zip(function.returned, returned)
    )
    erase_if_dead(block)
