"""Checks a written file, run on stock LiteRT, against its source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorkiln.backends.tflite.writer import TfliteFile
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import signatures
from tensorkiln.dialects.tfl import quantized_element
from tensorkiln.errors import ModelError, VerificationError
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import Handle, Module, Op, Quantized, Value
from tensorkiln.rewrite import ModulePass
from tensorkiln.runtime.litert import LiteRT, LiteRTRefusal
from tensorkiln.runtime.values import run_real
from tensorkiln.verify.blame import blame_passes
from tensorkiln.verify.difference import Difference
from tensorkiln.verify.reference import TOLERANCE, Call, Reference
from tensorkiln.verify.verdict import WAY_OUT, Verdict, judge


def verify_tflite(
    reference: Reference,
    passes: Sequence[ModulePass],
    result: Module,
    file: TfliteFile,
    content: bytes,
) -> Verdict:
    """Verifies `content`, the file of `result`, which `passes` made of the reference."""
    try:
        engine = LiteRT(content)
        answers = reference.replay(engine, {each.key: each for each in signatures(result)})
    except LiteRTRefusal as refusal:
        if refusal.lacks_custom_op:
            return Verdict(unchecked=(f"the whole file, since it holds a custom op ({refusal})",))
        cause = blame_passes(reference, passes)
        lines = f"the converted model does not run. {refusal}", cause, WAY_OUT
        raise VerificationError("\n".join(filter(None, lines))) from refusal
    del engine

    # A hybrid kernel rounds its input on each call, which the evaluator does not.
    rounds_inputs = reference.is_evaluated and any(
        isinstance(op, tfl.Linear) and op.is_hybrid for op in result.walk()
    )
    became_integer = _is_quantized(result) and not _is_quantized(reference.source)
    reference.is_quantized = became_integer or rounds_inputs

    def blame(call: Call) -> str:
        return blame_passes(reference, passes) or blame_kernel(call, result, file, content)

    return judge(reference, answers, result, blame)


def _is_quantized(module: Module) -> bool:
    return any(
        quantized_element(result) is not None for op in module.walk() for result in op.results
    )


def blame_kernel(call: Call, result: Module, file: TfliteFile, content: bytes) -> str:
    """Names the first op whose result on LiteRT differs from its NumPy semantics."""
    signature = next(each for each in signatures(result) if each.key == call.key)
    places = file.tensor_indices()
    culprits: list[Op] = []

    def hold_against_litert(op: Op, arrays: list[Any]) -> list[Any]:
        if op.parent is not signature.function or op.constant is not None or not op.pure:
            return arrays
        if any(isinstance(value.element, Handle) for value in op.results):
            return arrays  # LiteRT numbers its resources, where the evaluator names them.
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
