"""The oldest LiteRT release that runs an op and gives the right values.

An op's version tells only part of it. Kernels have gained element types, ranks and scales without
a new version, and an older runtime then loads the file and aborts or computes garbage. The
releases here were measured: each is the first, of those tried, from which on the form is right.
docs/tflite-files.md names those that were tried.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.tfl.base import exceeds_rank, is_per_channel, stored
from tensorkiln.dialects.tfl.conventions import VERSION
from tensorkiln.dialects.tfl.kernel import Release, parse_release, short_name
from tensorkiln.ir import F16, F32, I4, I8, I16, I64, Tensor, Value

# Element types that came after the first release, for any op.
_NEW_TYPES = {"f64": "2.5", "c128": "2.5", "ui32": "2.5", "ui64": "2.5", "ui16": "2.16"}

_WIDE = "f64", "ui16", "ui32", "ui64", "c64"
# The release, the builtins, and the types of their main operand that came without a version.
_LATE_TYPES: list[tuple[str, tuple[str, ...], tuple[str, ...]]] = [
    ("2.3", ("RELU6", "RELU_N1_TO_1", "LEAKY_RELU", "PRELU", "MUL"), ("qi8", "qui8")),
    ("2.3", ("MEAN", "PAD", "PADV2", "CONV_2D", "DEPTHWISE_CONV_2D"), ("i8", "qi8")),
    ("2.3", ("QUANTIZE", "STRIDED_SLICE"), ("i16", "qi16")),
    ("2.3", ("ONE_HOT", "UNIQUE"), ("i8", "ui8", "i16", "i32", "i64")),
    ("2.5", ("ELU", "SUM", "RESIZE_BILINEAR", "TRANSPOSE_CONV"), ("qi8", "qui8")),
    ("2.5", ("AVERAGE_POOL_2D",), ("qui8",)),
    ("2.5", ("CAST", "TRANSPOSE_CONV"), ("i16", "qi16")),
    ("2.5", ("CONCATENATION",), ("bool",)),
    ("2.7", ("LOG_SOFTMAX",), ("qi8",)),
    ("2.10", ("SCATTER_ND",), ("bool",)),
    ("2.12", ("UNIDIRECTIONAL_SEQUENCE_LSTM",), ("qi8",)),
    ("2.16", ("SPLIT",), ("i64",)),
    ("2.20", ("NEG",), ("f16", "i8", "i16")),
    ("2.20", ("FLOOR", "ROUND", "TANH", "LOGISTIC", "MAXIMUM", "MINIMUM", "ATAN2"), ("f16",)),
    ("2.20", ("LESS", "PAD", "PADV2", "STRIDED_SLICE", "REVERSE_V2"), ("f16",)),
    ("2.20", ("GATHER", "GATHER_ND"), ("f16",)),
    ("2.20", ("GELU", "SUM"), ("qi16",)),
    ("2.20", ("DIV",), ("qi8",)),
    ("2.21", ("DIV",), ("qi16",)),
    ("2.21", ("EQUAL", "NOT_EQUAL", "GREATER_EQUAL"), ("f16",)),
    ("2.21", ("GREATER", "LESS_EQUAL"), ("f16", "i16", "qi16")),
    ("2.21", ("SELECT", "SELECT_V2"), ("f16", "ui16", "ui64")),
    ("2.21", ("EMBEDDING_LOOKUP",), ("f16", "i16", "qi16", "i32", "i64", "bool", "c128", *_WIDE)),
    ("2.22", ("SELECT", "SELECT_V2"), ("f64", "c64")),
    ("2.22", ("QUANTIZE",), ("f16",)),
    ("2.22", ("TRANSPOSE",), _WIDE),
    ("2.22", ("SLICE", "STRIDED_SLICE"), ("f64", "ui16", "ui64", "c64")),
    ("2.22", ("TILE",), ("f16", "i16", "qi16", *_WIDE)),
    ("2.22", ("MIRROR_PAD", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"), ("f16", "bool", *_WIDE)),
    ("2.22", ("FILL", "DYNAMIC_UPDATE_SLICE"), ("ui8", "qui8", "c128", *_WIDE)),
    ("2.22", ("RESIZE_NEAREST_NEIGHBOR",), ("f16", "i32", "ui16", "ui32", "bool")),
]
_BY_BUILTIN_AND_TYPE = {
    (builtin, type): release
    for release, builtins, types in _LATE_TYPES
    for builtin in builtins
    for type in types
}


class Need(NamedTuple):
    """A release, and the feature that it brought."""

    release: Release
    feature: str

    def is_met_by(self, runtime: Release) -> bool:
        return self.release[:2] <= runtime[:2]


def need_of(op: tfl.TflOp) -> Need:
    version = max(op.version(), op.attributes.get(VERSION, 1))
    needs = [
        (op.kernel.releases[:version][-1], f"version {version}"),
        *_late_types(op),
        *_late_ranks(op),
        *(_late_layers(op) if isinstance(op, tfl.Linear | tfl.Transposed) else ()),
        *_late_operands(op),
    ]
    release, feature = max(needs, key=lambda need: parse_release(need[0]))
    return Need(parse_release(release), f"{op.builtin} {feature}")


def _late_types(op: tfl.TflOp) -> Iterator[tuple[str, str]]:
    for value in (*op.inputs, *op.results):
        if isinstance(value.type, Tensor) and (name := short_name(value.element)) in _NEW_TYPES:
            yield _NEW_TYPES[name], f"on {name}"
    if op.inputs:
        name = short_name(op.inputs[op.kernel.operand].element)
        if release := _BY_BUILTIN_AND_TYPE.get((op.builtin, name)):
            yield release, f"on {name}"


def _late_ranks(op: tfl.TflOp) -> Iterator[tuple[str, str]]:
    if not exceeds_rank(4, *op.inputs):
        return
    match op:
        case tfl.Softmax() if stored(op.input) is not I16:
            yield "2.3", "above rank 4"
        case tfl.Softmax() | tfl.L2Normalization():
            yield "2.22", "above rank 4"
        case tfl.Unpack() | tfl.Maximum() | tfl.Minimum() | tfl.PRelu():
            yield "2.3", "above rank 4"
        case tfl.BatchMatMul():
            yield "2.10", "above rank 4"
    if isinstance(op, common.Elementwise) and len({x.tensor.shape for x in op.inputs}) > 1:
        yield _release_of_broadcast(op), "with a broadcast above rank 4"


def _release_of_broadcast(op: tfl.TflOp) -> str:
    """Returns the release for its ranks. XNNPACK took floats of rank 6 before the kernels."""
    is_rank_5, element = not exceeds_rank(5, *op.inputs), op.result.element
    match op:
        case tfl.Maximum() | tfl.Minimum() | tfl.Div() if is_rank_5:
            return "2.3"
        case tfl.Sub() if is_rank_5:
            return "2.8" if tfl.quantized_element(op.result) else "2.3"
        case tfl.SelectV2() if is_rank_5:
            return "2.10"
        case tfl.Arithmetic() | tfl.Maximum() | tfl.Minimum() | tfl.SquaredDifference() if (
            element is F32
        ):
            return "2.8"
        case tfl.Add():
            return "2.14"
        case tfl.SquaredDifference() if stored(op.result) is I8:
            return "2.14"
        case tfl.Sub() | tfl.Mul():
            return "2.15"
    return "2.22"


def _late_layers(op: tfl.Linear | tfl.Transposed) -> Iterator[tuple[str, str]]:
    weights = tfl.quantized_element(op.filter)
    match op:
        case tfl.FullyConnected() if weights and weights.block_size:
            yield "2.21", "with blockwise weights"
        case tfl.FullyConnected() if weights and weights.storage is I4:
            yield "2.19", "with int4 weights"
        case tfl.FullyConnected() if weights and weights.storage is I16:
            yield "2.22", "with int16 weights"
        case tfl.FullyConnected() if weights and not op.is_hybrid:
            is_wide, is_matrix = stored(op.input) is I16, not exceeds_rank(2, op.result)
            if is_per_channel(op.filter):
                yield "2.10" if is_matrix else "2.19", "with a scale for each channel"
            if is_wide and (op.fused_activation_function != "NONE" or not is_matrix):
                yield "2.9", "on int16, with an activation or above rank 2"
        case tfl.Conv2D() if op.is_hybrid and op.dilation_h_factor * op.dilation_w_factor > 1:
            yield "2.7", "with dilation, on floats and integer weights"
        case tfl.Conv2D() | tfl.DepthwiseConv2D() if _is_half(op.filter) != _is_half(op.bias):
            yield "2.20", "with only one of its filter and bias in float16"
        case tfl.Conv3DTranspose() if op.bias:
            yield "2.9", "with a bias"


def _is_half(weights: Value | None) -> bool:
    return weights is not None and tfl.before_widening(weights).element is F16


def _late_operands(op: tfl.TflOp) -> Iterator[tuple[str, str]]:
    match op:
        case tfl.Pad() | tfl.PadV2() if op.paddings.element is I64:
            yield "2.14", "with int64 paddings"
        case tfl.ReverseV2() if op.axes.tensor.size != 1:
            yield "2.15", "over several axes"
        case tfl.ReverseV2() if op.axes.constant is None or op.axes.item < 0:
            yield "2.3", "over a negative axis"
        case tfl.BatchMatMul() if (stored(op.x), stored(op.y)) == (I16, I8):
            yield "2.22", "of int16 by int8"
