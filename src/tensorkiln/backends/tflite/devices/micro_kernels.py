"""The memory that TFLite Micro's kernels request beside their tensors, in bytes.

Scratch buffers live while their op runs, and are planned like tensors. Persistent buffers stay.
The formulas follow each kernel's `Prepare`, and CMSIS-NN's `get_buffer_size` functions.
"""

from __future__ import annotations

from enum import Enum, auto

from tensorkiln.analysis import elements, size_in_bytes
from tensorkiln.backends.tflite.devices.tensors import weights_of
from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.base import is_per_channel
from tensorkiln.errors import ModelError
from tensorkiln.ir import I4, I8, I16, Op, Value

ALIGNMENT = 16
OP_BYTES = 160  # A node, its options and its kernel's state, with 64-bit pointers.
LARGE_OP_BYTES: dict[type[Op], int] = {
    **dict.fromkeys((tfl.Conv2D, tfl.DepthwiseConv2D, tfl.TransposeConv, tfl.FullyConnected), 224),
    **dict.fromkeys((tfl.BatchMatMul, tfl.Concatenation, tfl.SquaredDifference), 208),
    tfl.StridedSlice: 192,
    tfl.SVDF: 336,
    tfl.Elu: 352,
    tfl.UnidirectionalSequenceLSTM: 1152,
}
SOFTMAX_TABLE_BYTES = 513 * 2
HELIUM_CHANNEL_BLOCK = 124


class Kernels(Enum):
    """The builds of TFLite Micro. All but the first use CMSIS-NN."""

    REFERENCE = auto()
    DSP = auto()  # Cortex-M4, M7 and M33. Cores without the extension request no more.
    HELIUM = auto()  # Cortex-M55 and M85.


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def scratch_buffers(op: Op, kernels: Kernels) -> list[int]:
    """Returns the size of each scratch buffer that `op` requests."""
    is_quantized = any(map(tfl.quantized_element, op.results))
    if kernels is not Kernels.REFERENCE and is_quantized:
        buffers = _cmsis_scratch(op, kernels is Kernels.HELIUM)
        if buffers is not None:
            return buffers
    match op:
        case tfl.Linear() if tfl.stored(op.filter) is I4:
            return [elements(op.filter)]  # Unpacked to int8 on every call.
        case tfl.TransposeConv() if is_quantized:
            accumulators = 4 * size_in_bytes(op.result)  # int32 for int8, and int64 for int16.
            is_bias_widened = op.bias and tfl.stored(op.bias) is I16
            return [accumulators, *([8 * _size(op.result, -1)] if is_bias_widened else [])]
        case tfl.UnidirectionalSequenceLSTM():
            return [size_in_bytes(getattr(op, op.states[-1]))] * 4  # The gates, each like the cell.
        case tfl.SVDF():
            responses = 4 * _size(op.input, 0) * _size(op.feature_weights, 0)
            return [responses, 4 * elements(op.result) * is_quantized]
        case tfl.MirrorPad():
            return [4 * len(op.input.tensor.shape or ())] * 2
        case tfl.Mean() | tfl.Sum() | tfl.ReduceMax() | tfl.ReduceMin():
            has_sums = is_quantized and isinstance(op, tfl.Mean | tfl.Sum)
            indices = 4 * len(op.input.tensor.shape or ()), 4 * elements(op.axes)
            return [4 * elements(op.result) * has_sums, *indices]
        case tfl.AddN():
            return [8 * len(op.inputs)]
        case tfl.Custom(custom_code="ethos-u"):  # Each tensor's address, and its size.
            return [8 * (len(op.inputs) + len(op.results))] * 2
        case tfl.Custom(custom_code="TFLite_Detection_PostProcess"):
            return _detection_scratch(op)
    return []


def _detection_scratch(op: tfl.Custom) -> list[int]:
    from flatbuffers import flexbuffers

    boxes, scores = op.inputs[:2]
    try:
        detections = flexbuffers.GetRoot(op.custom_option).AsMap["max_detections"].AsInt
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError):
        raise ModelError(f"{op.custom_code} has no valid option 'max_detections'") from None
    count, classes = _size(boxes, 1), _size(scores, 2)
    words = 4, classes, 1, 1, 1, *[detections] * 3, max(classes, detections), min(count, detections)
    return [count, *(4 * count * each for each in words)]


