"""From tf ops to builtins. A rule either gives the builtin, or tf ops that are nearer to one.

The rules that work around a kernel's limits come first, and the table of plain cases last.
"""

from __future__ import annotations

from tensorkiln.dialects import nn
from tensorkiln.dialects.func import Func, Return
from tensorkiln.ir import Module, Value, const
from tensorkiln.rewrite import Rule, apply_rules, register_pass, rule, rules_in
from tensorkiln.transforms.legalize_tf import (
    arithmetic,
    arrays,
    builtins,
    control_flow,
    convolutions,
    elements,
    empty,
    fake_quant,
    fractions,
    matmuls,
    nn_builtins,
    ranks,
    sampling,
    scattering,
    selection,
    slices,
    state,
    suppression,
)

RULES = rules_in(
    nn_builtins,
    control_flow,
    state,
    empty,
    fake_quant,
    fractions,
    arithmetic,
    arrays,
    slices,
    matmuls,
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


def in_builtins(op: nn.NnOp, *more_rules: Rule) -> Value:
    """Returns the decomposition of `op` as detached builtins, for a device that lacks the op."""
    operands = [x for x in op.inputs if x.constant is None]
    function = Func.empty("formula", [x.type for x in operands])
    inside = {x: const(x.array, x.element) for x in op.inputs if x.constant is not None}
    formula = op.clone(inside | dict(zip(operands, function.arguments))).decomposed()
    function.body.block.append(Return([formula]))
    apply_rules(function, [*RULES, rule(_decompose_inner), *more_rules])
    mapping = dict(zip(function.arguments, operands))
    *_, end = [inner.clone(mapping) for inner in function.body.block]
    return end.inputs[0]


def _decompose_inner(op: nn.NnOp) -> Value:
    return op.decomposed()
