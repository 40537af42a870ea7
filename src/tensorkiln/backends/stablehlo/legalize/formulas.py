"""Arithmetic that StableHLO has no op for, written with the ops that it has."""

from __future__ import annotations

from functools import reduce

import numpy as np

from tensorkiln.backends.stablehlo.legalize.rearranging import positions
from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, nn, tf, tfl
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.builder import Expr
from tensorkiln.ir import BOOL, F32, I32, I64, Op, Value
from tensorkiln.rewrite import require, rule
from tensorkiln.transforms.raising.kernels import raise_kernel

_CLAMPS = {"RELU": tfl.Relu, "RELU6": tfl.Relu6, "RELU_N1_TO_1": tfl.ReluN1To1}


@rule
def unfuse_activation(op: tfl.TflOp) -> Value | None:
    """f(x, activation)  ->  activation(f(x))"""
    kind = _CLAMPS.get(op.attributes.get("fused_activation_function", ""))
    if kind is None or op.states or isinstance(op, tfl.L2Normalization):
        return None
    return kind(op.replace(fused_activation_function=tfl.Activation.NONE).result).result


@rule
def unfuse_bias(op: tfl.Linear | tfl.Transposed) -> Value | None:
    """f(x, w, bias)  ->  f(x, w) + bias"""
    if op.bias is None or op.fused_activation_function is not tfl.Activation.NONE:
        return None
    return (Expr(op.replace(bias=None).result) + op.bias).value


@rule
def absorb_beta(op: tfl.Softmax) -> Op | None:
    """softmax(x, β)  ->  softmax(x · β)"""
    return None if op.beta == 1 else tfl.Softmax((Expr(op.input) * float(op.beta)).value)


@rule
def decompose_kernel(op: Op) -> Value | None:
    """softmax(x),  gelu(x) and the other kernels of nn ops  ->  their formulas"""
    raised = op if isinstance(op, nn.NnOp) else raise_kernel(op)
    return raised.decomposed() if isinstance(raised, nn.NnOp) else None


@rule
def expand_square(
    op: tfl.Square | tf.Square | tfl.SquaredDifference | tf.SquaredDifference,
) -> Value:
    """squared_difference(x, y)  ->  (x − y) · (x − y)"""
    x = Expr(op.x) - op.y if isinstance(op, common.Binary) else Expr(op.x)
    return (x * x).value


@rule
def expand_complex_bitcast(op: common.Bitcast) -> Value | None:
    """bitcast(pairs)  ->  complex(pairs[…, 0], pairs[…, 1]), and its inverse"""
    x, element = Expr(op.input), op.result.element
    if not (x.element.is_complex or element.is_complex):
        return None
    whole, part = sorted((x.element, element), key=lambda each: not each.is_complex)
    is_part = part.is_float and whole.dtype.itemsize == 2 * part.dtype.itemsize
    require(is_part, "StableHLO views a complex number only as its two parts")
    if element.is_complex:
        return hlo.Complex(x[..., 0].value, x[..., 1].value).result
    return b.stack([hlo.Real(op.input).result, hlo.Imag(op.input).result], -1).value


@rule
def expand_sum_of_terms(op: common.AddN) -> Value:
    """add_n(x, y, …)  ->  x + y + …"""
    return reduce(Expr.__add__, map(Expr, op.terms)).value


@rule
def align_condition(op: common.Select) -> Value:
    """select(rows, x, y)  ->  select_v2(rows[:, None, …], x, y)"""
    condition = Expr(op.condition)
    while 0 < condition.rank < op.x.rank:
        condition = b.expand_dims(condition, -1)
    return b.where(condition, op.x, op.y).value


@rule
def expand_mean(op: common.Mean) -> Value:
    """mean(x)  ->  sum(x) / count"""
    x = Expr(op.input)
    wide = x if x.element.is_float else b.cast(x, I64)
    count = b.cast(b.product(map(x.size, op.reduced_axes)), wide.element)
    total = b.reduce_sum(wide, op.reduced_axes, op.keep_dims)
    return b.cast(b.op(tf.Div, total, count), x.element).value


@rule
def expand_dynamic_cumsum(op: common.Cumsum) -> Value | None:
    """cumsum(x)ⱼ  ->  Σᵢ (i ≤ j ? xᵢ : 0), along a dynamic axis, which no window can span"""
    axis = op.axis.item
    if op.input.shape[axis] is not None:
        return None
    x = b.expand_dims(b.move_axis(Expr(op.input), axis, -1), -2)
    steps = b.arange(x.size(-1))
    i, j = steps, b.expand_dims(steps, 1)
    first, second = (j, i) if op.reverse else (i, j)
    counts = first < second if op.exclusive else first <= second
    return b.move_axis(b.reduce_sum(b.where(counts, x, 0), -1), -1, axis).value


@rule
def expand_arg_reduction(op: common.ArgReduction) -> Value:
    """argmax(x)  ->  the least index at which x is not below max(x). NaN loses."""
    x, axis = Expr(op.input), op.axis.item
    x = b.cast(x, I32) if x.element is BOOL else x
    is_max = type(op).function is np.argmax
    if x.element.is_float:
        x = b.where(x == x, x, -np.inf if is_max else np.inf)
    loses = x < b.reduce_max(x, axis, True) if is_max else x > b.reduce_min(x, axis, True)
    first = b.reduce_min(b.where(loses, I32.limits[1], positions(x, axis)), axis)
    return b.cast(first, op.result.element).value


@rule
def expand_one_hot(op: common.OneHot) -> Value:
    """one_hot(i)  ->  i[…, None] = range(depth) ? on : off"""
    indices = b.expand_dims(b.cast(op.indices, I32), -1)
    is_hot = indices == b.arange(b.cast(b.reshape(Expr(op.depth), []), I32))
    return b.move_axis(b.where(is_hot, op.on_value, op.off_value), -1, op.axis).value


@rule
def expand_bucketize(op: common.Bucketize) -> Value:
    """bucketize(x)  ->  Σ (x ≥ boundary)"""
    x = Expr(op.input)
    x = b.expand_dims(x if x.element.is_float else b.cast(x, F32), -1)
    return b.reduce_sum(b.cast(x >= np.array(op.boundaries, np.float32), I32), -1).value


@rule
def expand_resize(op: tfl.ResizeBilinear | tfl.ResizeNearestNeighbor) -> Value:
    """resize(x)  ->  along each axis, the nearest rows, or the two around each new one, mixed"""
    x, shift = Expr(op.input), op.half_pixel_centers / 2
    is_bilinear = isinstance(op, tfl.ResizeBilinear)
    require(x.element is F32 or not is_bilinear, "it interpolates only float32")
    for axis in (2, 1):
        old, new = b.tensor(x.size(axis)), Expr(op.size)[axis - 1]
        aligned = b.cast(new > 1, I32) * int(op.align_corners)
        scale = b.cast(old - aligned, F32) / b.cast(new - aligned, F32)
        centers = (b.cast(b.arange(new), F32) + shift) * scale
        if is_bilinear:
            below = b.floor(source := centers - shift)
            low, high = _rows(x, axis, below), _rows(x, axis, b.ceil(source))
            x = low + (high - low) * b.reshape(source - below, [-1, *[1] * (3 - axis)])
        else:
            x = _rows(x, axis, b.floor(centers + op.align_corners / 2))
    return x.value


def _rows(x: Expr, axis: int, places: Expr) -> Expr:
    return b.gather(x, b.clip(b.cast(places, I32), 0, x.size(axis) - 1), axis)
