"""Holds a written file, run on stock LiteRT, against its source."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorkiln.dialects.func import signatures
from tensorkiln.errors import VerificationError
from tensorkiln.exporters.tflite import TfliteFile
from tensorkiln.ir import Module, Quantized, Tensor, spell_shape
from tensorkiln.rewrite import Step
from tensorkiln.runtime.litert import LiteRT, LiteRTRefusal
from tensorkiln.runtime.values import Arrays
from tensorkiln.verify.blame import blame_kernel, blame_passes
from tensorkiln.verify.reference import TOLERANCE, Call, Reference

WAY_OUT = "Nothing was written. This is a fault in the conversion; --no-verify writes it anyway."


class Verdict(NamedTuple):
    calls: int = 0
    error: float | None = None  # The worst, as a share of its output's greatest magnitude.
    unchecked: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()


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


def judge(
    reference: Reference, answers: list[Arrays], result: Module, blame: Callable[[Call], str]
) -> Verdict:
    """`answers` are those of `result`. `blame` gives the cause of a wrong one."""
    unchecked = list(reference.unchecked)
    random_op = next((op for op in result.walk() if op.is_random), None)
    if mismatch := reference.mismatch(answers, shapes_only=random_op is not None):
        call = reference.calls[mismatch.call]
        shapes = ", ".join(f"{name} {spell_shape(x.shape)}" for name, x in call.inputs.items())
        raise VerificationError(
            f"verification failed: {mismatch.description} (call {mismatch.call + 1}: {shapes})\n"
            f"{blame(call)}\n{WAY_OUT}"
        )
    if random_op is not None:
        unchecked.append(f"the outputs' values, since {random_op} is random; their shapes agree")
        return Verdict(len(answers), None, tuple(unchecked))
    return _measured(reference, answers, unchecked)


def _measured(reference: Reference, answers: list[Arrays], unchecked: list[str]) -> Verdict:
    differences = reference.differences(answers)
    error = max((difference.relative for difference in differences.values()), default=None)
    remarks = []
    if error is not None and error > TOLERANCE:
        remarks.append(
            "the source's trained ranges became integer arithmetic, which rounds differently"
            if reference.is_quantized
            else "the source is as sensitive to its own rounding as the error shown"
        )
    for name, difference in differences.items():
        if not difference.signal:
            remarks.append(f"'{name}' was zero on every input tried, which proves little")
    return Verdict(len(answers), error, tuple(unchecked), tuple(remarks))


def _is_quantized(module: Module) -> bool:
    types = (result.type for op in module.walk() for result in op.results)
    return any(isinstance(type, Tensor) and isinstance(type.element, Quantized) for type in types)
