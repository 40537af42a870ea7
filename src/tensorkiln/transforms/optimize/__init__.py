"""The optimizer of the tfl dialect. A file holds one family of rules, under its equations."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl.kernel import parse_release
from tensorkiln.ir import BOOL, I32, I64, Module, Op, Tensor
from tensorkiln.rewrite import Rule, apply_rules, register_pass, rules_in
from tensorkiln.transforms.cleanup import eliminate_common_subexpressions
from tensorkiln.transforms.optimize import (
    activations,
    algebra,
    arithmetic,
    broadcasts,
    clamps,
    dynamic_shapes,
    integers,
    layout,
    lookups,
    masks,
    matmul,
    moments,
    no_ops,
    normalizations,
    padding,
    pairs,
    reshapes,
    shuffles,
    trained,
    transposes,
    weights,
)
from tensorkiln.transforms.optimize.guard import Guarded

MAX_LAYOUT_ROUNDS = 8  # Each moves every island that does not border on another that moves.


@register_pass("canonicalize")
def canonicalize(module: Module) -> None:
    """Refine shapes, fold constants, merge equal ops and remove unused ones."""
    apply_rules(module, [trained.fold_trained_layout])
    eliminate_common_subexpressions(module)


@register_pass("tfl-optimize-broadcast-like")
def optimize_broadcasts(module: Module) -> None:
    """Remove broadcasts, tiles and fills that an elementwise op makes needless."""
    _apply(module, rules_in(broadcasts))


@register_pass("tfl-simplify-indexing")
def simplify_indexing(module: Module, *, runtime_version: str = "") -> None:
    """Simplify shape arithmetic, indices and masks, and narrow them to int32."""
    if any(op.constant is None and _makes_integers(op) for op in module.walk()):
        eliminate_common_subexpressions(module)  # Layers are then seen to share their mask.
        rules = rules_in(broadcasts, no_ops, algebra, integers, masks)
        _apply(module, [reshapes.merge_reshapes, *rules], runtime_version)
        eliminate_common_subexpressions(module)


@register_pass("tfl-optimize-batch-matmul")
def optimize_batch_matmuls(module: Module) -> None:
    """Turn matmuls with weights into fully_connected, and transposes into adjoint flags."""
    if _holds(module, tfl.BatchMatMul):
        _apply(module, rules_in(matmul))
        eliminate_common_subexpressions(module)  # Tied weights are then seen to be shared.


@register_pass("tfl-push-transpose-through-ewise")
def push_transposes(module: Module) -> None:
    """Move transposes through the ops that work in any layout, until they cancel."""
    if not _holds(module, tfl.Transpose):
        return
    moving_pairs = [pairs.drop_repeated_pair, pairs.round_before_padding]
    # A transpose that moves no data is not yet made a reshape: it still shows the way.
    local = [
        transposes.merge_transposes,
        transposes.merge_transposes_across_reshape,
        transposes.transpose_after_squeeze,
        transposes.transpose_before_expand_dims,
        reshapes.merge_reshapes,
        reshapes.keep_reduced_axes,
        *moving_pairs,
        layout.sink_transposes,
    ]
    with pairs.pairs_as_ops(module):
        _apply(module, [*moving_pairs, shuffles.shuffle_by_gathering])
        for _ in range(MAX_LAYOUT_ROUNDS):
            _apply(module, local)
            eliminate_common_subexpressions(module)
            if (change_layout := layout.plan_layouts(module)) is None:
                break
            _apply(module, [change_layout, transposes.merge_transposes])
        if _holds(module, tfl.Gather):
            _apply(module, [shuffles.shuffle_by_transposing])


@register_pass("tfl-optimize")
def optimize(module: Module, *, runtime_version: str = "") -> None:
    """Simplify, recognize idioms, and fuse arithmetic, padding and activations into layers."""
    families = (broadcasts, no_ops, algebra, lookups, transposes, reshapes, matmul, clamps)
    simplifying = rules_in(*families, normalizations, moments, arithmetic, pairs)
    # Fusion comes second, because it would take idioms apart. By then each chain of constant
    # arithmetic has one factor left, so weights are scaled once.
    fusing = [clamps.fuse_activation, reshapes.compute_before_reshape]
    last = [pairs.range_before_factor]  # A further pair would stand in the way of the others.
    simplifying = [each for each in simplifying if each not in (*fusing, *last)]
    with pairs.pairs_as_ops(module) as has_pairs:
        _apply(module, [*rules_in(activations), *simplifying], runtime_version)
        _apply(module, [*rules_in(weights, padding), *simplifying, *fusing], runtime_version)
        if has_pairs:
            _apply(module, last, runtime_version)


def _apply(module: Module, rules: Iterable[Rule], runtime_version: str = "") -> None:
    release = parse_release(runtime_version) if runtime_version else None
    guarded = [Guarded(each, release) for each in rules]
    with np.errstate(all="ignore"):
        apply_rules(module, [*rules_in(dynamic_shapes, trained), *guarded])


def _holds(module: Module, kind: type[Op]) -> bool:
    return any(isinstance(op, kind) for op in module.walk())


def _makes_integers(op: Op) -> bool:
    types = (x.type for x in op.results)
    return any(isinstance(x, Tensor) and x.element in (BOOL, I32, I64) for x in types)
