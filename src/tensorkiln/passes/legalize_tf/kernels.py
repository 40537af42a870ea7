"""The builtin that each tf op becomes, and what its kernel accepts.

Most arithmetic kernels also take 8 and 16-bit integers, but read them as quantized numbers.
Ranks are those that every released runtime takes, not only the newest.
"""

from __future__ import annotations

from typing import NamedTuple

from tensorkiln.dialects import tf, tfl
from tensorkiln.ir import (
    BOOL,
    C64,
    C128,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    STRING,
    U8,
    U16,
    U32,
    Element,
    Op,
    Value,
)


class Kernel(NamedTuple):
    builtin: type[tfl.TflOp]
    elements: tuple[Element, ...] | None  # Of its data operands. None: it copies any bytes.
    max_rank: int | None = None  # For an elementwise op, only when it broadcasts.


FLOAT, TRUTH = (F32,), (BOOL,)
WORDS = F32, I32
NUMBERS = F32, I32, I64
STORED = F32, I8, U8, I16, I32, I64
BITS = I8, U8, I16, U16, I32, U32
COMPLEX = C64, C128

KERNELS: dict[type[Op], Kernel] = {
    tf.Add: Kernel(tfl.Add, NUMBERS, 6),
    tf.AddV2: Kernel(tfl.Add, NUMBERS, 6),
    tf.Sub: Kernel(tfl.Sub, NUMBERS, 5),
    tf.Mul: Kernel(tfl.Mul, (*NUMBERS, C64), 6),
    tf.Div: Kernel(tfl.Div, WORDS, 5),
    tf.RealDiv: Kernel(tfl.Div, WORDS, 5),
    tf.FloorDiv: Kernel(tfl.FloorDiv, WORDS, 4),
    tf.FloorMod: Kernel(tfl.FloorMod, NUMBERS, 4),
    tf.Maximum: Kernel(tfl.Maximum, NUMBERS, 5),
    tf.Minimum: Kernel(tfl.Minimum, NUMBERS, 5),
    tf.Pow: Kernel(tfl.Pow, WORDS, 4),
    tf.SquaredDifference: Kernel(tfl.SquaredDifference, WORDS, 4),
    tf.Atan2: Kernel(tfl.Atan2, (F32, F64), 0),
    tf.LogicalAnd: Kernel(tfl.LogicalAnd, TRUTH, 4),
    tf.LogicalOr: Kernel(tfl.LogicalOr, TRUTH, 4),
    tf.Equal: Kernel(tfl.Equal, (*NUMBERS, BOOL, STRING), 4),
    tf.NotEqual: Kernel(tfl.NotEqual, (*NUMBERS, BOOL, STRING), 4),
    tf.Less: Kernel(tfl.Less, NUMBERS, 4),
    tf.LessEqual: Kernel(tfl.LessEqual, NUMBERS, 4),
    tf.Greater: Kernel(tfl.Greater, NUMBERS, 4),
    tf.GreaterEqual: Kernel(tfl.GreaterEqual, NUMBERS, 4),
    tf.Select: Kernel(tfl.Select, (*STORED, BOOL)),
    tf.SelectV2: Kernel(tfl.SelectV2, (*STORED, BOOL), 5),
    tf.AddN: Kernel(tfl.AddN, WORDS),
    tf.Abs: Kernel(tfl.Abs, WORDS),
    tf.Neg: Kernel(tfl.Neg, NUMBERS),
    tf.Sign: Kernel(tfl.Sign, (*WORDS, F64)),
    tf.Floor: Kernel(tfl.Floor, FLOAT),
    tf.Ceil: Kernel(tfl.Ceil, FLOAT),
    tf.Round: Kernel(tfl.Round, FLOAT),
    tf.Square: Kernel(tfl.Square, FLOAT),
    tf.Sqrt: Kernel(tfl.Sqrt, FLOAT),
    tf.Rsqrt: Kernel(tfl.Rsqrt, FLOAT),
    tf.Exp: Kernel(tfl.Exp, FLOAT),
    tf.Log: Kernel(tfl.Log, FLOAT),
    tf.Sin: Kernel(tfl.Sin, FLOAT),
    tf.Cos: Kernel(tfl.Cos, FLOAT),
    tf.Tanh: Kernel(tfl.Tanh, FLOAT),
    tf.Sigmoid: Kernel(tfl.Logistic, FLOAT),
    tf.Elu: Kernel(tfl.Elu, FLOAT),
    tf.Relu: Kernel(tfl.Relu, FLOAT),
    tf.Relu6: Kernel(tfl.Relu6, FLOAT),
    tf.LeakyRelu: Kernel(tfl.LeakyRelu, FLOAT),
    tf.Softmax: Kernel(tfl.Softmax, FLOAT),
    tf.LogSoftmax: Kernel(tfl.LogSoftmax, FLOAT),
    tf.LogicalNot: Kernel(tfl.LogicalNot, TRUTH),
    tf.BitwiseXor: Kernel(tfl.BitwiseXor, BITS, 4),
    tf.RightShift: Kernel(tfl.RightShift, BITS, 4),
    tf.Real: Kernel(tfl.Real, COMPLEX),
    tf.Imag: Kernel(tfl.Imag, COMPLEX),
    tf.ComplexAbs: Kernel(tfl.ComplexAbs, COMPLEX),
    tf.Bucketize: Kernel(tfl.Bucketize, (*NUMBERS, F64)),
    tf.LRN: Kernel(tfl.LocalResponseNormalization, FLOAT),
    tf.RFFT2D: Kernel(tfl.RFFT2D, FLOAT),
    # Reductions.
    tf.Sum: Kernel(tfl.Sum, NUMBERS),
    tf.Mean: Kernel(tfl.Mean, NUMBERS),
    tf.Prod: Kernel(tfl.ReduceProd, NUMBERS),
    tf.Max: Kernel(tfl.ReduceMax, NUMBERS),
    tf.Min: Kernel(tfl.ReduceMin, NUMBERS),
    tf.ReduceAll: Kernel(tfl.ReduceAll, TRUTH),
    tf.ReduceAny: Kernel(tfl.ReduceAny, TRUTH),
    tf.Cumsum: Kernel(tfl.Cumsum, NUMBERS),
    tf.ArgMax: Kernel(tfl.ArgMax, (*WORDS, I8, U8)),
    tf.ArgMin: Kernel(tfl.ArgMin, (*WORDS, I8, U8)),
    tf.TopKV2: Kernel(tfl.TopKV2, STORED),
    tf.BatchMatMul: Kernel(tfl.BatchMatMul, FLOAT, 5),
    tf.BatchMatMulV2: Kernel(tfl.BatchMatMul, FLOAT, 5),
    # Movement.
    tf.Reshape: Kernel(tfl.Reshape, None),
    tf.ExpandDims: Kernel(tfl.ExpandDims, None),
    tf.Squeeze: Kernel(tfl.Squeeze, None, 8),
    tf.Transpose: Kernel(tfl.Transpose, (*STORED, BOOL), 6),
    tf.ReverseV2: Kernel(tfl.ReverseV2, (*STORED, BOOL), 8),
    tf.Tile: Kernel(tfl.Tile, (F32, I8, U8, I32, I64, BOOL, STRING)),
    tf.BroadcastTo: Kernel(tfl.BroadcastTo, (*STORED, BOOL, U32, C64), 8),
    tf.Pad: Kernel(tfl.Pad, STORED, 5),
    tf.PadV2: Kernel(tfl.PadV2, STORED, 5),
    tf.MirrorPad: Kernel(tfl.MirrorPad, STORED),
    tf.Pack: Kernel(tfl.Pack, STORED),
    tf.Unpack: Kernel(tfl.Unpack, (*WORDS, I8, U8, I16, BOOL)),
    tf.ConcatV2: Kernel(tfl.Concatenation, (*STORED, BOOL)),
    tf.Split: Kernel(tfl.Split, STORED),
    tf.SplitV: Kernel(tfl.SplitV, STORED),
    tf.Slice: Kernel(tfl.Slice, (*STORED, BOOL, STRING), 5),
    tf.StridedSlice: Kernel(tfl.StridedSlice, (*STORED, BOOL, STRING), 5),
    tf.GatherV2: Kernel(tfl.Gather, (*STORED, BOOL, STRING)),
    tf.GatherNd: Kernel(tfl.GatherNd, (*STORED, BOOL, STRING)),
    tf.SpaceToBatchND: Kernel(tfl.SpaceToBatchNd, STORED),
    tf.BatchToSpaceND: Kernel(tfl.BatchToSpaceNd, STORED),
    tf.SpaceToDepth: Kernel(tfl.SpaceToDepth, (*NUMBERS, I8, U8)),
    tf.DepthToSpace: Kernel(tfl.DepthToSpace, (*NUMBERS, I8, U8)),
    tf.ResizeBilinear: Kernel(tfl.ResizeBilinear, FLOAT),
    tf.ResizeNearestNeighbor: Kernel(tfl.ResizeNearestNeighbor, (F32, I8, U8, I16)),
    tf.ReverseSequence: Kernel(tfl.ReverseSequence, (*NUMBERS, U8, I16)),
    tf.Unique: Kernel(tfl.Unique, STORED),
    # Placement.
    tf.ScatterNd: Kernel(tfl.ScatterNd, (*NUMBERS, I8, U8, BOOL)),
    tf.SparseToDense: Kernel(tfl.SparseToDense, (*NUMBERS, I8, U8)),
    tf.UnsortedSegmentSum: Kernel(tfl.UnsortedSegmentSum, WORDS),
    tf.UnsortedSegmentProd: Kernel(tfl.UnsortedSegmentProd, WORDS),
    tf.UnsortedSegmentMax: Kernel(tfl.UnsortedSegmentMax, WORDS),
    tf.UnsortedSegmentMin: Kernel(tfl.UnsortedSegmentMin, WORDS),
    tf.MatrixDiag: Kernel(tfl.MatrixDiag, STORED),
    tf.MatrixSetDiag: Kernel(tfl.MatrixSetDiag, STORED),
    tf.XlaDynamicUpdateSlice: Kernel(tfl.DynamicUpdateSlice, (*NUMBERS, I8, BOOL)),
    # Sources.
    tf.BroadcastArgs: Kernel(tfl.BroadcastArgs, None),
    tf.Shape: Kernel(tfl.ShapeOf, None),
    tf.Rank: Kernel(tfl.Rank, None),
    tf.ZerosLike: Kernel(tfl.ZerosLike, NUMBERS),
    tf.Fill: Kernel(tfl.Fill, (*NUMBERS, I8, I16, BOOL, STRING)),
    tf.Range: Kernel(tfl.Range, NUMBERS),
    tf.OneHot: Kernel(tfl.OneHot, (*NUMBERS, I8, U8, BOOL)),
    tf.Where: Kernel(tfl.Where, (*NUMBERS, I8, U8, BOOL)),
}

CASTABLE = (*BITS, I64, BOOL, F32, F64, C64)

# The operands that hold sizes, axes or positions, which every kernel takes as int32.
_INDEX_OPERANDS = {
    *("axis", "axes", "perm", "shape", "dims", "multiples", "paddings", "block_shape", "crops"),
    *("begin", "end", "strides", "size", "sizes", "k", "depth", "fft_length", "output_shape"),
    *("indices", "segment_ids", "num_segments", "seq_lengths", "start"),
}


def index_operands(op: Op) -> dict[str, Value]:
    if isinstance(op, tf.Range):
        return {}
    return {name: getattr(op, name) for name in op.fields.operands if name in _INDEX_OPERANDS}


def data_operands(op: Op) -> dict[str, list[Value]]:
    """By field: the operands of the type that the op is generic in, TensorFlow's T."""
    others = {*index_operands(op), *["condition"] * isinstance(op, tf.Select | tf.SelectV2)}
    fields = {name: getattr(op, name) for name in op.fields.operands if name not in others}
    return {name: x if isinstance(x, list) else [x] for name, x in fields.items()}


def data_element(op: Op) -> Element:
    return next(iter(data_operands(op).values()))[0].element
