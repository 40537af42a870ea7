"""Judges a result's answers: an error if they are wrong, and else how near they are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tensorkiln.errors import VerificationError
from tensorkiln.ir import Module, format_shape
from tensorkiln.runtime.values import Arrays
from tensorkiln.verify.reference import TOLERANCE, Call, Reference

WAY_OUT = "Nothing was written. This is a fault in the conversion; --no-verify writes it anyway."


class Verdict(NamedTuple):
    calls: int = 0
    error: float | None = None  # The worst, as a share of its output's greatest magnitude.
    unchecked: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()

    def facts(self) -> dict[str, Any]:
        return self._asdict() | {"unchecked": [*self.unchecked], "remarks": [*self.remarks]}


def judge(
    reference: Reference, answers: list[Arrays], result: Module, blame: Callable[[Call], str]
) -> Verdict:
    """Judges the `answers` of `result`. `blame` gives the cause of a wrong one."""
    unchecked = list(reference.unchecked)
    random_op = next((op for op in result.walk() if op.is_random), None)
    if random_op is not None and _all_agree(reference, answers):
        random_op = None  # These inputs scale its noise to nothing.
    if mismatch := reference.mismatch(answers, shapes_only=random_op is not None):
        call = reference.calls[mismatch.call]
        shapes = ", ".join(f"{name} {format_shape(x.shape)}" for name, x in call.inputs.items())
        raise VerificationError(
            f"verification failed: {mismatch.description} (call {mismatch.call + 1}: {shapes})\n"
            f"{blame(call)}\n{WAY_OUT}"
        )
    if random_op is not None:
        unchecked.append(f"the outputs' values, since {random_op} is random; their shapes agree")
        return Verdict(len(answers), None, tuple(unchecked))
    return _measured(reference, answers, unchecked)


def _all_agree(reference: Reference, answers: list[Arrays]) -> bool:
    pairs = zip(reference.calls, answers)
    if any(got[name].shape != y.shape for call, got in pairs for name, y in call.outputs.items()):
        return False
    return all(each.relative <= TOLERANCE for each in reference.differences(answers).values())


def _measured(reference: Reference, answers: list[Arrays], unchecked: list[str]) -> Verdict:
    differences = reference.differences(answers)
    error = max((difference.relative for difference in differences.values()), default=None)
    remarks = []
    if error is not None and error > TOLERANCE:
        remarks.append(
            "the source's ranges or weights became integer arithmetic, which rounds differently"
            if reference.is_quantized
            else "the source is as sensitive to its own rounding as the error shown"
        )
    for name, difference in differences.items():
        if not difference.signal:
            remarks.append(f"'{name}' was zero on every input tried, which proves little")
    return Verdict(len(answers), error, tuple(unchecked), tuple(remarks))
