"""Runs a model as a GPU does by default, in float16, and names the op that ruins an output.

Each op on the device has its operands and results rounded to float16. Sums within an op are not:
how a kernel accumulates is its own affair.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import signatures
from tensorkiln.errors import ModelError, VerificationError
from tensorkiln.evaluate import Evaluator, Observer, execute
from tensorkiln.ir import F32, Array, Module, Op, Tensor, Value
from tensorkiln.runtime.values import Arrays, run_real
from tensorkiln.verify.difference import Difference
from tensorkiln.verify.reference import Call, Reference
from tensorkiln.verify.verdict import Verdict

MIN_DECIBELS = 15.0  # A sound model has 35 to 70, and one that overflows has about 0.
LARGEST = float(np.finfo(np.float16).max)
MASKED = -(2.0**24)  # A logit this low only stands for −∞.
MAX_KEPT = 1 << 14  # Elements of each tensor, when looking for the op to blame.
WAY_OUT = (
    "Nothing was written. Scale the model's values to lie between 1e-4 and 6e4; or turn off half "
    "precision in the app's GPU options, and convert with --target gpu-float32. If the model "
    "never sees such values, give samples of real inputs with --calibration."
)


def _rounded(value: Value | None, array: Any) -> Any:
    if value is None or not isinstance(value.type, Tensor) or value.element is not F32:
        return array
    with np.errstate(over="ignore"):
        return np.asarray(array).astype(np.float16).astype(np.float32)


class HalfEvaluator(Evaluator):
    """Evaluates `half_ops` in float16, and the other ops in their own types."""

    def __init__(
        self, module: Module, half_ops: Collection[Op], observer: Observer | None = None
    ) -> None:
        self._half_ops = half_ops
        super().__init__(module, observer)

    def _execute(self, op: Op) -> list[Any]:
        if op not in self._half_ops:
            return super()._execute(op)
        operands = [x and _rounded(x, self._values[x]) for x in op.operands]
        results = list(map(_rounded, op.results, execute(op, self, operands)))
        return results if self._observer is None else self._observer(op, results)


def _difference(got: Array, right: Array) -> Difference:
    if right.dtype.kind == "f" and got.shape == right.shape:
        right = np.where((right <= MASKED) & (got == -np.inf), got, right)
    return Difference.between(got, right)


def _is_ruined(pairs: list[tuple[Array, Array]]) -> bool:
    """Returns whether an output is lost. Indices are only if most change, as near ties flip."""
    if pairs[0][1].dtype.kind in "fc":
        return _decibels(pairs) < MIN_DECIBELS
    wrong = sum(x.size if x.shape != y.shape else np.count_nonzero(x != y) for x, y in pairs)
    return bool(wrong > max(sum(right.size for _, right in pairs) / 2, 1))


def _decibels(pairs: list[tuple[Array, Array]]) -> float:
    total = Difference()
    for got, right in pairs:
        total = total.merge(_difference(got, right))
    return total.decibels


def verify_half_precision(
    verdict: Verdict, reference: Reference, module: Module, half_ops: Collection[Op]
) -> Verdict:
    """Returns `verdict` with what float16 costs, or raises if that ruins an output."""
    if verdict.error is None or not half_ops:
        return verdict
    keyed = {signature.key: signature for signature in signatures(module)}
    try:
        answers = reference.replay(HalfEvaluator(module, half_ops), keyed)
    except ModelError as error:
        return verdict._replace(unchecked=(*verdict.unchecked, f"half precision, since {error}"))
    outputs: dict[tuple[str, str], list[tuple[Array, Array]]] = {}
    for call, answer in zip(reference.calls, answers):
        for name, right in call.outputs.items():
            outputs.setdefault((call.key, name), []).append((answer[name], right))
    for (key, name), pairs in outputs.items():
        if _is_ruined(pairs):
            cause = _blame(module, half_ops, reference.calls, keyed[key].outputs[name])
            raise VerificationError(
                f"verification failed: half precision, in which the GPU computes, ruins the output "
                f"'{name}' of '{key}'\n{cause}\n{WAY_OUT}"
            )
    floats = [pairs for pairs in outputs.values() if pairs[0][1].dtype.kind == "f"]
    worst = min(map(_decibels, floats), default=math.inf)
    kept = f"is {worst:.0f} dB from the source" if worst < math.inf else "keeps its outputs"
    return verdict._replace(remarks=(*verdict.remarks, f"in simulated float16 it {kept}"))


class _Seen(NamedTuple):
    sample: Array
    overflows: int  # Elements that are infinite or NaN.
    peak: float


def _record(seen: dict[Value, list[_Seen]], op: Op, results: list[Any]) -> list[Any]:
    for value, array in zip(op.results, results):
        if isinstance(array, np.ndarray) and array.dtype.kind in "fiub":
            sample = array.ravel()[:: array.size // MAX_KEPT + 1].copy()
            is_finite = np.isfinite(array)
            peak = float(np.abs(array[is_finite].astype(float)).max(initial=0))
            seen.setdefault(value, []).append(_Seen(sample, int((~is_finite).sum()), peak))
    return results


def _trace(module: Module, ops: Collection[Op], calls: list[Call]) -> dict[Value, list[_Seen]]:
    seen: dict[Value, list[_Seen]] = {}
    engine = HalfEvaluator(module, ops, partial(_record, seen))
    for call in calls:
        run_real(engine, engine.signatures[call.key], call.inputs)
    return seen


def _blame(module: Module, half_ops: Collection[Op], calls: list[Call], output: Value) -> str:
    """Walks back from `output` through ruined values, to the op whose operands were sound."""
    exact, half = _trace(module, (), calls), _trace(module, half_ops, calls)

    def overflows(value: Value) -> bool:
        return any(x.overflows > y.overflows for x, y in zip(half[value], exact[value]))

    def is_ruined(value: Value) -> bool:
        if value not in half or value not in exact:
            return False
        pairs = [(x.sample, y.sample) for x, y in zip(half[value], exact[value])]
        return overflows(value) or _is_ruined(pairs)

    def peak(value: Value) -> float:
        if value in exact:
            return max(each.peak for each in exact[value])
        return _input_peak(module, calls, value)

    value = output
    while value.op and (earlier := next(filter(is_ruined, value.op.inputs), None)):
        value = earlier
    if value.op is None or value not in half:
        return "No single op is the cause."
    floats = [x for x in value.op.inputs if isinstance(x.type, Tensor) and x.element is F32]
    for x in (*floats, value):
        noun = "its result" if x is value else "a constant" if tfl.is_weight(x) else "an operand"
        if peak(x) > LARGEST:
            return f"At {value.op}, {noun} reaches {peak(x):.3g}; float16 ends at {LARGEST:.0f}."
    fault = "is infinite or NaN" if overflows(value) else "loses its digits"
    return f"At {value.op}, the result {fault} in float16; it should reach {peak(value):.3g}."


def _input_peak(module: Module, calls: list[Call], value: Value) -> float:
    fed: list[tuple[Arrays, str]] = [
        (call.inputs, name)
        for signature in signatures(module)
        for name, argument in signature.inputs.items()
        for call in calls
        if argument is value and call.key == signature.key
    ]
    return max((float(np.abs(inputs[name]).max(initial=0)) for inputs, name in fed), default=0.0)
