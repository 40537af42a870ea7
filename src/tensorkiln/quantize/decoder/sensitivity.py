"""Measures what rounding each matrix alone does to the next token's distribution."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorkiln.dialects import nn
from tensorkiln.ir import Array, Module, Value
from tensorkiln.quantize.decoder.forward import apply, linear_layers, parameter, run_layers
from tensorkiln.verify.decoder import divergences

VARIANTS_PER_RUN = 32  # Each is a row of the batch, and takes memory.


def measure_sensitivities(
    module: Module, passage: Array, rounded: Callable[[nn.Parameter], Array]
) -> dict[str, float]:
    """Returns the mean KL divergence for each matrix but the head, which `rounded` rounds."""
    *layers, head = linear_layers(module)
    found = {}
    for start in range(0, len(layers), VARIANTS_PER_RUN):
        varied = layers[start : start + VARIANTS_PER_RUN]
        label = f"weighing {start + 1} to {start + len(varied)} of {len(layers)}"
        plain, *others = _variants(module, passage, varied, rounded, label)
        weights = parameter(head.weight).compute()
        right = apply(head, plain, weights)
        for layer, x in zip(varied, others, strict=True):
            found[parameter(layer.weight).key] = float(
                divergences(right, apply(head, x, weights)).mean()
            )
    return found


def _variants(
    module: Module,
    passage: Array,
    varied: list[nn.Linear],
    rounded: Callable[[nn.Parameter], Array],
    label: str,
) -> Array:
    """Returns the head's input as it is, and then with each of the `varied` layers rounded.

    The batch starts as one row, and each varied layer adds a copy of it to every live value.
    """
    batched: set[Value] = set()
    for each in module.walk():
        if isinstance(each, nn.Embedding) or batched.intersection(each.inputs):
            batched.update(x for x in each.results if x.element.is_float)
    for op, values in run_layers(module, passage[None], label):
        x: Array = values[op.x]
        if op in varied:
            result = apply(op, x), apply(op, x[:1], rounded(parameter(op.weight)))
            for value in batched.intersection(values):
                values[value] = np.concatenate([values[value], values[value][:1]])
            values[op.result] = np.concatenate(result)
    return x