def _cmsis_scratch(op: Op, helium: bool) -> list[int] | None:
    """Returns CMSIS-NN's scratch sizes, or None for an op that runs on its reference kernel."""
    result = op.results[0]
    channels, storage = _size(result, -1), tfl.stored(result)
    match op:
        case tfl.Conv2D():
            patch = _taps(op) * _size(op.input, 3)
            if storage is I16:
                return [8 * aligned(patch, 8) if helium else 4 * patch]
            return [_im2col(patch, helium)]
        case tfl.DepthwiseConv2D() if storage is I8:
            if helium and _size(op.input, 3) == 1 < channels:  # It runs as a convolution.
                return [_im2col(_taps(op), helium) + elements(op.filter)]
            if _size(op.input, 3) != channels:
                return []
            return [_taps(op) * (4 * HELIUM_CHANNEL_BLOCK if helium else 2 * channels)]
        case tfl.TransposeConv() if storage is I8:
            depth = _size(op.input, 3)
            if max(op.stride_h, op.stride_w) <= 2 and depth > 16:  # It flips the filter.
                return [_im2col(_taps(op) * depth, helium), elements(op.filter)]
            width = (_size(op.input, 2) - 1) * op.stride_w + max(_size(op.filter, 2), op.stride_h)
            return [4 * max(_size(op.filter, 1), op.stride_h) * width * channels]
        case tfl.FullyConnected() if tfl.stored(op.filter) is I8 and storage is I8:
            if len(result.tensor.shape or ()) > 2:  # It may run as a 1 × 1 convolution.
                return [8 * channels, 0 if helium else 4 * _size(op.filter, 1)]
            return [4 * channels * helium]
        case tfl.FullyConnected():
            return []
        case tfl.BatchMatMul():
            return [4 * channels * (helium and storage is I8)]
        case tfl.AveragePool2D():
            return [4 * channels * (not helium)]
    return None


def _im2col(patch: int, helium: bool) -> int:
    """Returns the im2col bytes: four int8 patches on Helium, two int16 ones on other cores."""
    return 4 * aligned(patch, 16 if helium else 4)


def persistent_bytes(op: Op, kernels: Kernels) -> int:
    """Returns an upper bound on what `op` keeps for as long as the interpreter lives."""
    buffers = [LARGE_OP_BYTES.get(type(op), OP_BYTES), 8 * len(scratch_buffers(op, kernels))]
    is_quantized = any(map(tfl.quantized_element, op.results))
    weights = weights_of(op)
    row_sums = 4 * _size(weights, 0) if weights and is_quantized else 0
    match op:
        case tfl.Convolution() | tfl.TransposeConv():
            buffers += [4 * _size(op.result, -1)] * 2  # Each channel's multiplier and shift.
        case tfl.FullyConnected():
            buffers += [row_sums * is_per_channel(op.filter)] * 2  # Likewise.
            if kernels is Kernels.HELIUM and tfl.stored(op.input) is I8:
                buffers.append(row_sums)
        case tfl.SVDF() if kernels is Kernels.HELIUM:
            buffers.append(row_sums)
        case tfl.UnidirectionalSequenceLSTM() if kernels is not Kernels.REFERENCE:
            buffers += [2 * row_sums] * 8  # Of each matrix, in up to 64 bits.
        case tfl.BatchMatMul():  # A transposed copy, even of a constant, and 64 bytes for its type.
            copied = [op.x] * op.adj_x + [op.y] * (not op.adj_y)
            buffers += [size_in_bytes(x) + 64 for x in copied]
        case tfl.Softmax() if tfl.stored(op.input) is I16:
            buffers += [SOFTMAX_TABLE_BYTES] * 2
    return sum(map(aligned, buffers))


def _taps(op: tfl.Convolution | tfl.TransposeConv) -> int:
    return _size(op.filter, 1) * _size(op.filter, 2)


def _size(value: Value, axis: int) -> int:
    """Returns a dimension as Micro reads it: 1 if it is dynamic."""
    shape = value.tensor.shape or ()
    return (shape[axis] or 1) if -len(shape) <= axis < len(shape) else 1
