"""Ops that read or write elements at positions which a tensor gives."""

from __future__ import annotations

from functools import partial
from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.neutral import finite_bounds_of
from tensorkiln.dialects.nn import indexing
from tensorkiln.frontends.torch.ops.promotion import (
    Operand,
    converted,
    promoted,
)
from tensorkiln.frontends.torch.ops.registry import aten, require
from tensorkiln.frontends.torch.ops.views import expand, flatten
from tensorkiln.ir import BOOL, I32, U8

_REDUCTIONS: dict[str | None, indexing.Reduction] = {
    None: "none",
    "add": "add",
    "sum": "add",
    "mean": "add",
    "multiply": "mul",
    "prod": "mul",
    "amax": "max",
    "amin": "min",
}


def _with_axis(x: Expr) -> Expr:
    return x if x.rank else b.reshape(x, [1])


def _shaped_like(y: Expr, x: Expr) -> Expr:
    return y if x.rank else b.reshape(y, [])


def _subscripts(indices: indexing.Subscripts) -> indexing.Subscripts:
    return [x != 0 if x is not None and x.element is U8 else x for x in indices]


@aten("embedding")
def embedding(
    weight: Expr,
    indices: Expr,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Expr:
    """Gathers rows. The last three arguments change only gradients."""
    return b.gather(weight, indices)


@aten("embedding_bag _embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    weight: Expr,
    indices: Expr,
    offsets: Expr,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Expr | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = -1,
) -> list[Any]:
    """The modes are sum, mean and max. The other three results serve only gradients."""
    rows, count = b.gather(weight, indices), offsets.size(0) - int(include_last_offset)
    rows = rows if per_sample_weights is None else rows * per_sample_weights[:, None]
    bags = searchsorted(offsets, b.cast(b.arange(indices.size(0)), offsets.element), right=True) - 1
    if padding_idx is not None and padding_idx >= 0:
        bags = b.where(indices == padding_idx, count, bags)  # A spare bag takes what is left out.
    empty = b.fill([count + 1, weight.size(1)], 0, weight.element)
    places = expand(bags[:, None], rows.sizes)
    y = scatter_reduce(empty, 0, places, rows, ("sum", "mean", "amax")[mode], include_self=False)
    return [y[:-1], *[partial(require, False, "whose offsets or sizes are used")] * 3]


@aten("index_select")
def index_select(x: Expr, dim: int, index: Expr) -> Expr:
    return b.gather(x, _with_axis(index), dim % x.rank) if x.rank else x


@aten("gather")
def gather(x: Expr, dim: int, index: Expr, sparse_grad: bool = False) -> Expr:
    return _shaped_like(indexing.gather_along(_with_axis(x), _with_axis(index), dim), index)


@aten("take_along_dim")
def take_along_dim(x: Expr, indices: Expr, dim: int | None = None) -> Expr:
    if dim is None:
        return take(x, flatten(indices))
    sizes = [m if n == 1 else k for n, k, m in zip(x.shape, x.sizes, indices.sizes)]
    x, indices = (
        expand(y, [*sizes[: dim % x.rank], -1, *sizes[dim % x.rank + 1 :]]) for y in (x, indices)
    )
    return gather(x, dim, indexing.wrapped(indices, x.size(dim)))


@aten("take")
def take(x: Expr, index: Expr) -> Expr:
    return indexing.advanced_index(flatten(x), [index])


@aten("index _unsafe_index")
def index_(x: Expr, indices: indexing.Subscripts) -> Expr:
    return indexing.advanced_index(x, _subscripts(indices))


@aten("index_put _unsafe_index_put")
def index_put(
    x: Expr, indices: indexing.Subscripts, values: Expr, accumulate: bool = False
) -> Expr:
    values, reduction = converted(values, x.element), _REDUCTIONS["add" if accumulate else None]
    return _shaped_like(
        indexing.index_put(_with_axis(x), _subscripts(indices), values, reduction), x
    )


def _on_axis(x: Expr, dim: int, index: Expr) -> indexing.Subscripts:
    return [*[None] * (dim % max(x.rank, 1)), _with_axis(index)]


@aten("index_copy")
def index_copy(x: Expr, dim: int, index: Expr, source: Expr) -> Expr:
    return index_put(x, _on_axis(x, dim, index), source)


@aten("index_add")
def index_add(x: Expr, dim: int, index: Expr, source: Expr, alpha: float = 1) -> Expr:
    source = source if alpha == 1 else source * converted(alpha, source.element)
    return index_put(x, _on_axis(x, dim, index), source, accumulate=True)


@aten("index_fill")
def index_fill(x: Expr, dim: int, index: Expr, value: Operand) -> Expr:
    return index_put(x, _on_axis(x, dim, index), converted(value, x.element))


@aten("scatter.src scatter.reduce")
def scatter(x: Expr, dim: int, index: Expr, src: Expr, reduce: str | None = None) -> Expr:
    if 0 in index.shape:
        return x
    return _shaped_like(
        indexing.scatter_along(_with_axis(x), _with_axis(index), src, dim, _REDUCTIONS[reduce]), x
    )


@aten("scatter.value scatter.value_reduce")
def scatter_value(
    x: Expr, dim: int, index: Expr, value: Operand, reduce: str | None = None
) -> Expr:
    return scatter(x, dim, index, converted(value, x.element), reduce)


@aten("scatter_add")
def scatter_add(x: Expr, dim: int, index: Expr, src: Expr) -> Expr:
    return scatter(x, dim, index, src, "add")


@aten("scatter_reduce")
def scatter_reduce(
    x: Expr, dim: int, index: Expr, src: Expr, reduce: str, include_self: bool = True
) -> Expr:
    counts = scatter_value(b.fill(x.sizes, 0), dim, index, 1, "add")
    if not include_self:
        low, high = finite_bounds_of(x.dtype)
        neutral = {"amax": low, "amin": high, "prod": 1}.get(reduce, 0)
        x = b.where(counts > 0, neutral, x)
    y = scatter(x, dim, index, src, reduce)
    if reduce != "mean":
        return y
    counts = b.cast(b.maximum(counts + int(include_self), 1), x.element)
    return y / counts if x.element.is_float else y // counts


@aten("nonzero")
def nonzero(x: Expr) -> Expr:
    places = b.op(tf.Where, converted(_with_axis(x), BOOL))
    return places if x.rank else places[:, :0]


@aten("nonzero_numpy where.default")
def nonzero_by_axis(x: Expr) -> list[Expr]:
    return b.unstack(nonzero(_with_axis(x)), 1)


@aten("masked_select")
def masked_select(x: Expr, mask: Expr) -> Expr:
    sizes = b.where(mask, x, x).sizes
    return index_(flatten(expand(x, sizes)), [flatten(expand(mask, sizes))])


@aten("masked_scatter")
def masked_scatter(x: Expr, mask: Expr, source: Expr) -> Expr:
    sizes = b.where(mask, x, x).sizes
    counts = b.op(tf.Cumsum, b.cast(flatten(expand(mask, sizes)), I32), 0)
    supply = b.pad(flatten(source), [(1, 0)])  # So that it has an element before the first.
    return b.where(mask, b.reshape(b.gather(supply, counts), sizes), x)


@aten("searchsorted")
def searchsorted(
    sorted_sequence: Expr,
    self: Operand,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
) -> Expr:
    bounds, x = promoted(sorted_sequence, self)
    bounds, x = b.expand_dims(bounds, -2) if bounds.rank > 1 else bounds, b.expand_dims(x, -1)
    return b.reduce_sum(b.cast(bounds <= x if right or side == "right" else bounds < x, I32), -1)


@aten("bucketize")
def bucketize(x: Operand, boundaries: Expr, out_int32: bool = False, right: bool = False) -> Expr:
    return searchsorted(boundaries, x, right=right)


@aten("isin.Tensor_Tensor isin.Tensor_Scalar")
def isin(
    elements: Expr,
    test_elements: Any = None,
    test_element: Any = None,
    assume_unique: bool = False,
    invert: bool = False,
) -> Expr:
    x, tests = promoted(elements, test_element if test_elements is None else test_elements)
    found = b.reduce_any(b.expand_dims(x, -1) == flatten(tests), -1)
    return ~found if invert else found
