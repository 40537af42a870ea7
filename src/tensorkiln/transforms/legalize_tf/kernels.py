"""The builtin that each tf op becomes, and which of its operands its kernel is generic in."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from tensorkiln.dialects import tf, tfl
from tensorkiln.ir import Element, Op, Value

BUILTINS: dict[type[Op], type[tfl.TflOp]] = {
    tf.Add: tfl.Add,
    tf.AddV2: tfl.Add,
    tf.Sub: tfl.Sub,
    tf.Mul: tfl.Mul,
    tf.Div: tfl.Div,
    tf.RealDiv: tfl.Div,
    tf.FloorDiv: tfl.FloorDiv,
    tf.FloorMod: tfl.FloorMod,
    tf.Maximum: tfl.Maximum,
    tf.Minimum: tfl.Minimum,
    tf.Pow: tfl.Pow,
    tf.SquaredDifference: tfl.SquaredDifference,
    tf.Atan2: tfl.Atan2,
    tf.LogicalAnd: tfl.LogicalAnd,
    tf.LogicalOr: tfl.LogicalOr,
    tf.Equal: tfl.Equal,
    tf.NotEqual: tfl.NotEqual,
    tf.Less: tfl.Less,
    tf.LessEqual: tfl.LessEqual,
    tf.Greater: tfl.Greater,
    tf.GreaterEqual: tfl.GreaterEqual,
    tf.Select: tfl.Select,
    tf.SelectV2: tfl.SelectV2,
    tf.AddN: tfl.AddN,
    tf.Abs: tfl.Abs,
    tf.Neg: tfl.Neg,
    tf.Sign: tfl.Sign,
    tf.Floor: tfl.Floor,
    tf.Ceil: tfl.Ceil,
    tf.Round: tfl.Round,
    tf.Square: tfl.Square,
    tf.Sqrt: tfl.Sqrt,
    tf.Rsqrt: tfl.Rsqrt,
    tf.Exp: tfl.Exp,
    tf.Log: tfl.Log,
    tf.Sin: tfl.Sin,
    tf.Cos: tfl.Cos,
    tf.Tanh: tfl.Tanh,
    tf.Sigmoid: tfl.Logistic,
    tf.Elu: tfl.Elu,
    tf.Relu: tfl.Relu,
    tf.Relu6: tfl.Relu6,
    tf.LeakyRelu: tfl.LeakyRelu,
    tf.Softmax: tfl.Softmax,
    tf.LogSoftmax: tfl.LogSoftmax,
    tf.LogicalNot: tfl.LogicalNot,
    tf.BitwiseXor: tfl.BitwiseXor,
    tf.RightShift: tfl.RightShift,
    tf.Real: tfl.Real,
    tf.Imag: tfl.Imag,
    tf.ComplexAbs: tfl.ComplexAbs,
    tf.Bucketize: tfl.Bucketize,
    tf.LRN: tfl.LocalResponseNormalization,
    tf.RFFT2D: tfl.RFFT2D,
    # Reductions.
    tf.Sum: tfl.Sum,
    tf.Mean: tfl.Mean,
    tf.Prod: tfl.ReduceProd,
    tf.Max: tfl.ReduceMax,
    tf.Min: tfl.ReduceMin,
    tf.ReduceAll: tfl.ReduceAll,
    tf.ReduceAny: tfl.ReduceAny,
    tf.Cumsum: tfl.Cumsum,
    tf.ArgMax: tfl.ArgMax,
    tf.ArgMin: tfl.ArgMin,
    tf.TopKV2: tfl.TopKV2,
    tf.BatchMatMul: tfl.BatchMatMul,
    tf.BatchMatMulV2: tfl.BatchMatMul,
    # Movement.
    tf.Reshape: tfl.Reshape,
    tf.ExpandDims: tfl.ExpandDims,
    tf.Squeeze: tfl.Squeeze,
    tf.Transpose: tfl.Transpose,
    tf.ReverseV2: tfl.ReverseV2,
    tf.Tile: tfl.Tile,
    tf.BroadcastTo: tfl.BroadcastTo,
    tf.Pad: tfl.Pad,
    tf.PadV2: tfl.PadV2,
    tf.MirrorPad: tfl.MirrorPad,
    tf.Pack: tfl.Pack,
    tf.Unpack: tfl.Unpack,
    tf.ConcatV2: tfl.Concatenation,
    tf.Split: tfl.Split,
    tf.SplitV: tfl.SplitV,
    tf.Slice: tfl.Slice,
    tf.StridedSlice: tfl.StridedSlice,
    tf.GatherV2: tfl.Gather,
    tf.GatherNd: tfl.GatherNd,
    tf.SpaceToBatchND: tfl.SpaceToBatchNd,
    tf.BatchToSpaceND: tfl.BatchToSpaceNd,
    tf.SpaceToDepth: tfl.SpaceToDepth,
    tf.DepthToSpace: tfl.DepthToSpace,
    tf.ResizeBilinear: tfl.ResizeBilinear,
    tf.ResizeNearestNeighbor: tfl.ResizeNearestNeighbor,
    tf.ReverseSequence: tfl.ReverseSequence,
    tf.Unique: tfl.Unique,
    # Placement.
    tf.ScatterNd: tfl.ScatterNd,
    tf.SparseToDense: tfl.SparseToDense,
    tf.UnsortedSegmentSum: tfl.UnsortedSegmentSum,
    tf.UnsortedSegmentProd: tfl.UnsortedSegmentProd,
    tf.UnsortedSegmentMax: tfl.UnsortedSegmentMax,
    tf.UnsortedSegmentMin: tfl.UnsortedSegmentMin,
    tf.MatrixDiag: tfl.MatrixDiag,
    tf.MatrixSetDiag: tfl.MatrixSetDiag,
    tf.XlaDynamicUpdateSlice: tfl.DynamicUpdateSlice,
    # Sources.
    tf.BroadcastArgs: tfl.BroadcastArgs,
    tf.Shape: tfl.ShapeOf,
    tf.Rank: tfl.Rank,
    tf.ZerosLike: tfl.ZerosLike,
    tf.Fill: tfl.Fill,
    tf.Range: tfl.Range,
    tf.OneHot: tfl.OneHot,
    tf.Where: tfl.Where,
}

# The operands that hold sizes, axes or positions, which every kernel takes as int32.
_INDEX_OPERANDS = {
    *("axis", "axes", "perm", "shape", "dims", "multiples", "paddings", "block_shape", "crops"),
    *("begin", "end", "strides", "size", "sizes", "k", "depth", "fft_length", "output_shape"),
    *("indices", "segment_ids", "num_segments", "seq_lengths", "start"),
}


def _per_class(function: Callable[[type[Op]], list[str]]) -> Callable[[Any], list[str]]:
    """Caches `function`. mypy does not take a class for a hashable key."""
    return cache(function)


@_per_class
def index_fields(kind: type[Op]) -> list[str]:
    return [x for x in kind.fields.operands if x in _INDEX_OPERANDS and kind is not tf.Range]


@_per_class
def _data_fields(kind: type[Op]) -> list[str]:
    others = ["condition"] if issubclass(kind, tf.Select | tf.SelectV2) else index_fields(kind)
    return [name for name in kind.fields.operands if name not in others]


def index_operands(op: Op) -> dict[str, Value]:
    return {name: getattr(op, name) for name in index_fields(type(op))}


def data_operands(op: Op) -> dict[str, list[Value]]:
    """Returns, by field, the operands of the type that the op is generic in: TensorFlow's T."""
    fields = {name: getattr(op, name) for name in _data_fields(type(op))}
    return {name: x if isinstance(x, list) else [x] for name, x in fields.items()}


def data_element(op: Op) -> Element:
    first: Value | list[Value] = getattr(op, _data_fields(type(op))[0])
    return (first[0] if isinstance(first, list) else first).element
