"""Ops that reshape, repeat, concatenate, split or pad."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.common.shapes import positive_axis
from tensorkiln.dialects.sizes import Edges, differs, larger, may_pad
from tensorkiln.frontends.onnx.node import (
    Ints,
    Maybe,
    Node,
    axes_of,
    choose,
    only,
    present,
    scalar,
    sizes_of,
    translates,
)
from tensorkiln.ir import (
    I32,
    Dim,
    entries,
)


@translates("Reshape")
def reshape(x: Expr, shape: Expr, *, allowzero: int = 0) -> Expr:
    """Unless `allowzero`, a 0 copies the input's size. An entry that is a size itself stays."""
    sizes = sizes_of(shape)
    for axis, entry in enumerate([] if allowzero else entries(shape.value)):
        if entry == 0:
            sizes[axis] = x.size(axis)
        elif (
            isinstance(entry, Dim) and not entry.is_size and axis < len(x.value.tensor.shape or ())
        ):
            sizes[axis] = b.where(b.tensor(sizes[axis]) == 0, x.size(axis), sizes[axis])
    return b.reshape(x, sizes)


@translates("Flatten")
def flatten(x: Expr, *, axis: int = 1) -> Expr:
    rows, columns = b.product(x.sizes[:axis]), b.product(x.sizes[axis:])
    is_solved = isinstance(rows, Expr) and isinstance(columns, int) and columns > 0
    return b.reshape(x, [-1 if is_solved else rows, columns])


@translates("Squeeze")
def squeeze(x: Expr, axes: Maybe = None) -> Expr:
    if (axes := present(axes)) is None:
        return b.reshape(x, [size for size in x.value.static_shape if size != 1])
    return b.squeeze(x, *axes_of(axes, x.rank))


@translates("Unsqueeze")
def unsqueeze(x: Expr, axes: Expr) -> Expr:
    return reduce(b.expand_dims, sorted(axes_of(axes, x.rank + len(axes.value.ints))), x)


@translates("Transpose")
def transpose(x: Expr, *, perm: Ints = ()) -> Expr:
    return b.transpose(x, perm or reversed(range(x.rank)))


@translates("Concat")
def concat(*parts: Expr, axis: int) -> Expr:
    return b.concat([x for x in parts if present(x) is not None] or parts, axis)


@translates("Split")
def split(
    x: Expr, split: Maybe = None, *, axis: int = 0, num_outputs: int = 0, node: Node
) -> tuple[Expr, ...]:
    count, axis = len(node.used), positive_axis(axis, x.rank)
    if num_outputs not in (0, count):
        raise ValueError(f"it has {count} outputs, but num_outputs={num_outputs}")
    if (split := present(split)) is not None:
        return tuple(split_by(x, sizes_of(split), axis))
    size = x.size(axis)
    if not num_outputs or not differs(size % count, 0):
        return tuple(b.split(x, count, axis))
    each = (size + (count - 1)) // count
    return tuple(split_by(x, [*[each] * (count - 1), size - each * (count - 1)], axis))


def split_by(x: Expr, sizes: Sequence[Size], axis: int) -> list[Expr]:
    return b.results(tf.SplitV, x, b.vector(sizes), axis, num_split=len(sizes))


@translates("Expand")
def expand(x: Expr, shape: Expr) -> Expr:
    """Broadcasts both ways: a 1 in `shape` keeps the input's size."""
    sizes, wanted = sizes_of(shape), entries(shape.value)
    sizes, wanted = [1] * (x.rank - len(sizes)) + sizes, [1] * (x.rank - len(sizes)) + wanted
    for axis in range(-x.rank, 0):
        own = x.value.dims[axis]
        if wanted[axis] in (1, own) or (
            isinstance(own, int) and own != 1 and isinstance(wanted[axis], Dim)
        ):
            sizes[axis] = x.size(axis)
        elif isinstance(own, Dim) and isinstance(wanted[axis], Dim):
            sizes[axis] = b.where(b.tensor(sizes[axis]) == 1, x.size(axis), sizes[axis])
    return b.broadcast_to(x, sizes)


@translates("Tile")
def tile(x: Expr, repeats: Expr) -> Expr:
    return b.op(tf.Tile, x, b.vector(sizes_of(repeats)))


