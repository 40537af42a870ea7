"""Rules that replace ops that a device refuses by ops that it runs.

A rule knows no device. `fit` searches: it takes the first of the target's rules whose new ops all
run, or can in turn be rewritten. So an op that nothing helps stays as it was.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorkiln.backends.tflite.devices.rewrites import (
    formulas,
    indexing,
    layers,
    layout,
    loops,
    matmuls,
    ranks,
)
from tensorkiln.backends.tflite.devices.target import Target
from tensorkiln.dialects import tfl
from tensorkiln.ir import Op, Value
from tensorkiln.rewrite import Replacement, Rule, apply_rules, rules_in
from tensorkiln.transforms import equivalents
from tensorkiln.transforms.aliasing import separate_aliases
from tensorkiln.transforms.cleanup import eliminate_common_subexpressions
from tensorkiln.transforms.optimize import algebra, clamps, no_ops, reshapes, transposes, weights
from tensorkiln.transforms.optimize.guard import Where

# By the names that target files use.
REWRITES = {
    rule.name: rule
    for rule in (
        *rules_in(ranks, layout, indexing, layers, matmuls, formulas, loops, equivalents),
        reshapes.spell_as_reshape,
    )
}
_COPY = formulas.copy_repeated_operand
_TIDYING = [
    *rules_in(no_ops, reshapes, transposes, weights),
    algebra.drop_neutral_operand,
    clamps.fuse_activation,
]


def fit(root: Op, target: Target) -> None:
    """Applies the target's rewrites to all that `root`, a module or a function, holds."""
    needed = [REWRITES[name] for name in target.rewrites]
    preferred = [REWRITES[name] for name in target.preferred_rewrites]
    changed = bool(preferred) and apply_rules(root, preferred)
    in_float = target._replace(floats_as="float32")
    # What cannot run quantized may still run in float, where the quantizer will then leave it.
    tests = [target.supports, lambda op: target.supports(op) or in_float.supports(op)]
    if needed and (apply_rules(root, [_Search(needed, runs) for runs in tests]) or changed):
        eliminate_common_subexpressions(root)
        tidying = [Where(target.supports, rule) for rule in _TIDYING]
        apply_rules(root, [reshapes.merge_reshapes, *tidying])
        eliminate_common_subexpressions(root)
        # Merging equal ops may have given one of their users the same operand twice.
        apply_rules(root, [_Search([x for x in needed if x is _COPY], tests[1])])
        separate_aliases(root)


class _Search(Rule):
    def __init__(self, rules: Sequence[Rule], runs: Callable[[Op], bool]) -> None:
        super().__init__(self.fit_to_device)
        self.root, self.rules, self.runs = tfl.TflOp, rules, runs

    def fit_to_device(self, op: Op) -> Replacement:
        return None if self.runs(op) else self._rewritten(op, frozenset())

    def _rewritten(self, op: Op, tried: frozenset[object]) -> Sequence[Value] | None:
        """Tries each rule, but none on its own new ops of the same class, so the search ends."""
        for rule in self.rules:
            attempt = rule, type(op)
            if isinstance(op, rule.root) and attempt not in tried and (new := _values(rule(op))):
                # The ops of an unrolled loop are fitted later, one by one.
                fitted = new if op.regions else self._fitted(new, op, tried | {attempt})
                if fitted:
                    return fitted
        return None

    def _fitted(
        self, values: Sequence[Value], old: Op, tried: frozenset[object]
    ) -> list[Value] | None:
        mapping: dict[Value, Value] = {}
        for op in _new_ops(values, old):
            op.set_operands(x and mapping.get(x, x) for x in op.operands)
            # Reshapes at the ends are about to merge with their neighbours.
            if not (isinstance(op, tfl.Reshape) or self.runs(op)):
                if (replacement := self._rewritten(op, tried)) is None:
                    return None
                mapping.update(zip(op.results, replacement))
        return [mapping.get(value, value) for value in values]


def _values(replacement: Replacement) -> Sequence[Value]:
    if isinstance(replacement, Op):
        return replacement.results
    return [replacement] if isinstance(replacement, Value) else replacement or ()


def _new_ops(values: Sequence[Value], old: Op) -> list[Op]:
    """Returns the ops between `old`'s operands and `values`, each after its producers."""
    seen, order = {x.op for x in old.inputs}, []
    stack = [(value.op, False) for value in values]
    while stack:
        op, is_ready = stack.pop()
        if is_ready and op is not None:
            order.append(op)
        elif isinstance(op, tfl.TflOp) and op.block is None and op not in seen:
            seen.add(op)
            stack += [(op, True), *((x.op, False) for x in op.inputs)]
    return order
