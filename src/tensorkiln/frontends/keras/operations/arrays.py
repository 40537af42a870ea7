"""Functions that move or pick elements, with NumPy's meaning."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layers import reshaping
from tensorkiln.frontends.keras.layers.spatial import padding_named
from tensorkiln.frontends.keras.operations.arithmetic import axes_of
from tensorkiln.frontends.keras.promotion import as_tensor, cast, promoted
from tensorkiln.frontends.keras.serialization import as_list, element_named, widened
from tensorkiln.ir import BOOL, I32, Declined

MAX_UNEVEN_REPEATS = 2**20  # Each takes an index, and the configuration alone says how many.


def sizes(shape: Any) -> Expr:
    """Returns a shape operand, from a tensor or from a list of numbers and scalar tensors."""
    if isinstance(shape, Expr):
        return b.cast(shape, I32) if shape.rank else b.vector([shape])
    return b.vector(-1 if size is None else size for size in as_list(shape))


def reshape(x: Any, shape: Any) -> Expr:
    return b.reshape(as_tensor(x), sizes(shape))


def fill(shape: Any, value: Any, dtype: str | None = None) -> Expr:
    return b.op(tf.BroadcastTo, cast(value, dtype), sizes(shape))


def fill_like(x: Expr, value: Any, dtype: str | None = None) -> Expr:
    element = x.element if dtype is None else widened(element_named(dtype))
    return b.fill(x.sizes, b.cast(value, element))


def transpose(x: Expr, axes: Any = None) -> Expr:
    order = reversed(range(x.rank)) if axes is None else axes
    return b.transpose(x, [range(x.rank)[axis] for axis in order])


def swap_axes(x: Expr, axis1: int, axis2: int) -> Expr:
    order = list(range(x.rank))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return b.transpose(x, order)


def move_axes(x: Expr, source: Any, destination: Any) -> Expr:
    axes = range(x.rank)
    moves = sorted((axes[to], axes[at]) for to, at in zip(as_list(destination), as_list(source)))
    order = [axis for axis in axes if axis not in {at for _, at in moves}]
    for to, at in moves:
        order.insert(to, at)
    return b.transpose(x, order)


def expand_dims(x: Expr, axis: Any) -> Expr:
    for place in sorted(range(x.rank + len(as_list(axis)))[each] for each in as_list(axis)):
        x = b.expand_dims(x, place)
    return x


def squeeze(x: Expr, axis: Any = None) -> Expr:
    return b.squeeze(x, *([] if axis is None else as_list(axis)))


def flat_unless(x: Expr, axis: int | None) -> tuple[Expr, int]:
    """Flattens `x` if there is no axis, as NumPy's functions do."""
    return (b.reshape(x, [-1]), 0) if axis is None else (x, axis)


def concatenate(xs: Any, axis: int | None = 0) -> Expr:
    return b.concat([flat_unless(x, axis)[0] for x in promoted(*xs)], axis or 0)


def stack(xs: Any, axis: int = 0) -> Expr:
    return b.stack(promoted(*xs), axis)


def unstack(x: Expr, num: int | None = None, axis: int = 0) -> list[Expr]:
    if num not in (None, x.value.dim(axis)):
        raise ValueError(f"axis {axis} does not have {num} entries")
    return b.unstack(x, axis)


def split_evenly(x: Expr, parts: int, axis: int) -> list[Expr]:
    if parts > x.value.dim(axis):
        raise ValueError(f"axis {axis} cannot be split in {parts}")
    return b.split(x, parts, axis)


def tile(x: Any, repeats: Any) -> Expr:
    x, counts = as_tensor(x), sizes(repeats)
    extra = counts.value.dim(0) - x.rank
    if extra < 0:
        counts = b.concat([b.vector([1] * -extra), counts], 0)
    return b.op(tf.Tile, expand_dims(x, list(range(extra))), counts)


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Expr:
    x, axis = flat_unless(as_tensor(x), axis)
    if isinstance(repeats, Expr):
        if repeats.rank:
            raise Declined("a tensor of repeats is not supported")
        return reshaping.repeat(x, b.cast(repeats, I32), axis)
    counts = np.ravel(repeats).tolist()
    if min(counts) < 0 or len(counts) not in (1, x.shape[axis]):
        raise ValueError("it needs one count of repeats, or one for each entry")
    if len(counts) == 1:
        return reshaping.repeat(x, counts[0], axis)
    if sum(counts) > MAX_UNEVEN_REPEATS:
        raise Declined(f"uneven repeats are supported up to {MAX_UNEVEN_REPEATS} entries")
    return b.gather(x, np.repeat(np.arange(len(counts)), counts), axis)


