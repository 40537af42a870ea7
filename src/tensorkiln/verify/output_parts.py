"""Finds the small quantities in an output, such as scores beside boxes, whose loss could hide."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import Array, Value

COLUMN_GAP = 30  # Columns whose magnitudes are this many times apart are different quantities.
DEAD = 1e-6  # Of the largest column. One below it is a feature that training switched off.


class Part(NamedTuple):
    """Some of an output's elements, once it is reshaped to `shape`."""

    label: str = ""
    subscripts: tuple[Any, ...] = (...,)
    shape: tuple[int, ...] | None = None
    cause: str = ""

    def of(self, array: Array) -> Array:
        return np.asarray(array.reshape(self.shape or array.shape)[self.subscripts])


def small_parts(value: Value, rights: list[Array]) -> list[Part]:
    """The operands of the concatenation that makes it, or else its columns of like magnitude."""
    while isinstance(value.op, tfl.Reshape | tfl.Squeeze | tfl.ExpandDims):
        value = value.op.inputs[0]
    if not rights or not value.element.is_float or isinstance(value.op, tfl.Softmax | tfl.Logistic):
        return []
    if isinstance(value.op, tfl.Concatenation) and (parts := _joined_parts(value.op, rights)):
        return parts
    if len({right.shape[-1:] for right in rights}) > 1 or not (rights[0].ndim and rights[0].size):
        return []
    columns = np.concatenate([right.reshape(-1, right.shape[-1]) for right in rights])
    peaks, typical = np.abs(columns).max(0), np.median(np.abs(columns), 0)
    alive = peaks > DEAD * peaks.max()
    ordered = np.sort(peaks[alive])
    gaps = np.flatnonzero(ordered[1:] > COLUMN_GAP * ordered[:-1])
    if not gaps.size:
        return []
    # A column that is mostly zero is a quiet feature, not a quantity of its own.
    small = np.flatnonzero(alive & (peaks <= ordered[gaps[-1]]) & (typical > 0))
    if not small.size:
        return []
    listed = ",".join(map(str, small[:8])) + ",..." * (len(small) > 8)
    return [Part(f"[..., ({listed})]", (..., small), None, "Its other columns are far larger")]


def _joined_parts(join: tfl.Concatenation, rights: list[Array]) -> list[Part]:
    shapes = [x.tensor.shape or (None,) for x in (join.result, *join.values)]
    axis = join.axis % len(shapes[0])
    if shapes[0].count(None) > 1 or any(
        None in shape[axis:][:1] or len(shape) != len(shapes[0]) for shape in shapes
    ):
        return []
    shape = tuple(-1 if size is None else size for size in shapes[0])
    edges = np.cumsum([0, *(each[axis] or 0 for each in shapes[1:])]).tolist()
    before = "..., " if axis == len(shape) - 1 else ":, " * axis
    cause = f"'{join.loc}' joins it to far larger values"
    parts = [
        Part(f"[{before}{a}:{b}]", (*[slice(None)] * axis, slice(a, b)), shape, cause)
        for a, b in pairwise(edges)
    ]
    peaks = [max(np.abs(part.of(x)).max(initial=0) for x in rights) for part in parts]
    return [part for part, peak in zip(parts, peaks) if 0 < 4 * peak < max(peaks)]
