"""Keras 2's layers that call a TensorFlow function by name. Parameters are named as there."""

from __future__ import annotations

import re
from typing import Any

from tensorkiln.dialects.tf import builder as b
from tensorkiln.dialects.tf.builder import Expr
from tensorkiln.importers.keras.layer import Layer, call_function, translates
from tensorkiln.importers.keras.layers import images
from tensorkiln.importers.keras.layers.activations import ACTIVATIONS, leaky_relu, softmax
from tensorkiln.importers.keras.layers.categories import one_hot
from tensorkiln.importers.keras.layers.normalization import l2_normalize
from tensorkiln.importers.keras.layers.pooling import pool
from tensorkiln.importers.keras.layers.reshaping import repeat
from tensorkiln.importers.keras.layers.spatial import per_axis
from tensorkiln.importers.keras.operations import arithmetic, arrays
from tensorkiln.importers.keras.operations.arithmetic import (
    REDUCTIONS,
    Function,
    binary,
    cast,
    logical,
    promoted,
    unary,
)
from tensorkiln.importers.keras.serialization import as_list, element_named, widened
from tensorkiln.ir import Declined

_UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh digamma erf erfc erfinv exp expm1
    floor is_finite is_inf is_nan lgamma log log1p logical_not reciprocal rint round rsqrt sign sin
    sinh sqrt square tan"""
_BINARY = """equal not_equal greater greater_equal less less_equal maximum minimum pow
    squared_difference xdivy xlogy"""
_ACTIVATIONS = "elu gelu log_sigmoid relu relu6 selu sigmoid silu softplus softsign tanh"


def _op_name(function: str) -> str:
    return "".join(word.capitalize() for word in function.split("_"))


def _matmul(x: Any, y: Any, transpose_x: bool, transpose_y: bool) -> Expr:
    return b.op("BatchMatMulV2", *promoted(x, y), adj_x=transpose_x, adj_y=transpose_y)


def _split(x: Expr, num_or_size_splits: Any, axis: int = 0) -> list[Expr]:
    if isinstance(num_or_size_splits, int):
        return arrays.split_evenly(x, num_or_size_splits, axis)
    sizes = arrays.sizes(num_or_size_splits)
    return b.results("SplitV", x, sizes, axis, num_split=sizes.value.dim(0))


def _gather(x: Any, indices: Any, axis: int | None = None, batch_dims: int = 0) -> Expr:
    return b.gather(promoted(x)[0], indices, batch_dims if axis is None else axis, batch_dims)


def _gather_nd(x: Any, indices: Any, batch_dims: int = 0, bad_indices_policy: str = "") -> Expr:
    if batch_dims or bad_indices_policy == "IGNORE":
        raise Declined("batch_dims, and ignoring bad indices, are not supported")
    return b.op("GatherNd", *promoted(x), indices)


def _range(start: Any, limit: Any = None, delta: Any = 1, dtype: str | None = None) -> Expr:
    bounds = promoted(0, start, delta) if limit is None else promoted(start, limit, delta)
    return cast(b.op("Range", *bounds), dtype)


def _scan(name: str) -> Function:
    return lambda x, axis=0, exclusive=False, reverse=False: b.op(
        name, x, axis, exclusive=exclusive, reverse=reverse
    )


def _arg_reduction(name: str) -> Function:
    return lambda x, axis=None, output_type="int64": b.op(
        name, x, axis or 0, output_type=element_named(output_type)
    )


def _pool(*, is_max: bool) -> Function:
    def spatial(sizes: Any, x: Expr) -> Any:
        return sizes[1:-1] if len(as_list(sizes)) == x.rank else sizes

    return lambda x, ksize, strides, padding: pool(
        x, spatial(ksize, x), spatial(strides, x), padding, is_max=is_max
    )


def _blocks(name: str) -> Function:
    return lambda x, block_size, data_format="NHWC": b.op(
        name, x, block_size=block_size, data_format=data_format
    )


def _resize(
    x: Expr,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Expr:
    if preserve_aspect_ratio:
        raise Declined("preserve_aspect_ratio=True is not supported")
    return images.resize(x, arrays.sizes(size), method, antialias)


FUNCTIONS: dict[str, Function] = {
    **{name: unary(_op_name(name), to_float=False) for name in _UNARY.split()},
    **{name: binary(_op_name(name)) for name in _BINARY.split()},
    **{name: ACTIVATIONS[name] for name in _ACTIVATIONS.split()},
    **{f"reduce_{name}": function for name, function in REDUCTIONS.items()},
    "negative": unary("Neg", to_float=False),
    "add": binary("AddV2"),
    "subtract": binary("Sub"),
    "multiply": binary("Mul"),
    "divide": binary("RealDiv", to_float=True),
    "truediv": binary("RealDiv", to_float=True),
    "divide_no_nan": binary("DivNoNan"),
    "floordiv": binary("FloorDiv"),
    "floor_div": binary("FloorDiv"),
    "floormod": binary("FloorMod"),
    "eq": lambda x, other: b.op("Equal", *promoted(x, other)),
    "ne": lambda x, other: b.op("NotEqual", *promoted(x, other)),
    "atan2": lambda y, x: b.atan2(*promoted(y, x)),
    "logical_and": logical("LogicalAnd"),
    "logical_or": logical("LogicalOr"),
    "logical_xor": logical("NotEqual"),
    "add_n": lambda xs: b.op("AddN", promoted(*xs)),
    "bias_add": lambda x, bias, data_format=None: b.op(
        "BiasAdd", *promoted(x, bias), data_format=data_format
    ),
    "where": arithmetic.where,
    "clip_by_value": lambda x, clip_value_min, clip_value_max: arithmetic.clip(
        x, clip_value_min, clip_value_max
    ),
    "cast": cast,
    "convert_to_tensor": lambda x, dtype=None: cast(x, dtype),
    "identity": lambda x: b.op("Identity", x),
    "stop_gradient": lambda x: b.op("Identity", x),
    "leaky_relu": lambda x, alpha=0.2: leaky_relu(x, alpha),
    "softmax": lambda x, axis=None: softmax(x, -1 if axis is None else axis),
    "log_softmax": lambda x, axis=None: softmax(x, -1 if axis is None else axis, op="LogSoftmax"),
    "l2_normalize": lambda x, axis=None, epsilon=1e-12: l2_normalize(
        x, arithmetic.axes_of(x, axis), epsilon
    ),
    "norm": lambda x, ord=None, axis=None, keepdims=None: arithmetic.norm(
        x if axis is not None or keepdims else b.reshape(x, [-1]), ord, axis, keepdims
    ),
    "moments": lambda x, axes, keepdims=False: arithmetic.moments(x, axes, keepdims),
    "argmax": _arg_reduction("ArgMax"),
    "argmin": _arg_reduction("ArgMin"),
    "cumsum": _scan("Cumsum"),
    "cumprod": _scan("Cumprod"),
    "top_k": lambda x, k=1, sorted=True: b.results("TopKV2", x, k),
    "matmul": lambda a, b, transpose_a=False, transpose_b=False: _matmul(
        a, b, transpose_a, transpose_b
    ),
    "tensordot": lambda x, b, axes: arithmetic.tensordot(x, b, axes),
    "shape": lambda x, out_type=None: cast(b.op("Shape", x), out_type),
    "size": lambda x, out_type=None: cast(b.op("Size", x), out_type),
    "reshape": arrays.reshape,
    "transpose": lambda x, perm=None, conjugate=False: arrays.transpose(x, perm),
    "matrix_transpose": lambda x: arrays.swap_axes(x, -1, -2),
    "expand_dims": arrays.expand_dims,
    "squeeze": arrays.squeeze,
    "concat": arrays.concatenate,
    "stack": arrays.stack,
    "unstack": arrays.unstack,
    "split": _split,
    "tile": lambda x, multiples: arrays.tile(x, multiples),
    "repeat": lambda x, repeats, axis: repeat(x, per_axis(repeats, 1)[0], axis),
    "broadcast_to": lambda x, shape: arrays.fill(shape, x),
    "reverse": arrays.flip,
    "roll": arrays.roll,
    "pad": lambda x, paddings, mode="CONSTANT", constant_values=0: arrays.pad(
        x, paddings, mode, constant_values
    ),
    "getitem": lambda x, slice_spec: arrays.subscript(x, slice_spec),
    "slice": lambda x, begin, size: b.op("Slice", x, arrays.sizes(begin), arrays.sizes(size)),
    "gather": _gather,
    "gather_nd": _gather_nd,
    "band_part": lambda x, num_lower, num_upper: b.op("MatrixBandPart", x, num_lower, num_upper),
    "range": _range,
    "fill": lambda dims, value: arrays.fill(dims, value),
    "zeros": lambda shape, dtype="float32": arrays.fill(shape, 0, dtype),
    "ones": lambda shape, dtype="float32": arrays.fill(shape, 1, dtype),
    "zeros_like": lambda x, dtype=None: arrays.fill_like(x, 0, dtype),
    "ones_like": lambda x, dtype=None: arrays.fill_like(x, 1, dtype),
    "one_hot": lambda x, depth, axis=None, dtype=None: one_hot(
        x, depth, widened(element_named(dtype or "float32")), -1 if axis is None else axis
    ),
    "max_pool": _pool(is_max=True),
    "max_pool2d": _pool(is_max=True),
    "avg_pool": _pool(is_max=False),
    "avg_pool2d": _pool(is_max=False),
    "depth_to_space": _blocks("DepthToSpace"),
    "space_to_depth": _blocks("SpaceToDepth"),
    "image.rgb_to_grayscale": arithmetic.grayscale,
    "image.resize": _resize,
    "image.extract_patches": arrays.patches,
}

# Keras names these by the first version of the API that had them, in which they mean the same.
_SINCE_V1 = """shape size transpose squeeze gather gather_nd pad norm floor_div depth_to_space
    space_to_depth"""


def find(symbol: str) -> Function | None:
    name = re.sub(r"^(compat\.v1\.)?((math|nn|linalg|__operators__)\.)?", "", symbol)
    is_other_api = symbol.startswith("compat.v1.") and name not in _SINCE_V1.split()
    return None if is_other_api else FUNCTIONS.get(name)


@translates("TFOpLambda", "SlicingOpLambda")
def tf_function(layer: Layer, first: Any, **named: Any) -> Any:
    function = find(layer["function"])
    assert function is not None
    named.pop("name", None)
    return call_function(function, [first], named)