def flip(x: Expr, axis: Any = None) -> Expr:
    return b.op(tf.ReverseV2, x, b.vector(axes_of(x, axis)))


def roll(x: Expr, shift: Any, axis: Any = None) -> Expr:
    if axis is None:
        return b.reshape(roll(b.reshape(x, [-1]), shift, 0), x.sizes)
    return b.op(tf.Roll, x, b.vector(as_list(shift, len(as_list(axis)))), b.vector(as_list(axis)))


def pad(x: Any, amounts: Any, mode: str = "constant", value: Any = None) -> Expr:
    x = as_tensor(x)
    if not isinstance(amounts, Expr):
        rows = as_list(amounts.tolist() if hasattr(amounts, "tolist") else amounts)
        rows = rows if isinstance(rows[0], list) else [rows]
        rows = [as_list(row[0], 2) if len(row) == 1 else row for row in rows]
        amounts = b.tensor(rows * x.rank if len(rows) == 1 else rows, I32)
    if mode.upper() in ("REFLECT", "SYMMETRIC"):
        return b.op(tf.MirrorPad, x, amounts, mode=mode.upper())
    if mode.upper() != "CONSTANT":
        raise Declined(f"mode={mode!r} is not supported")
    if not isinstance(value, Expr) and not value:
        return b.op(tf.Pad, x, amounts)
    return b.op(tf.PadV2, x, amounts, b.cast(value, x.element))


def take(x: Any, indices: Any, axis: int | None = None) -> Expr:
    """Gathers along an axis, with negative indices counting from the end."""
    x, axis = flat_unless(as_tensor(x), axis)
    return b.gather(x, b.cast(indices, I32) % x.size(axis), axis)


def take_along_axis(x: Expr, indices: Any, axis: int) -> Expr:
    x, indices = b.move_axis(x, axis, -1), b.move_axis(b.cast(indices, I32), axis, -1)
    indices = b.broadcast_to(indices % x.size(-1), [*x.sizes[:-1], indices.size(-1)])
    return b.move_axis(b.gather(x, indices, x.rank - 1, batch_dims=x.rank - 1), -1, axis)


def boolean_mask(x: Any, mask: Any, axis: int | None = None) -> Expr:
    """Selects the masked entries. The mask's axes, which start at `axis`, become one."""
    x, mask, axis = as_tensor(x), b.cast(mask, BOOL), axis or 0
    x = b.reshape(x, [*x.sizes[:axis], b.product(mask.sizes), *x.sizes[axis + mask.rank :]])
    return b.gather(x, b.squeeze(b.op(tf.Where, b.reshape(mask, [-1])), 1), axis)


def subscript(tensor: Any, key: Any) -> Expr:
    x = as_tensor(tensor)
    if isinstance(key, Expr) and key.element is BOOL:
        return boolean_mask(x, key)
    if isinstance(key, Expr) and key.rank:
        return take(x, key, 0)
    # Keras 2 writes a slice as a dict.
    items = [
        slice(k["start"], k["stop"], k["step"]) if type(k) is dict else k for k in as_list(key)
    ]
    if any(isinstance(item, list) or (isinstance(item, Expr) and item.rank) for item in items):
        raise Declined("indexing by arrays is not supported")
    return x[tuple(items)]


def sort(x: Expr, axis: int | None = -1, *, descending: bool = False) -> list[Expr]:
    """Returns the values and their indices."""
    x, axis = flat_unless(x, axis)
    is_narrow = x.element.is_integer and x.dtype.itemsize < 4  # Its negation could wrap.
    last = b.move_axis(b.cast(x, I32) if is_narrow else x, axis, -1)
    values, indices = b.results(tf.TopKV2, last if descending else -last, last.size(-1))
    values = b.cast(values if descending else -values, x.element)
    return [b.move_axis(values, -1, axis), b.move_axis(indices, -1, axis)]


def triangle(x: Expr, k: int, *, lower: bool) -> Expr:
    above = b.arange(x.size(-1)) - b.expand_dims(b.arange(x.size(-2)), 1)
    return b.where(above <= k if lower else above >= k, x, 0)


def patches(x: Expr, sizes: Any, strides: Any, rates: Any, padding: str) -> Expr:
    window = {"ksizes": sizes, "strides": strides, "rates": rates}
    return b.op(tf.ExtractImagePatches, x, padding=padding_named(padding), **window)
