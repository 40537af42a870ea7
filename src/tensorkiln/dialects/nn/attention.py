"""Attention, and the position encoding and cache that go with it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.common.shapes import broadcast, check_equal
from tensorkiln.dialects.nn.base import NnOp
from tensorkiln.ir import BOOL, I32, MaybeDims, Value

MASKED_LOGIT = -1e9  # Finite, so that a row with nothing to see is not NaN.
_MANY_SCORES = 1 << 18  # Of one head.


class Attention(NnOp, name="nn.attention"):
    """`softmax(scale · query @ keyᵀ + mask) @ value`, on [..., heads, length, depth].

    `mask` broadcasts against the scores. A boolean one is true where a query may look, and a query
    that may look nowhere sees all values evenly. With `causal`, query i sees keys 0 to i,
    or the last `window` of those.
    With fewer key heads than query heads, each serves a group of adjacent query heads.
    """

    query: Value
    key: Value
    value: Value
    mask: Value | None = None
    scale: float = 1.0
    causal: bool = False
    window: int | None = None

    @property
    def group_size(self) -> int:
        """Returns how many query heads share a key head, or 1 where broadcasting does it."""
        if min(self.query.rank, self.key.rank) < 3:
            return 1
        heads, shared = self.query.shape[-3], self.key.shape[-3]
        if heads is None or shared is None or 1 in (heads, shared):
            return 1
        if not shared or heads % shared:
            raise ValueError(f"{heads} query heads cannot share {shared} key heads")
        return heads // shared

    def result_shape(self) -> MaybeDims:
        query, key, value = self.query.dims, self.key.dims, self.value.dims
        check_equal(query[-1], key[-1], "the depths of query and key")
        check_equal(key[-2], value[-2], "the lengths of key and value")
        others = [x[:-2] if self.group_size == 1 else (*x[:-3], 1) for x in (key, value)]
        masked = [self.mask.dims[:-2]] if self.mask else []
        return (*broadcast(query[:-2], *others, *masked), query[-2], value[-1])

    def decompose(self, query: Expr, key: Expr, value: Expr, mask: Expr | None) -> Expr:
        query = query if self.scale == 1 else query * self.scale
        scores = self._per_group(query, key, adj_y=True)
        if mask is not None:
            scores = b.where(mask, scores, MASKED_LOGIT) if mask.element is BOOL else scores + mask
        if self.causal:
            rows, columns = b.arange(query.size(-2))[:, None], b.arange(key.size(-2))
            is_hidden = rows < columns
            if self.window:
                is_hidden |= rows - self.window >= columns
            scores = scores + b.cast(is_hidden, scores.element) * MASKED_LOGIT
        return self._per_group(b.op(tf.Softmax, scores), value, adj_y=False)

    def compute(self, *operands: Any, **_: Any) -> Any:
        """Evaluates long sequences a head at a time, since scores grow with the length squared."""
        query, key, value, _mask = operands
        is_long = query.shape[-2] * key.shape[-2] >= _MANY_SCORES
        if not is_long or min(query.ndim, key.ndim, value.ndim) < 3:
            return super().compute(*operands)
        counts = [1 if x is None or x.ndim < 3 else x.shape[-3] for x in operands]
        if not all(counts):
            return super().compute(*operands)

        def of_head(head: int) -> Iterator[Any]:
            for x, count in zip(operands, counts):
                yield x if count == 1 else x[..., head * count // max(counts), None, :, :]

        whole = super().compute
        return np.concatenate([whole(*of_head(head)) for head in range(max(counts))], -3)

    def _per_group(self, x: Expr, shared: Expr, adj_y: bool) -> Expr:
        """Multiplies with a group's heads stacked as rows, so keys and values are never copied."""
        if (group := self.group_size) == 1:
            return b.op(tf.BatchMatMulV2, x, shared, adj_y=adj_y)
        *batch, heads, rows, depth = x.sizes
        stacked = b.reshape(x, [*batch, heads // group, rows * group, depth])
        product = b.op(tf.BatchMatMulV2, stacked, shared, adj_y=adj_y)
        return b.reshape(product, [*product.sizes[:-3], heads, rows, product.size(-1)])


class RotaryEmbedding(NnOp, name="nn.rotary_embedding"):
    """Turns pairs of features `(u, v)` into `(u·cos − v·sin, v·cos + u·sin)`.

    `cos` and `sin` hold an angle for each pair on their last axis, and broadcast otherwise. A pair
    is two neighbours if `interleaved`, and else lies half the rotated width apart. Features past
    that width stay as they are.
    """

    x: Value
    cos: Value
    sin: Value
    interleaved: bool = False

    def decompose(self, x: Expr, cos: Expr, sin: Expr) -> Expr:
        pairs = cos.value.dim(-1)
        if 2 * pairs < x.value.dim(-1):
            rotated = self.decompose(x[..., : 2 * pairs], cos, sin)
            return b.concat([rotated, x[..., 2 * pairs :]], -1)
        if self.interleaved:
            u, v = x[..., ::2], x[..., 1::2]
            return b.reshape(b.stack([u * cos - v * sin, v * cos + u * sin], -1), x.sizes)
        # The widened tables are the same for every layer, so each rotation takes three ops less.
        u, v = b.split(x, 2, -1)
        return x * b.concat([cos, cos], -1) + b.concat([v, u], -1) * b.concat([-sin, sin], -1)


class CacheUpdate(NnOp, name="nn.cache_update"):
    """`cache`, with `update` written along `axis` from the scalar `position` on."""

    cache: Value
    update: Value
    position: Value
    axis: int

    def decompose(self, cache: Expr, update: Expr, position: Expr) -> Expr:
        start: list[b.Size] = [0] * cache.rank
        start[self.axis] = b.cast(position, I32)
        return b.op(tf.XlaDynamicUpdateSlice, cache, update, b.vector(start))
