"""Finds matmul, softmax, matmul, with any elementwise ops between them, and makes them one kernel.

The ops between keep their own formulas, so scales, masks, capped logits and int8 all work alike.
Reshapes there may part the rows into a group of heads, which then share their keys.
"""

from __future__ import annotations

from functools import partial
from itertools import pairwise

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import F32, Op, Value
from tensorkiln.runtime.native.kernels.attention import (
    KEY_BLOCK,
    MAX_SCRATCH_ROWS,
    Attention,
    attend,
)
from tensorkiln.runtime.native.kernels.epilogue import Epilogue, Stage
from tensorkiln.runtime.native.kernels.map_reduce import MAX, map_reduce
from tensorkiln.runtime.native.lowering.context import Context, Fusion
from tensorkiln.runtime.native.lowering.formulas import encode, scale_of
from tensorkiln.runtime.native.lowering.layers import multiplies_integers, rescaling
from tensorkiln.runtime.native.lowering.layouts import only_user
from tensorkiln.runtime.native.support import kinds
from tensorkiln.runtime.native.views import View

MAX_CHAIN = 12  # Ops, from one matmul to the other.


def find_attention(context: Context, first: Op) -> Fusion | None:
    """Returns the attention that begins at `first`."""
    if not isinstance(first, tfl.BatchMatMul):
        return None
    chain: list[Op] = [first]
    while len(chain) < MAX_CHAIN and (user := only_user(chain[-1].result)):
        chain.append(user)
        if not isinstance(user, (tfl.Softmax, tfl.Reshape, *kinds.ELEMENTWISE)):
            break
    last, softmaxes = chain[-1], [op for op in chain if isinstance(op, tfl.Softmax)]
    if not isinstance(last, tfl.BatchMatMul) or len(softmaxes) != 1 or softmaxes[0].beta <= 0:
        return None
    if last.x is not chain[-2].result or last.adj_x or not _group_size(chain):
        return None
    if all(multiplies_integers(context, x) for x in (first, last)) and last.x.dim(-1) > KEY_BLOCK:
        return None  # Its products are faster apart, in integers.
    block = last.x.dim(-1) if _is_weighted(chain, softmaxes[0]) else KEY_BLOCK
    if first.x.dim(-2 if first.adj_x else -1) + block + last.result.dim(-1) > MAX_SCRATCH_ROWS:
        return None
    return Fusion("nn.attention", chain, partial(_lower, chain, softmaxes[0]))


def _group_size(chain: list[Op]) -> int | None:
    """Returns how many heads the scores' rows hold, or None if they are reshaped in another way."""
    *batch, rows, keys = scores = chain[0].result.static_shape
    shapes = {op.result.static_shape for op in chain[:-1]} - {scores}
    if chain[-2].result.shape != scores or chain[-1].result.static_shape[:-1] != scores[:-1]:
        return None
    if not shapes:
        return 1
    group = rows // min(shape[-2] if len(shape) > 1 else 1 for shape in shapes)
    is_split = batch and group and shapes == {(*batch[:-1], batch[-1] * group, rows / group, keys)}
    return group if is_split else None


def _is_weighted(chain: list[Op], softmax: Op) -> bool:
    """Returns whether anything changes the softmax's result, rounding included."""
    after = chain[chain.index(softmax) + 1 : -1]
    return softmax.result.element is not F32 or any(not isinstance(x, tfl.Reshape) for x in after)


def _lower(chain: list[Op], softmax: tfl.Softmax, context: Context) -> None:
    first, last, group = chain[0], chain[-1], _group_size(chain) or 1
    assert isinstance(first, tfl.BatchMatMul) and isinstance(last, tfl.BatchMatMul)
    *batch, rows, keys = scores = first.result.static_shape
    leading, queries = ([*batch, group], rows // group) if rows > group else ([*batch, 1], group)

    def by_head(view: View) -> View:
        return view.reshape(*leading, queries, -1)

    def by_query(view: View, shape: tuple[int, ...]) -> View:
        """Returns [*leading, columns, queries], of a view that broadcasts to `shape`'s rows."""
        spread = view.broadcast_to([*shape[:-1], view.shape[-1] if view.shape else 1])
        return by_head(spread).moveaxis(-1, -2)

    def shared(value: Value, is_swapped: bool) -> View:
        view = context.held_as(value, np.float32).moveaxis(-1, -2 if is_swapped else -1)
        return view[..., None, :, :].broadcast_to([*leading, *view.shape[-2:]])

    def stages(ops: list[Op]) -> list[Stage]:
        found = []
        for before, op in pairwise(ops):
            if not isinstance(op, tfl.Reshape):
                others = [_by_columns(context, x) for x in op.inputs if x is not before.result]
                views = [by_query(view, op.result.static_shape) for view in others]
                operands = [view.broadcast_to([*leading, keys, queries]) for view in views]
                found.append(Stage(context.stage(op, before.result).function, operands))
        return found

    middle, ceilings, length = chain.index(softmax), None, context.sizes(first.result)[-1]
    scoring = [*rescaling(first), *stages(chain[:middle])]
    weighting: list[Stage] = []
    if _is_weighted(chain, softmax):
        weighting = [Stage(partial(encode, op=softmax)), *stages(chain[middle:-1])]
    elif softmax.beta >= 1 and length == keys > KEY_BLOCK and (mask := _added_mask(chain[:middle])):
        blocks = context.plan.once(("ceilings", mask), partial(_ceilings, context, mask))
        ceilings = by_query(blocks, softmax.input.static_shape)
    query = context.view(first.x).moveaxis(-1, -2 if first.adj_x else -1)
    attention = Attention(
        by_query(query, scores).moveaxis(-1, -2),
        shared(first.y, not first.adj_y),
        shared(last.y, not last.adj_y),
        length,
        scoring,
        softmax.beta * float(scale_of(softmax.input)),
        weighting,
        ceilings,
    )
    epilogue = context.epilogue(last, *rescaling(last))
    attend(context.plan, attention, epilogue.rearranged(by_head))


def _by_columns(context: Context, value: Value) -> View:
    """Returns a mask with adjacent queries side by side. Every layer uses the one copy."""
    view = context.view(value)
    if len(view.shape) < 2 or 1 in view.shape[-2:]:
        return view
    return context.plan.once(
        ("by columns", value), lambda: context.copy(view.moveaxis(-1, -2))
    ).moveaxis(-1, -2)


def _added_mask(ops: list[Op]) -> Value | None:
    """Returns the float mask with an entry for each key that the last of `ops` adds, if it does."""
    add = ops[-1]
    if not isinstance(add, tfl.Add) or add.fused_activation_function is not tfl.Activation.NONE:
        return None
    mask = add.y if add.x is ops[-2].result else add.x
    is_whole = mask.static_shape[-1:] == add.result.static_shape[-1:]
    return mask if is_whole and mask.element is add.result.element is F32 else None


def _ceilings(context: Context, mask: Value) -> View:
    """Returns the greatest value of each whole block of keys."""
    view, blocks = context.view(mask), mask.dim(-1) // KEY_BLOCK
    source = view[..., : blocks * KEY_BLOCK].reshape(*view.shape[:-1], blocks, KEY_BLOCK)
    result = View.empty([blocks, *view.shape[:-1]], np.float32).moveaxis(0, -1)
    map_reduce(context.plan, source, Epilogue.into(result), MAX)
    return result
