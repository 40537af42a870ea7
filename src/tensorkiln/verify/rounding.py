"""Imitates another implementation's rounding, to show how far a model magnifies it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.ir import BF16, F16, Element, Op, Tensor

ROUNDING: dict[Element, float] = {F16: 2.0**-10, BF16: 2.0**-7}
FLOAT32_ROUNDING = 2.0**-21
BLOCK = 1 << 15  # Elements that get their noise at once, in cache and from one pool of draws.
MEDIAN_SAMPLES = 1024


def jittered(random: np.random.Generator, op: Op, results: list[Any]) -> list[Any]:
    """Adds rounding-sized noise to an op's results, as an observer of the evaluator."""
    return [_with_noise(op, place, array, random) for place, array in enumerate(results)]


def _with_noise(op: Op, place: int, array: Any, random: np.random.Generator) -> Any:
    type = op.results[place].type
    if not (isinstance(type, Tensor) and type.element.is_float and op.operands and op.pure):
        return array
    flat = np.array(array, np.promote_types(array.dtype, np.float32), order="C").reshape(-1)
    blocks = [flat[start : start + BLOCK] for start in range(0, flat.size, BLOCK)]
    if all(np.array_equal(block, np.rint(block)) for block in blocks):  # Whole numbers are exact.
        return array
    is_product = sum(x.element.is_float for x in op.inputs) > 1 and not op.symbolic
    typical = 0.0
    if isinstance(op, common.Sum | common.Mean) or (
        is_product and not isinstance(op, common.Elementwise)
    ):  # A sum's error follows its terms, even where they cancel.
        sample = flat if flat.size <= BLOCK else random.choice(flat, MEDIAN_SAMPLES)
        typical = np.median(np.abs(sample))
    rounding = ROUNDING.get(type.element, FLOAT32_ROUNDING)
    pool = (2 * random.random(2 * blocks[0].size, np.float32) - 1) * rounding
    for block, start in zip(blocks, random.integers(blocks[0].size, size=len(blocks))):
        noise = (np.abs(block) + typical) * pool[start : start + block.size]
        np.add(block, noise, out=block, where=np.isfinite(noise))
    return flat.astype(array.dtype, copy=False).reshape(np.shape(array))
