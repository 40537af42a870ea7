"""A statistic that is broadcast back over the axes it reduced keeps those axes all along.

    sum(x)                        ->  squeeze(sum(x, keep_dims))
    f(squeeze(x), squeeze(y), c)  ->  squeeze(f(x, y, c))

The broadcast then undoes the squeeze, which rids Flax's normalizations of their reshapes.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.stablehlo.legalize.broadcasts import compact
from tensorkiln.frontends.stablehlo.legalize.elementwise import formula_for
from tensorkiln.frontends.stablehlo.legalize.reductions import monoid_of, starts_at_identity
from tensorkiln.ir import Value
from tensorkiln.rewrite import rule

_MAX_STEPS = 8  # Elementwise ops between a reduction and its broadcast.


@rule
def keep_reduced_axes(op: hlo.Reduce) -> Value | None:
    """sum(x)  ->  squeeze(sum(x, keep_dims))"""
    monoid, axes = monoid_of(op), sorted(op.dimensions)
    if not (monoid and starts_at_identity(op) and _is_broadcast_back(op.result, axes)):
        return None
    x = b.cast(op.reduced[0], op.result.element)
    return b.squeeze(b.op(monoid.reduction, x, b.vector(axes), keep_dims=True), *axes).value


@rule
def compute_before_squeeze(op: hlo.Unary | hlo.Binary) -> Value | None:
    """f(squeeze(x), squeeze(y), c)  ->  squeeze(f(x, y, c))"""
    operands, squeezed = [], set()
    for x in op.inputs:
        if isinstance(x.op, tf.Squeeze):
            squeezed.add(x.op.squeeze_dims)
            operands.append(Expr(x.op.input))
        elif (scalar := compact(x)).rank == 0:
            operands.append(scalar)
        else:
            return None
    if len(squeezed) != 1 or not _is_broadcast_back(op.result, axes := squeezed.pop()):
        return None
    return b.squeeze(formula_for(type(op), operands[-1])(*operands), *axes).value


def _is_broadcast_back(x: Value, axes: Sequence[int]) -> bool:
    """Returns whether it is broadcast back over `axes`, other than leading ones."""
    if not axes or min(axes) <= 0:
        return False
    kept, values = hlo.others(x.rank + len(axes), axes), {x}
    for _ in range(_MAX_STEPS):
        users = [user for value in values for user in value.users]
        spreads = (user for user in users if isinstance(user, hlo.Broadcasting))
        if any(list(spread.broadcast_dimensions) == kept for spread in spreads):
            return True
        values = {user.result for user in users if isinstance(user, hlo.Unary | hlo.Binary)}
    return False
