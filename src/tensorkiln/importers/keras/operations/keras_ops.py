"""The operations of keras.ops, by class name. Parameters are named as in Keras."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

from tensorkiln.dialects.tf import builder as b
from tensorkiln.dialects.tf.builder import Expr
from tensorkiln.importers.keras.layer import OPERATIONS
from tensorkiln.importers.keras.layers.activations import ACTIVATIONS, gelu, relu
from tensorkiln.importers.keras.layers.categories import one_hot
from tensorkiln.importers.keras.layers.reshaping import repeat
from tensorkiln.importers.keras.layers.spatial import per_axis
from tensorkiln.importers.keras.operations import arithmetic, arrays
from tensorkiln.importers.keras.operations.arithmetic import (
    REDUCTIONS,
    Function,
    binary,
    cast,
    floats,
    logical,
    unary,
)
from tensorkiln.importers.keras.serialization import element_named, widened
from tensorkiln.ir import BOOL, I32

_SAME_NAME = "Sin Cos Tan Sinh Cosh Tanh Exp Expm1 Log Log1p Sqrt Rsqrt Erf Erfc Erfinv Lgamma"

OPERATIONS |= {name: unary(name) for name in [*_SAME_NAME.split(), "Floor", "Ceil", "Reciprocal"]}
OPERATIONS |= {
    f"Arc{name}": unary(f"A{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
}
OPERATIONS |= {
    name: binary(name)
    for name in [
        "Maximum",
        "Minimum",
        "Equal",
        "NotEqual",
        "Less",
        "LessEqual",
        "Greater",
        "GreaterEqual",
    ]
}
OPERATIONS |= {
    name.title().replace("_", ""): function
    for name, function in ACTIVATIONS.items()
    if name not in ("exponential", "linear")
}
OPERATIONS |= {
    "Abs": unary("Abs", to_float=False),
    "Absolute": unary("Abs", to_float=False),
    "Negative": unary("Neg", to_float=False),
    "Sign": unary("Sign", to_float=False),
    "Square": unary("Square", to_float=False),
    "Isnan": unary("IsNan"),
    "Isinf": unary("IsInf"),
    "Isfinite": unary("IsFinite"),
    "Log2": lambda x: b.log(floats(x)) / math.log(2),
    "Log10": lambda x: b.log(floats(x)) / math.log(10),
    "Exp2": lambda x: 2 ** floats(x),
    "Trunc": lambda x: b.sign(x) * b.floor(abs(x)),
    "Round": lambda x, decimals=0: (
        b.rint(x * 10**decimals) / 10**decimals if decimals else b.rint(x)
    ),
    "Add": binary("AddV2"),
    "Subtract": binary("Sub"),
    "Multiply": binary("Mul"),
    "Divide": binary("RealDiv", to_float=True),
    "TrueDivide": binary("RealDiv", to_float=True),
    "DivideNoNan": binary("DivNoNan", to_float=True),
    "FloorDivide": binary("FloorDiv"),
    "Mod": binary("FloorMod"),
    "Power": binary("Pow"),
    "Arctan2": binary("Atan2", to_float=True),
    "LogicalAnd": logical("LogicalAnd"),
    "LogicalOr": logical("LogicalOr"),
    "LogicalXor": logical("NotEqual"),
    "LogicalNot": lambda x: ~b.cast(x, BOOL),
    "Where": lambda condition, x1, x2: arithmetic.where(condition, x1, x2),
    "Clip": arithmetic.clip,
    "Cast": cast,
    "ConvertToTensor": lambda x, dtype=None: cast(x, dtype),
    "Copy": lambda x: b.op("Identity", x),
    "StopGradient": lambda x: b.op("Identity", x),
    "ReLU": relu,
    "Gelu": lambda x, approximate=True: gelu(x, approximate),
}


def _arg_reduction(name: str) -> Function:
    def find(x: Expr, axis: int | None = None, keepdims: bool = False) -> Expr:
        flat, along = (b.reshape(x, [-1]), 0) if axis is None else (x, axis)
        y = b.op(name, flat, along, output_type=I32)
        return arrays.expand_dims(y, arithmetic.axes_of(x, axis)) if keepdims else y

    return find


def _scan(name: str) -> Function:
    def scan(x: Expr, axis: int | None = None, dtype: str | None = None) -> Expr:
        x = cast(x, dtype or ("int32" if x.element is BOOL else None))
        return b.op(name, b.reshape(x, [-1]), 0) if axis is None else b.op(name, x, axis)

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
    "Argmax": _arg_reduction("ArgMax"),
    "Argmin": _arg_reduction("ArgMin"),
    "Cumsum": _scan("Cumsum"),
    "Cumprod": _scan("Cumprod"),
    "TopK": lambda x, k, sorted=True, is_stable=True: b.results("TopKV2", x, k),
    "Sort": lambda x, axis=-1: arrays.sort(x, axis)[0],
    "Argsort": lambda x, axis=-1: arrays.sort(x, axis)[1],
    "Matmul": arithmetic.matmul,
    "Dot": arithmetic.dot,
    "Tensordot": arithmetic.tensordot,
    "Einsum": arithmetic.einsum,
}


def _split(x: Expr, indices_or_sections: Any, axis: int = 0) -> list[Expr]:
    if isinstance(indices_or_sections, int):
        return arrays.split_evenly(x, indices_or_sections, axis)
    cuts = [None, *indices_or_sections, None]
    return [arrays.along(x, axis, slice(start, stop)) for start, stop in pairwise(cuts)]


OPERATIONS |= {
    "Reshape": lambda x, newshape: arrays.reshape(x, newshape),
    "Ravel": lambda x: b.reshape(x, [-1]),
    "Transpose": arrays.transpose,
    "Swapaxes": arrays.swap_axes,
    "Moveaxis": arrays.move_axes,
    "ExpandDims": arrays.expand_dims,
    "Squeeze": arrays.squeeze,
    "Concatenate": arrays.concatenate,
    "Append": lambda x1, x2, axis: arrays.concatenate([x1, x2], axis),
    "Hstack": lambda xs: arrays.concatenate(xs, min(1, xs[0].rank - 1)),
    "Stack": arrays.stack,
    "Unstack": arrays.unstack,
    "Split": _split,
    "Tile": arrays.tile,
    "Repeat": lambda x, repeats, axis: repeat(x, per_axis(repeats, 1)[0], axis),
    "BroadcastTo": lambda x, shape: arrays.fill(shape, x),
    "Flip": arrays.flip,
    "Roll": arrays.roll,
    "Pad": lambda x, constant_values=None, *, pad_width, mode="constant": arrays.pad(
        x, pad_width, mode, constant_values
    ),
    "GetItem": arrays.subscript,
    "Slice": lambda x, start_indices, shape: b.op(
        "Slice", x, arrays.sizes(start_indices), arrays.sizes(shape)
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
