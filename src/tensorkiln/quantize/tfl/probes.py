"""Ways to look into a module of builtins on LiteRT."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import signature_of
from tensorkiln.ir import Array, Module, Value
from tensorkiln.quantize.calibration import Watcher, activations
from tensorkiln.runtime.runner import Runner
from tensorkiln.runtime.values import Arrays


class LiteRTProbe:
    """Makes every activation an output. Unlike keeping all tensors, that leaves XNNPACK on."""

    def __init__(self, module: Module, key: str) -> None:
        module = module.clone()
        signature = signature_of(module, key)
        function = signature.function
        shown = activations(function)
        function.body.block.terminator.set_operands([*shown, *function.returned])
        function.export(key, list(signature.inputs), [*map(str, range(len(function.returned)))])
        self._runner, self._count = Runner(module, key), len(shown)

    def run(self, samples: list[Arrays], watch: Watcher) -> None:
        for outputs in self._runner.stream(samples):
            for place in range(self._count):
                watch(place, outputs[str(place)])


class NoiseMeter:
    """Ranks variants of a module by their noise, as a share of the float module's signal.

    Probabilities are judged by their logits, where every sample counts. After a softmax only the
    few close calls do, and the measure would be mostly chance.
    """

    def __init__(self, module: Module, samples: Mapping[str, list[Arrays]]) -> None:
        self._samples = samples
        self._right = self._outputs(module)

    def __call__(self, module: Module, ignore_bias: bool = False) -> float:
        """`ignore_bias` leaves out the error that all samples share, which a fit will remove."""
        total = 0.0
        for got, right in zip(self._outputs(module), self._right):
            errors = [a - b for a, b in zip(got, right) if a.shape == b.shape]
            is_even = len(errors) > 1 and len({error.shape for error in errors}) == 1
            bias = np.mean(errors, 0) if ignore_bias and is_even else 0
            noise = sum(np.nansum(np.square(error - bias)) for error in errors)
            total += noise / (sum(np.nansum(np.square(x)) for x in right) or math.inf)
        return total

    def _outputs(self, module: Module) -> list[list[Array]]:
        """For each output, its value on each sample."""
        module, outputs = module.clone(), []
        for key, samples in self._samples.items():
            named = signature_of(module, key).outputs
            logits = {name: _logits_behind(value) for name, value in named.items()}
            terminator = signature_of(module, key).function.body.block.terminator
            terminator.set_operands(logits[name] or value for name, value in named.items())
            answers = Runner(module, key)(samples)
            for name, value in named.items():
                if value.dtype.kind in "fiub":
                    arrays = [answer[name].astype(np.float64) for answer in answers]
                    outputs.append(
                        [x - x.mean(-1)[..., None] if logits[name] else x for x in arrays]
                    )
        return outputs


def _logits_behind(value: Value) -> Value | None:
    while isinstance(value.op, tfl.Quantize | tfl.Dequantize | tfl.Reshape):
        value = value.op.inputs[0]
    return value.op.input if isinstance(value.op, tfl.Softmax) else None
