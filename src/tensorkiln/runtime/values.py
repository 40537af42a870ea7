"""Converts between users' arrays of real numbers and an engine's, which may be quantized."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from tensorkiln.dialects.func import Signature
from tensorkiln.dialects.images import input_mappings
from tensorkiln.errors import ModelError
from tensorkiln.formats.samples import Slot
from tensorkiln.ir import Array, Quantized, Value

Arrays = dict[str, Array]
Engine = Callable[[Mapping[str, Array], str | None], Arrays]  # Inputs and a signature's key.


def slots(signature: Signature) -> dict[str, Slot]:
    """Returns what samples must look like. Those for a quantized input hold real numbers."""
    mappings = input_mappings(signature)
    return {
        name: Slot(
            x.tensor.shape,
            np.dtype("f4") if isinstance(x.element, Quantized) else x.dtype,
            *mappings[name],
        )
        for name, x in signature.inputs.items()
    }


def to_stored(real: Mapping[str, Array], values: Mapping[str, Value]) -> Arrays:
    return {
        name: x.element.quantize(real[name]) if isinstance(x.element, Quantized) else real[name]
        for name, x in values.items()
    }


def to_real(stored: Mapping[str, Array], values: Mapping[str, Value]) -> Arrays:
    return {
        name: x.element.dequantize(stored[name])
        if isinstance(x.element, Quantized)
        else stored[name]
        for name, x in values.items()
    }


def run_real(engine: Engine, signature: Signature, sample: Mapping[str, Array]) -> Arrays:
    """Runs a signature on real numbers, whatever types it stores."""
    stored = engine(to_stored(sample, signature.inputs), signature.key)
    if missing := signature.outputs.keys() - stored.keys():
        raise ModelError(f"it gives no output '{min(missing)}', so its signature is damaged")
    return to_real(stored, signature.outputs)
