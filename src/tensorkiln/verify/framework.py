"""Holds an imported graph to its framework's own answer, which shows a frontend's misreading."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorkiln.dialects.func import default_signature
from tensorkiln.errors import VerificationError, warn
from tensorkiln.ir import Array, Module, shapes_agree
from tensorkiln.verify.reference import Reference


def check_answer(
    module: Module, answer: tuple[Sequence[Array], Sequence[Array]] | None, rounds_coarsely: bool
) -> None:
    """Checks against `answer`: a first call's inputs and outputs, in the signature's order."""
    signature = default_signature(module)
    pairs = list(zip(signature.inputs.items(), answer[0], strict=True)) if answer else []
    if answer is None or not all(shapes_agree(x.shape, given.shape) for (_, x), given in pairs):
        warn("unverified against PyTorch: give example_inputs that have the inputs' shapes")
        return
    reference = Reference(module, [{name: given.astype(x.dtype) for (name, x), given in pairs}])
    if not reference.calls:
        warn(f"unverified against PyTorch: {reference.unchecked[0]}")
        return
    ours, theirs = reference.calls[0].outputs, dict(zip(signature.outputs, answer[1], strict=True))
    reference.is_quantized = rounds_coarsely
    # A comparison skips the NaNs of the reference, which here is what is on trial.
    faults = [
        f"the output '{name}' is NaN"
        for name, y in theirs.items()
        if y.shape == ours[name].shape and (np.isnan(ours[name]) & ~np.isnan(y)).any()
    ]
    is_random = any(op.is_random for op in module.walk())  # The conversion says so itself.
    if mismatch := reference.mismatch([theirs], shapes_only=is_random):
        faults.append(mismatch.description)
    if faults:
        raise VerificationError(f"the imported graph does not give PyTorch's answer: {faults[0]}")
