"""Spares a quantized function the rounding of a result that is only read as floats."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from tensorkiln.backends.stablehlo.legalize import forms
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.func import Call, Func, functions
from tensorkiln.dialects.tfl.base import quantized_element
from tensorkiln.ir import F32, Module
from tensorkiln.quantize.lifting.outline import BOUNDS
from tensorkiln.rewrite import erase_if_dead

_TWIN = re.compile(r"quantized_\w+?(?:_(?P<activation>relu6?))?(_dynamic)?_fn(_\d+)?")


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
