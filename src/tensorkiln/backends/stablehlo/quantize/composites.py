"""Gives each composite function a twin on quantized types, and calls that in its place."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from tensorkiln.backends.stablehlo.legalize import forms
from tensorkiln.backends.stablehlo.legalize.elementwise import export_constant
from tensorkiln.backends.stablehlo.quantize.backend import HloBackend
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.func import Call, Func, Return, functions
from tensorkiln.dialects.quant import DequantizeCast, QuantizeCast
from tensorkiln.dialects.tfl.base import quantized_element
from tensorkiln.ir import F32, I32, Module, Op, Quantized, Value, const
from tensorkiln.quantize.lifting.backend import stored
from tensorkiln.quantize.lifting.outline import BOUNDS, GATHER, Composite
from tensorkiln.quantize.parameters import bias_type
from tensorkiln.rewrite import apply_rules, erase_if_dead, rule
from tensorkiln.transforms.cleanup import eliminate_dead_functions

_TWIN = re.compile(r"quantized_\w+?(?:_(?P<activation>relu6?))?(_dynamic)?_fn(_\d+)?")


def call_twins(backend: HloBackend, *, floats_where_wanted: bool = False) -> None:
    """Turns calls between casts into calls on quantized types.

    With `floats_where_wanted`, a result that nothing reads as integers is never rounded to them.
    """
    module, twins = backend.module, _Twins(backend.module)
    merged = []
    for call, composite, result, wants_float in list(backend.integer_calls()):
        new = twins.call(composite, list(map(stored, call.inputs)), result, call)
        for cast in list(call.result.users):
            cast.replace_with(new.results)
        _erase(call)
        if wants_float and floats_where_wanted:
            merged.append(new)
    for call, composite in backend.calls:
        weights = stored(backend.weights(call))
        is_weight_only = weights.constant is not None and hlo.is_quantized(weights)
        if is_weight_only and composite.form.kind != GATHER:
            operands = [call.inputs[0], weights, *call.inputs[2:]]
            call.result.replace_uses(twins.call(composite, operands, None, call).result)
            _erase(call)
    apply_rules(module, [uniform_quantize, uniform_dequantize, export_constant], folding=False)
    merge_each(merged, module)
    eliminate_dead_functions(module)


def _erase(call: Op) -> None:
    used = call.inputs
    call.erase()
    erase_if_dead(x.op for x in used if x.op)


class _Twins:
    def __init__(self, module: Module) -> None:
        self.module, self.taken = module, set(module.symbols())

    def call(
        self, composite: Composite, operands: Sequence[Value], result: Quantized | None, old: Op
    ) -> Call:
        """Inserts a twin's call before `old`. Without `result`, only weights are integers."""
        name, number = f"quantized_{composite.form}_fn", 0
        while name in self.taken:
            name, number = f"quantized_{composite.form}_fn_{number}", number + 1
        self.taken.add(name)
        twin = Func.empty(name, (x.type for x in operands), private=True)
        if result is None:
            twin.body.block.insert(_copied(composite.function, twin.arguments), None)
        else:
            twin.body.block.append(Return([_on_integers(composite, twin.arguments, result)]))
        new = Call.to(self.module.body.block.append(twin), operands)
        assert old.block is not None
        old.block.insert([new], old, old.loc)
        return new


def _copied(function: Func, arguments: Sequence[Value]) -> list[Op]:
    mapping = dict(zip(function.arguments, arguments))
    return [op.clone(mapping) for op in function.body.block]


def _on_integers(composite: Composite, arguments: Sequence[Value], result: Quantized) -> Value:
    """Accumulates in int32, at the scale of the bias, and then requantizes."""
    op, (first, second, *bias) = composite.contraction, arguments
    input, weights = quantized_element(first), quantized_element(second)
    assert input is not None
    element = input
    if weights is not None:
        axis = None if weights.is_per_tensor else forms.channel_axis(op)
        element = Quantized(I32, bias_type(input, weights).scales, axis=axis)
    type = op.result.tensor.with_element(element)
    x = op.build([first, second], op.attributes, [type], loc=op.loc).result
    for each in bias:
        x = hlo.Add(x, forms.spread_over(x, each, forms.channel_axis(op))).result
    x = x if x.element == result else hlo.UniformQuantize.to(x, result)
    return _activated(x, result, composite.form.activation)


def _activated(x: Value, element: Quantized, activation: str) -> Value:
    """Applies the activation, unless the range of `element` is its clamp already."""
    limits = zip(BOUNDS[activation], element.limits)
    low, high = (
        limit if bound is None else int(element.quantize(const(bound, F32).array))
        for bound, limit in limits
    )
    return x if (low, high) == element.limits else forms.clamp(x, low, high)


@rule
def uniform_quantize(op: QuantizeCast) -> Value:
    """qcast(x)  ->  uniform_quantize(x)"""
    return hlo.UniformQuantize.to(op.arg, op.element)


@rule
def uniform_dequantize(op: DequantizeCast) -> Op:
    """dcast(q)  ->  uniform_dequantize(q)"""
    return hlo.UniformDequantize(op.arg)


def merge_each(calls: Sequence[Call], module: Module) -> None:
    bodies = {function.sym_name: function for function in functions(module)}
    callers = Counter(op.target for op in module.walk() if isinstance(op, Call))
    for call in calls:
        if call.target in bodies and callers[call.target] == 1:
            _merge(call, bodies[call.target])


def _merge(call: Call, twin: Func) -> None:
    """dequantize(quantize(sums))  ->  activation(dequantize(sums)), which the range had implied"""
    if not (named := _TWIN.fullmatch(call.target)) or len(call.results) != 1:
        return
    element, users = quantized_element(call.result), list(call.result.users)
    is_dequantized = all(isinstance(user, hlo.UniformDequantize) for user in users)
    if not (element and element.is_per_tensor and users and is_dequantized):
        return
    last = twin.returned[0].op
    last = last.x.op if isinstance(last, hlo.Clamp) and named["activation"] else last
    if not isinstance(last, hlo.UniformQuantize) or not quantized_element(last.x):
        return
    x = forms.clamp(hlo.UniformDequantize(last.x).result, *BOUNDS[named["activation"] or ""])
    old = twin.returned[0]
    twin.body.block.terminator.set_operands([x])
    erase_if_dead([old.op] if old.op else [])
    call.result.type = call.result.tensor.with_element(F32)
    for user in users:
        user.replace_with(call.results)
