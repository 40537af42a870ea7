"""Checks a module that was written and read back against its source, on the evaluator."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorkiln.errors import ModelError, VerificationError
from tensorkiln.evaluate import Evaluator, NoSemantics
from tensorkiln.ir import Module
from tensorkiln.rewrite import ModulePass
from tensorkiln.verify.blame import blame_passes
from tensorkiln.verify.reference import Reference
from tensorkiln.verify.verdict import WAY_OUT, Verdict, judge

_EXPORTER = "No pass changes the answers; the cause is in how the result is written."


def verify_evaluated(
    reference: Reference, passes: Sequence[ModulePass], read: Callable[[], Module]
) -> Verdict:
    """Verifies what `read` gives, which `passes` made of the reference's source."""
    if not reference.calls:
        return Verdict(unchecked=tuple(reference.unchecked))
    try:
        written = read()
        evaluator = Evaluator(written)
        answers = reference.replay(evaluator, evaluator.signatures)
    except NoSemantics as gap:
        return Verdict(unchecked=(f"the whole model, since {gap}",))
    except ModelError as error:
        cause = blame_passes(reference, passes) or _EXPORTER
        raise VerificationError(
            f"the converted model does not run. {error}\n{cause}\n{WAY_OUT}"
        ) from error
    return judge(
        reference, answers, written, lambda _: blame_passes(reference, passes) or _EXPORTER
    )
