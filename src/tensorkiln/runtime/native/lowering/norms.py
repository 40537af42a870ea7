"""Layer and RMS norms along the last axis, each raised from its ops to one kernel."""

from __future__ import annotations

from functools import partial

from tensorkiln.dialects import common, nn, tfl
from tensorkiln.ir import F32, Op
from tensorkiln.runtime.native.kernels.epilogue import Stage
from tensorkiln.runtime.native.kernels.rows import normalize_rows
from tensorkiln.runtime.native.lowering.context import Context, Fusion
from tensorkiln.runtime.native.vectors import Register
from tensorkiln.transforms.raising.norms import raise_norm


def find_norm(context: Context, last: Op) -> Fusion | None:
    """Returns the norm that ends at `last`, unless other ops use its parts."""
    norm = raise_norm(last) if isinstance(last, common.Binary) else None
    if not isinstance(norm, nn.LayerNorm | nn.RmsNorm) or norm.x.element is not F32:
        return None
    if [axis % norm.x.rank for axis in norm.axes] != [norm.x.rank - 1]:
        return None
    if context.parts(norm.x)[-1] != [norm.x.dim(-1)]:  # It is dynamic.
        return None
    ops = [last]
    for op in ops:
        sources = {x.op: None for x in op.inputs if x is not norm.x and not tfl.is_weight(x)}
        ops += [source for source in sources if source and source not in ops]
    if any(user not in ops for op in ops[1:] for x in op.results for user in x.users):
        return None
    if any(op.block is not last.block for op in ops):
        return None
    return Fusion(norm.name, ops[::-1], partial(_lower, last, norm))


def _lower(last: Op, norm: nn.Norm, context: Context) -> None:
    affine = (Register.__mul__, norm.gain), (Register.__add__, norm.bias)
    stages = [Stage(function, [context.view(x)]) for function, x in affine if x]
    source = context.with_dense_rows(context.view(norm.x))
    is_centered = isinstance(norm, nn.LayerNorm)
    normalize_rows(context.plan, source, context.epilogue(last, *stages), norm.epsilon, is_centered)
