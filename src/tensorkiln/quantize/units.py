"""Checks that two sets of samples are preprocessed alike."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkiln.errors import DataError
from tensorkiln.ir import Array
from tensorkiln.runtime.values import Arrays

MIN_SAMPLES = 8  # Fewer need not show the range of their kind.
VALUES_OF_A_SAMPLE = 4096
SLACK, STRAY = 0.1, 0.25  # A range is widened by this share, and may miss this share of values.
SCALE_GAP, COLUMN_GAP = 8, 30
MAX_COLUMNS = 64


def check_units(calibration: Sequence[Arrays], evaluation: Sequence[Arrays]) -> None:
    """Raises `DataError` if a float input has another scale or offset in one set than the other."""
    sets = calibration, evaluation
    for name in (name for name, x in calibration[0].items() if x.dtype.kind == "f"):
        arrays = [[sample[name] for sample in each if sample[name].size] for each in sets]
        if not all(arrays):
            continue
        widths = {x.shape[-1] if x.ndim else 1 for each in arrays for x in each}
        width = max(widths) if len(widths) == 1 and max(widths) <= MAX_COLUMNS else 1
        ours, theirs = (np.concatenate([_rows(x, width) for x in each]) for each in arrays)
        shows_range = [len(each) >= MIN_SAMPLES for each in arrays]
        if (shows_range[0] and _strays(theirs, ours)) or (shows_range[1] and _strays(ours, theirs)):
            raise _mismatch(f"'{name}'", ours, theirs)
        sizes = [np.abs(x).mean() for x in (ours, theirs)], [np.ptp(x) for x in (ours, theirs)]
        if all(shows_range) and all(max(pair) > SCALE_GAP * min(pair) for pair in sizes):
            raise _mismatch(f"'{name}'", ours, theirs)
        low, high = np.sort([np.median(np.abs(x), 0) for x in (ours, theirs)], 0)
        for column in np.flatnonzero((low > 0) & (high > COLUMN_GAP * low) & all(shows_range)):
            peaks = [np.abs(x[:, column]).max() for x in (ours, theirs)]
            if max(peaks) > COLUMN_GAP * min(peaks):
                raise _mismatch(f"'{name}'[..., {column}]", ours[:, column], theirs[:, column])


def _rows(array: Array, width: int) -> Array:
    rows = array.reshape(-1, width)
    return rows[:: array.size // VALUES_OF_A_SAMPLE + 1].astype(np.float64)


def _strays(values: Array, others: Array) -> bool:
    """Returns whether many of `values` lie well outside the range of `others`."""
    slack = SLACK * np.ptp(others)
    return bool(np.mean((values < others.min() - slack) | (values > others.max() + slack)) > STRAY)


def _mismatch(subject: str, calibration: Array, evaluation: Array) -> DataError:
    ours, theirs = (f"{x.min():.4g} to {x.max():.4g}" for x in (calibration, evaluation))
    return DataError(
        f"the input {subject} ranges from {ours} in the calibration data, but from {theirs} in "
        "--eval. They seem to be in different units; preprocess both as the model is fed in use"
    )
