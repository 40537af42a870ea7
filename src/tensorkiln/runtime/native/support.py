"""Which ops have kernels. Generated code checks nothing, so all that it relies on is checked here.

A file may lie about any type. An op passes only if its declared shapes are those that follow from
its operands, and its constants are what their types say.
"""

from __future__ import annotations

import math

import numpy as np

from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.common.windows import Window
from tensorkiln.dialects.func import Func
from tensorkiln.dialects.tfl.base import quantized_element, stored
from tensorkiln.errors import ModelError
from tensorkiln.ir import (
    BOOL,
    F16,
    F32,
    I4,
    I8,
    I32,
    MALFORMED,
    U8,
    Declined,
    Op,
    Quantized,
    Tensor,
    Value,
    unsplat,
)
from tensorkiln.rewrite import require

MAX_ELEMENTS = 1 << 28  # So that offsets fit 32 bits.
MAX_RANK = 8
MAX_PHASES = 64  # Of a transposed convolution, which has a kernel for each.
MAX_INTEGER_DEPTH = 1 << 16  # So that sums of 8-bit products fit 32 bits.
BLOCK_SIZES = range(8, 257, 8)  # Whole bytes for every dot product, and short enough to unroll.

Layer = tfl.Linear | tfl.TransposeConv

COMPARISONS = tfl.Equal, tfl.NotEqual, tfl.Less, tfl.LessEqual, tfl.Greater, tfl.GreaterEqual
LOGIC = tfl.LogicalAnd, tfl.LogicalOr, tfl.LogicalNot, tfl.Select, tfl.SelectV2, tfl.Cast
ELEMENTWISE = (
    *COMPARISONS,
    *LOGIC,
    *(tfl.Add, tfl.Sub, tfl.Mul, tfl.Div, tfl.Maximum, tfl.Minimum, tfl.SquaredDifference),
    *(tfl.Relu, tfl.Relu6, tfl.ReluN1To1, tfl.Relu0To1, tfl.LeakyRelu, tfl.PRelu, tfl.Elu),
    *(tfl.Logistic, tfl.Tanh, tfl.HardSwish, tfl.Gelu, tfl.Exp, tfl.Log, tfl.Sqrt, tfl.Rsqrt),
    *(tfl.Abs, tfl.Neg, tfl.Square, tfl.Floor, tfl.Ceil, tfl.Quantize, tfl.Dequantize),
)
RESHAPES = tfl.Reshape, tfl.Squeeze, tfl.ExpandDims
SELECTIONS = (  # NumPy gives their results as views.
    *(tfl.Transpose, tfl.Slice, tfl.StridedSlice, tfl.ReverseV2, tfl.BroadcastTo),
    *(tfl.Split, tfl.SplitV, tfl.Unpack),
)
REDUCTIONS = tfl.Sum, tfl.Mean, tfl.ReduceMax, tfl.ReduceMin
MASK_REDUCTIONS = tfl.ReduceAny, tfl.ReduceAll
POOLS = tfl.MaxPool2D, tfl.AveragePool2D
RESIZES = tfl.ResizeBilinear, tfl.ResizeNearestNeighbor
LAYERS = tfl.Conv2D, tfl.DepthwiseConv2D, tfl.TransposeConv, tfl.FullyConnected
CONCATENATIONS = tfl.Concatenation, tfl.Pack
BLOCK_MOVES = tfl.DepthToSpace, tfl.SpaceToDepth
_MOVES = *RESHAPES, *SELECTIONS, *BLOCK_MOVES, tfl.Tile, tfl.Pad, tfl.PadV2, tfl.MirrorPad
_NORMALIZATIONS = tfl.Softmax, tfl.LogSoftmax, tfl.L2Normalization

_KEEPING_ELEMENT = *_MOVES, *POOLS, *RESIZES
_ON_BOOLEANS = *_MOVES, *CONCATENATIONS, *COMPARISONS, *LOGIC, *MASK_REDUCTIONS
_ON_ALL_OPERANDS = *ELEMENTWISE, *CONCATENATIONS, tfl.BatchMatMul, tfl.DynamicUpdateSlice
# The other operands of these are constants.
_ON_INPUT = *_KEEPING_ELEMENT, *REDUCTIONS, *MASK_REDUCTIONS, *LAYERS, *_NORMALIZATIONS


