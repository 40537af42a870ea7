"""Finds nn ops in the formulas that frameworks and converters write for them.

The rules identify ops by their abstract class or NumPy function, so they read tf and tfl alike. A
rule only builds a detached op, so `recognize` also serves those who want to look and change
nothing.
"""

from __future__ import annotations

from tensorkiln.dialects import nn
from tensorkiln.ir import Module, Op
from tensorkiln.rewrite import Replacement, Rule, apply_rules, register_pass, rules_in
from tensorkiln.transforms.cleanup import eliminate_common_subexpressions
from tensorkiln.transforms.lowering import Supports
from tensorkiln.transforms.raising import activations, attention, kernels, norms, softmax

RULES = rules_in(kernels, activations, softmax, norms, attention)


class _IfSupported(Rule):
    def __init__(self, unfiltered: Rule, supports: Supports) -> None:
        super().__init__(unfiltered.function)
        self.supports = supports

    def __call__(self, op: Op) -> Replacement:
        raised = super().__call__(op)
        return raised if isinstance(raised, nn.NnOp) and self.supports(raised) else None


@register_pass("raise-to-nn")
def raise_to_nn(module: Module, supports: Supports | None = None) -> None:
    """Replace the formulas of activations, norms and attention by nn ops.

    With `supports`, only activations are looked for, since no back end takes a norm or an attention
    whole: those would just be decomposed again.
    """
    if supports is None:
        apply_rules(module, attention.PREPARING)
        apply_rules(module, RULES)
    elif any(map(activations.is_gate, module.walk())):
        eliminate_common_subexpressions(module)
        apply_rules(module, [_IfSupported(activations.raise_activation, supports)])


def recognize(op: Op) -> nn.NnOp | None:
    """Returns the nn op that ends at `op`, if one does. Its operands are values of the graph."""
    found = (each(op) for each in RULES if isinstance(op, each.root))
    return next((raised for raised in found if isinstance(raised, nn.NnOp)), None)
