"""TensorFlow's functions of mathematics and arrays, as Keras 2 applies them between layers."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layers.activations import (
    ACTIVATIONS,
    leaky_relu,
    operation_name,
    softmax,
)
from tensorkiln.frontends.keras.layers.categories import one_hot
from tensorkiln.frontends.keras.layers.normalization import l2_normalize
from tensorkiln.frontends.keras.operations import arithmetic, arrays
from tensorkiln.frontends.keras.operations.arithmetic import (
    REDUCTIONS,
    Function,
    binary,
    logical,
    namesake,
    reduction,
    unary,
)
from tensorkiln.frontends.keras.operations.tf_layers import FUNCTIONS
from tensorkiln.frontends.keras.promotion import as_tensor, cast, promoted, saturate
from tensorkiln.frontends.keras.serialization import element_named, widened
from tensorkiln.ir import I32, Declined, Op

# Each of these is the op of the same name.
_UNARY = """acos acosh asin asinh atan atanh ceil cos cosh digamma erf erfc erfinv exp expm1 floor
    imag invert is_finite is_inf is_nan lgamma log log1p logical_not rank real reciprocal rint round
    rsqrt sign sin sinh sqrt square tan"""
_BINARY = """bitwise_and bitwise_or bitwise_xor equal greater greater_equal left_shift less
    less_equal maximum minimum not_equal pow right_shift squared_difference xdivy xlogy"""
_ACTIVATIONS = "elu gelu log_sigmoid relu relu6 selu sigmoid softplus softsign tanh"


def _matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Expr:
    x, y = promoted(a, b)  # Here `b` is TensorFlow's name for the second operand.
    return _batch_matmul(x, y, transpose_a or adjoint_a, transpose_b or adjoint_b)


def _batch_matmul(x: Expr, y: Expr, transposes_x: bool, transposes_y: bool) -> Expr:
    if x.element.is_complex:
        raise Declined("matmuls of complex matrices are not supported")
    return b.op(tf.BatchMatMulV2, x, y, adj_x=transposes_x, adj_y=transposes_y)


def _norm(x: Expr, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Expr:
    """Computes the norm along `axis`, or else of all elements as one vector."""
    if axis is not None:
        return arithmetic.norm(x, ord, axis, keepdims)
    return b.reshape(arithmetic.norm(b.reshape(x, [-1]), ord), [1] * x.rank if keepdims else [])


def _normalize(x: Expr, ord: Any = None, axis: Any = None) -> list[Expr]:
    norm = _norm(x, ord, axis, keepdims=True)
    return [x / norm, norm]


def _clip_by_norm(x: Expr, clip_norm: Any, axes: Any = None) -> Expr:
    return b.tensor(x * clip_norm) / b.maximum(arithmetic.norm(x, None, axes, True), clip_norm)


def _where(condition: Any, x: Any = None, y: Any = None) -> Expr:
    return b.op(tf.Where, condition) if x is y is None else arithmetic.where(condition, x, y)


def _transpose(x: Expr, perm: Any = None, conjugate: bool = False) -> Expr:
    if conjugate and x.element.is_complex:
        raise Declined("conjugate=True is not supported")
    return arrays.transpose(x, perm)


def _split(x: Expr, num_or_size_splits: Any, axis: int = 0, num: Any = None) -> list[Expr]:
    """Splits `x`. `num` only repeats the number of parts."""
    if isinstance(num_or_size_splits, int):
        return arrays.split_evenly(x, num_or_size_splits, axis)
    sizes = arrays.sizes(num_or_size_splits)
    return b.results(tf.SplitV, x, sizes, axis, num_split=sizes.value.dim(0))


def _strided_slice(
    x: Expr,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Expr:
    begin, end = arrays.sizes(begin), arrays.sizes(end)
    strides = b.fill(begin.sizes, 1) if strides is None else arrays.sizes(strides)
    return b.op(
        tf.StridedSlice,
        *(x, begin, end, strides),
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )


def _sort(part: int) -> Function:
    """Returns a function that sorts, and gives the values (part 0) or their indices (part 1)."""
    return lambda x, axis=-1, direction="ASCENDING", stable=False: arrays.sort(
        x, axis, descending=direction == "DESCENDING"
    )[part]


def _one_hot(
    x: Expr,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: str | None = None,
) -> Expr:
    stated = [value for value in (on_value, off_value) if value is not None] or [0.0]
    element = widened(element_named(dtype)) if dtype else promoted(*stated)[0].element
    on, off = 1 if on_value is None else on_value, 0 if off_value is None else off_value
    return one_hot(x, depth, element, -1 if axis is None else axis, on, off)


def _sequence_mask(lengths: Expr, maxlen: Any = None, dtype: str = "bool") -> Expr:
    lengths = b.cast(lengths, I32)
    longest = b.reduce_max(lengths, range(lengths.rank)) if maxlen is None else b.cast(maxlen, I32)
    return cast(b.arange(longest) < b.expand_dims(lengths, -1), dtype)


def _scatter(kind: type[Op]) -> Function:
    return lambda x, indices, updates: b.op(kind, x, indices, b.cast(updates, x.element))


def _gather(x: Any, indices: Any, axis: int | None = None, batch_dims: int = 0) -> Expr:
    return b.gather(as_tensor(x), indices, batch_dims if axis is None else axis, batch_dims)


def _embedding_lookup(params: Any, ids: Expr) -> Expr:
    if isinstance(params, list) and (isinstance(params[0], Expr) or as_tensor(params).rank > 2):
        raise Declined("a table in several parts is not supported")
    return _gather(params, ids)


def _gather_nd(x: Any, indices: Any, batch_dims: int = 0) -> Expr:
    if batch_dims:
        raise Declined("batch_dims is not supported")
    return b.op(tf.GatherNd, as_tensor(x), indices)


def _range(start: Any, limit: Any = None, delta: Any = 1, dtype: str | None = None) -> Expr:
    bounds = promoted(0, start, delta) if limit is None else promoted(start, limit, delta)
    return cast(b.op(tf.Range, *bounds), dtype)


def _scan(kind: type[Op]) -> Function:
    return lambda x, axis=0, exclusive=False, reverse=False: b.op(
        kind, x, axis, exclusive=exclusive, reverse=reverse
    )


def _arg_reduction(kind: type[Op]) -> Function:
    return lambda x, axis=None, output_type="int64": b.op(
        kind, x, axis or 0, output_type=element_named(output_type)
    )


FUNCTIONS |= {
    name: unary(namesake(operation_name(name)), to_float=False) for name in _UNARY.split()
}
FUNCTIONS |= {name: binary(namesake(operation_name(name))) for name in _BINARY.split()}
FUNCTIONS |= {name: ACTIVATIONS[name] for name in _ACTIVATIONS.split()}
FUNCTIONS |= {f"reduce_{name}": function for name, function in REDUCTIONS.items()}
FUNCTIONS |= {
    # Unlike Keras's, these keep a type of integers.
    "reduce_sum": reduction(b.reduce_sum),
    "reduce_prod": reduction(b.reduce_prod),
    "reduce_mean": reduction(b.reduce_mean),
    "reduce_euclidean_norm": lambda x, axis=None, keepdims=False: arithmetic.norm(
        x, None, axis, keepdims
    ),
    "count_nonzero": lambda x, axis=None, keepdims=False, dtype="int64": cast(
        REDUCTIONS["sum"](x != 0, axis, keepdims), dtype
    ),
    "abs": lambda x: b.op(tf.ComplexAbs if x.element.is_complex else tf.Abs, x),
    "silu": lambda x, beta=1: x * b.sigmoid(x if beta == 1 else x * beta),
    "crelu": lambda x, axis=-1: b.relu(b.concat([x, -x], axis)),
    "negative": unary(tf.Neg, to_float=False),
    "add": binary(tf.AddV2),
    "subtract": binary(tf.Sub),
    "multiply": binary(tf.Mul),
    "divide": binary(tf.RealDiv, to_float=True),
    "truediv": binary(tf.RealDiv, to_float=True),
    "realdiv": binary(tf.RealDiv),
    "truncatediv": binary(tf.TruncateDiv),
    "multiply_no_nan": binary(tf.MulNoNan),
    "reciprocal_no_nan": lambda x: b.op(tf.DivNoNan, 1, x),
    "scalar_mul": lambda scalar, x: b.op(tf.Mul, *promoted(scalar, x)),
    "divide_no_nan": binary(tf.DivNoNan),
    "floordiv": binary(tf.FloorDiv),
    "floor_div": binary(tf.FloorDiv),
    "floormod": binary(tf.FloorMod),
    "eq": lambda x, other: b.op(tf.Equal, *promoted(x, other)),
    "ne": lambda x, other: b.op(tf.NotEqual, *promoted(x, other)),
    "atan2": lambda y, x: b.atan2(*promoted(y, x)),
    "logical_and": logical(tf.LogicalAnd),
    "logical_or": logical(tf.LogicalOr),
    "logical_xor": logical(tf.NotEqual),
    "add_n": lambda xs: b.op(tf.AddN, promoted(*xs)),
    "bias_add": lambda x, bias, data_format=None: b.op(
        tf.BiasAdd, *promoted(x, bias), data_format=data_format
    ),
    "where": _where,
    "clip_by_value": lambda x, clip_value_min, clip_value_max: arithmetic.clip(
        x, clip_value_min, clip_value_max
    ),
    "clip_by_norm": _clip_by_norm,
    "cast": cast,
    "saturate_cast": lambda x, dtype: cast(saturate(x, element_named(dtype)), dtype),
    "ensure_shape": lambda x, shape: x,
    "convert_to_tensor": lambda x, dtype=None: cast(x, dtype),
    "identity": lambda x: b.op(tf.Identity, x),
    "stop_gradient": lambda x: b.op(tf.Identity, x),
    "leaky_relu": lambda x, alpha=0.2: leaky_relu(x, alpha),
    "softmax": lambda x, axis=None: softmax(x, -1 if axis is None else axis),
    "log_softmax": lambda x, axis=None: softmax(
        x, -1 if axis is None else axis, kind=nn.LogSoftmax
    ),
    "l2_normalize": lambda x, axis=None, epsilon=1e-12: l2_normalize(
        x, arithmetic.axes_of(x, axis), epsilon
    ),
    "norm": _norm,
    "normalize": _normalize,
    "batch_normalization": lambda x, mean, variance, offset, scale, variance_epsilon: (
        arithmetic.batch_norm(x, mean, variance, offset, scale, variance_epsilon)
    ),
    "moments": lambda x, axes, keepdims=False: arithmetic.moments(x, axes, keepdims),
    "argmax": _arg_reduction(tf.ArgMax),
    "argmin": _arg_reduction(tf.ArgMin),
    "cumsum": _scan(tf.Cumsum),
    "cumprod": _scan(tf.Cumprod),
    "top_k": lambda x, k=1, sorted=True: b.results(tf.TopKV2, x, k),
    "sort": _sort(0),
    "argsort": _sort(1),
    "matmul": _matmul,
    "tensordot": lambda x, b, axes: arithmetic.tensordot(x, b, axes),
    "shape": lambda x, out_type=None: cast(b.op(tf.Shape, x), out_type),
    "size": lambda x, out_type=None: cast(b.op(tf.Size, x), out_type),
    "reshape": arrays.reshape,
    "transpose": _transpose,
    "matrix_transpose": lambda x: arrays.swap_axes(x, -1, -2),
    "expand_dims": arrays.expand_dims,
    "squeeze": arrays.squeeze,
    "concat": arrays.concatenate,
    "stack": arrays.stack,
    "unstack": arrays.unstack,
    "split": _split,
    "tile": lambda x, multiples: arrays.tile(x, multiples),
    "repeat": arrays.repeat,
    "broadcast_to": lambda x, shape: arrays.fill(shape, x),
    "reverse": arrays.flip,
    "roll": arrays.roll,
    "pad": lambda x, paddings, mode="CONSTANT", constant_values=0: arrays.pad(
        x, paddings, mode, constant_values
    ),
    "getitem": lambda x, slice_spec: arrays.subscript(x, slice_spec),
    "slice": lambda x, begin, size: b.op(tf.Slice, x, arrays.sizes(begin), arrays.sizes(size)),
    "strided_slice": _strided_slice,
    "boolean_mask": arrays.boolean_mask,
    "sequence_mask": _sequence_mask,
    "reverse_sequence": lambda x, seq_lengths, seq_axis, batch_axis=0: b.op(
        tf.ReverseSequence, x, seq_lengths, seq_dim=seq_axis, batch_dim=batch_axis or 0
    ),
    "tensor_scatter_nd_update": _scatter(tf.TensorScatterUpdate),
    "tensor_scatter_nd_add": _scatter(tf.TensorScatterAdd),
    "embedding_lookup": _embedding_lookup,
    "gather": _gather,
    "gather_nd": _gather_nd,
    "diag": lambda x: b.op(tf.MatrixDiag, x),
    "band_part": lambda x, num_lower, num_upper: b.op(tf.MatrixBandPart, x, num_lower, num_upper),
    "range": _range,
    "fill": lambda dims, value: arrays.fill(dims, value),
    "zeros": lambda shape, dtype="float32": arrays.fill(shape, 0, dtype),
    "ones": lambda shape, dtype="float32": arrays.fill(shape, 1, dtype),
    "zeros_like": lambda x, dtype=None: arrays.fill_like(x, 0, dtype),
    "ones_like": lambda x, dtype=None: arrays.fill_like(x, 1, dtype),
    "one_hot": _one_hot,
    "keras.backend.batch_flatten": lambda x: b.reshape(x, [-1, b.product(x.sizes[1:])]),
}