def supports(op: Op) -> bool:
    return _refusal(op) is None


def quantizes_input(op: tfl.Linear) -> bool:
    """Returns whether a layer rounds its float input to 8 bits, to multiply in integers."""
    weights = quantized_element(op.filter)
    if not (isinstance(op, tfl.FullyConnected) and op.input.element is F32 and weights):
        return False
    if unsplat(weights.zero_points).any() or (op.filter.shape[-1] or 0) > MAX_INTEGER_DEPTH:
        return False
    if weights.block_size:
        is_packable = weights.storage is I4 and weights.scales.dtype == np.float16
        return is_packable and weights.block_size in BLOCK_SIZES
    return op.filter.dtype == np.int8 and (weights.is_per_tensor or weights.axis == 0)


def check_function(function: Func) -> None:
    for op in function.body.block:
        if op.constant is None and not op.is_terminator and (cause := _refusal(op)):
            raise op.error(f"it has no native kernel: {cause}")
    for value in (*function.arguments, *function.returned):
        try:
            _check_value(value) if value.element is I32 else _check_tensor(value)
        except Declined as cause:
            raise ModelError(f"native code cannot take or return {value.type}: {cause}") from None


def source_of(op: Op) -> Value:
    """Returns the tensor that it works on; its other operands are parameters."""
    return op.inputs[op.fields.operands.index("input")]


def _refusal(op: Op) -> str | None:
    try:
        _check(op)
    except (Declined, ModelError, AttributeError, *MALFORMED) as cause:
        return str(cause) or "it is malformed"
    return None


def _check(op: Op) -> None:
    require(isinstance(op, _ON_ALL_OPERANDS + _ON_INPUT), "none is written for it")
    for value in (*op.inputs, *op.results):
        _check_value(value)
    shapes = [type.shape for type in op.inferred_types() if isinstance(type, Tensor)]
    require(shapes == [x.shape for x in op.results], "its stated shapes do not follow")
    if tfl.is_weight(op.results[0]):  # It is widened as it is packed.
        require(op.result.element is F32, "it dequantizes to another type than f32")
        require(op.inputs[0].element is F16 or quantized_element(op.inputs[0]), "it is not narrow")
        return
    tensors = op.inputs
    if isinstance(op, tfl.DynamicUpdateSlice):
        tensors = [op.operand, op.update]
    elif isinstance(op, _ON_INPUT):
        tensors, parameters = [source_of(op)], op.inputs
        parameters.remove(source_of(op))
        require(all(map(tfl.is_weight, parameters)), "a parameter is computed")
    for value in (*tensors, *op.results):
        _check_tensor(value)
        require(value.element is not BOOL or isinstance(op, _ON_BOOLEANS), "it is on booleans")
    if isinstance(op, _KEEPING_ELEMENT):
        require(all(x.element == tensors[0].element for x in op.results), "it changes the scale")
    activation = getattr(op, "fused_activation_function", tfl.Activation.NONE)
    require(activation is tfl.Activation.NONE or activation.bounds[0] is not None, "no clamp")
    _check_particulars(op)


def _check_value(value: Value) -> None:
    shape = value.static_shape
    require(len(shape) <= MAX_RANK, "a tensor has too many axes")
    require(min(shape, default=1) > 0, "a tensor is empty")
    require(math.prod(shape) <= MAX_ELEMENTS, "a tensor is too large")
    if value.constant is not None:
        _check_constant(value)


def _check_constant(value: Value) -> None:
    array, element = value.array, value.element
    require((array.shape, array.dtype) == (value.shape, value.dtype), "a constant belies its type")
    if isinstance(element, Quantized) and not element.is_per_tensor:
        if size := element.block_size:
            fits = (*element.scales.shape[:-1], element.scales.shape[-1] * size) == array.shape
        else:
            fits = element.scales.shape == (array.shape[element.axis or 0],)
        require(fits and (element.block_size or element.axis in range(array.ndim)), "odd scales")


