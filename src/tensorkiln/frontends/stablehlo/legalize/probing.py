"""Recognizes a few elementwise ops by running them: exporters write one thing many ways."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tensorkiln.dialects import common
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.ir import Array, Value, unsplat
from tensorkiln.rewrite import require

MAX_OPS = 256  # Past this, it is no small formula.


def compute(wanted: Sequence[Value], given: Mapping[Value, Array]) -> list[Array]:
    """Evaluates `wanted`; declines unless elementwise ops make it of `given` and scalars."""
    known, pending = dict(given), list(wanted)
    while pending:
        value = pending[-1]
        op = value.op
        require(len(known) + len(pending) < MAX_OPS, "it is made of too many ops")
        if value in known:
            pending.pop()
        elif value.constant is not None:
            require(unsplat(value.array).size == 1, "it holds a constant with several values")
            known[value] = unsplat(value.array).reshape(())
        elif isinstance(op, hlo.Broadcasting) and op.input.rank == 0 and op.input in known:
            known[value] = known[op.input]
        elif isinstance(op, hlo.Broadcasting) and op.input.rank == 0:
            pending.append(op.input)
        else:
            require(isinstance(op, common.Elementwise), "it is not elementwise")
            assert op is not None
            if missing := [x for x in op.inputs if x not in known]:
                pending += missing
                continue
            with np.errstate(all="ignore"):
                (known[value],) = op.execute(None, [known[x] for x in op.inputs])
    return [known[value] for value in wanted]


def run_body(op: hlo.Combining, arguments: Sequence[Array]) -> list[Array]:
    return compute(op.body.yielded, dict(zip(op.body.arguments, arguments, strict=True)))


def telling_values(x: Value) -> Array:
    """Returns a few values of its type, in rising order: both signs, zero, and the extremes."""
    if x.dtype.kind == "b":
        return np.array([False, True])
    if not x.element.is_integer:
        require(x.element.is_float, f"{x.element} has no order")
        return np.array([-np.inf, -1e4, -1.25, -1, -0.25, 0, 0.25, 1, 1.25, 1e4, np.inf], x.dtype)
    low, high = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return np.array(sorted({low, max(low, -3), max(low, -2), 0, 1, 2, 3, high}), x.dtype)
