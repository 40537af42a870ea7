"""Finds the separate quantities in an output, so that a large one cannot hide a small one's loss.

A column is an index of the last axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import Array, Value

MAX_SLICES = 8  # A concatenation of more is a sequence or a feature map, not a record.
SLICE_GAP, COLUMN_GAP = 4, 30  # Magnitudes this many times apart are of different quantities.
MAX_QUANTITIES = 16  # More columns than this are features: an embedding, or a feature map.
RESOLUTION = 1e-6  # Of a column's magnitude. Less variation is float32's own rounding.
DEAD = 1e-5  # Of the median feature's deviation. Training has switched such a feature off.
RARE_QUANTITY, RARE_FEATURE = 0.1, 0.5  # The share of rows in which a column must be active.


class Slice(NamedTuple):
    """The elements of an output that hold `value`, once the output is reshaped to `shape`."""

    value: Value
    label: str = ""
    subscripts: tuple[Any, ...] = (...,)
    shape: tuple[int, ...] | None = None

    def of(self, array: Array) -> Array:
        return np.asarray(np.reshape(array, self.shape or np.shape(array))[self.subscripts])


def slices_of(value: Value, rights: Sequence[Array]) -> list[Slice]:
    """Returns the operands of a concatenation of unlike magnitudes, or else the whole output."""
    whole = [Slice(value)]
    concat = before_reshapes(value).op
    if not isinstance(concat, tfl.Concatenation) or len(concat.values) > MAX_SLICES:
        return whole
    shapes = [x.tensor.shape or (None,) for x in (concat.result, *concat.values)]
    axis = concat.axis % len(shapes[0])
    if not value.element.is_float or shapes[0].count(None) > 1:
        return whole
    if any(None in shape[axis:][:1] or len(shape) != len(shapes[0]) for shape in shapes):
        return whole
    shape = tuple(-1 if size is None else size for size in shapes[0])
    edges = np.cumsum([0, *(each[axis] or 0 for each in shapes[1:])]).tolist()
    before = "..., " if axis == len(shape) - 1 else ":, " * axis
    slices = [
        Slice(operand, f"[{before}{a}:{b}]", (*[slice(None)] * axis, slice(a, b)), shape)
        for operand, (a, b) in zip(concat.values, pairwise(edges))
    ]
    peaks = [max(np.abs(each.of(x)).max(initial=0) for x in rights) for each in slices]
    return slices if any(0 < SLICE_GAP * peak < max(peaks) for peak in peaks) else whole


def before_reshapes(value: Value) -> Value:
    while isinstance(value.op, tfl.Reshape | tfl.Squeeze | tfl.ExpandDims):
        value = value.op.inputs[0]
    return value


def varying(rows: Array) -> Array:
    """Returns, for each column of `rows`, whether it varies by more than rounding."""
    varies: Array = rows.std(0) > RESOLUTION * np.abs(rows).max(0)
    return varies


def column_groups(rows: Array) -> list[Array]:
    """Returns the sets of columns that are judged apart from the whole.

    Each of a few columns is a quantity of its own. Features are used together, and some are always
    weak, so they are judged in groups: the weaker half, and those below each wide gap.
    """
    is_features = rows.shape[1] > MAX_QUANTITIES
    # A column that nearly always rests at one value, as after a ReLU, has too few rows to judge.
    activity = np.mean(rows != np.median(rows, 0), 0)
    is_active = activity >= (RARE_FEATURE if is_features else RARE_QUANTITY)
    columns, deviations = np.flatnonzero(varying(rows) & is_active), rows.std(0)
    if not (is_features and columns.size):
        return list(columns[:, None]) if rows.shape[1] > 1 else []
    columns = columns[deviations[columns] > DEAD * np.median(deviations[columns])]
    columns = columns[np.argsort(deviations[columns])]
    ordered = deviations[columns]
    gaps = np.flatnonzero(ordered[1:] > COLUMN_GAP * ordered[:-1]) + 1
    return [np.sort(columns[:end]) for end in sorted({*gaps, len(columns) // 2}) if end]


def columns_label(columns: Array) -> str:
    return f"[..., ({','.join(map(str, columns[:8]))}{',...' * (len(columns) > 8)})]"