def _check_tensor(value: Value) -> None:
    _check_value(value)
    element = value.element
    if isinstance(element, Quantized):
        require(element.storage in (I8, U8) and element.is_per_tensor, "it is not 8-bit per tensor")
        low, high = element.storage.limits
        require(low <= element.limits[0] <= element.limits[1] <= high, "its limits are not 8-bit")
        require(low <= element.zero_points <= high, "its zero point is out of range")
        require(1e-18 < element.scales < 1e18, "its scale is out of range")
    else:
        require(element in (F32, BOOL), "it is neither f32, boolean nor quantized")


def _check_particulars(op: Op) -> None:
    match op:
        case tfl.Linear() | tfl.TransposeConv():
            _check_layer(op)
        case tfl.Pool2D():
            _check_window(op.input, op.window)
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
        case tfl.DynamicUpdateSlice(operand, update, start):
            require(operand.element == update.element == op.result.element, "it changes the type")
            require(start.element is I32 and start.shape == (operand.rank,), "its start is odd")
            require(0 < update.rank == operand.rank, "its update has another rank")
            require(all(np.less_equal(update.static_shape, operand.static_shape)), "it overflows")
        case tfl.ReduceAny(input) | tfl.ReduceAll(input):
            require(input.element is op.result.element is BOOL, "it is not on booleans")
        case common.Padded():
            _check_pad(op)
        case _ if isinstance(op, SELECTIONS + RESHAPES):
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


def _check_layer(op: Layer) -> None:
    shape, channels = op.filter.static_shape, op.result.dim(-1)
    require(op.bias is None or op.bias.shape == (channels,), "its bias does not fit")
    weights = quantized_element(op.filter)
    if op.input.element is F32:
        require(op.result.element is F32, "it mixes floats and integers")
        require(weights or op.filter.element is F32, "its filter is not real")
        require(op.bias is None or op.bias.element is F32, "its bias is not f32")
    else:
        axis = 3 if isinstance(op, tfl.DepthwiseConv2D) else 0
        require(quantized_element(op.result), "it mixes floats and integers")
        require(weights and op.filter.dtype.itemsize == 1, "its filter is not 8-bit")
        assert weights is not None
        require(weights.is_per_tensor or weights.axis == axis, "its scales are not per channel")
        require(np.abs(weights.zero_points).max() < 256, "a zero point is out of range")
        require(op.bias is None or stored(op.bias) is I32, "its bias is not 32-bit")
    depth = op.input.dim(-1)
    match op:
        case tfl.FullyConnected():
            require(op.weights_format == "DEFAULT", "its weights are shuffled")
            rows = math.prod(op.result.static_shape[:-1])
            require(rows * shape[1] == op.input.tensor.size, "its filter does not fit")
        case tfl.Conv2D():
            groups, rest = divmod(depth, shape[-1])
            require(len(shape) == 4 and not rest and channels % groups == 0, "no whole groups")
            _check_window(op.input, op.window)
        case tfl.TransposeConv():
            batch, *sizes, _ = op.result.static_shape
            window = Window(shape[1:3], (op.stride_h, op.stride_w), op.padding)
            forward = batch, *window.output_sizes(tuple(sizes)), shape[3]
            require(len(shape) == 4 and forward == op.input.shape, "its input does not fit")
            require(math.prod(window.strides) <= MAX_PHASES, "its strides are too long")
            _check_window(op.result, window)
        case tfl.DepthwiseConv2D():
            require(len(shape) == 4 and shape[0] == 1 and channels % depth == 0, "an odd filter")
            _check_window(op.input, op.window)


def _check_window(image: Value, window: Window) -> None:
    batch, *sizes, channels = image.static_shape
    require(window.padding in (tfl.Padding.SAME, tfl.Padding.VALID), "its padding is explicit")
    padded = [size + sum(pads) for size, pads in zip(sizes, window.pads(sizes))]
    require(batch * math.prod(padded) * channels <= MAX_ELEMENTS, "its padding is too large")
