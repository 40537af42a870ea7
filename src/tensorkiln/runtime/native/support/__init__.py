"""Which ops have kernels. Generated code checks nothing, so all that it relies on is checked here.

A file may lie about any type. An op passes only if its declared shapes are those that follow from
its operands, and its constants are what their types say.
"""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.func import Func
from tensorkiln.dialects.tfl.base import quantized_element
from tensorkiln.errors import ModelError
from tensorkiln.ir import (
    BOOL,
    F16,
    F32,
    I8,
    MALFORMED,
    Declined,
    Op,
    Quantized,
    Region,
    Tensor,
    Value,
)
from tensorkiln.rewrite import require
from tensorkiln.runtime.native.support import kinds
from tensorkiln.runtime.native.support.indexing import check_gather, check_update
from tensorkiln.runtime.native.support.kinds import indices_of, source_of
from tensorkiln.runtime.native.support.layers import check_layer, check_window
from tensorkiln.runtime.native.support.tensors import INTEGERS, check_tensor, check_value

_KEEPING_ELEMENT = *kinds.MOVES, *kinds.POOLS, *kinds.RESIZES
_ON_ANY_TYPE = *kinds.MOVES, *kinds.CONCATENATIONS, tfl.DynamicUpdateSlice, *kinds.COMPARISONS
_ON_BOOLEANS = *_ON_ANY_TYPE, *kinds.LOGIC, *kinds.MASK_REDUCTIONS
_ON_INTEGERS = (
    *(*_ON_ANY_TYPE, *kinds.ARITHMETIC, *kinds.FLOOR_DIVISIONS),
    *(tfl.Select, tfl.SelectV2, tfl.Cast, tfl.Sum, tfl.ReduceMax, tfl.ReduceMin, tfl.Cumsum),
)
_ON_ALL_OPERANDS = *kinds.ELEMENTWISE, *kinds.CONCATENATIONS, tfl.BatchMatMul
_ON_INPUT = (  # The other operands of these are constants.
    *(*_KEEPING_ELEMENT, *kinds.REDUCTIONS, *kinds.MASK_REDUCTIONS, tfl.Cumsum),
    *(*kinds.LAYERS, *kinds.NORMALIZATIONS),
)
_ALL = *_ON_ALL_OPERANDS, *_ON_INPUT, tfl.DynamicUpdateSlice, *kinds.GATHERS, *kinds.CONTROL_FLOW


def supports(op: Op) -> bool:
    return _refusal(op) is None


def seems_supported(op: Op) -> bool:
    """Guesses as `supports` would answer, but goes by kind alone for the commonest types."""
    elements = (x.element for x in (*op.inputs[:1], *op.results))
    is_common = all(x is F32 or (isinstance(x, Quantized) and x.storage is I8) for x in elements)
    is_static = all(x.tensor.is_static for x in op.results)
    return isinstance(op, _ALL) if is_common and is_static and not op.regions else supports(op)


def check_function(function: Func) -> None:
    for op in _working(function.body):
        if cause := _refusal(op):
            raise op.error(f"it has no native kernel: {cause}")
    for value in (*function.arguments, *function.returned):
        try:
            check_tensor(value)
        except Declined as cause:
            raise ModelError(f"native code cannot take or return {value.type}: {cause}") from None


def _working(region: Region) -> list[Op]:
    return [op for op in region.block if op.constant is None and not op.is_terminator]


def _refusal(op: Op) -> str | None:
    try:
        _check(op)
    except (Declined, ModelError, AttributeError, *MALFORMED) as cause:
        return str(cause) or "it is malformed"
    return None


def _check(op: Op) -> None:
    require(isinstance(op, _ALL), "none is written for it")
    for value in (*op.inputs, *op.results):
        check_value(value)
    if isinstance(op, kinds.CONTROL_FLOW):
        _check_regions(op)
        return
    shapes = [type.shape for type in op.inferred_types() if isinstance(type, Tensor)]
    require(shapes == [x.shape for x in op.results], "its stated shapes do not follow")
    if tfl.is_weight(op.results[0]):  # It is widened as it is packed.
        require(op.result.element is F32, "it dequantizes to another type than f32")
        require(op.inputs[0].element is F16 or quantized_element(op.inputs[0]), "it is not narrow")
    elif indices := indices_of(op):
        check_gather(op, indices)
    else:
        _check_types(op)
        _check_particulars(op)


