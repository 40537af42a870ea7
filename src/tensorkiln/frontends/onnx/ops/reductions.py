"""Reductions and running totals."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.neutral import finite_bounds_of
from tensorkiln.dialects.common.shapes import positive_axis
from tensorkiln.frontends.onnx.node import (
    Maybe,
    axes_of,
    translates,
)
from tensorkiln.ir import (
    BOOL,
    I64,
    Op,
)

Reduction = Callable[[Expr, Sequence[int], bool], Expr]


def _register(name: str, reduction: Reduction) -> None:
    @translates(name)
    def translate(
        x: Expr, axes: Maybe = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Expr:
        chosen = [] if axes is None else axes_of(axes, x.rank)
        return reduction(
            x, chosen or ([] if noop_with_empty_axes else range(x.rank)), bool(keepdims)
        )


def _extreme(of_numbers: Reduction, of_booleans: Reduction) -> Reduction:
    return lambda x, *rest: (of_booleans if x.element is BOOL else of_numbers)(x, *rest)


def _finite_peak(x: Expr, axes: Sequence[int]) -> Expr:
    """Returns the maximum, which is subtracted so that `exp` cannot overflow."""
    return b.clip(b.reduce_max(x, axes, True), *finite_bounds_of(x.dtype))


def _log_sum_exp(x: Expr, axes: Sequence[int], keep: bool) -> Expr:
    peak = _finite_peak(x, axes)
    total = b.log(b.reduce_sum(b.exp(x - peak), axes, True)) + peak
    return total if keep or not axes else b.squeeze(total, *axes)


_register("ReduceSum", b.reduce_sum)
_register("ReduceMean", b.reduce_mean)
_register("ReduceProd", b.reduce_prod)
_register("ReduceMax", _extreme(b.reduce_max, b.reduce_any))
_register("ReduceMin", _extreme(b.reduce_min, b.reduce_all))
_register("ReduceL1", lambda x, *rest: b.reduce_sum(abs(x), *rest))
_register("ReduceL2", lambda x, *rest: b.sqrt(b.reduce_sum(x * x, *rest)))
_register("ReduceSumSquare", lambda x, *rest: b.reduce_sum(x * x, *rest))
_register("ReduceLogSum", lambda x, *rest: b.log(b.reduce_sum(x, *rest)))
_register("ReduceLogSumExp", _log_sum_exp)


def _position_of_extreme(kind: type[Op]) -> Callable[..., Expr]:
    def translate(x: Expr, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Expr:
        axis = positive_axis(axis, x.rank)
        searched = b.op(tf.ReverseV2, x, [axis]) if select_last_index else x
        found = b.op(kind, searched, axis, output_type=I64)
        found = b.cast(x.size(axis) - 1, I64) - found if select_last_index else found
        return b.expand_dims(found, axis) if keepdims else found

    return translate


translates("ArgMax")(_position_of_extreme(tf.ArgMax))
translates("ArgMin")(_position_of_extreme(tf.ArgMin))


def _running(kind: type[Op]) -> Callable[..., Expr]:
    def translate(x: Expr, axis: Expr, *, exclusive: int = 0, reverse: int = 0) -> Expr:
        (place,) = axes_of(axis, x.rank)
        return b.op(kind, x, place, exclusive=bool(exclusive), reverse=bool(reverse))

    return translate


translates("CumSum")(_running(tf.Cumsum))
translates("CumProd")(_running(tf.Cumprod))


@translates("LogCumSumExp")
def log_cum_sum_exp(x: Expr, *, axis: int = 0) -> Expr:
    return b.op(tf.CumulativeLogsumexp, x, positive_axis(axis, x.rank))
