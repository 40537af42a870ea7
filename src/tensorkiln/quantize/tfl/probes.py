"""Ways to look into a module of builtins on LiteRT."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from tensorkiln.analysis import elements
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import signature_of
from tensorkiln.ir import Array, Module, Value, const
from tensorkiln.quantize.calibration import Watcher, activations, after_definition
from tensorkiln.runtime.runner import Runner
from tensorkiln.runtime.values import Arrays

MIN_REDUCED = 1 << 14
HOPELESS = 16  # A logit this far below the greatest has a probability of 1e-7.


class LiteRTProbe:
    """Makes every activation an output. Unlike keeping all tensors, that leaves XNNPACK on.

    With `extremes_only`, a large one is shown as two rows, each channel's least and greatest,
    which the graph finds far sooner than it can be copied out.
    """

    def __init__(self, module: Module, key: str, extremes_only: bool = False) -> None:
        module = module.clone()
        signature = signature_of(module, key)
        function, block = signature.function, signature.function.body.block
        shown = [_extremes(x) if extremes_only else x for x in activations(function)]
        block.terminator.set_operands([*shown, *function.returned])
        function.export(key, list(signature.inputs), [*map(str, range(len(function.returned)))])
        self._runner, self._count = Runner(module, key), len(shown)

    def run(self, samples: list[Arrays], watch: Watcher) -> None:
        for outputs in self._runner.stream(samples):
            for place in range(self._count):
                watch(place, outputs[str(place)])


def _extremes(value: Value) -> Value:
    """An open size past the first might be zero, and nothing has no extremes."""
    shape = value.tensor.shape or ()
    if not 2 < len(shape) <= 4 or None in shape[1:] or elements(value) < MIN_REDUCED:
        return value
    assert value.block is not None
    axes = const(list(range(len(shape) - 1)))
    both = tfl.Pack([kind(value, axes).result for kind in (tfl.ReduceMin, tfl.ReduceMax)], 0)
    value.block.insert([both], after_definition(value))
    return both.result


class NoiseMeter:
    """Ranks variants of a module by their noise, as a share of the float module's signal.

    Probabilities are judged by their logits, where every sample counts. After a softmax only the
    few close calls do, and the measure would be mostly chance.
    """

    def __init__(self, module: Module, samples: Mapping[str, list[Arrays]]) -> None:
        self._module, self._samples = module, samples
        self._right = {key: _outputs(module, key, inputs) for key, inputs in samples.items()}

    def __call__(self, variant: Module, ignore_bias: bool = False) -> float:
        """`ignore_bias` leaves out the error that all samples share, which a fit will remove."""
        return sum(
            _noise(_outputs(variant, key, inputs), self._right[key], ignore_bias)
            for key, inputs in self._samples.items()
        )

    def of_inputs(self, key: str, change: Callable[[Arrays], Arrays]) -> float:
        """The float module's, on changed samples."""
        outputs = _outputs(self._module, key, map(change, self._samples[key]))
        return _noise(outputs, self._right[key], ignore_bias=False)


@np.errstate(all="ignore")
def _noise(outputs: list[list[Array]], rights: list[list[Array]], ignore_bias: bool) -> float:
    total = 0.0
    for got, right in zip(outputs, rights):
        errors = [a - b for a, b in zip(got, right) if a.shape == b.shape]
        is_even = len(errors) > 1 and len({error.shape for error in errors}) == 1
        bias = np.mean(errors, 0) if ignore_bias and is_even else 0
        noise = sum(np.nansum(np.square(error - bias)) for error in errors)
        total += noise / (sum(np.nansum(np.square(x)) for x in right) or math.inf)
    return total


def _outputs(module: Module, key: str, samples: Iterable[Arrays]) -> list[list[Array]]:
    """For each numeric output, its value on each sample."""
    module = module.clone()
    signature = signature_of(module, key)
    logits = {name: _logits_behind(value) for name, value in signature.outputs.items()}
    shown = [logits[name] or value for name, value in signature.outputs.items()]
    signature.function.body.block.terminator.set_operands(shown)
    answers, outputs = Runner(module, key)(samples), []
    for name, value in signature.outputs.items():
        if value.dtype.kind in "fiub":
            arrays = [answer[name].astype(np.float32) for answer in answers]
            outputs.append([*map(_centred, arrays)] if logits[name] else arrays)
    return outputs


@np.errstate(all="ignore")
def _centred(logits: Array) -> Array:
    """A softmax heeds neither their level, nor how far the hopeless ones are behind."""
    behind = np.maximum(logits - logits.max(-1, keepdims=True), -HOPELESS)
    centred: Array = behind - behind.mean(-1, keepdims=True)
    return centred


def _logits_behind(value: Value) -> Value | None:
    while isinstance(value.op, tfl.Quantize | tfl.Dequantize | tfl.Reshape):
        value = value.op.inputs[0]
    return value.op.input if isinstance(value.op, tfl.Softmax) else None
