"""Builtins that only move elements, as reshapes, transposes, slices and selects."""

from __future__ import annotations

import itertools

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import common, tf, tfl
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.sizes import edges_in, larger, may_pad, sizes_in
from tensorkiln.ir import I32, Value
from tensorkiln.rewrite import rule
from tensorkiln.transforms.formulas import batch_to_space, space_to_batch


def positions(x: Expr, axis: int) -> Expr:
    """Returns the indices along `axis`, in a shape that broadcasts against `x`."""
    after = x.rank - 1 - axis % x.rank
    return b.reshape(b.arange(x.size(axis)), [x.size(axis), *[1] * after])


@rule
def expand_pack(op: common.Pack) -> Value:
    """pack(x, y)  ->  concat(x[None], y[None])"""
    return b.concat([b.expand_dims(Expr(x), op.axis) for x in op.values], op.axis).value


@rule
def expand_unpack(op: common.Unpack) -> list[Value]:
    """unpack(x)  ->  x[0], x[1], …"""
    return [b.slice_axis(Expr(op.input), op.axis, place).value for place in range(op.num)]


@rule
def expand_split(op: common.Split | common.SplitV) -> list[Value]:
    """split(x)  ->  x[:a], x[a:b], …"""
    x, axis = Expr(op.input), op.axis.item
    sizes = [x.size(axis) // op.parts] * op.parts
    if isinstance(op, common.SplitV):
        stated = sizes_in(op.sizes)
        rest = x.size(axis) - sum(larger(size, 0) for size in stated)
        sizes = [
            b.where(size < 0, rest, size) if isinstance(size, Expr) else rest if size < 0 else size
            for size in stated
        ]
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [b.slice_axis(x, axis, slice(*ends)).value for ends in bounds]


@rule
def expand_fill(op: common.Fill | common.ZerosLike) -> Value:
    """fill(shape, c)  ->  broadcast_to(c, shape)"""
    if isinstance(op, common.ZerosLike):
        return b.broadcast_to(b.tensor(0, op.input.element), Expr(op.input).sizes).value
    return b.op(tf.BroadcastTo, b.reshape(Expr(op.value), []), op.dims).value


@rule
def expand_tile(op: common.Tile) -> Value:
    """tile(x, m)  ->  reshape(broadcast x to [m₀, n₀, m₁, n₁, …])"""
    x = Expr(op.input)
    pairs = list(zip(sizes_in(op.multiples), x.sizes))
    spaced = b.reshape(x, [size for _, n in pairs for size in (1, n)])
    repeated = b.broadcast_to(spaced, itertools.chain(*pairs))
    return b.reshape(repeated, map(b.product, pairs)).value


@rule
def expand_mirror_pad(op: common.MirrorPad) -> Value:
    """mirror_pad(x)  ->  concat(reverse(head), x, reverse(tail)), along each axis"""
    x = Expr(op.input)
    skipped = int(op.mode is common.MirrorMode.REFLECT)
    for axis, (before, after) in enumerate(edges_in(op.paddings)):
        if may_pad([(before, after)]):
            end = x.size(axis) - skipped
            ends = slice(skipped, skipped + before), slice(end - after, end)
            head, tail = (b.op(tf.ReverseV2, b.slice_axis(x, axis, each), [axis]) for each in ends)
            x = b.concat([head, x, tail], axis)
    return x.value


@rule
def expand_depth_exchange(op: tfl.SpaceToDepth | tfl.DepthToSpace) -> Value:
    """space_to_depth(x)  ->  reshape(transpose(reshape(x))), and its inverse"""
    (n, h, w, c), k = Expr(op.input).sizes, op.block_size
    if isinstance(op, tfl.SpaceToDepth):
        blocks, merged = [n, h // k, k, w // k, k, c], [n, h // k, w // k, c * k * k]
    else:
        blocks, merged = [n, h, w, k, k, c // (k * k)], [n, h * k, w * k, c // (k * k)]
    swapped = b.transpose(b.reshape(Expr(op.input), blocks), [0, 1, 3, 2, 4, 5])
    return b.reshape(swapped, merged).value


@rule
def expand_space_to_batch(op: common.SpaceToBatch) -> Value:
    """space_to_batch(x)  ->  each phase of pad(x), one after the other"""
    x, block = Expr(op.input), op.block_shape.ints
    edges = [(0, 0), *edges_in(op.paddings), *[(0, 0)] * (x.rank - 1 - len(block))]
    return space_to_batch(b.pad(x, edges), block).value


@rule
def expand_batch_to_space(op: common.BatchToSpace) -> Value:
    """batch_to_space(x)  ->  the phases interleaved, then cropped"""
    return batch_to_space(Expr(op.input), op.block_shape.ints, edges_in(op.crops)).value


@rule
def expand_reverse_sequence(op: common.ReverseSequence) -> Value:
    """reverse_sequence(x, n)  ->  x[i, t < nᵢ ? nᵢ − 1 − t : t]"""
    x = Expr(op.input)
    axes = [op.batch_dim % x.rank, op.seq_dim % x.rank]
    order = axes + [axis for axis in range(x.rank) if axis not in axes]
    steps, ends = b.arange(x.size(op.seq_dim)), b.expand_dims(b.cast(op.seq_lengths, I32), 1)
    picked = b.gather(b.transpose(x, order), b.where(steps < ends, ends - 1 - steps, steps), 1, 1)
    return b.transpose(picked, map(order.index, range(x.rank))).value


@rule
def expand_diagonal(op: common.MatrixDiag | common.MatrixSetDiag) -> Value:
    """matrix_set_diag(x, d)  ->  row = column ? d : x"""
    diagonal = Expr(op.diagonal)
    if isinstance(op, common.MatrixDiag):
        column = b.expand_dims(diagonal, -1)
        return b.where(positions(column, -2) == positions(diagonal, -1), column, 0).value
    x = Expr(op.input)
    extra = [(0, 0)] * (diagonal.rank - 1) + [(0, x.size(-2) - diagonal.size(-1))]
    column = b.expand_dims(b.pad(diagonal, extra), -1)
    return b.where(positions(x, -2) == positions(x, -1), column, x).value
