"""Rounds weights to a blockwise format, with searched scales and error compensation (GPTQ)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkiln.ir import Array
from tensorkiln.ir.types import row_chunks
from tensorkiln.ir.weights import WeightFormat
from tensorkiln.quantize.parameters import as_stored, covering_scales
from tensorkiln.quantize.rounding import DAMPING, round_columns

# The scales to try, as shares of the one that covers a block.
CLIPS = 1.0, 0.92, 0.84, 0.76
FITTED_CLIPS = np.linspace(1.1, 0.74, 13).tolist()
SHRINKAGE = 0.1


def round_to_nearest(weights: Array, format: WeightFormat) -> tuple[Array, Array]:
    """Returns a matrix's integers, and a scale for each block or else for each row."""
    if format.block_size:
        groups = weights.reshape(len(weights), -1, format.block_size)
        scales = block_scales(groups, format.limits)
    else:
        groups, scales = weights, as_stored(covering_scales(weights, format.limits, -1))
    integers = np.rint(groups / scales[..., None]).clip(*format.limits)
    return integers.astype(format.storage.dtype).reshape(weights.shape), scales


class BlockRounding:
    """Rounds matrices to a blockwise `format`, for the input `rows` that they share."""

    def __init__(self, rows: Array, format: WeightFormat) -> None:
        self._format, depth = format, rows.shape[1]
        gram = (rows.T @ rows).astype(np.float64)
        power = np.diagonal(gram)
        self._order = np.argsort(power, stable=True)
        # The fewer the rows, the less their correlations can be trusted.
        ridge = DAMPING * power.mean() + SHRINKAGE * depth / len(rows) * power + 1e-30
        gram[np.diag_indices(depth)] += ridge
        factor = np.linalg.cholesky(gram[np.ix_(self._order, self._order)])
        self._factor = (factor / factor.max()).astype(np.float32)
        # What an error costs in each column, once the others have made up for it.
        self._costs = np.square(np.diagonal(self._factor))[np.argsort(self._order)]

    def __call__(self, weights: Array) -> tuple[Array, Array]:
        """Returns the integers, and a scale for each block."""
        format, order, size = self._format, self._order, self._format.block_size
        assert size
        blocks, costs = weights.reshape(len(weights), -1, size), self._costs.reshape(-1, size)
        chunks = (blocks[rows] for rows in row_chunks(blocks.shape))
        scales = np.concatenate(
            [block_scales(x, format.limits, FITTED_CLIPS, costs) for x in chunks]
        )
        steps = np.ascontiguousarray(scales.T)[order // size]
        stored = round_columns(weights.T[order][None], self._factor[None], format.limits, steps)
        integers = stored[0].astype(format.storage.dtype)[np.argsort(order)].T
        return np.ascontiguousarray(integers), scales


def block_scales(
    blocks: Array,
    limits: tuple[int, int],
    clips: Sequence[float] = CLIPS,
    costs: Array | None = None,
) -> Array:
    """Returns, for each block on the last axis, the scale among `clips` that errs least."""
    covering = covering_scales(blocks, limits, -1).astype(np.float32)
    best, least = covering, np.full_like(covering, np.inf)
    for clip in clips:
        # Files hold them as float16 and XNNPACK as bfloat16, so they must be exact in both.
        trial = (((covering * np.float32(clip)).view(np.uint32) + 0x8000) & 0xFFFF0000).view("f4")
        trial = trial.clip(2.0**-24, 2.0**15).astype(np.float16).astype(np.float32)
        steps = blocks / trial[..., None]
        steps -= np.rint(steps).clip(*limits)
        weighted = steps if costs is None else steps * costs
        errors = np.einsum("...i,...i->...", steps, weighted) * np.square(trial)
        best, least = np.where(errors <= least, trial, best), np.minimum(errors, least)
    return best
