"""What a tfl graph costs: arithmetic, weights and working memory. Dynamic dimensions count as 1."""

from __future__ import annotations

import math
from collections import Counter
from functools import lru_cache

from tensorkiln.dialects import common, tfl
from tensorkiln.ir import (
    STRING,
    Block,
    Element,
    Handle,
    Module,
    Op,
    Quantized,
    Scalar,
    Tensor,
    Value,
)


def elements(value: Value) -> int:
    shape = value.type.shape if isinstance(value.type, Tensor) else None
    return math.prod([size for size in shape or () if size is not None])


def size_in_bytes(value: Value) -> int:
    match value.type:
        case Tensor(_, Quantized(storage=stored) | (Scalar() as stored)):
            return math.ceil(elements(value) * stored.bits / 8)
    return 0


def multiply_adds(op: Op) -> int:
    """Counts those of convolutions and matmuls; other ops have 0."""
    match op:
        case tfl.Linear():
            return _positions(op.result) * elements(op.filter)
        case tfl.TransposeConv():
            return _positions(op.input) * elements(op.filter)
        case common.BatchMatMul() if shape := op.x.tensor.shape:
            return elements(op.result) * (shape[-2 if op.adj_x else -1] or 1)
    return 0


def _positions(value: Value) -> int:
    return math.prod(size or 1 for size in (value.tensor.shape or ())[:-1])


def live_bytes(block: Block) -> list[tuple[Op, int]]:
    """Returns for each op that runs, the bytes of the activations that exist while it does."""
    ops = [op for op in block if op.constant is None]
    uses = [{*op.inputs, *op.captures()} for op in ops]
    remaining = Counter(value for used in uses for value in used)
    live = sum(map(size_in_bytes, block.arguments))
    profile = []
    for op, used in zip(ops[:-1], uses):
        live += sum(map(size_in_bytes, op.results))
        profile.append((op, live))
        remaining.subtract(used)
        freed = (x for x in (*used, *op.results) if not remaining[x] and x.constant is None)
        live -= sum(map(size_in_bytes, freed))
    return profile


@lru_cache(maxsize=256)
def type_name(element: Element) -> str:
    """Returns a type's name in target files. `int8` is quantized, and `plain int8` is not."""
    if isinstance(element, Quantized):
        return element.storage.name.replace("i", "int")
    if isinstance(element, Handle) or element is STRING:
        return element.kind if isinstance(element, Handle) else "string"
    is_narrow = isinstance(element, Scalar) and element.is_integer and element.bits < 32
    return "plain " * is_narrow + element.dtype.name


def running_ops(module: Module) -> list[Op]:
    """Returns the ops that run on each call: not those that widen a constant once."""
    return [
        op
        for op in module.walk()
        if isinstance(op, tfl.TflOp) and not any(map(tfl.is_weight, op.results))
    ]
