"""Legalizes StableHLO to tf ops, which `legalize_tf` and the optimizer take the rest of the way.

StableHLO writes a layer as many small ops. The rules here put back what needs its structure to be
seen: broadcasts, pools, arg-max, lookups, transposed convolutions and resizes. Idioms that other
frameworks decompose too, such as softmax and GELU, are left to the optimizer.
"""

from __future__ import annotations

from tensorkiln.frontends.stablehlo.legalize import (
    arrays,
    control_flow,
    convolutions,
    elementwise,
    guards,
    idioms,
    indexing,
    kept_axes,
    layers,
    pools,
    prepare,
    quantized,
    reductions,
    resizes,
    windows,
)
from tensorkiln.frontends.stablehlo.legalize.channels_last import make_channels_last
from tensorkiln.frontends.stablehlo.legalize.division import recognize_floor_division
from tensorkiln.ir import Module
from tensorkiln.rewrite import apply_rules, register_pass, rules_in

RULES = [
    *rules_in(prepare, quantized, idioms, guards, kept_axes, resizes),
    make_channels_last,
    *rules_in(elementwise, arrays, windows, indexing, reductions, pools),
    *rules_in(convolutions, layers, control_flow),
]


@register_pass("tf-legalize-hlo")
def legalize_stablehlo(module: Module) -> None:
    """Replace stablehlo and chlo ops by tf ops. Any that have no such form stay."""
    apply_rules(module, [recognize_floor_division], folding=False)  # Before its ops are lowered.
    apply_rules(module, RULES)
