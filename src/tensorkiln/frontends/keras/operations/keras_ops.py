"""The operations of keras.ops, by class name. Parameters are named as in Keras."""

from __future__ import annotations

import math
from functools import wraps
from itertools import pairwise
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layer import OPERATIONS
from tensorkiln.frontends.keras.layers.activations import ACTIVATIONS, operation_name, relu
from tensorkiln.frontends.keras.layers.categories import one_hot
from tensorkiln.frontends.keras.operations import arithmetic, arrays
from tensorkiln.frontends.keras.operations.arithmetic import (
    REDUCTIONS,
    Function,
    binary,
    logical,
    namesake,
    unary,
)
from tensorkiln.frontends.keras.promotion import cast, floats, promoted, saturate
from tensorkiln.frontends.keras.serialization import element_named, widened
from tensorkiln.ir import BOOL, I32, Declined, Op

_UNARY = """Sin Cos Tan Sinh Cosh Tanh Exp Expm1 Log Log1p Sqrt Rsqrt Erf Erfc Erfinv Lgamma Floor
    Ceil Reciprocal"""
_BINARY = """Maximum Minimum Equal NotEqual Less LessEqual Greater GreaterEqual BitwiseAnd BitwiseOr
    BitwiseXor LeftShift RightShift"""


def _on_floats(activation: Function) -> Function:
    return wraps(activation)(lambda x, *more, **named: activation(floats(x), *more, **named))


def _logaddexp(x: Any, y: Any) -> Expr:
    x, y = promoted(x, y, to_float=True)
    return b.maximum(x, y) + b.op(tf.Log1p, b.exp(-abs(b.where(x == y, 0, x - y))))


OPERATIONS |= {name: unary(namesake(name)) for name in _UNARY.split()}
OPERATIONS |= {name: binary(namesake(name)) for name in _BINARY.split()}
OPERATIONS |= {
    f"Arc{name}": unary(namesake(f"A{name}"))
    for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
}
OPERATIONS |= {
    operation_name(name): function if name.startswith("relu") else _on_floats(function)
    for name, function in ACTIVATIONS.items()
    if name not in ("exponential", "linear")
}
OPERATIONS |= {
    "Abs": unary(tf.Abs, to_float=False),
    "Absolute": unary(tf.Abs, to_float=False),
    "Negative": unary(tf.Neg, to_float=False),
    "Sign": unary(tf.Sign, to_float=False),
    "Square": unary(tf.Square, to_float=False),
    "Isnan": unary(tf.IsNan),
    "Isinf": unary(tf.IsInf),
    "Isfinite": unary(tf.IsFinite),
    "Log2": lambda x: b.log(floats(x)) / math.log(2),
    "Log10": lambda x: b.log(floats(x)) / math.log(10),
    "Exp2": lambda x: 2 ** floats(x),
    "Trunc": lambda x: b.sign(x) * b.floor(abs(x)),
    "Round": lambda x, decimals=0: (
        b.rint(x * 10**decimals) / 10**decimals if decimals else b.rint(x)
    ),
    "Add": binary(tf.AddV2),
    "Subtract": binary(tf.Sub),
    "Multiply": binary(tf.Mul),
    "Divide": binary(tf.RealDiv, to_float=True),
    "TrueDivide": binary(tf.RealDiv, to_float=True),
    "DivideNoNan": binary(tf.DivNoNan, to_float=True),
    "FloorDivide": binary(tf.FloorDiv),
    "Mod": binary(tf.FloorMod),
    "Power": binary(tf.Pow),
    "Arctan2": binary(tf.Atan2, to_float=True),
    "LogicalAnd": logical(tf.LogicalAnd),
    "LogicalOr": logical(tf.LogicalOr),
    "LogicalXor": logical(tf.NotEqual),
    "LogicalNot": lambda x: ~b.cast(x, BOOL),
    "Logaddexp": _logaddexp,
    "Hypot": lambda x, y: b.sqrt(b.square(floats(x)) + b.square(floats(y))),
    "Where": lambda condition, x1=None, x2=None: arithmetic.where(condition, x1, x2),
    "Clip": arithmetic.clip,
    "Cast": cast,
    "SaturateCast": lambda x, dtype: cast(saturate(x, element_named(dtype)), dtype),
    "ConvertToTensor": lambda x, dtype=None: cast(x, dtype),
    "Copy": lambda x: b.op(tf.Identity, x),
    "StopGradient": lambda x: b.op(tf.Identity, x),
    "ReLU": relu,
    "Gelu": lambda x, approximate=True: b.op(nn.Gelu, x, approximate=approximate),
    # Earlier releases of Keras 3 write the last two names.
    "Threshold": lambda x, threshold=None, default_value=None, threshold_value=None, value=None: (
        ACTIVATIONS["threshold"](
            floats(x),
            *((threshold_value, value) if threshold is None else (threshold, default_value)),
        )
    ),
}


