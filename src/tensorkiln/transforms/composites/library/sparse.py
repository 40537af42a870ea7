"""Sparse and ragged tensors, whose lengths the model computes as it runs."""

from __future__ import annotations

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.ir import I32, I64, Element
from tensorkiln.rewrite import require
from tensorkiln.transforms.composites.library.registry import composite
from tensorkiln.transforms.composites.library.segments import combined, segment_sizes


def _strides(shape: Expr) -> Expr:
    return b.op(tf.Cumprod, shape, 0, exclusive=True, reverse=True)


@composite("UnravelIndex")
def unravel_index(indices: Expr, shape: Expr) -> Expr:
    return b.move_axis(indices[..., None] // _strides(shape) % shape, -1, 0)


@composite("SparseReshape")
def reshape(indices: Expr, shape: Expr, new_shape: Expr) -> list[Expr]:
    rest = b.reduce_prod(shape, 0) // b.maximum(-b.reduce_prod(new_shape, 0), 1)
    sizes = b.where(new_shape < 0, rest, new_shape)
    flat = b.reduce_sum(indices * _strides(shape), 1)
    return [b.transpose(unravel_index(flat, sizes), [1, 0]), sizes]


@composite("SparseFillEmptyRows")
def fill_empty_rows(indices: Expr, values: Expr, shape: Expr, default: Expr) -> list[Expr]:
    """Appends the new entries, and puts them in place with a stable sort by row."""
    is_empty = segment_sizes(indices[:, 0], shape[0]) == 0
    added = b.pad(b.op(tf.Where, is_empty), [(0, 0), (0, indices.size(1) - 1)])
    positions = b.concat([indices, added], 0)
    _, order = b.results(tf.TopKV2, -b.cast(positions[:, 0], I32), positions.size(0))
    filled = b.concat([values, b.fill([added.size(0)], default)], 0)
    went_to = b.cast(b.op(tf.InvertPermutation, order)[: values.size(0)], I64)
    return [b.gather(positions, order), b.gather(filled, order), is_empty, went_to]


@composite("SparseTensorDenseMatMul")
def product(
    indices: Expr, values: Expr, shape: Expr, y: Expr, *, adjoint_a: bool, adjoint_b: bool
) -> Expr:
    require(not y.element.is_complex, "only its real form can be made of builtin ops")
    row, y = int(adjoint_a), b.transpose(y, [1, 0]) if adjoint_b else y
    terms = values[:, None] * b.gather(y, indices[:, 1 - row])
    return combined(tf.UnsortedSegmentSum, terms, indices[:, row], shape[row])


def _splits(lengths: Expr) -> Expr:
    return b.op(tf.Cumsum, b.pad(lengths, [(1, 0)]), 0)


@composite("RaggedRange")
def ragged_range(starts: Expr, limits: Expr, deltas: Expr, *, Tsplits: Element) -> list[Expr]:
    lengths = b.reshape(b.maximum(b.cast(-((starts - limits) // deltas), I32), 0), [-1])
    splits = _splits(lengths)
    places = b.arange(splits[-1])
    # A place's row is the number of rows that have ended by then.
    rows = b.op(tf.Cumsum, segment_sizes(splits[1:], splits[-1] + 1), 0)[:-1]
    start, delta = (b.gather(b.broadcast_to(x, lengths.sizes), rows) for x in (starts, deltas))
    steps = b.cast(places - b.gather(splits, rows), starts.element)
    return [b.cast(splits, Tsplits), start + steps * delta]


@composite("RaggedTensorToTensor")
def ragged_to_dense(
    shape: Expr, values: Expr, default: Expr, *parts: Expr, row_partition_types: tuple[str, ...]
) -> Expr:
    """Gathers from the values, with the default appended for every position past a row's end."""
    if row_partition_types == ("FIRST_DIM_SIZE", "VALUE_ROWIDS"):
        splits = _splits(segment_sizes(parts[1], parts[0]))
    else:
        require(row_partition_types == ("ROW_SPLITS",), "it may have only one ragged axis")
        splits = b.cast(parts[0], I32)
    if shape.rank and values.rank > 1:
        inner = zip(shape.value.ints[2:], values.shape[1:])
        require(all(wanted in (-1, size) for wanted, size in inner), "it may not cut its values")
    longest = b.maximum(b.reduce_max(splits[1:] - splits[:-1], 0), 0)
    needed = b.vector([splits.size(0) - 1, longest])
    given = b.cast(shape[:2] if shape.rank else shape, I32)
    rows, width = b.unstack(b.where(given < 0, needed, given), 0)
    bounds = b.gather(splits, b.minimum(b.arange(rows + 1), splits.size(0) - 1))[:, None]
    places = bounds[:-1] + b.arange(width)
    choices = b.concat([values, b.broadcast_to(default, [1, *values.sizes[1:]])], 0)
    return b.gather(choices, b.where(places < bounds[1:], places, values.size(0)))
