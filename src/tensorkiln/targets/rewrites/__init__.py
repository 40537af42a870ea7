"""Rules that replace ops that a device refuses by ops that it runs."""

from __future__ import annotations

from tensorkiln.ir import Op
from tensorkiln.rewrite import Replacement, Rule, apply_rules
from tensorkiln.targets.target import Target

REWRITES: dict[str, Rule] = {}  # By the names that target files use.


class _WhereRefused(Rule):
    def __init__(self, rule: Rule, target: Target) -> None:
        super().__init__(rule.function)
        self.root, self.target = rule.root, target

    def __call__(self, op: Op) -> Replacement:
        return None if self.target.supports(op) else super().__call__(op)


def fit(root: Op, target: Target) -> None:
    """Apply the target's rewrites to all that `root`, a module or a function, holds."""
    needed = [_WhereRefused(REWRITES[name], target) for name in target.rewrites]
    if rules := [*needed, *(REWRITES[name] for name in target.preferred_rewrites)]:
        apply_rules(root, rules)
