"""Norms, scans, ranks and losses."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.loops import while_loop
from tensorkiln.ir import F32, I32, Element
from tensorkiln.rewrite import require
from tensorkiln.transforms.composites.library.elementary import log1p_near_zero
from tensorkiln.transforms.composites.library.registry import composite

Combine = Callable[[Expr, Expr], Expr]
_MAX_LINEAR_SEARCH = 64


@composite("L2Loss")
def l2_loss(x: Expr) -> Expr:
    return b.reduce_sum(b.square(x), range(x.rank)) * 0.5


@composite("EuclideanNorm")
def euclidean_norm(x: Expr, axes: Expr, *, keep_dims: bool) -> Expr:
    require(x.element.is_float, "only its float form can be made of builtin ops")
    return b.sqrt(b.op(tf.Sum, b.square(x), axes, keep_dims=keep_dims))


def _scan(combine: Combine, identity: float) -> Callable[..., Expr]:
    """Returns a prefix scan, each round of which doubles the span that an element covers."""

    def scan(x: Expr, axis: Expr, *, exclusive: bool, reverse: bool) -> Expr:
        scanned = axis.value.item % x.rank
        length = x.size(scanned)

        def shifted(x: Expr, distance: Size) -> Expr:
            pads: list[tuple[Size, Size]] = [(0, 0)] * x.rank
            pads[scanned] = (0, distance) if reverse else (distance, 0)
            kept = slice(distance, None) if reverse else slice(length)
            return b.slice_axis(b.pad(x, pads, identity), scanned, kept)

        if isinstance(length, int):
            for power in range(max(length - 1, 0).bit_length()):
                x = combine(x, shifted(x, 2**power))
        else:
            _, x = while_loop(
                lambda distance, _: distance < length,
                lambda distance, x: [distance * 2, combine(x, shifted(x, distance))],
                [b.tensor(1), x],
            )
        return shifted(x, 1) if exclusive else x

    return scan


def _log_add_exp(x: Expr, y: Expr) -> Expr:
    gap = b.where(x == y, 0, -abs(x - y))  # Both may be infinite.
    total = b.maximum(x, y) + log1p_near_zero(b.exp(gap))
    return b.where(b.op(tf.IsNan, gap), gap, total)  # XNNPACK's maximum and exp drop NaN.


composite("Cumprod")(_scan(Expr.__mul__, 1))
composite("CumulativeLogsumexp")(_scan(_log_add_exp, -np.inf))


def _search(precedes: Combine) -> Callable[..., Expr]:
    """Counts the sorted numbers that precede each value: by bisection, if there are many."""

    def search(ordered: Expr, values: Expr, *, out_type: Element) -> Expr:
        length = ordered.shape[1]
        if length is None or length <= _MAX_LINEAR_SEARCH:
            before = precedes(ordered[:, None, :], values[:, :, None])
            return b.cast(b.reduce_sum(b.cast(before, I32), 2), out_type)
        count = b.fill(values.sizes, 0, I32)
        for power in reversed(range(length.bit_length())):
            tried = b.minimum(count + 2**power, length)
            count = b.where(precedes(b.gather(ordered, tried - 1, 1, 1), values), tried, count)
        return b.cast(count, out_type)

    return search


composite("LowerBound")(_search(Expr.__lt__))
composite("UpperBound")(_search(Expr.__le__))


@composite("InTopKV2")
def in_top_k(predictions: Expr, targets: Expr, k: Expr) -> Expr:
    inside = b.clip(b.cast(targets, I32), 0, predictions.size(1) - 1)
    ahead = b.cast(predictions > b.gather(predictions, inside[:, None], 1, 1), I32)
    is_sound = b.reduce_all(b.op(tf.IsFinite, predictions), 1)
    is_valid = b.cast(inside, targets.element) == targets
    return is_sound & is_valid & (b.reduce_sum(ahead, 1) < b.cast(k, I32))


@composite("NthElement")
def nth_element(x: Expr, n: Expr, *, reverse: bool) -> Expr:
    greatest, _ = b.results(tf.TopKV2, x, n + 1 if reverse else x.size(-1) - n)
    return greatest[..., -1]


@composite("SoftmaxCrossEntropyWithLogits")
def cross_entropy(features: Expr, labels: Expr) -> list[Expr]:
    logs = b.op(tf.LogSoftmax, features)
    return [-b.reduce_sum(labels * logs, 1), b.exp(logs) - labels]


@composite("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(features: Expr, labels: Expr) -> list[Expr]:
    logs = b.op(tf.LogSoftmax, features)
    is_label = b.cast(labels, I32)[:, None] == b.arange(features.size(1))
    return [-b.reduce_sum(b.where(is_label, logs, 0), 1), b.exp(logs) - b.cast(is_label, F32)]
