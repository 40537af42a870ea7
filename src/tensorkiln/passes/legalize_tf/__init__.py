"""From tf ops to builtins. A rule either gives the builtin, or tf ops that are nearer to one.

The rules that work around a kernel's limits come first, and the table of plain cases last.
"""

from __future__ import annotations

from tensorkiln.ir import Module
from tensorkiln.passes.legalize_tf import (
    arithmetic,
    arrays,
    builtins,
    control_flow,
    convolutions,
    elements,
    empty,
    fake_quant,
    fractions,
    products,
    ranks,
    sampling,
    scattering,
    selection,
    slices,
    state,
    suppression,
)
from tensorkiln.rewrite import apply_rules, register_pass, rules_in

RULES = rules_in(
    control_flow,
    state,
    empty,
    fake_quant,
    fractions,
    arithmetic,
    arrays,
    slices,
    products,
    scattering,
    selection,
    suppression,
    sampling,
    elements,
    ranks,
    convolutions,
    builtins,
)


@register_pass("tfl-legalize-tf")
def legalize_tf(module: Module) -> None:
    """Replace tf ops by builtins that LiteRT's kernels accept. Any others stay."""
    apply_rules(module, RULES)
