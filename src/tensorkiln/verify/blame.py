"""After a mismatch, finds the pass, rule and op where the result first went wrong."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress

from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator, NoSemantics
from tensorkiln.ir import Module
from tensorkiln.rewrite import ModulePass, flag_of, limit_rewrites
from tensorkiln.verify.reference import Reference


def blame_passes(reference: Reference, passes: Sequence[ModulePass]) -> str:
    """Runs the passes again, evaluating after each. Returns "" if none changes the answers."""
    module = reference.source.clone()
    if _is_wrong(reference, module):
        return ""
    for each in passes:
        before = module.clone()
        with limit_rewrites(math.inf) as trial:
            each(module)
        if _is_wrong(reference, module):
            rule = _blame_rule(reference, before, each, trial.count)
            return f"The first wrong pass is {flag_of(each)}{rule}."
    return ""


def _blame_rule(reference: Reference, before: Module, culprit: ModulePass, rewrites: int) -> str:
    """Bisects on how many of the pass's rewrites are let through."""
    culprits = {}

    def is_wrong_after(count: int) -> bool:
        module = before.clone()
        # A pass may refuse what it was stopped from finishing.
        with limit_rewrites(count) as trial, suppress(ModelError):
            culprit(module)
        culprits[count] = f", where the rule {trial.last_rule} rewrote {trial.last_op}"
        return _is_wrong(reference, module)

    first = bisect_left(range(rewrites + 1), True, key=is_wrong_after)
    return culprits[first] if 0 < first <= rewrites else ""


def _is_wrong(reference: Reference, module: Module) -> bool:
    try:
        evaluator = Evaluator(module)
        return reference.mismatch(reference.replay(evaluator, evaluator.signatures)) is not None
    except NoSemantics:
        return False
    except ModelError:
        return True
