"""After a mismatch, finds the pass, rule and op where the result first went wrong."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from tensorkiln.backends.tflite.writer import TfliteFile
from tensorkiln.dialects.func import signatures
from tensorkiln.errors import ModelError
from tensorkiln.evaluate import Evaluator, NoSemantics
from tensorkiln.ir import Module, Op, Quantized, Value
from tensorkiln.rewrite import Step, flag_of, limit_rewrites
from tensorkiln.runtime.litert import LiteRT
from tensorkiln.runtime.values import run_real
from tensorkiln.verify.difference import Difference
from tensorkiln.verify.reference import TOLERANCE, Call, Reference


def blame_passes(reference: Reference, steps: Sequence[Step]) -> str:
    """Runs the passes again, evaluating after each. Returns "" if none changes the answers."""
    module = reference.source.clone()
    if _is_wrong(reference, module):
        return ""
    for step in steps:
        before = module.clone()
        with limit_rewrites(math.inf) as trial:
            step(module)
        if _is_wrong(reference, module):
            rule = _blame_rule(reference, before, step, trial.count)
            return f"The first wrong step is the pass {flag_of(step)}{rule}."
    return ""


def _blame_rule(reference: Reference, before: Module, step: Step, rewrites: int) -> str:
    """Bisects on how many of the pass's rewrites are let through."""
    culprits = {}

    def is_wrong_after(count: int) -> bool:
        module = before.clone()
        # A pass may refuse what it was stopped from finishing.
        with limit_rewrites(count) as trial, suppress(ModelError):
            step(module)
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


def blame_kernel(call: Call, result: Module, file: TfliteFile, content: bytes) -> str:
    """The first op whose result on LiteRT is not what its NumPy semantics give for its operands."""
    signature = next(each for each in signatures(result) if each.key == call.key)
    places = file.tensor_indices()
    culprits: list[Op] = []

    def hold_against_litert(op: Op, arrays: list[Any]) -> list[Any]:
        if op.parent is not signature.function or op.constant is not None or not op.pure:
            return arrays
        actual = [engine.tensor(*places[value]) for value in op.results]
        if not all(map(_agrees, op.results, actual, arrays)):
            culprits.append(op)
        return actual

    try:
        engine = LiteRT(content, keep_tensors=True)
        run_real(engine, signature, call.inputs)
        run_real(Evaluator(result, hold_against_litert), signature, call.inputs)
    except ModelError:
        pass
    if culprits:
        return f"No pass changes the answers; LiteRT first departs from them at {culprits[0]}."
    return (
        "No pass changes the answers, nor does a single call of any of LiteRT's own kernels: "
        "the cause is its XNNPACK delegate, or state that is kept between calls."
    )


def _agrees(value: Value, actual: Any, expected: Any) -> bool:
    difference = Difference.between(actual, expected)
    return difference.worst <= (
        2 if isinstance(value.element, Quantized) else TOLERANCE * difference.peak
    )
