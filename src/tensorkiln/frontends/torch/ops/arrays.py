"""Ops that copy elements into a new arrangement."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.nn.indexing import along
from tensorkiln.dialects.sizes import differs, larger, smaller
from tensorkiln.frontends.torch.ops import views
from tensorkiln.frontends.torch.ops.promotion import (
    Ints,
    Operand,
    Sizes,
    axes_of,
    converted,
    promoted,
    result_type,
)
from tensorkiln.frontends.torch.ops.registry import Aliasing, aten, require
from tensorkiln.frontends.torch.ops.views import expand, flatten, movedim
from tensorkiln.ir import I32


@aten("cat concat concatenate")
def cat(tensors: Sequence[Expr], dim: int = 0) -> Expr:
    element = result_type(*tensors)
    parts = [x for x in tensors if x.shape != (0,) and x.shape[dim] != 0]
    parts = parts or [max(tensors, key=lambda x: x.rank)]
    return b.concat([converted(x, element) for x in parts], dim % parts[0].rank)


@aten("stack")
def stack(tensors: Sequence[Expr], dim: int = 0) -> Expr:
    return b.stack(promoted(*tensors), dim % (tensors[0].rank + 1))


def _with_rank(x: Expr, rank: int) -> Expr:
    return b.reshape(x, [*[1] * (rank - x.rank), *x.sizes]) if x.rank < rank else x


@aten("hstack")
def hstack(tensors: Sequence[Expr]) -> Expr:
    return cat([_with_rank(x, 1) for x in tensors], int(tensors[0].rank > 1))


@aten("vstack")
def vstack(tensors: Sequence[Expr]) -> Expr:
    return cat([_with_rank(x, 2) for x in tensors])


@aten("copy")
def copy(x: Expr, src: Operand, non_blocking: bool = False) -> Expr:
    src = converted(src, x.element)
    return src if src.value.dims == x.value.dims else b.broadcast_to(src, x.sizes)


@aten("repeat")
def repeat(x: Expr, repeats: Sizes) -> Expr:
    x = _with_rank(x, len(repeats))
    return b.op(tf.Tile, x, b.vector(repeats)) if any(differs(n, 1) for n in repeats) else x


@aten("tile")
def tile(x: Expr, dims: Sizes) -> Expr:
    return repeat(x, [*[1] * (x.rank - len(dims)), *dims])


@aten("repeat_interleave.self_int repeat_interleave.self_Tensor")
def repeat_interleave(
    x: Expr, repeats: Size, dim: int | None = None, output_size: Size | None = None
) -> Expr:
    x, axis = (flatten(x), 0) if dim is None else (x, dim % x.rank)
    if isinstance(repeats, Expr) and repeats.rank:
        return b.gather(
            x, repeated_indices(b.broadcast_to(repeats, [x.size(axis)]), output_size), axis
        )
    count = b.cast(repeats, I32) if isinstance(repeats, Expr) else repeats
    return b.gather(x, b.arange(x.size(axis) * count) // count, axis)


@aten("repeat_interleave.Tensor")
def repeated_indices(repeats: Expr, output_size: Size | None = None) -> Expr:
    ends = b.op(tf.Cumsum, b.cast(repeats, I32), 0)
    places = b.arange(ends[-1] if output_size is None else output_size)
    return b.reduce_sum(b.cast(places[:, None] >= ends, I32), 1)


@aten("flip")
def flip(x: Expr, dims: Ints) -> Expr:
    for axis in axes_of(x, dims) if dims else ():
        x = b.op(tf.ReverseV2, x, b.vector([axis]))
    return x


@aten("roll")
def roll(x: Expr, shifts: Sizes, dims: Ints = ()) -> Expr:
    if not dims:
        return b.reshape(roll(flatten(x), shifts, [0]), x.sizes)
    for shift, dim in zip(shifts, dims, strict=True):
        if differs(start := -shift % larger(x.size(dim), 1), 0):
            x = b.concat([along(x, dim, slice(start, None)), along(x, dim, slice(start))], dim)
    return x


@aten("pad")
def pad_(x: Expr, pad: Sizes, mode: str = "constant", value: float | None = None) -> Expr:
    """Pads from the last axis on. A negative amount crops."""
    edges: list[tuple[Size, Size]] = [(0, 0)] * (x.rank - len(pad) // 2)
    edges += reversed(list(zip(pad[::2], pad[1::2])))
    is_plain = all(isinstance(n, int) and n >= 0 for n in pad)
    if not any(differs(n, 0) for n in pad):
        return x
    if mode == "reflect" and is_plain:
        return b.op(tf.MirrorPad, x, b.tensor(edges, I32), mode="REFLECT")
    if mode != "constant":
        for axis, (before, after) in enumerate(edges):
            if differs(before, 0) or differs(after, 0):
                x = _extended(x, axis, before, after, mode)
        return x
    grown = [(larger(before, 0), larger(after, 0)) for before, after in edges]
    y = b.pad(x, grown, converted(value, x.element) if value else None)
    if is_plain:
        return y
    kept = [slice(larger(-a, 0), n + smaller(z, 0)) for (a, z), n in zip(edges, y.sizes)]
    return y[*kept]


def _extended(x: Expr, axis: int, before: Size, after: Size, mode: str) -> Expr:
    size = x.size(axis)
    if mode == "replicate" and all(isinstance(n, int) and 0 <= n <= 4 for n in (before, after)):
        first, last = along(x, axis, slice(1)), along(x, axis, slice(-1, None))
        return b.concat([*[first] * before, x, *[last] * after], axis)  # type: ignore[operator]
    places = b.arange(size + before + after) - before
    if mode == "circular":  # What is cropped does not come round again.
        start, kept = larger(-before, 0), size + smaller(before, 0) + smaller(after, 0)
        return b.gather(x, (places - start) % kept + start, axis)
    if mode == "reflect":
        return b.gather(x, (size - 1) - abs((size - 1) - abs(places)), axis)
    require(mode == "replicate", f"with the mode {mode}")
    return b.gather(x, b.clip(places, 0, size - 1), axis)


@aten("constant_pad_nd")
def constant_pad(x: Expr, pad: Sizes, value: float = 0) -> Expr:
    return pad_(x, pad, "constant", value)


@aten("reflection_pad1d reflection_pad2d reflection_pad3d")
def reflection_pad(x: Expr, padding: Sizes) -> Expr:
    return pad_(x, padding, "reflect")


@aten("replication_pad1d replication_pad2d replication_pad3d")
def replication_pad(x: Expr, padding: Sizes) -> Expr:
    return pad_(x, padding, "replicate")


def _above_diagonal(x: Expr) -> Expr:
    return b.arange(x.size(-1)) - b.arange(x.size(-2))[:, None]


@aten("tril")
def tril(x: Expr, diagonal: Size = 0) -> Expr:
    return b.where(_above_diagonal(x) <= diagonal, x, 0)


@aten("triu")
def triu(x: Expr, diagonal: Size = 0) -> Expr:
    return b.where(_above_diagonal(x) >= diagonal, x, 0)


@aten("diag_embed")
def diag_embed(x: Expr, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Expr:
    columns = pad_(x, [max(offset, 0), max(-offset, 0)])
    steps = b.arange(columns.size(-1))
    matrix = b.where(steps - steps[:, None] == offset, b.expand_dims(columns, -2), 0)
    return movedim(matrix, [-2, -1], [dim1, dim2])


@aten("diag")
def diag(x: Expr, diagonal: int = 0) -> Expr:
    return diag_embed(x, diagonal) if x.rank == 1 else views.diagonal(x, diagonal)


@aten("meshgrid", aliasing=Aliasing.ALWAYS)
def meshgrid(tensors: Sequence[Expr], indexing: str = "ij") -> list[Expr]:
    order = list(range(len(tensors)))
    if indexing == "xy":
        order[:2] = order[:2][::-1]
    lines = [flatten(x) for x in tensors]
    sizes = [lines[n].size(0) for n in order]
    return [expand(x[:, *[None] * (len(order) - 1 - axis)], sizes) for x, axis in zip(lines, order)]


@aten("broadcast_tensors", aliasing=Aliasing.ALWAYS)
def broadcast_tensors(tensors: Sequence[Expr]) -> list[Expr]:
    sizes = reduce(operator.add, (b.fill(x.sizes, 0) for x in tensors)).sizes
    return [expand(x, sizes) for x in tensors]


def _in_batch(x: Expr, apply: Callable[[Expr], Expr]) -> Expr:
    """Applies a function of NHWC images to [..., channels, height, width]."""
    images = x if x.rank == 4 else b.reshape(x, [b.product(x.sizes[:-3]), *x.sizes[-3:]])
    y = b.move_axis(apply(b.move_axis(images, 1, -1)), -1, 1)
    return y if x.rank == 4 else b.reshape(y, [*x.sizes[:-3], *y.sizes[1:]])


def _regrouped(x: Expr, groups: int) -> Expr:
    """Reorders the last axis from [groups, rest] to [rest, groups]."""
    *space, channels = x.sizes
    if groups == 1 or not differs(channels, groups):
        return x
    grouped = b.reshape(x, [b.product(space), groups, channels // groups])
    return b.reshape(b.transpose(grouped, [0, 2, 1]), x.sizes)


@aten("pixel_shuffle")
def pixel_shuffle(x: Expr, upscale_factor: int) -> Expr:
    channels = x.value.dim(-3) // upscale_factor**2

    def shuffle(y: Expr) -> Expr:
        return b.op(tf.DepthToSpace, _regrouped(y, channels), block_size=upscale_factor)

    return x if upscale_factor == 1 else _in_batch(x, shuffle)


@aten("pixel_unshuffle")
def pixel_unshuffle(x: Expr, downscale_factor: int) -> Expr:
    def unshuffle(y: Expr) -> Expr:
        return _regrouped(
            b.op(tf.SpaceToDepth, y, block_size=downscale_factor), downscale_factor**2
        )

    return x if downscale_factor == 1 else _in_batch(x, unshuffle)


@aten("channel_shuffle native_channel_shuffle")
def channel_shuffle(x: Expr, groups: int) -> Expr:
    return b.move_axis(_regrouped(b.move_axis(x, 1, -1), groups), -1, 1)
