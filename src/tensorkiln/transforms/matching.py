"""Matchers and small expressions that rules of several families share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, I32, Array, MaybeDim, Op, Value, const, unsplat
from tensorkiln.rewrite import require

SomeOp = TypeVar("SomeOp", bound=Op)

Reshaping = tfl.Reshape | tfl.ExpandDims | tfl.Squeeze

MAX_RANK = 4  # Up to here, every release of LiteRT and every delegate broadcasts.


def activation_of(op: Op | None) -> tfl.Activation:
    fused: tfl.Activation = getattr(op, "fused_activation_function", tfl.Activation.NONE)
    return fused


def bare(value: Value) -> Op | None:
    """Returns the op that makes `value`, unless it ends in a fused activation."""
    return value.op if activation_of(value.op) is tfl.Activation.NONE else None


def private(value: Value) -> Op | None:
    """Returns `bare(value)`, if `value` has one user, which may therefore absorb it."""
    return bare(value) if len(value.users) == 1 else None


def function_of(op: Op | None) -> Any:
    """Returns the NumPy function that an elementwise op of any dialect applies."""
    return getattr(type(op), "function", None)


def argument_of(value: Value, function: Any) -> Value | None:
    """Returns x, if `value` is `function(x)`."""
    return value.op.inputs[0] if value.op and function_of(value.op) is function else None


def operand_orders(op: Op) -> list[tuple[Value, Value]]:
    """Returns (x, y) and (y, x), but only the first for arithmetic that does not commute."""
    x, y = op.inputs
    return [(x, y)] if isinstance(op, tfl.Sub | tfl.Div | tfl.Pow) else [(x, y), (y, x)]


def squared(value: Value) -> Value | None:
    """Returns x, if `value` is x² or x · x."""
    op = bare(value)
    return op.x if isinstance(op, tfl.Square | tfl.Mul) and op.x is op.inputs[-1] else None


def scalar(value: Value) -> Any:
    """Returns a splat constant's number, or None. The constant may still broadcast its user."""
    array = value.constant
    if array is None or not array.size or array.dtype.kind not in "biuf":
        return None
    first = array.item(0)
    return first if first == array.item(-1) and (unsplat(array) == first).all() else None


def near(number: float | None, wanted: float) -> bool:
    """Returns whether they are equal but for float32's rounding, or a few omitted digits."""
    return number is not None and math.isclose(number, wanted, rel_tol=2e-6)


def require_float(op: Op) -> None:
    require(op.result.element is F32, "it is not float32")


def require_same_shape(op: Op, x: Value) -> None:
    """Declines an op whose other operands, constants or derived from `x`, broadcast `x`."""
    require(op.result.shape == x.shape, "a constant broadcasts it")


def require_broadcasting(op: Op) -> None:
    takes_five = isinstance(op, tfl.Arithmetic | tfl.Maximum | tfl.Minimum)
    most_axes = 5 if takes_five else MAX_RANK
    is_able = op.result.rank <= most_axes and not isinstance(op, tfl.Atan2 | tfl.AddN)
    require(is_able, "its kernel cannot broadcast")


def with_operands(op: SomeOp, operands: Sequence[Value]) -> SomeOp:
    return op.replace(**dict(zip(op.fields.operands, op.fields.group(list(operands)))))


def ints(values: Iterable[Any]) -> Value:
    return const(list(values), I32)


def shape_constant(shape: Sequence[MaybeDim]) -> Value:
    """Returns a reshape's shape operand, with -1 for the one dynamic dimension it may have."""
    wanted = [size if isinstance(size, int) else -1 for size in shape]
    require(wanted.count(-1) <= 1 and 0 not in wanted, "its shape cannot be a constant")
    return ints(wanted)


def reshaped(x: Value, shape: Sequence[MaybeDim]) -> Value:
    return tfl.Reshape(x, shape_constant(shape)).result


def per_channel(constant: Array, x: Value, channels: int) -> Array:
    """Returns `constant` for each channel, when `x` is read as rows of `channels` elements."""
    if constant.shape == (channels,):
        return constant
    if constant.size == 1:
        return constant.repeat(channels)
    varying = [axis for axis, size in enumerate(constant.shape) if size != 1]
    tile = [x.dim(axis) for axis in range(varying[0] - constant.ndim, 0)]
    period = math.prod(tile)
    require(period and channels % period == 0, "the constant differs from row to row")
    pattern = np.broadcast_to(constant.reshape(constant.shape[constant.ndim - len(tile) :]), tile)
    return np.tile(pattern.ravel(), channels // period)
