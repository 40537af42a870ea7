"""3×3 convolution with fewer multiplies: Y = Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A, for each tile d.

With matrices scaled to integers, the same transforms are exact for int8 layers: transformed inputs
and weights fit int16, sums may wrap in int32, and the scale is divided out at the end.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorkiln.ir import Array
from tensorkiln.runtime.native.builder import Builder, Cursor, offset
from tensorkiln.runtime.native.image import ALIGNMENT, aligned
from tensorkiln.runtime.native.kernels.epilogue import Epilogue, Stage
from tensorkiln.runtime.native.kernels.map_reduce import lanes_for
from tensorkiln.runtime.native.kernels.matmul import multiply
from tensorkiln.runtime.native.plan import Plan
from tensorkiln.runtime.native.targets import Target
from tensorkiln.runtime.native.vectors import FLOAT, Index, Register
from tensorkiln.runtime.native.views import Size, View, capacity_of, parts_in

Transform = Callable[[Sequence[Register]], list[Register]]

BYTES_PER_CYCLE, CACHE_BYTES_PER_CYCLE = 4, 16  # At which weights arrive from memory, or a cache.


class Winograd(NamedTuple):
    tile: int  # The results along each side.
    weights: Sequence[Sequence[float]]  # G
    inputs: Transform  # Bᵀ
    outputs: Transform  # Aᵀ
    gain: int  # How many times too large the results come out.

    @property
    def span(self) -> int:
        return self.tile + 2

    @property
    def twos(self) -> int:
        """Returns how often 2 divides the gain."""
        return (self.gain & -self.gain).bit_length() - 1


def _inputs_2(d: Sequence[Register]) -> list[Register]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]]


def _outputs_2(m: Sequence[Register]) -> list[Register]:
    return [m[0] + m[1] + m[2], m[1] - m[2] + m[3]]


def _four(a: float, b: float, weights: Sequence[Sequence[float]], last: int, gain: int) -> Winograd:
    """Builds F(4, 3) at the points 0, ±a, ±b and ∞. G's last row is `last` times too small."""

    def inputs(d: Sequence[Register]) -> list[Register]:
        even_a, odd_a = d[4] - d[2] * b**2, d[3] - d[1] * b**2
        even_b, odd_b = d[4] - d[2] * a**2, d[3] - d[1] * a**2
        return [
            even_a - (d[2] - d[0] * b**2) * a**2,
            *(even_a + odd_a * a, even_a - odd_a * a),
            *(even_b + odd_b * b, even_b - odd_b * b),
            d[5] - d[3] * b**2 - odd_a * a**2,
        ]

    def outputs(m: Sequence[Register]) -> list[Register]:
        p, q, r, s = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
        return [m[0] + p + r, q * a + s * b, p * a**2 + r * b**2, m[5] * last + q * a**3 + s * b**3]

    return Winograd(4, weights, inputs, outputs, gain)


def _lagrange(a: float, b: float) -> list[list[float]]:
    """Returns G: each point's powers, over the product of its distances to the others."""
    points = 0, a, -a, b, -b
    return [
        *([x**n / math.prod(x - y for y in points if y != x) for n in range(3)] for x in points),
        [0, 0, 1],
    ]


_TWO = Winograd(2, [[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], _inputs_2, _outputs_2, 2**2)
_WHOLE = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 12]]  # 24 G
_POINTS = 5 / 8, 3 / 2  # In floats, these lose less to rounding than 1 and 2.
INTEGER_VARIANTS = _TWO, _four(1, 2, _WHOLE, last=2, gain=24**2)
FLOAT_VARIANTS = _TWO, _four(*_POINTS, _lagrange(*_POINTS), last=1, gain=1)


def best_variant(
    target: Target, image: View, filter: Array, *, stays_in_cache: bool
) -> Winograd | None:
    """Picks for a padded image and a [3, 3, depth, columns] filter; None if direct is fastest."""
    batch, *sizes, depth = image.shape
    columns, is_float = filter.shape[-1], image.kind == FLOAT
    bandwidth = CACHE_BYTES_PER_CYCLE if stays_in_cache else BYTES_PER_CYCLE

    def cycles(variant: Winograd | None) -> float:
        tile, planes = (variant.tile, variant.span**2) if variant else (1, 9)
        tiles = batch * math.prod(math.ceil((size - 2) / tile) for size in sizes)
        dot = target.dots[-1] if variant else target.dot
        group, itemsize = (1, 4) if is_float else (dot.group, np.dtype(dot.weight).itemsize)
        rate = min(2 * target.lanes, 16) * group
        product = planes * depth * columns * max(tiles / rate, itemsize / bandwidth)
        transforms = planes * tiles * (depth + columns) * 3 / min(target.lanes, depth)
        return float(product + (transforms if variant else 0))

    def is_exact(variant: Winograd) -> bool:
        fits_int16 = np.abs(filter).max() * np.abs(variant.weights).sum(1).max() ** 2 < 2**15
        # Inputs lie in a range of 255 that holds 0, so the weights of one sign bound a sum.
        one_sign = (np.abs(filter).sum((0, 1, 2)) + np.abs(filter.sum((0, 1, 2)))).max() // 2
        return bool(fits_int16 and 255 * int(one_sign) << variant.twos < 2**31)

    variants = FLOAT_VARIANTS if is_float else [x for x in INTEGER_VARIANTS if is_exact(x)]
    usable = [variant for variant in variants if min(sizes) >= variant.span]
    return min([None, *usable], key=cycles)


