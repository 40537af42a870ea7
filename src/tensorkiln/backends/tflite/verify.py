"""Holds a written file, run on stock LiteRT, against its source."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln.backends.tflite.writer import TfliteFile
from tensorkiln.dialects.func import signatures
from tensorkiln.dialects.tfl import quantized_element
from tensorkiln.errors import VerificationError
from tensorkiln.ir import Module
from tensorkiln.rewrite import Step
from tensorkiln.runtime.litert import LiteRT, LiteRTRefusal
from tensorkiln.verify.blame import blame_kernel, blame_passes
from tensorkiln.verify.reference import Call, Reference
from tensorkiln.verify.verdict import WAY_OUT, Verdict, judge


def verify_tflite(
    reference: Reference, steps: Sequence[Step], result: Module, file: TfliteFile, content: bytes
) -> Verdict:
    """`steps` turned the reference's source into `result`, whose file holds `content`."""
    try:
        engine = LiteRT(content)
        answers = reference.replay(engine, {each.key: each for each in signatures(result)})
    except LiteRTRefusal as refusal:
        if refusal.lacks_custom_op:
            return Verdict(unchecked=(f"the whole file, since it holds a custom op ({refusal})",))
        cause = blame_passes(reference, steps)
        lines = f"the converted model does not run. {refusal}", cause, WAY_OUT
        raise VerificationError("\n".join(filter(None, lines))) from refusal
    del engine

    reference.is_quantized = _is_quantized(result) and not _is_quantized(reference.source)

    def blame(call: Call) -> str:
        return blame_passes(reference, steps) or blame_kernel(call, result, file, content)

    return judge(reference, answers, result, blame)


def _is_quantized(module: Module) -> bool:
    return any(
        quantized_element(result) is not None for op in module.walk() for result in op.results
    )
