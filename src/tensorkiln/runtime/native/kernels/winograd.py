"""Convolution with fewer multiplies: Y = Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A, for each tile d.

Each axis has its own form from winograd_forms.py. Summed over the depth, ⊙ is a batch of matmuls.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tensorkiln.dialects.common.windows import Window
from tensorkiln.ir import Array
from tensorkiln.runtime.native.builder import Builder, Cursor, offset
from tensorkiln.runtime.native.image import ALIGNMENT, aligned
from tensorkiln.runtime.native.kernels.epilogue import Epilogue, Stage
from tensorkiln.runtime.native.kernels.map_reduce import lanes_for
from tensorkiln.runtime.native.kernels.matmul import multiply
from tensorkiln.runtime.native.kernels.tiles import Panels
from tensorkiln.runtime.native.kernels.winograd_forms import (
    FLOAT_FORMS,
    INTEGER_FORMS,
    ONE_TAP,
    Form,
    Transform,
)
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.targets import Target
from tensorkiln.runtime.native.vectors import FLOAT, Index, Register
from tensorkiln.runtime.native.views import Size, View, capacity_of, parts_in

BYTES_PER_CYCLE, CACHE_BYTES_PER_CYCLE = 4, 16  # At which weights arrive from memory, or a cache.
SLAB = 2 << 20  # Bytes.
MIN_SLAB_TILES, MAX_SLABS = 64, 16  # Each slab reads all weights again, and has its own launches.


class Variant(NamedTuple):
    down: Form
    across: Form

    @property
    def weights(self) -> Array:
        return np.kron(self.down.weights, self.across.weights)

    @property
    def gain(self) -> int:
        return self.down.gain * self.across.gain

    @property
    def twos(self) -> int:
        """Returns how often 2 divides the gain."""
        return (self.gain & -self.gain).bit_length() - 1


def variants_for(window: Window, *, is_float: bool) -> list[Variant]:
    """Returns those for a window of 3×3, 1×3 or 3×1. Any other has none."""
    if 3 not in window.sizes or max(window.dilations) > 1:
        return []
    forms = FLOAT_FORMS if is_float else INTEGER_FORMS
    axes = (
        {1: [ONE_TAP], 3: forms.get(stride, [])}.get(taps, [])
        for taps, stride in zip(window.sizes, window.strides)
    )
    return [*itertools.starmap(Variant, itertools.product(*axes))]


def overhang(window: Window) -> list[int]:
    """Returns how far past the last window a tile may read, on each axis."""
    variants = variants_for(window, is_float=True)
    tiles = [max((each[axis].tile for each in variants), default=1) for axis in (0, 1)]
    return [(tile - 1) * stride for tile, stride in zip(tiles, window.strides)]


def best_variant(
    target: Target, image: View, window: Window, filter: Array, *, stays_in_cache: bool
) -> Variant | None:
    """Picks for a padded image and a [*taps, depth, columns] filter; None if direct is fastest."""
    (batch, *sizes), (depth, columns) = image.windows(window).shape[:3], filter.shape[2:]
    is_float = image.kind == FLOAT
    bandwidth = CACHE_BYTES_PER_CYCLE if stays_in_cache else BYTES_PER_CYCLE

    def cycles(variant: Variant | None) -> float:
        planes = len(variant.weights) if variant else math.prod(window.sizes)
        sides = [form.tile for form in variant or (ONE_TAP, ONE_TAP)]
        tiles = batch * math.prod(math.ceil(size / side) for size, side in zip(sizes, sides))
        dot = target.dots[-1] if variant else target.dot
        group, itemsize = (1, 4) if is_float else (dot.group, np.dtype(dot.weight).itemsize)
        rate = min(2 * target.lanes, 16) * group
        product = planes * depth * columns * max(tiles / rate, itemsize / bandwidth)
        transforms = planes * tiles * (depth + columns) * 3 / min(target.lanes, depth)
        return float(product + (transforms if variant else 0))

    def is_exact(variant: Variant) -> bool:
        fits_int16 = np.abs(filter).max() * np.abs(variant.weights).sum(1).max() < 2**15
        # Inputs lie in a range of 255 that holds 0, so the weights of one sign bound a sum.
        one_sign = (np.abs(filter).sum((0, 1, 2)) + np.abs(filter.sum((0, 1, 2)))).max() // 2
        return bool(fits_int16 and 255 * int(one_sign) << variant.twos < 2**31)

    variants = variants_for(window, is_float=is_float)
    fitting = [x for x in variants if all(form.tile <= size for form, size in zip(x, sizes))]
    ranked = sorted([None, *fitting], key=cycles)
    return next(x for x in ranked if x is None or is_float or is_exact(x))


def convolve(
    plan: Plan,
    variant: Variant,
    image: View,
    strides: Sequence[int],
    filter: Array,
    bias: Array,
    epilogue: Epilogue,
) -> None:
    if epilogue.shape[1] == 1:  # Threads share the rows, so a sequence is stood upright.
        variant, strides, filter = Variant(*variant[::-1]), strides[::-1], filter.swapaxes(0, 1)
        image, epilogue = image.moveaxis(1, 2), epilogue.rearranged(lambda x: x.moveaxis(1, 2))
    is_float, gain, (depth, columns) = image.kind == FLOAT, variant.gain, filter.shape[2:]
    narrow, wide = ("float32", "float32") if is_float else ("int16", "int32")
    both = np.float32(variant.weights / (gain if is_float else 1))
    taps = filter.reshape(-1, depth * columns).astype(np.float32)
    weights: Array | Panels = (both @ taps).reshape(-1, depth, columns)
    inverse = pow(gain >> variant.twos, -1, 2**32)  # Multiplying by it divides, modulo 2³².

    def restore(total: Register, bias: Register) -> Register:
        return (total if is_float else total * inverse >> variant.twos) + bias

    if image.zero:  # Σ (held − zero) · w = Σ held · w − zero · Σ w
        bias = bias - image.zero * filter.sum((0, 1, 2), np.int64)
    biased = epilogue.after(Stage(restore, [View.constant(bias.astype(wide))]))
    for rows in _slabs(variant, epilogue, depth):
        slab = biased.rearranged(itemgetter(np.s_[:, rows]))
        source = image[:, rows.start * strides[0] :]
        batch, *sizes, _ = slab.sizes
        grid = batch, *(parts_in(size, form.tile) for size, form in zip(sizes, variant))
        inputs = _planes(variant, grid, depth, narrow)
        products = _planes(variant, grid, columns, wide)
        _transform_inputs(plan, variant, source, strides, slab.shape[1:3], inputs)
        weights = multiply(plan, inputs, weights, None, Epilogue.into(products), batch_rank=1)
        _transform_outputs(plan, variant, products, slab)


def _slabs(variant: Variant, epilogue: Epilogue, depth: int) -> list[slice]:
    """Cuts a static result's rows, so that the transformed tiles of each part stay in cache."""
    (*pixels, columns), height, tile = epilogue.shape, epilogue.shape[1], variant.down.tile
    tiles = math.prod(pixels) // (tile * variant.across.tile)
    size = tiles * len(variant.weights) * (depth + columns) * 4
    count = min(size // SLAB, tiles // MIN_SLAB_TILES, MAX_SLABS)
    if count < 2 or epilogue.views[-1].lengths:
        return [slice(0, height)]
    tops = range(0, height - tile + 1, aligned(math.ceil(height / count), tile))
    return [*itertools.starmap(slice, itertools.pairwise([*tops, height]))]


def _planes(variant: Variant, grid: Sequence[Size], channels: int, dtype: str) -> View:
    """Allocates [plane, *grid, channels], an odd number of cache lines apart to share no set."""
    shape, count = (*map(capacity_of, grid), channels), len(variant.weights)
    size, line = math.prod(shape), ALIGNMENT // np.dtype(dtype).itemsize
    planes = View.empty((count, aligned(size, line) | line), dtype)
    return planes[:, :size].reshape(-1, *shape).with_sizes([count, *grid])


def _tiles(
    b: Builder, variant: Variant, planes: View, sizes: Sequence[int]
) -> Iterator[tuple[list[Index], list[Index]]]:
    """Yields each tile's position in the grid and the result. The last on each side overlaps."""
    for image, row in b.tasks():
        for column in b.range(0, b.size(planes.sizes[3])):
            corner = [
                b.index(index * form.tile).min(size - form.tile)
                for index, form, size in zip((row, column), variant, sizes)
            ]
            yield [image, row, column], [image, *corner]


def _both_ways(
    transforms: Sequence[Transform],
    variant: Variant,
    corner: Cursor,
    strides: Sequence[int],
    lanes: int,
    count: int,
) -> Iterator[list[Register]]:
    """Yields the rows of S x Tᵀ for the block x at `corner`, each computed on demand."""

    def load(y: int, x: int) -> Register:
        held = (corner + offset([y, x], strides)).gather(lanes, count)
        return held.to("i16", unsigned=corner.view.is_unsigned) if held.kind == "i8" else held

    (down, across), (ys, xs) = transforms, (range(form.span) for form in variant)
    return map(across, zip(*[down([load(y, x) for y in ys]) for x in xs]))


def _transform_inputs(
    plan: Plan,
    variant: Variant,
    image: View,
    strides: Sequence[int],
    results: Sequence[int],
    planes: View,
) -> None:
    span, transforms = variant.across.span, [form.inputs for form in variant]
    lanes = lanes_for(image.shape[-1], plan.target.lanes * 4 // planes.array.itemsize)
    corners = image[:, :: strides[0], :: strides[1]]
    with plan.kernel(planes.sizes[1:3], planes.array.size * 3 / lanes) as b:
        for place, corner in _tiles(b, variant, planes, results):
            for channel, count in b.chunks(image.shape[-1], lanes):
                source, target = b.at(corners, *corner, channel), b.at(planes, 0, *place, channel)
                rows = _both_ways(transforms, variant, source, image.strides[1:], lanes, count)
                for y, row in enumerate(rows):
                    for x, value in enumerate(row):
                        (target + (y * span + x) * planes.strides[0]).scatter(value, count)


def _transform_outputs(plan: Plan, variant: Variant, planes: View, epilogue: Epilogue) -> None:
    lanes, transforms = plan.target.lanes, [form.outputs for form in variant]
    _, height, width, channels = epilogue.shape
    strides = variant.across.span * planes.strides[0], planes.strides[0]
    with plan.kernel(planes.sizes[1:3], planes.array.size * 3 / lanes) as b:
        for place, corner in _tiles(b, variant, planes, [height, width]):
            for channel, count in b.chunks(channels, lanes):
                source = b.at(planes, 0, *place, channel)
                targets = [b.at(view, *corner, channel) for view in epilogue.views]
                rows = _both_ways(transforms, variant, source, strides, lanes, count)
                for y, row in enumerate(rows):
                    # A row that overlaps belongs to the tile above, which another thread may have.
                    may_overlap = y < -height % variant.down.tile
                    for _ in b.when(place[1] < planes.shape[2] - 1 if may_overlap else True):
                        for x, value in enumerate(row):
                            cursors = [at + offset([y, x], at.view.strides[1:]) for at in targets]
                            epilogue.finish(value, cursors, count)
