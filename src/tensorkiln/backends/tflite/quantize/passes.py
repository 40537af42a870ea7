"""The passes from `quantfork.stats` to integer ops, under the names that TensorFlow gives them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorkiln.backends.tflite.quantize import lstm
from tensorkiln.backends.tflite.quantize.backend import TflBackend
from tensorkiln.backends.tflite.quantize.weights import MIN_ELEMENTS, WeightStore
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func, Return, signatures
from tensorkiln.errors import ModelError
from tensorkiln.ir import F32, I8, I16, U8, Module, Op, Quantized, Scalar, Value, const
from tensorkiln.quantize.backend import replace_constant
from tensorkiln.quantize.calibration import is_real
from tensorkiln.quantize.parameters import activation_type, range_of, with_storage
from tensorkiln.quantize.prepare import (
    STAYS_FLOAT,
    VOLATILE,
    computes_reals,
    resolve,
)
from tensorkiln.quantize.recipe import FLOAT32, PRECISIONS, Precision
from tensorkiln.rewrite import apply_rules, register_pass, rule
from tensorkiln.transforms.optimize.trained import trained_constant

LITERT = TflBackend()
_REQUANTIZED = {I8}, {U8}, {I16}, {I8, U8}, {I8, I16}  # What one QUANTIZE converts between.
MILD_CLIP = 0.8  # Of the longer side of a 16-bit trained range.


def shrink_weights(
    module: Module,
    backend: TflBackend,
    wanted: Callable[[Op], Precision],
    min_elements: int = MIN_ELEMENTS,
) -> dict[Op, str]:
    """Quantizes the weights of the ops whose precision leaves their activations in float.

    Returns those whose weights a veto keeps in float32, with the reason.
    """
    store, vetoed = WeightStore(min_elements), {}
    for op in module.walk():
        if wanted(op).activations is None and computes_reals(op, backend):
            precision, reason = resolve(op, wanted(op), backend)
            if precision is not FLOAT32:
                store.shrink(op, precision)
            elif wanted(op) is not FLOAT32 and store.places(op, wanted(op)):
                vetoed[op] = reason
    return vetoed


@rule
def free_unsuitable_weights(op: tfl.Linear | tfl.TransposeConv) -> Op | None:
    """layer(x, dequantize(quantize(w)))  ->  layer(x, w on that grid), if no kernel takes it"""
    layer, trained = LITERT.layer(op), trained_constant(op.filter)
    if layer is None or trained is None:
        return None
    weights, element = trained
    if element.axis in (None, layer.axis) and not element.zero_points.any():
        return None
    if tfl.before_widening(op.filter).constant is None:
        replace_constant(op, layer.weight, weights)
        return op
    # Stored integers are never rounded again. They can only shed a zero point, if they fit then.
    centred = Quantized(I8, element.scales, axis=element.axis, limits=(-127, 127))
    stored = centred.quantize(weights)
    if not element.zero_points.any() or not np.array_equal(centred.dequantize(stored), weights):
        return None
    return op.replace(filter=tfl.Dequantize(tfl.QConst.of(stored, centred).result).result)


@rule
def free_trained_bias(op: tfl.Linear | tfl.TransposeConv) -> Op | None:
    """layer(x, w, dequantize(quantize(b)))  ->  layer(x, w, b on that grid)"""
    trained = op.bias and trained_constant(op.bias)
    return op.replace(bias=const(trained[0])) if trained else None


FOR_TRAINED_LAYERS = [free_unsuitable_weights, free_trained_bias]


@rule
def drop_mild_clip(op: tfl.Quantize) -> Op | None:
    """quantize(max(x, low))  ->  quantize(x), in int16, if `low` is near the grid's own limit

    int16 has no zero point, so the shorter side of a trained range takes an op of its own. Where
    the range is nearly symmetric, only rare outliers reach that op.
    """
    element = tfl.quantized_element(op.result)
    if element is None or element.storage is not I16 or not element.is_per_tensor:
        return None
    match op.input.op:
        case tfl.Maximum(x, bound) | tfl.Minimum(x, bound) if bound.constant is not None:
            outward = bound.array if isinstance(op.input.op, tfl.Minimum) else -bound.array
            if bound.array.ndim == 0 and outward >= MILD_CLIP * range_of(element)[1]:
                return op.replace(input=x)
    return None


@rule
def store_constant(op: tfl.Quantize) -> Op:
    """quantize(constant)  ->  its integers"""
    element = op.result.element
    assert isinstance(element, Quantized)
    stored = tfl.QConst.of(element.quantize(tfl.real_values(op.input, op.input.array)), element)
    stored.result.name = op.input.name
    return stored


@rule
def requantize(op: tfl.Quantize) -> Op | Value | None:
    """quantize(dequantize(q))  ->  q, or quantize(q) where the parameters differ"""
    match op.input:
        case Value(tfl.Dequantize(stored)) if element := tfl.quantized_element(stored):
            if element == op.result.element:
                return stored
            is_plain = element.is_per_tensor and not tfl.is_per_channel(op.result)
            if is_plain and {element.storage, tfl.stored(op.result)} in _REQUANTIZED:
                return op.replace(input=stored)
    return None


@rule
def drop_unused_pair(op: tfl.Dequantize) -> Value | None:
    """dequantize(quantize(x))  ->  x, if the pair was ours and no integer op came of it"""
    match op.input.op:
        case tfl.Quantize(x) as quantize if VOLATILE in quantize.attributes and is_real(x):
            return x
    return None


@register_pass("tfl-quantize")
def quantize(
    module: Module, *, ops_blocklist: tuple[str, ...] = (), locs_blocklist: tuple[str, ...] = ()
) -> None:
    """Collapse each `dequantize -> op -> quantize` into an op on integers."""
    for op in list(module.walk()):
        is_blocked = op.name in ops_blocklist or op.loc in locs_blocklist
        if not (is_blocked or STAYS_FLOAT in op.attributes) and computes_reals(op, LITERT):
            _collapse(op)
    apply_rules(module, [store_constant, requantize], folding=False)


def _collapse(op: Op) -> None:
    """Makes it an integer op in place, so that its results keep their names."""
    uses = [(op, place) for place in LITERT.real_operands(op)]
    results = {x: x for x in op.results if is_real(x)}
    if isinstance(op, tfl.While):
        uses += [(op.body.block.terminator, place) for _, place in uses]
        results |= {region.arguments[x.index]: x for region in op.regions for x in results}
    stored = {use: _integers_behind(use[0].operands[use[1]]) for use in uses}
    if not stored or not all(stored.values()):
        return
    layer = LITERT.layer(op)
    first = stored[op, layer.input if layer else uses[0][1]]
    assert first is not None
    # Of a layer, the veto would miss the constants that now sit behind their quantize.
    if not layer and LITERT.veto(op, PRECISIONS["int16x8" if tfl.stored(first) is I16 else "int8"]):
        return
    elements = {}
    for value, result in results.items():
        like = stored.get((op, result.index)) if isinstance(op, tfl.While) else None
        wanted = {user.result.element if _quantizes(user) else None for user in value.users}
        wanted |= {like.element} if like else set()
        if None in wanted or len(wanted) > 1:
            return
        elements[value] = wanted.pop() if wanted else None
    for (user, place), integers in stored.items():
        user.set_operands([*user.operands[:place], integers, *user.operands[place + 1 :]])
    for value, element in elements.items():
        value.type = value.tensor.with_element(element or first.element)
        for user in list(value.users):
            user.replace_with([value])
    if isinstance(op, tfl.UnidirectionalSequenceLSTM):
        lstm.quantize_parameters(op)


def _quantizes(op: Op) -> bool:
    return isinstance(op, tfl.Quantize)


def _integers_behind(value: Value | None) -> Value | None:
    match value:
        case Value(tfl.Dequantize(stored)) if tfl.quantized_element(stored):
            return stored
    return None


@register_pass("tfl-post-quantize")
def post_quantize(module: Module, *, emit_quant_adaptor_ops: bool = False) -> None:
    """Tidy up, and unless adaptors are asked for, let signatures take and give integers."""
    if not emit_quant_adaptor_ops:
        for function in dict.fromkeys(signature.function for signature in signatures(module)):
            _drop_adaptors(function)
    remove_pairs(module)


@register_pass("tfl-post-quantize-remove-qdq")
def remove_pairs(module: Module) -> None:
    """Remove the quantize/dequantize pairs that ended up between float ops."""
    apply_rules(module, [drop_unused_pair], folding=False)
    for op in module.walk():
        op.attributes.pop(VOLATILE, None)
        op.attributes.pop(STAYS_FLOAT, None)


def _drop_adaptors(function: Func) -> None:
    for argument in filter(is_real, function.arguments):
        elements = {user.result.element if _quantizes(user) else None for user in argument.users}
        if len(elements) == 1 and (element := elements.pop()):
            argument.type = argument.tensor.with_element(element)
            for user in list(argument.users):
                user.replace_with([argument])
    terminator = function.body.block.terminator
    terminator.set_operands(_integers_behind(x) or x for x in terminator.operands)


def convert_io(module: Module, inputs: Scalar, outputs: Scalar) -> None:
    """Makes the quantized inputs one type and the outputs another, after `post_quantize`."""
    for signature in signatures(module):
        sides = (signature.inputs, inputs), (signature.outputs, outputs)
        integers = (each for side, storage in sides if storage is not F32 for each in side.items())
        for name, value in integers:
            if is_real(value) and value.users:
                raise ModelError(
                    f"'{name}' has no known range, so it cannot be an integer; "
                    "give --calibration data that keeps it finite, or use --io-type float32"
                )
    for function in dict.fromkeys(signature.function for signature in signatures(module)):
        for argument in function.arguments:
            _convert_input(argument, inputs)
        terminator = function.body.block.terminator
        assert isinstance(terminator, Return)
        terminator.set_operands(_converted(value, outputs) for value in terminator.values)


def _convert_input(argument: Value, storage: Scalar) -> None:
    if is_real(argument) and storage is not F32:  # Nothing reads it.
        argument.type = argument.tensor.with_element(activation_type((-1, 1), storage))
    elif (inner := tfl.quantized_element(argument)) and inner.storage is not storage:
        adaptor = tfl.Quantize.to(argument, inner)
        argument.replace_uses(adaptor.result)
        outer = F32 if storage is F32 else with_storage(inner, storage)
        argument.type = argument.tensor.with_element(outer)


def _converted(value: Value, storage: Scalar) -> Value:
    inner = tfl.quantized_element(value)
    if inner is None or inner.storage is storage:
        return value
    if storage is F32:
        return tfl.Dequantize(value).result
    if (inner.storage, storage) == (I16, U8):  # No kernel goes there directly.
        return _converted(_converted(value, I8), U8)
    return tfl.Quantize.to(value, with_storage(inner, storage)).result