@translates("Pad")
def pad(
    x: Expr, pads: Expr, value: Maybe = None, axes: Maybe = None, *, mode: str = "constant"
) -> Expr:
    only("mode", mode, "constant", "reflect", "edge", "wrap")
    amounts, edges = sizes_of(pads), list[tuple[Size, Size]]([(0, 0)] * x.rank)
    chosen = range(x.rank) if axes is None else axes_of(axes, x.rank)
    for axis, *ends in zip(chosen, amounts[: len(chosen)], amounts[len(chosen) :], strict=True):
        edges[axis] = ends[0], ends[1]
    fill = None if (value := present(value)) is None else b.cast(scalar(value), x.element)
    return padded(x, edges, mode, fill)


def padded(x: Expr, edges: Edges, mode: str, fill: Maybe = None) -> Expr:
    """Pads, or crops by negative amounts. Only a constant is added before cropping."""
    added = [(larger(before, 0), larger(after, 0)) for before, after in edges]
    crops = [(larger(-before, 0), larger(-after, 0)) for before, after in edges]
    if mode != "constant":
        return _extended(_cropped(x, crops), added, mode)
    is_zero = fill is None or (fill.value.constant is not None and not fill.value.item)
    return _cropped(b.pad(x, added, None if is_zero else fill) if may_pad(added) else x, crops)


def _cropped(x: Expr, crops: Edges) -> Expr:
    if not may_pad(crops):
        return x
    ends = [x.size(axis) - n if differs(n, 0) else None for axis, (_, n) in enumerate(crops)]
    return x[*(slice(start, end) for (start, _), end in zip(crops, ends))]


def _extended(x: Expr, edges: Edges, mode: str) -> Expr:
    """Pads with the tensor's own elements."""
    if not may_pad(edges):
        return x
    widths = [(n, size) for ends, size in zip(edges, x.shape) for n in ends if differs(n, 0)]
    if mode == "reflect" and not any(
        isinstance(n, int) and size and n >= size for n, size in widths
    ):
        return b.op(tf.MirrorPad, x, b.tensor(edges, I32), mode="REFLECT")
    if mode == "edge" and not any(differs(n, 1) for n, _ in widths):
        return b.op(tf.MirrorPad, x, b.tensor(edges, I32), mode="SYMMETRIC")
    for axis, (before, after) in enumerate(edges):
        if may_pad([(before, after)]):
            size = x.size(axis)
            places = b.arange(size + before + after) - before
            if mode == "reflect":
                places = (size - 1) - abs(places % larger(2 * size - 2, 1) - (size - 1))
            x = b.gather(x, places % size if mode == "wrap" else b.clip(places, 0, size - 1), axis)
    return x


@translates("CenterCropPad")
def center_crop_pad(x: Expr, shape: Expr, *, axes: Ints = ()) -> Expr:
    edges = list[tuple[Size, Size]]([(0, 0)] * x.rank)
    for axis, size in zip(axes or range(x.rank), sizes_of(shape), strict=True):
        growth = size - x.size(axis)
        before = larger(growth, 0) // 2 - larger(-growth, 0) // 2
        edges[axis] = before, growth - before
    return padded(x, edges, "constant")


def _reorder_channels(x: Expr, groups: int) -> Expr:
    """Reads the last axis as [groups, rest], and returns it as [rest, groups]."""
    channels = b.reshape(b.arange(x.value.dim(-1)), [groups, -1])
    return b.gather(x, b.reshape(b.transpose(channels, [1, 0]), [-1]), 3)


@translates("DepthToSpace")
def depth_to_space(x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    image = b.move_axis(x, 1, -1)
    if choose("mode", mode, {"DCR": False, "CRD": True}):
        image = _reorder_channels(image, x.value.dim(1) // blocksize**2)
    return b.move_axis(b.op(tf.DepthToSpace, image, block_size=blocksize), -1, 1)


@translates("SpaceToDepth")
def space_to_depth(x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    image = b.op(tf.SpaceToDepth, b.move_axis(x, 1, -1), block_size=blocksize)
    if choose("mode", mode, {"DCR": False, "CRD": True}):
        image = _reorder_channels(image, blocksize**2)
    return b.move_axis(image, -1, 1)


@translates("ReverseSequence")
def reverse_sequence(x: Expr, lengths: Expr, *, batch_axis: int = 1, time_axis: int = 0) -> Expr:
    return b.op(
        tf.ReverseSequence, x, b.cast(lengths, I32), seq_dim=time_axis, batch_dim=batch_axis
    )