def _check_regions(op: tfl.While | tfl.If) -> None:
    is_loop, types = isinstance(op, tfl.While), [x.type for x in op.results]
    (condition,) = op.regions[0].yielded if is_loop else op.inputs
    require(condition.element is BOOL and condition.tensor.size == 1, "its condition is odd")
    require(not is_loop or [x.type for x in op.inputs] == types, "a carried value changes")
    require(len(op.regions) == 2, "it lacks a region")
    for region in op.regions:
        require([x.type for x in region.arguments] == types * is_loop, "a carried value changes")
        for inner in _working(region):
            _check(inner)
        for value in region.yielded:
            check_tensor(value)
    for region in op.regions[is_loop:]:
        require([x.type for x in region.yielded] == types, "a region gives other types")


def _check_types(op: Op) -> None:
    tensors = op.inputs
    if isinstance(op, tfl.DynamicUpdateSlice):
        tensors = [op.operand, op.update]
    elif isinstance(op, _ON_INPUT):
        tensors, parameters = [source_of(op)], op.inputs
        parameters.remove(source_of(op))
        require(all(map(tfl.is_weight, parameters)), "a parameter is computed")
    for value in (*tensors, *op.results):
        check_tensor(value)
        require(value.element is not BOOL or isinstance(op, _ON_BOOLEANS), "it is on booleans")
    if any(x.element in INTEGERS for x in (*tensors, *op.results)):
        _check_integers(op, tensors)
    else:
        require(not isinstance(op, kinds.FLOOR_DIVISIONS), "it is not on integers")
    if isinstance(op, _KEEPING_ELEMENT):
        require(all(x.element == tensors[0].element for x in op.results), "it changes the scale")
    activation = getattr(op, "fused_activation_function", tfl.Activation.NONE)
    require(activation is tfl.Activation.NONE or activation.bounds[0] is not None, "no clamp")


def _check_integers(op: Op, tensors: list[Value]) -> None:
    require(isinstance(op, _ON_INTEGERS), "it is on integers")
    numbers = [*tensors, *op.results]
    if isinstance(op, (tfl.Select, tfl.SelectV2, *kinds.COMPARISONS)):
        mask = numbers.pop(-1 if isinstance(op, kinds.COMPARISONS) else 0)
        require(mask.element is BOOL, "its mask is not boolean")
    require(isinstance(op, tfl.Cast) or len({x.element for x in numbers}) == 1, "it mixes types")
    if isinstance(op, (tfl.Div, *kinds.FLOOR_DIVISIONS)):  # Dividing by 0 would end the process.
        require(tensors[1].array.min() > 0, "its divisor may be 0 or less")


def _check_particulars(op: Op) -> None:
    match op:
        case tfl.Linear() | tfl.TransposeConv():
            check_layer(op)
        case tfl.Pool2D():
            check_window(op.input, op.window)
        case tfl.Softmax(input) | tfl.LogSoftmax(input) | tfl.L2Normalization(input):
            require(input.rank > 0, "its input is a scalar")
            require(abs(getattr(op, "beta", 1)) < 1e18, "its beta is out of range")
        case common.Resize():
            require(op.size.shape == (2,), "its size is not a pair")
        case tfl.LeakyRelu():
            require(abs(op.alpha) < 1e18, "its slope is out of range")
        case tfl.Cast(x):
            require(not any(map(quantized_element, (x, op.result))), "it casts stored integers")
        case tfl.Select(condition):
            require(condition.shape in ((), op.result.shape), "its condition picks rows")
        case tfl.DynamicUpdateSlice():
            check_update(op)
        case tfl.Cumsum(input, axis):
            require(-input.rank <= axis.item < input.rank, "its axis is out of range")
            require(op.result.element is input.element in (F32, *INTEGERS), "it is quantized")
        case tfl.ReduceAny(input) | tfl.ReduceAll(input):
            require(input.element is op.result.element is BOOL, "it is not on booleans")
        case common.Padded():
            _check_pad(op)
        case _ if isinstance(op, kinds.SELECTIONS + kinds.RESHAPES):
            # A stand-in of one element shows, at no cost, whether the indices stay in bounds.
            source = source_of(op)
            stand_in = np.broadcast_to(np.int8(0), source.static_shape)
            results = op.compute_all([stand_in if x is source else x.array for x in op.inputs])
            require([x.shape for x in results] == [x.shape for x in op.results], "a shape is wrong")
            require(all(isinstance(x, np.ndarray) for x in results), "it picks a lone element")


def _check_pad(op: common.Padded) -> None:
    require(op.paddings.shape == (op.input.rank, 2), "its paddings are not pairs")
    require(min(op.paddings.ints) >= 0, "a padding is negative")
    if isinstance(op, tfl.PadV2):
        fill = op.constant_values
        require(fill.array.size == 1 and fill.element == op.input.element, "its filling is odd")
    if isinstance(op, tfl.MirrorPad):
        room = np.subtract(op.input.static_shape, op.mode == "REFLECT")
        require((op.paddings.array.max(1) <= room).all(), "it mirrors more than there is")