def convolve(
    plan: Plan, variant: Winograd, image: View, filter: Array, bias: Array, epilogue: Epilogue
) -> None:
    (batch, height, width, _), columns = epilogue.sizes, epilogue.shape[-1]
    grid = batch, parts_in(height, variant.tile), parts_in(width, variant.tile)
    is_float, gain = image.kind == FLOAT, variant.gain
    both = np.float32(np.kron(variant.weights, variant.weights) / (gain if is_float else 1))
    weights = (both @ filter.reshape(9, -1).astype(np.float32)).reshape(-1, *filter.shape[2:])
    inputs = _planes(variant, grid, image.shape[-1], "float32" if is_float else "int16")
    products = _planes(variant, grid, columns, "float32" if is_float else "int32")
    inverse = pow(gain >> variant.twos, -1, 2**32)  # Multiplying by it divides, modulo 2³².

    def restore(total: Register, bias: Register) -> Register:
        return (total if is_float else total * inverse >> variant.twos) + bias

    if image.zero:  # Σ (held − zero) · w = Σ held · w − zero · Σ w
        bias = bias - image.zero * filter.sum((0, 1, 2), np.int64)
    biased = epilogue.after(Stage(restore, [View.constant(bias.astype(products.array.dtype))]))
    _transform_inputs(plan, variant, image, inputs)
    multiply(plan, inputs, weights, None, Epilogue.into(products), batch_rank=1)
    _transform_outputs(plan, variant, products, biased)


def _planes(variant: Winograd, grid: Sequence[Size], channels: int, dtype: str) -> View:
    """Allocates [plane, *grid, channels], an odd number of cache lines apart to share no set."""
    shape = *map(capacity_of, grid), channels
    size, line = math.prod(shape), ALIGNMENT // np.dtype(dtype).itemsize
    planes = View.empty((variant.span**2, aligned(size, line) | line), dtype)
    return planes[:, :size].reshape(-1, *shape).with_sizes([variant.span**2, *grid])


def _tiles(
    b: Builder, variant: Winograd, planes: View, sizes: Sequence[int]
) -> Iterator[tuple[list[Index], list[Index]]]:
    """Yields each tile's position in the grid and the image. The last on each side overlaps."""
    for image, row in b.tasks():
        for column in b.range(0, b.size(planes.sizes[3])):
            corner = [
                b.index(index * variant.tile).min(size - variant.tile)
                for index, size in zip((row, column), sizes)
            ]
            yield [image, row, column], [image, *corner]


def _both_ways(
    transform: Transform, span: int, corner: Cursor, strides: Sequence[int], lanes: int, count: int
) -> Iterator[list[Register]]:
    """Yields the rows of T x Tᵀ for the square x at `corner`, each computed on demand."""

    def load(y: int, x: int) -> Register:
        held = (corner + offset([y, x], strides)).gather(lanes, count)
        return held.to("i16", unsigned=corner.view.is_unsigned) if held.kind == "i8" else held

    columns = [transform([load(y, x) for y in range(span)]) for x in range(span)]
    return map(transform, zip(*columns))


def _transform_inputs(plan: Plan, variant: Winograd, image: View, planes: View) -> None:
    span, most = variant.span, plan.target.lanes * 4 // planes.array.itemsize
    lanes = lanes_for(image.shape[-1], most)
    with plan.kernel(planes.sizes[1:3], planes.array.size * 3 / lanes) as b:
        for place, corner in _tiles(b, variant, planes, [size - 2 for size in image.shape[1:3]]):
            for channel, count in b.chunks(image.shape[-1], lanes):
                source, target = b.at(image, *corner, channel), b.at(planes, 0, *place, channel)
                rows = _both_ways(variant.inputs, span, source, image.strides[1:], lanes, count)
                for y, row in enumerate(rows):
                    for x, value in enumerate(row):
                        (target + (y * span + x) * planes.strides[0]).scatter(value, count)


def _transform_outputs(plan: Plan, variant: Winograd, planes: View, epilogue: Epilogue) -> None:
    span, lanes = variant.span, plan.target.lanes
    _, height, width, channels = epilogue.shape
    strides = span * planes.strides[0], planes.strides[0]
    with plan.kernel(planes.sizes[1:3], planes.array.size * 3 / lanes) as b:
        for place, corner in _tiles(b, variant, planes, [height, width]):
            for channel, count in b.chunks(channels, lanes):
                source = b.at(planes, 0, *place, channel)
                targets = [b.at(view, *corner, channel) for view in epilogue.views]
                rows = _both_ways(variant.outputs, span, source, strides, lanes, count)
                for y, row in enumerate(rows):
                    # A row that overlaps belongs to the tile above, which another thread may have.
                    may_overlap = y < -height % variant.tile
                    for _ in b.when(place[1] < planes.shape[2] - 1 if may_overlap else True):
                        for x, value in enumerate(row):
                            cursors = [at + offset([y, x], at.view.strides[1:]) for at in targets]
                            epilogue.finish(value, cursors, count)
