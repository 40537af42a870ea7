"""StableHLO's integers divide toward zero, so JAX writes `//` and `%` with some ten ops each.

Every size that follows from a dynamic one by a stride is computed so.
"""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects import tf
from tensorkiln.frontends.stablehlo.legalize.probing import compute, telling_values
from tensorkiln.ir import I32, Op, const
from tensorkiln.rewrite import require, rule

_PROBES = 4096


@rule
def recognize_floor_division(op: hlo.Select) -> Op | None:
    """wraps ? x / n − 1 : x / n  ->  x // n;  wraps ? rem(x, n) + n : rem(x, n)  ->  x % n"""
    division = op.y.op
    if not isinstance(division, hlo.Divide | hlo.Remainder) or op.result.element is not I32:
        return None
    (divisor,) = compute([division.y], {})
    require(divisor > 0, "its divisor is not positive")
    scattered = np.random.default_rng(0).integers(*I32.limits, _PROBES, np.int32)
    near_zero = np.arange(-_PROBES, _PROBES, dtype=np.int32)
    multiples = scattered // divisor * divisor
    probes = np.concatenate([telling_values(division.x), near_zero, scattered, multiples])
    (found,) = compute([op.result], {division.x: probes})
    kind = tf.FloorDiv if isinstance(division, hlo.Divide) else tf.FloorMod
    is_floored = np.array_equal(found, kind.function(probes, divisor))
    return kind(division.x, const(divisor, I32)) if is_floored else None
