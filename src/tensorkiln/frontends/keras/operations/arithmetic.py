"""Elementwise functions, matmuls and reductions, with NumPy's meaning."""

from __future__ import annotations

from collections.abc import Callable
from string import ascii_letters
from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn, tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.promotion import as_tensor, floats, promoted
from tensorkiln.frontends.keras.serialization import as_list
from tensorkiln.ir import BOOL, I32, OPS, U32, Declined, Op

Function = Callable[..., Any]


def namesake(name: str) -> type[Op]:
    """Returns the tf op that an operation of a Keras file is named after."""
    return OPS[f"tf.{name}"]


def unary(kind: type[Op], *, to_float: bool = True) -> Function:
    return lambda x: b.op(kind, *promoted(x, to_float=to_float))


def binary(kind: type[Op], *, to_float: bool = False) -> Function:
    return lambda x, y: b.op(kind, *promoted(x, y, to_float=to_float))


def logical(kind: type[Op]) -> Function:
    return lambda x, y: b.op(kind, b.cast(x, BOOL), b.cast(y, BOOL))


def where(condition: Any, x: Any = None, y: Any = None) -> Expr:
    if x is None or y is None:
        raise Declined("it is supported only as a choice between two tensors")
    return b.where(b.cast(condition, BOOL), *promoted(x, y))


def clip(x: Any, x_min: Any, x_max: Any) -> Expr:
    return b.clip(*promoted(x, x_min, x_max))


def axes_of(x: Expr, axis: Any) -> list[int]:
    return list(range(x.rank)) if axis is None else as_list(axis)


def reduction(reduce: Function, prepare: Function = lambda x: x) -> Function:
    def apply(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        x = prepare(as_tensor(x))
        return reduce(x, axes_of(x, axis), bool(keepdims))

    return apply


def _variance(x: Expr, axes: list[int], keep_dims: bool) -> Expr:
    return b.reduce_mean(b.square(x - b.reduce_mean(x, axes, True)), axes, keep_dims)


def _logsumexp(x: Expr, axes: list[int], keep_dims: bool) -> Expr:
    peak = b.reduce_max(x, axes, True)
    peak = b.where(b.op(tf.IsFinite, peak), peak, 0)
    y = b.log(b.reduce_sum(b.exp(x - peak), axes, True)) + peak
    return y if keep_dims else b.squeeze(y, *axes)


def _countable(x: Expr) -> Expr:
    """Widens narrow integers to 32 bits, as their sums and products need."""
    if x.element.is_float or x.dtype.itemsize >= 4:
        return x
    return b.cast(x, U32 if x.dtype.kind == "u" else I32)


REDUCTIONS: dict[str, Function] = {
    "sum": reduction(b.reduce_sum, _countable),
    "prod": reduction(b.reduce_prod, _countable),
    "mean": reduction(b.reduce_mean, floats),
    "max": reduction(b.reduce_max),
    "min": reduction(b.reduce_min),
    "all": reduction(b.reduce_all, lambda x: b.cast(x, BOOL)),
    "any": reduction(b.reduce_any, lambda x: b.cast(x, BOOL)),
    "variance": reduction(_variance, floats),
    "std": reduction(lambda *arguments: b.sqrt(_variance(*arguments)), floats),
    "logsumexp": reduction(_logsumexp, floats),
}


def moments(x: Expr, axes: Any, keepdims: bool) -> list[Expr]:
    return [REDUCTIONS[name](x, axes, keepdims) for name in ("mean", "variance")]


def batch_norm(x: Expr, mean: Any, variance: Any, offset: Any, scale: Any, epsilon: float) -> Expr:
    x, mean, variance = promoted(x, mean, variance)
    affine = (None if each is None else b.cast(each, x.element) for each in (scale, offset))
    return b.op(nn.BatchNorm, x, mean, variance, *affine, epsilon=float(epsilon))


def grayscale(x: Expr) -> Expr:
    if not x.element.is_float:
        raise Declined("it needs an image of floats")
    return x @ np.array([[0.2989], [0.587], [0.114]])


def norm(x: Expr, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Expr:
    """Computes a vector norm, or the Frobenius norm of a matrix."""
    axes, keep = axes_of(x, axis), bool(keepdims)
    if ord in (None, "euclidean", "fro") or (ord == 2 and len(axes) == 1):
        return b.sqrt(b.reduce_sum(b.square(x), axes, keep))
    if len(axes) != 1 or not ord > 0:
        raise Declined(f"ord={ord!r} over {len(axes)} axes is not supported")
    if ord == np.inf:
        return b.reduce_max(abs(x), axes, keep)
    root: Expr = b.reduce_sum(abs(x) ** ord, axes, keep) ** (1 / ord)
    return root


def einsum(*operands: Any, subscripts: str) -> Expr:
    equation = subscripts.replace(" ", "")
    if "->" not in equation:  # The result then has the letters that occur once.
        single = [x for x in equation if x.isalpha() and equation.count(x) == 1]
        if single != sorted(single):
            raise Declined("Keras's back ends order its result differently; state it after '->'")
        equation += "->" + "..." * ("..." in equation) + "".join(single)
    return b.op(tf.Einsum, _factors(*operands), equation=equation)


def _factors(*operands: Any) -> list[Expr]:
    factors = promoted(*operands)
    if factors[0].dtype.itemsize < 4 and not factors[0].element.is_float:
        raise Declined(f"matmuls of {factors[0].dtype} are not supported")
    return factors


def tensordot(x: Any, y: Any, axes: Any = 2) -> Expr:
    x, y = promoted(x, y)
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(as_list, axes)
    left, right = list(ascii_letters[: x.rank]), list(ascii_letters[x.rank :][: y.rank])
    for x_axis, y_axis in zip(*pairs, strict=True):
        right[y_axis] = left[x_axis]
    kept = [letter for letter in left + right if (letter in left) != (letter in right)]
    return einsum(x, y, subscripts="{},{}->{}".format(*map("".join, (left, right, kept))))


def matmul(x: Any, y: Any) -> Expr:
    """Computes NumPy's matmul, which also takes vectors."""
    x, y = _factors(x, y)
    return x @ y if min(x.rank, y.rank) > 1 else dot(x, y)


def dot(x: Any, y: Any) -> Expr:
    x, y = promoted(x, y)
    return tensordot(x, y, (-1, max(-2, -y.rank))) if x.rank and y.rank else x * y
