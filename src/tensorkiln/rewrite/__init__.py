"""Rules, the driver that applies them, and the registry of passes."""

# mypy: implicit-reexport
# ruff: noqa: F401

from tensorkiln.rewrite.driver import Trial, apply_rules, erase_if_dead, limit_rewrites
from tensorkiln.rewrite.folding import fold
from tensorkiln.rewrite.registry import PASSES, ModulePass, Pass, flag_of, register_pass
from tensorkiln.rewrite.rules import (
    Replacement,
    Rule,
    require,
    rule,
    rule_for,
    rules_in,
    why_unmatched,
)
