"""Holds a quantized file against the float one, both on LiteRT.

Some noise is the price of quantizing and is only reported. An output, or a part of one, that has
little but noise left has collapsed, and that fails.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import signature_of
from tensorkiln.errors import VerificationError
from tensorkiln.ir import Module, Op, Value
from tensorkiln.runtime.litert import LiteRTRefusal
from tensorkiln.runtime.runner import Runner
from tensorkiln.runtime.values import Arrays
from tensorkiln.verify.difference import Difference
from tensorkiln.verify.layers import LayerComparison
from tensorkiln.verify.output_parts import Part, small_parts

COLLAPSED, NOISY = 3.0, 10.0  # dB. An output of zeros has 0.
WORST_LAYERS = 5
SAMPLES_FOR_EACH_LAYER_SAMPLE = 16  # Comparing every layer is that much slower.

# A near tie that falls the other way shuffles their results, which looks like collapse.
_REORDERING = tfl.NonMaxSuppressionV4, tfl.NonMaxSuppressionV5


def verify_quantized(
    plain: Module, quantized: Module, file: bytes, samples: Mapping[str, Sequence[Arrays]]
) -> dict[str, Any]:
    """Returns the report's `outputs`, `worst_layers` and `warnings`."""
    outputs, layers, warnings = [], [], []
    collapses: list[str] = []
    is_erratic = any(op.is_random or isinstance(op, _REORDERING) for op in plain.walk())
    for key, inputs in samples.items():
        try:
            rights = Runner(plain, key)(inputs)
        except LiteRTRefusal as refusal:
            warnings.append(f"the error of '{key}' was not measured. {refusal}")
            continue
        answers = _answers(Runner(quantized, key, file), inputs)
        layers += _layer_errors(plain, quantized, key, inputs)
        stored = signature_of(quantized, key).outputs
        for name, value in signature_of(plain, key).outputs.items():
            pairs = [(got[name], right[name]) for got, right in zip(answers, rights)]
            pairs = [(got, right) for got, right in pairs if got.shape == right.shape]
            for part in (Part(), *small_parts(value, [right for _, right in pairs])):
                off = Difference.over((part.of(got), part.of(right)) for got, right in pairs)
                outputs.append({"signature": key, "name": name + part.label, **off.figures()})
                if value.element.is_float and off.signal and off.decibels < NOISY:
                    finding = _finding(name, part, off, stored[name])
                    is_fatal = off.decibels < COLLAPSED and not is_erratic
                    (collapses if is_fatal else warnings).append(finding)
    worst = sorted(layers, key=lambda layer: -layer["added_noise"])[:WORST_LAYERS]
    if collapses:
        blamed = ", ".join(f"'{layer['name']}' ({layer['op']})" for layer in worst[:3])
        raise VerificationError(
            "\n".join(f"quantization collapsed: {finding}" for finding in collapses)
            + (f"\nThe most noise comes from {blamed}." if blamed else "")
            + "\nNothing was written. Give those layers more bits with --recipe, try int16x8, or"
            " check that the samples are preprocessed as in use; --no-verify writes it anyway."
        )
    return {"outputs": outputs, "worst_layers": worst, "warnings": warnings}


def _answers(runner: Runner, inputs: Sequence[Arrays]) -> list[Arrays]:
    """XNNPACK's. LiteRT's own kernels, which it stands in for, must run the file too."""
    try:
        answers = runner(inputs)
        try:
            next(runner.stream(inputs, xnnpack=False))
        except LiteRTRefusal as refusal:
            if not refusal.lacks_custom_op:  # Such as MediaPipe's, which only XNNPACK knows.
                raise
        return answers
    except LiteRTRefusal as refusal:
        raise VerificationError(
            f"the quantized model does not run. {refusal}\n"
            "Nothing was written. A --recipe can leave that layer in float32."
        ) from refusal


def _finding(name: str, part: Part, off: Difference, stored: Value) -> str:
    finding = f"the output '{name}'{part.label} has {off.decibels:.1f} dB of signal to noise"
    element = tfl.quantized_element(stored)
    if element is not None and part.cause and off.peak < 16 * (step := float(element.scales)):
        finding += (
            f". {part.cause}, and an integer output has one scale: a step of {step:.3g}, for values"
            f" here of up to {off.peak:.3g}. Return them apart, or use --io-type float32"
        )
    return finding


def _layer_errors(
    plain: Module, quantized: Module, key: str, inputs: Sequence[Arrays]
) -> list[dict[str, Any]]:
    """Each layer's error, and how much its share of noise exceeds that of its noisiest input."""
    comparison = LayerComparison(plain, key, quantized, key)
    for sample in inputs[::SAMPLES_FOR_EACH_LAYER_SAMPLE]:
        comparison.add(sample, sample)
    shares: dict[Op | None, float] = defaultdict(float)
    measured = {op: (name, off) for name, op, off in comparison.measured()}
    layers = []
    for op in signature_of(quantized, key).function.body.block:
        shares[op] = inherited = max((shares[x.op] for x in op.inputs), default=0.0)
        if op in measured and (off := measured[op][1]).signal and math.isfinite(off.noise):
            shares[op] = off.noise / off.signal
            if (added := shares[op] - inherited) > 0 and not isinstance(op, tfl.Dequantize):
                layers.append(
                    {"name": op.loc, "op": op.name, "added_noise": added, **off.figures()}
                )
    return layers
