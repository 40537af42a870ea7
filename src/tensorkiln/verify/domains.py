"""Operands that NumPy takes, but that the source's framework refuses or leaves undefined.

A guessed input that leads to them proves nothing about a conversion, so another is tried.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkiln.errors import ModelError
from tensorkiln.ir import Array, Op, Scalar, ShapeReader, Value

Check = Callable[..., str | None]  # From an op and its operands to what is wrong with them.

_CHECKS: dict[str, Check] = {}  # By op name, so that one dialect does not import the others.
_WINDOWED = re.compile(
    r"Conv(2[Dd]|3D)|(Max|Avg)Pool|conv_[23]d|pool_2d|convolution|reduce_window"
    r"|nn\.(conv|max_pool|average_pool)"
)


class OutsideDomain(ModelError):
    """An op got operands for which it has no defined result."""


def has_domain(op: Op) -> bool:
    """Returns whether some values of `op`'s operands may be invalid."""
    if _WINDOWED.search(op.name):
        return not all(result.tensor.is_static for result in op.results)
    return op.name in _CHECKS and all(isinstance(x.element, Scalar) for x in op.inputs)


def check_domain(op: Op, operands: list[Any], results: list[Any]) -> None:
    """Raises `OutsideDomain` if `op` is not defined for `operands`."""
    if not has_domain(op):
        return
    if op.name in _CHECKS:
        fault = _CHECKS[op.name](op, *operands)
    else:
        fault = None if results[0].size else "its input is smaller than its window"
    if fault:
        raise OutsideDomain(f"{op}: {fault}")


def _domain_of(*names: str) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        _CHECKS.update(dict.fromkeys(names, check))
        return check

    return register


@_domain_of(
    *("tf.Div", "tf.RealDiv", "tf.FloorDiv", "tf.TruncateDiv"),
    *("tf.Mod", "tf.FloorMod", "tf.TruncateMod", "tfl.div", "tfl.floor_div", "tfl.floor_mod"),
)
def _division(op: Op, x: Array, y: Array) -> str | None:
    is_whole = y.dtype.kind in "iu" or op.name.lower().endswith(("floordiv", "floor_div"))
    return "its divisor is zero" if is_whole and not y.all() else None


@_domain_of("tf.Pow", "tfl.pow")
def _power(op: Op, x: Array, y: Array) -> str | None:
    if x.dtype.kind in "iu" and (np.abs(x.astype(float)) ** y > np.iinfo(x.dtype).max).any():
        return "its result overflows"
    return None


@_domain_of("tfl.right_shift")
def _shift(op: Op, x: Array, y: Array) -> str | None:
    return "it shifts past the width" if ((y < 0) | (y >= 8 * x.itemsize)).any() else None


@_domain_of("tf.MirrorPad", "tfl.mirror_pad")
def _mirror_padding(op: Any, x: Array, paddings: Array) -> str | None:
    room = np.array(x.shape) - (op.mode == "REFLECT")  # A reflection skips the edge itself.
    is_too_wide = paddings.shape == (x.ndim, 2) and (paddings > room.clip(0)[:, None]).any()
    return "its padding is wider than its input" if is_too_wide else None


@_domain_of("tf.Cast", "tfl.cast")
def _cast(op: Op, x: Array) -> str | None:
    if x.dtype.kind != "f" or not op.result.element.is_integer:
        return None
    bounds, whole = np.iinfo(op.result.dtype), np.trunc(x, dtype=float)
    is_held = ((whole >= bounds.min) & (whole < bounds.max + 1)).all()
    # T5's position buckets cast log(0) and then discard it. No other guess would avoid that.
    if is_held or not _reads_inputs(op.inputs[0]):
        return None
    return f"a value does not fit in {op.result.element}"


def _reads_inputs(value: Value) -> bool:
    """Returns whether it may depend on more of the inputs than their shapes."""
    pending, seen = [value], {value}
    while pending:
        source = pending.pop().op
        if source is None or source.regions or not source.pure:
            return True
        if not isinstance(source, ShapeReader):
            pending += (new := set(source.inputs) - seen)
            seen |= new
    return False


@_domain_of("tf.ArgMax", "tf.ArgMin", "tfl.arg_max", "tfl.arg_min")
def _ordering(op: Op, x: Array, *_: Array) -> str | None:
    return "NaN has no place in an order" if x.dtype.kind == "f" and np.isnan(x).any() else None


@_domain_of("tf.TopKV2", "tfl.topk_v2")
def _top_k(op: Op, x: Array, k: Array) -> str | None:
    return _ordering(op, x) if 0 <= k.item() <= x.shape[-1] else "k exceeds its last axis"


@_domain_of("tf.Range", "tfl.range")
def _range(op: Op, start: Array, limit: Array, delta: Array) -> str | None:
    is_backward = start != limit and (start < limit) != (delta > 0)
    return "it steps away from its limit" if is_backward else None


@_domain_of("tf.TensorScatterUpdate")
def _scatter(op: Op, tensor: Array, indices: Array, updates: Array) -> str | None:
    return _repeats(indices.reshape(-1, indices.shape[-1])) if indices.size else None


@_domain_of("tf.SparseToDense", "tfl.sparse_to_dense")
def _sparse_to_dense(op: Op, indices: Array, *_: Array) -> str | None:
    return _repeats(indices) if indices.ndim else None


def _repeats(positions: Array) -> str | None:
    is_repeated = len(np.unique(positions, axis=0)) < len(positions)
    return "it writes one position twice" if is_repeated else None
