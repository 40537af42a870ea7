"""Imitates another implementation's rounding, to show how far a model magnifies it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.ir import BF16, F16, Element, Op, Tensor

ROUNDING: dict[Element, float] = {F16: 2.0**-10, BF16: 2.0**-7}
FLOAT32_ROUNDING = 2.0**-21


def jittered(random: np.random.Generator, op: Op, results: list[Any]) -> list[Any]:
    """An observer for the evaluator, which adds rounding-sized noise to an op's results."""
    return [_with_noise(op, place, array, random) for place, array in enumerate(results)]


def _with_noise(op: Op, place: int, array: Any, random: np.random.Generator) -> Any:
    type = op.results[place].type
    if not (isinstance(type, Tensor) and type.element.is_float and op.operands and op.pure):
        return array
    wide = np.asarray(array, np.float64)
    if not wide.size or np.array_equal(wide, np.rint(wide)):  # Whole numbers are exact.
        return array
    size = np.abs(wide)
    is_product = sum(x.element.is_float for x in op.inputs) > 1 and not op.symbolic
    if isinstance(op, common.Sum | common.Mean) or (
        is_product and not isinstance(op, common.Elementwise)
    ):
        size = size + np.median(size)  # A sum's error follows its terms, even where they cancel.
    rounding = ROUNDING.get(type.element, FLOAT32_ROUNDING)
    noise = np.nan_to_num(size * rounding, posinf=0) * random.uniform(-1, 1, wide.shape)
    return np.asarray(wide + noise, array.dtype)
