"""Bands, diagonals, shifts and small vector products."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.ir import I32
from tensorkiln.rewrite import require
from tensorkiln.transforms.composites.library.registry import composite

_MAX_DIAGONALS = 1 << 16


@composite("MatrixBandPart")
def band_part(x: Expr, num_lower: Expr, num_upper: Expr) -> Expr:
    below = b.arange(x.size(-2))[:, None] - b.arange(x.size(-1))
    lower, upper = b.cast(num_lower, I32), b.cast(num_upper, I32)
    return b.where(((lower < 0) | (below <= lower)) & ((upper < 0) | (below >= -upper)), x, 0)


@composite("Diag")
def diag(x: Expr) -> Expr:
    return b.reshape(b.op(tf.MatrixDiag, b.reshape(x, [-1])), x.sizes * 2)


@composite("DiagPart")
def diag_part(x: Expr) -> Expr:
    half = x.sizes[: x.rank // 2]
    return b.reshape(b.reshape(x, [-1])[:: b.product(half) + 1], half)


@composite("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part(
    x: Expr, k: Expr | None = None, padding: Expr | None = None, *, align: str
) -> Expr:
    """Gathers diagonals from the flattened matrix, in which their stride is a row plus one."""
    (*batch, rows, columns), bounds = x.sizes, (0,) if k is None else k.value.ints
    flat, offsets = b.reshape(x, [*batch, rows * columns]), range(bounds[-1], bounds[0] - 1, -1)
    require(0 < len(offsets) <= _MAX_DIAGONALS, f"it must take 1 to {_MAX_DIAGONALS:,} diagonals")
    down, right = (b.tensor(np.maximum(sign * np.array(offsets), 0), I32) for sign in (-1, 1))
    starts, lengths = down * columns + right, b.minimum(rows - down, columns - right)
    longest = b.reduce_max(lengths, 0)
    if padding is None or len(offsets) == 1:
        return b.gather(flat, starts + b.arange(longest) * (columns + 1), -1)
    is_right = [int(align.split("_")[offset < 0] == "RIGHT") for offset in offsets]
    steps = b.arange(longest) - ((longest - lengths) * is_right)[:, None]
    exists = (steps >= 0) & (steps < lengths[:, None])
    places = b.where(exists, starts[:, None] + steps * (columns + 1), 0)
    return b.where(exists, b.gather(flat, places, -1), padding)


@composite("ConjugateTranspose")
def conjugate_transpose(x: Expr, permutation: Expr) -> Expr:
    return b.op(tf.Transpose, b.op(tf.Conj, x) if x.element.is_complex else x, permutation)


@composite("Cross")
def cross(x: Expr, y: Expr) -> Expr:
    def turned(v: Expr) -> Expr:
        return b.gather(v, [1, 2, 0], -1)

    return turned(x * turned(y) - turned(x) * y)


@composite("Roll")
def roll(x: Expr, shift: Expr, axes: Expr) -> Expr:
    if axes.value.constant is None:  # Each axis moves by the sum of the shifts that name it.
        shift, axes = (b.cast(b.reshape(each, [1, -1]), I32) for each in (shift, axes))
        names_it = axes % x.rank == b.arange(x.rank)[:, None]
        shift, axes = b.reduce_sum(b.where(names_it, shift, 0), 1), b.vector(range(x.rank))
    for place, axis in enumerate(axes.value.ints):
        size = x.size(axis)
        if shift.value.constant is None or isinstance(size, Expr):
            amount = b.cast(b.reshape(shift, [-1])[place], I32)
            x = b.gather(x, (b.arange(size) - amount) % b.maximum(size, 1), axis)
        elif size and (cut := -shift.value.ints[place] % size):
            parts = slice(cut, None), slice(cut)
            x = b.concat([b.slice_axis(x, axis, part) for part in parts], axis)
    return x


@composite("XlaDynamicSlice")
def dynamic_slice(x: Expr, start: Expr, size: Expr) -> Expr:
    """Slices `x`, clamping the start so that the slice stays inside."""
    sizes = b.cast(size, I32)
    return b.op(tf.Slice, x, b.clip(b.cast(start, I32), 0, b.op(tf.Shape, x) - sizes), sizes)


@composite("LinSpace")
def linear_space(start: Expr, stop: Expr, count: Expr) -> Expr:
    """Returns evenly spaced numbers, of which the last is exactly `stop`."""
    steps = b.cast(b.arange(b.cast(count, I32)), start.element)
    last = b.cast(b.maximum(count - 1, 1), start.element)
    return b.where(steps == last, stop, start + steps * ((stop - start) / last))
