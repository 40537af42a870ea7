"""Channel shuffles, `reshape(transpose(reshape(x)))` along one axis.

While layouts are chosen, a shuffle is one gather, which can follow its axis anywhere. Afterwards it
is a transpose again, since XNNPACK has no gather.
"""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.common.shapes import product
from tensorkiln.ir import Op, Value
from tensorkiln.rewrite import rule
from tensorkiln.transforms.matching import ints, private
from tensorkiln.transforms.optimize.sizes import reshaped_to
from tensorkiln.transforms.optimize.transposes import permutation, transposed

GROUPS = "shuffle.groups"  # On a gather that stands for a shuffle.


@rule
def shuffle_by_gathering(op: tfl.Reshape) -> Op | None:
    """reshape(transpose(x as [.., g, n, ..]))  ->  gather(x, [0, n, 2n, …, 1, n + 1, …])"""
    match private(op.input):
        case tfl.Transpose(Value(tfl.Reshape(x), used_once=True) as split) as transpose:
            perm = permutation(transpose)
            axis = next((i for i, source in enumerate(perm) if source != i), len(perm))
            if perm != (*range(axis), axis + 1, axis, *range(axis + 2, len(perm))):
                return None
            groups, size = split.dim(axis), split.dim(axis + 1)
            merged = (*split.dims[:axis], groups * size, *split.dims[axis + 2 :])
            if x.dims == op.result.dims == merged and min(groups, size) > 1:
                order = np.arange(groups * size).reshape(groups, size).T.ravel()
                gather = tfl.Gather(x, ints(order), axis)
                gather.attributes[GROUPS] = groups
                return gather
    return None


@rule
def shuffle_by_transposing(op: tfl.Gather) -> Value | None:
    """A gather that `shuffle_by_gathering` made  ->  reshape(transpose(reshape(x)))"""
    if (groups := op.attributes.get(GROUPS)) is None:
        return None
    dims, axis = op.params.dims, op.axis
    before, after = product(dims[:axis]), product(dims[axis + 1 :])
    assert before is not None and after is not None
    shape = (before, groups, op.params.dim(axis) // groups, *([after] if after != 1 else []))
    swapped = transposed(reshaped_to(op.params, shape, op), (0, 2, 1, 3)[: len(shape)])
    return reshaped_to(swapped, dims, op)
