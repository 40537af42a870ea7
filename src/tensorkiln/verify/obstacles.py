"""Finds, before anything is allocated, that a model is too large to run."""

from __future__ import annotations

import math
from contextlib import suppress

from tensorkiln.dialects.func import signatures
from tensorkiln.errors import ModelError
from tensorkiln.ir import MAX_CLAIMED, Declined, Module, Op, Tensor, Type

MAX_RANK = 32  # Of what NumPy broadcasts.


def obstacle_to_running(source: Module) -> str:
    """Returns why it is too large to run, or "". A tensor may be as large as a stored weight."""
    types = [x.type for each in signatures(source) for x in each.inputs.values()]
    types += (type for op in source.walk() for type in _result_types(op))
    shapes = {type.shape or () for type in types if isinstance(type, Tensor)}
    size = max((math.prod(filter(None, shape)) for shape in shapes), default=0)
    if size > MAX_CLAIMED and all(size > array.size for _, array in source.arrays()):
        return f"a tensor of {size:,} elements is too large to try"
    if any(len(shape) > MAX_RANK for shape in shapes):
        return f"a tensor has over {MAX_RANK} axes"
    return ""


def _result_types(op: Op) -> list[Type]:
    """Returns the declared types, or the inferred ones where those give no size at all."""
    stated = [result.type for result in op.results]
    if any(isinstance(x, Tensor) and x.shape != () and not any(x.shape or ()) for x in stated):
        with suppress(ModelError, Declined):
            return op.inferred_types()
    return stated