def _arg_reduction(kind: type[Op]) -> Function:
    def find(x: Expr, axis: int | None = None, keepdims: bool = False) -> Expr:
        y = b.op(kind, *arrays.flat_unless(x, axis), output_type=I32)
        return arrays.expand_dims(y, arithmetic.axes_of(x, axis)) if keepdims else y

    return find


def _scan(kind: type[Op]) -> Function:
    def scan(x: Expr, axis: int | None = None, dtype: str | None = None) -> Expr:
        x = cast(x, dtype or ("int32" if x.element is BOOL else None))
        return b.op(kind, *arrays.flat_unless(x, axis))

    return scan


OPERATIONS |= {
    name.title(): function for name, function in REDUCTIONS.items() if name != "variance"
}
OPERATIONS |= {
    "Amax": REDUCTIONS["max"],
    "Amin": REDUCTIONS["min"],
    "Var": REDUCTIONS["variance"],
    "Average": lambda x, axis=None: REDUCTIONS["mean"](x, axis),
    "CountNonzero": lambda x, axis=None: REDUCTIONS["sum"](x != 0, axis),
    "Moments": lambda x, axes, keepdims=False, synchronized=False: arithmetic.moments(
        x, axes, keepdims
    ),
    "Norm": arithmetic.norm,
    "Argmax": _arg_reduction(tf.ArgMax),
    "Argmin": _arg_reduction(tf.ArgMin),
    "Cumsum": _scan(tf.Cumsum),
    "Cumprod": _scan(tf.Cumprod),
    "TopK": lambda x, k, sorted=True, is_stable=True: b.results(tf.TopKV2, x, k),
    "Sort": lambda x, axis=-1: arrays.sort(x, axis)[0],
    "Argsort": lambda x, axis=-1: arrays.sort(x, axis)[1],
    "Matmul": arithmetic.matmul,
    "Dot": arithmetic.dot,
    "Tensordot": arithmetic.tensordot,
    "Einsum": arithmetic.einsum,
    "Outer": lambda x, y: arithmetic.tensordot(arrays.reshape(x, -1), arrays.reshape(y, -1), 0),
}


def _diff(x: Expr, n: int = 1, axis: int = -1) -> Expr:
    if n != 1:
        raise Declined(f"n={n} is not supported")
    return b.slice_axis(x, axis, slice(1, None)) - b.slice_axis(x, axis, slice(-1))


def _split(x: Expr, indices_or_sections: Any, axis: int = 0) -> list[Expr]:
    if isinstance(indices_or_sections, int):
        return arrays.split_evenly(x, indices_or_sections, axis)
    cuts = [None, *indices_or_sections, None]
    return [b.slice_axis(x, axis, slice(start, stop)) for start, stop in pairwise(cuts)]


OPERATIONS |= {
    "Reshape": lambda x, newshape: arrays.reshape(x, newshape),
    "Ravel": lambda x: b.reshape(x, [-1]),
    "Transpose": arrays.transpose,
    "Swapaxes": arrays.swap_axes,
    "Moveaxis": arrays.move_axes,
    "ExpandDims": arrays.expand_dims,
    "Squeeze": arrays.squeeze,
    "Concatenate": arrays.concatenate,
    "Append": lambda x1, x2, axis=None: arrays.concatenate([x1, x2], axis),
    "Hstack": lambda xs: arrays.concatenate(xs, min(1, xs[0].rank - 1)),
    "Vstack": lambda xs: arrays.concatenate([x if x.rank > 1 else x[None] for x in promoted(*xs)]),
    "Stack": arrays.stack,
    "Unstack": arrays.unstack,
    "Split": _split,
    "Tile": arrays.tile,
    "Repeat": arrays.repeat,
    "Diff": _diff,
    "BroadcastTo": lambda x, shape: arrays.fill(shape, x),
    "Flip": arrays.flip,
    "Roll": arrays.roll,
    "Pad": lambda x, constant_values=None, *, pad_width, mode="constant": arrays.pad(
        x, pad_width, mode, constant_values
    ),
    "GetItem": arrays.subscript,
    "Slice": lambda x, start_indices, shape: b.op(
        tf.Slice, x, arrays.sizes(start_indices), arrays.sizes(shape)
    ),
    "SliceUpdate": lambda x, start_indices, updates: b.op(
        tf.XlaDynamicUpdateSlice, *promoted(x, updates), arrays.sizes(start_indices)
    ),
    "Take": arrays.take,
    "TakeAlongAxis": arrays.take_along_axis,
    "Tril": lambda x, k=0: arrays.triangle(x, k, lower=True),
    "Triu": lambda x, k=0: arrays.triangle(x, k, lower=False),
    "ZerosLike": lambda x, dtype=None: arrays.fill_like(x, 0, dtype),
    "OnesLike": lambda x, dtype=None: arrays.fill_like(x, 1, dtype),
    "FullLike": lambda x, fill_value, dtype=None: arrays.fill_like(x, fill_value, dtype),
    "OneHot": lambda x, num_classes, axis=-1, dtype=None, sparse=False: one_hot(
        x, num_classes, widened(element_named(dtype or "float32")), axis
    ),
}
