"""Rules, the driver that applies them, and the registry of passes."""

from tensorkiln.rewrite.driver import Trial, apply_rules, erase_if_dead, limit_rewrites
from tensorkiln.rewrite.folding import fold
from tensorkiln.rewrite.registry import PASSES, ModulePass, Pass, flag_of, register_pass
from tensorkiln.rewrite.rules import Replacement, Rule, require, rule, rules_in, why_unmatched

__all__ = [
    "PASSES",
    "ModulePass",
    "Pass",
    "Replacement",
    "Rule",
    "Trial",
    "apply_rules",
    "erase_if_dead",
    "flag_of",
    "fold",
    "limit_rewrites",
    "register_pass",
    "require",
    "rule",
    "rules_in",
    "why_unmatched",
]
