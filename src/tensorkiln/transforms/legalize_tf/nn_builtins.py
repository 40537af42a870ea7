"""The nn ops that are builtins."""

from __future__ import annotations

from tensorkiln.dialects import nn, tfl
from tensorkiln.dialects.tfl.kernel import parse_release
from tensorkiln.dialects.tfl.releases import need_of
from tensorkiln.ir import F32, Op
from tensorkiln.rewrite import rule

MAX_PRELU_RANK = 4


@rule
def legalize_activation(op: nn.NnOp) -> tfl.TflOp | None:
    """nn.gelu(x)  ->  tfl.gelu(x), and the like"""
    return builtin_for(op)


def has_builtin(op: Op, runtime_version: str = "") -> bool:
    """Returns whether LiteRT, in that release if one is given, has a builtin for the op."""
    if (builtin := builtin_for(op)) is None:
        return False
    return not runtime_version or need_of(builtin).is_met_by(parse_release(runtime_version))


def builtin_for(op: Op) -> tfl.TflOp | None:
    if op.result.element is not F32:
        return None
    match op:
        case nn.Gelu(x, approximate):
            return tfl.Gelu(x, approximate)
        case nn.HardSwish(x):
            return tfl.HardSwish(x)
        case nn.Elu(x, 1):
            return tfl.Elu(x)
        case nn.PRelu(x, slope) if x.tensor.shape is not None and slope.constant is not None:
            fits = x.rank <= MAX_PRELU_RANK and op.result.shape == x.shape
            return tfl.PRelu(x, slope) if fits and slope.array.size > 1 else None
    return None
