"""Holds a module that was written and read back against its source, both on the evaluator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorkiln.errors import ModelError, VerificationError
from tensorkiln.evaluate import Evaluator, NoSemantics
from tensorkiln.ir import Module
from tensorkiln.rewrite import Step
from tensorkiln.runtime.values import Arrays
from tensorkiln.verify.blame import blame_passes
from tensorkiln.verify.difference import Difference
from tensorkiln.verify.quantized import COLLAPSED, NOISY
from tensorkiln.verify.reference import Reference
from tensorkiln.verify.verdict import WAY_OUT, Verdict, judge

_EXPORTER = "No pass changes the answers; the cause is in how the result is written."


def verify_evaluated(
    reference: Reference, steps: Sequence[Step], read: Callable[[], Module]
) -> Verdict:
    """`steps` turned the reference's source into what was written, and `read` gives that."""
    if not reference.calls:
        return Verdict(unchecked=tuple(reference.unchecked))
    try:
        written = read()
        evaluator = Evaluator(written)
        answers = reference.replay(evaluator, evaluator.signatures)
    except NoSemantics as gap:
        return Verdict(unchecked=(f"the whole model, since {gap}",))
    except ModelError as error:
        cause = blame_passes(reference, steps) or _EXPORTER
        raise VerificationError(
            f"the converted model does not run. {error}\n{cause}\n{WAY_OUT}"
        ) from error
    return judge(reference, answers, written, lambda _: blame_passes(reference, steps) or _EXPORTER)


def measure_quantized(
    plain: Module, written: Module, samples: Mapping[str, Sequence[Arrays]]
) -> dict[str, Any]:
    """Returns the report's `outputs`, `worst_layers` and `warnings`. A collapsed output fails."""
    outputs, warnings = [], []
    is_random = any(op.is_random for op in plain.walk())
    for key, inputs in samples.items():
        try:
            exact, rounded = Evaluator(plain), Evaluator(written)
            pairs = [(rounded(sample, key), exact(sample, key)) for sample in inputs]
        except NoSemantics as gap:
            warnings.append(f"the error of '{key}' was not measured, since {gap}")
            continue
        for name, value in exact.signatures[key].outputs.items():
            alike = [(a[name], b[name]) for a, b in pairs if a[name].shape == b[name].shape]
            off = Difference.over(alike)
            outputs.append({"signature": key, "name": name, **off.figures()})
            if value.element.is_float and off.signal and off.decibels < NOISY:
                finding = f"the output '{name}' has {off.decibels:.1f} dB of signal to noise"
                if off.decibels < COLLAPSED and not is_random:
                    raise VerificationError(
                        f"quantization collapsed: {finding}\nNothing was written. Leave layers in "
                        "float32 with --recipe, or check that the samples are preprocessed as in "
                        "use; --no-verify writes it anyway."
                    )
                warnings.append(finding)
    return {"outputs": outputs, "worst_layers": [], "warnings": warnings}
