"""Fits a layer's integer weights so that, on the inputs it will really get, it errs least.

Plain arrays in and out. Weights are [groups, outputs, depth], and patches [groups, rows, depth].
With `X` the patches of the quantized network and `Y` the float network's results:

    bias correction    b = mean(Y − X·Wᵀ)
    refit              W = argmin ‖Y − X·Wᵀ‖² + λ‖W − W₀‖²
    rounding           a column at a time, the others making up for it (GPTQ, or Babai's method)

Each step is kept only if it lowers the error on rows that it was not fitted on.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensorkiln.ir import Array
from tensorkiln.quantize.parameters import as_stored, covering_scales

RIDGES = 1.0, 0.1, 0.01, 0.001  # Of the mean variance of an input.
DAMPING = 0.01
MAX_DEPTH = 4608  # Past this, the depth × depth matrices cost more than they are worth.
SCALE_SEARCH_WORK = 1 << 27  # Multiplications that may be spent on trying other scales.
BLOCK = 64


class Grid(NamedTuple):
    """The values that weights may take: an integer within `limits`, times a scale."""

    limits: tuple[int, int]
    least_scales: Any = 0.0  # One, or [groups, outputs].
    per_channel: bool = True


class Fit(NamedTuple):
    stored: Array  # Whole numbers.
    scales: Array  # [groups, outputs]
    shift: Array  # To add to the bias; [groups, outputs].

    @property
    def weights(self) -> Array:
        return self.stored * self.scales[..., None]


class _Rows(NamedTuple):
    patches: Array
    lack: Array  # What the float weights on these patches fall short of the target by.

    def residue(self, change: Array) -> Array:
        residue: Array = self.lack - self.patches @ change.mT
        return residue


def fit_weights(
    weights: Array, patches: Array, targets: Array, held_out: int, grid: Grid, has_bias: bool
) -> Fit:
    """Fits to `targets`, [groups, rows, outputs] without bias, and judges on `held_out` rows."""
    lack = targets - patches @ weights.mT
    rows = _Rows(patches[:, :-held_out], lack[:, :-held_out])
    judges = _Rows(patches[:, -held_out:], lack[:, -held_out:])
    mean = _Rows(*(has_bias * part.mean(1, keepdims=True) for part in rows))

    def error(candidate: Array, corrected: bool = True) -> float:
        change = candidate - weights
        return float(np.square(judges.residue(change) - corrected * mean.residue(change)).sum())

    candidates = [_nearest(weights, grid)]
    depth = weights.shape[-1]
    if depth <= min(MAX_DEPTH, 4 * rows.patches.shape[1]):
        centred = rows.patches - mean.patches
        gram = (centred.mT @ centred).astype(np.float64)
        variance = np.trace(gram, axis1=1, axis2=2)[:, None, None] / depth
        unit = np.eye(depth) * (variance + 1e-6 * variance.max() + 1e-30)
        pull = centred.mT @ rows.lack
        ideal, ridge, least = weights, DAMPING, error(weights)
        for trial in RIDGES:
            refitted = weights + np.linalg.solve(gram + trial * unit, pull).mT.astype(np.float32)
            if (refitted_error := error(refitted)) < least:
                ideal, ridge, least = refitted, trial, refitted_error
            elif ideal is not weights or trial < RIDGES[0]:
                break
        candidates.append(_compensating(ideal, gram + min(ridge, 10 * DAMPING) * unit, grid))
    best = min(candidates, key=lambda fit: error(fit.weights))
    if has_bias and error(best.weights) < error(best.weights, corrected=False):
        everything = _Rows(patches.mean(1, keepdims=True), lack.mean(1, keepdims=True))
        return best._replace(shift=everything.residue(best.weights - weights)[:, 0])
    return best


def _scales(weights: Array, grid: Grid, ratios: Any = 1.0) -> Array:
    scales = np.maximum(covering_scales(weights, grid.limits, -1) * ratios, grid.least_scales)
    if not grid.per_channel:
        scales = np.broadcast_to(scales.max((-2, -1), keepdims=True), scales.shape)
    return as_stored(scales)


def _nearest(weights: Array, grid: Grid) -> Fit:
    scales = _scales(weights, grid)
    stored = np.clip(np.rint(weights / scales[..., None]), *grid.limits)
    return Fit(stored, scales, np.zeros_like(scales))


def _compensating(weights: Array, gram: Array, grid: Grid) -> Fit:
    """Minimizes `(w − q)·gram·(w − q)` for each row, trying a few scales at once."""
    groups, outputs, depth = weights.shape
    order = np.argsort(np.diagonal(gram, axis1=1, axis2=2), stable=True)  # The weightiest go first.
    each = np.arange(groups)[:, None, None]
    factor = np.linalg.cholesky(gram[each, order[:, :, None], order[:, None, :]])
    factor = (factor / factor.max((1, 2), keepdims=True)).astype(np.float32)

    scales = _scales(weights, grid, _ratios(weights.size * depth, grid)[:, None, None])
    steps = np.take_along_axis(weights, order[:, None], -1) / scales[..., None]
    columns = np.ascontiguousarray(steps.transpose(1, 3, 0, 2)).reshape(groups, depth, -1)
    stored = round_columns(columns, factor, grid.limits)
    errors = np.square(factor.mT @ (columns - stored)).sum(1).reshape(groups, -1, outputs)
    errors = errors.swapaxes(0, 1) * np.square(scales, dtype=np.float64)
    if not grid.per_channel:
        errors = np.broadcast_to(errors.sum((1, 2), keepdims=True), errors.shape)
    best = errors.argmin(0), each[..., 0], np.arange(outputs)
    chosen = stored.reshape(groups, depth, -1, outputs).transpose(2, 0, 3, 1)[best]
    restored = np.take_along_axis(chosen, np.argsort(order)[:, None], -1)
    return Fit(restored, scales[best], np.zeros_like(scales[best]))


def _ratios(work: int, grid: Grid) -> Array:
    """Returns ratios to the scale that just covers a row. With few bits, clipping pays."""
    count = min(SCALE_SEARCH_WORK // work, 32)
    if grid.limits[1] < 16:
        return np.linspace(1.05, 0.35, max(count, 6))
    return np.linspace(1.0, 0.75, max(count, 1))


def round_columns(
    columns: Array, factor: Array, limits: tuple[int, int], steps: Array | None = None
) -> Array:
    """Rounds from the last column back, each to minimize its own term: with `gram = factor·factorᵀ`
    the error is a sum of squares, of which the j-th depends only on columns from j on.

    `steps`, [depth, outputs], is the scale of each weight where `columns` is not divided by it.
    """
    feedback = np.ascontiguousarray((factor / np.diagonal(factor, axis1=1, axis2=2)[:, None]).mT)
    stored, errors = np.empty_like(columns), np.zeros_like(columns)
    for stop in range(columns.shape[1], 0, -BLOCK):
        start = max(stop - BLOCK, 0)
        aims = columns[:, start:stop] + feedback[:, start:stop, stop:] @ errors[:, stop:]
        for j in reversed(range(start, stop)):
            carried = feedback[:, j, None, j + 1 : stop] @ errors[:, j + 1 : stop]
            step = 1.0 if steps is None else steps[j]
            stored[:, j] = np.rint((aims[:, j - start] + carried[:, 0]) / step).clip(*limits)
            errors[:, j] = columns[:, j] - stored[:, j] * step
    return stored
