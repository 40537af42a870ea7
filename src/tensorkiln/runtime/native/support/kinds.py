"""The kinds of op that have kernels."""

from __future__ import annotations

from tensorkiln.dialects import tfl
from tensorkiln.ir import Op, Value

Layer = tfl.Linear | tfl.TransposeConv

COMPARISONS = tfl.Equal, tfl.NotEqual, tfl.Less, tfl.LessEqual, tfl.Greater, tfl.GreaterEqual
LOGIC = tfl.LogicalAnd, tfl.LogicalOr, tfl.LogicalNot, tfl.Select, tfl.SelectV2, tfl.Cast
ARITHMETIC = (  # On reals and on integers.
    *(tfl.Add, tfl.Sub, tfl.Mul, tfl.Div, tfl.Maximum, tfl.Minimum, tfl.SquaredDifference),
    *(tfl.Abs, tfl.Neg, tfl.Square),
)
FLOOR_DIVISIONS = tfl.FloorDiv, tfl.FloorMod  # On integers only.
FUNCTIONS = (  # On reals only.
    *(tfl.Relu, tfl.Relu6, tfl.ReluN1To1, tfl.Relu0To1, tfl.LeakyRelu, tfl.PRelu, tfl.Elu),
    *(tfl.Logistic, tfl.Tanh, tfl.HardSwish, tfl.Gelu, tfl.Exp, tfl.Log, tfl.Sqrt, tfl.Rsqrt),
    *(tfl.Sin, tfl.Cos, tfl.Floor, tfl.Ceil, tfl.Quantize, tfl.Dequantize),
)
ELEMENTWISE = *COMPARISONS, *LOGIC, *ARITHMETIC, *FLOOR_DIVISIONS, *FUNCTIONS
RESHAPES = tfl.Reshape, tfl.Squeeze, tfl.ExpandDims
SELECTIONS = (  # NumPy gives their results as views.
    *(tfl.Transpose, tfl.Slice, tfl.StridedSlice, tfl.ReverseV2, tfl.BroadcastTo),
    *(tfl.Split, tfl.SplitV, tfl.Unpack),
)
GATHERS = tfl.Gather, tfl.GatherNd, tfl.EmbeddingLookup
REDUCTIONS = tfl.Sum, tfl.Mean, tfl.ReduceMax, tfl.ReduceMin
MASK_REDUCTIONS = tfl.ReduceAny, tfl.ReduceAll
POOLS = tfl.MaxPool2D, tfl.AveragePool2D
RESIZES = tfl.ResizeBilinear, tfl.ResizeNearestNeighbor
LAYERS = tfl.Conv2D, tfl.DepthwiseConv2D, tfl.TransposeConv, tfl.FullyConnected
CONCATENATIONS = tfl.Concatenation, tfl.Pack
BLOCK_MOVES = tfl.DepthToSpace, tfl.SpaceToDepth
MOVES = *RESHAPES, *SELECTIONS, *BLOCK_MOVES, tfl.Tile, tfl.Pad, tfl.PadV2, tfl.MirrorPad
NORMALIZATIONS = tfl.Softmax, tfl.LogSoftmax, tfl.L2Normalization
CONTROL_FLOW = tfl.While, tfl.If


def source_of(op: Op) -> Value:
    """Returns the tensor that it works on; its other operands are parameters or indices."""
    name = next(x for x in ("input", "params", "table") if x in op.fields.operands)
    return op.inputs[op.fields.operands.index(name)]


def indices_of(op: Op) -> Value | None:
    """Returns the run-time positions that a gather or a slice reads at."""
    match op:
        case tfl.Gather(_, indices) | tfl.GatherNd(_, indices) | tfl.EmbeddingLookup(indices):
            return indices
        case tfl.Slice(_, begin) if begin.constant is None:
            return begin
    return None
