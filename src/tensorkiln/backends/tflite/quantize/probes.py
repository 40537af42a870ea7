"""Ways to look into a module of builtins on LiteRT."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from tensorkiln.analysis import elements
from tensorkiln.backends.tflite.quantize.masks import HUGE, RESOLUTION
from tensorkiln.backends.tflite.runner import Runner
from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.func import signature_of
from tensorkiln.ir import Array, Module, Op, Value, const
from tensorkiln.quantize.calibration import Watcher, activations, after_definition
from tensorkiln.runtime.values import Arrays

MIN_REDUCED = 1 << 14
HOPELESS = 16  # A logit this far below the greatest has a probability of 1e-7.
SUMMED_OUTPUTS = 16  # Past this many, noise is averaged, or sheer numbers would look like ruin.
FLOAT_NOISE = 1e-13  # A column whose variance is under this share of its power is constant.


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

    def run(self, samples: Iterable[Arrays], watch: Watcher) -> None:
        for outputs in self._runner.stream(samples):
            for place in range(self._count):
                watch(place, outputs[str(place)])


def _extremes(value: Value) -> Value:
    """Reduces a large value to its extremes, unless a dynamic dimension past the first may be 0."""
    shape = value.tensor.shape or ()
    if not 2 < len(shape) <= 4 or None in shape[1:] or elements(value) < MIN_REDUCED:
        return value
    assert value.block is not None
    axes = const(list(range(len(shape) - 1)))
    both = tfl.Pack([kind(value, axes).result for kind in (tfl.ReduceMin, tfl.ReduceMax)], 0)
    value.block.insert([both], after_definition(value))
    return both.result


class Noise(NamedTuple):
    """Noise as a share of the signal, totalled over the outputs."""

    overall: float
    by_column: float  # The root mean square of the columns' own shares, so small ones count too.


class NoiseMeter:
    """Ranks variants of a module by their noise against the float module.

    Probabilities and classes are judged by their logits, where every sample counts. After a softmax
    or an arg-max only the few close calls do, and the measure would be mostly chance. The signal of
    any other output is its variation about each column's mean.
    """

    def __init__(self, module: Module, samples: Mapping[str, list[Arrays]]) -> None:
        self._module, self._samples = module, samples
        self._right = {key: _outputs(module, key, inputs) for key, inputs in samples.items()}

    def __call__(self, variant: Module, ignore_bias: bool = False) -> Noise:
        """Measures a variant. `ignore_bias` omits the samples' common error, as a fit will."""
        return _total(
            _noise(got, right, ignore_bias)
            for key, inputs in self._samples.items()
            for got, right in zip(_outputs(variant, key, inputs), self._right[key])
        )

    def of_inputs(self, key: str, change: Callable[[Arrays], Arrays]) -> float:
        """Returns the float module's overall noise on changed samples."""
        outputs = _outputs(self._module, key, map(change, self._samples[key]))
        return _total(_noise(*pair, False) for pair in zip(outputs, self._right[key])).overall


class _Output(NamedTuple):
    arrays: list[Array]  # One for each sample.
    chooser: Op | None  # The op that makes the output from these, if they are its logits.


def _total(noises: Iterable[Noise]) -> Noise:
    """Returns the sum, scaled to SUMMED_OUTPUTS outputs at most, but no less than the worst."""
    listed = list(noises)
    share = SUMMED_OUTPUTS / max(len(listed), SUMMED_OUTPUTS)
    return Noise(*(max(share * sum(each), *each) for each in zip(Noise(0, 0), *listed)))


@np.errstate(all="ignore")
def _noise(got: _Output, right: _Output, ignore_bias: bool) -> Noise:
    pairs = [(a, b) for a, b in zip(got.arrays, right.arrays) if a.shape == b.shape]
    if op := right.chooser:
        pairs = [(_centred(_remasked(a, b, op), op), _centred(b, op)) for a, b in pairs]
    # A NaN where the float model has a number has lost that number.
    errors, rights = [np.where(np.isnan(a), 0, a) - b for a, b in pairs], [b for _, b in pairs]
    is_even = len(errors) > 1 and len({error.shape for error in errors}) == 1
    bias = np.mean(errors, 0) if ignore_bias and is_even else 0
    widths = {x.shape[-1] if x.ndim else 1 for x in rights}
    width = 1 if right.chooser or len(widths) != 1 else widths.pop() or 1

    if is_even and errors[0].size < MIN_REDUCED:  # Small samples are summed in one go.
        errors, rights = [np.stack(errors)], [np.stack(rights)]

    def column_sums(arrays: Iterable[Array]) -> Array:
        parts = (np.nansum(np.reshape(x, (-1, width)), 0, np.float64) for x in arrays)
        return np.asarray(np.sum([np.zeros(width), *parts], 0))

    noise = column_sums(np.square(error - bias) for error in errors)
    signal = power = column_sums(map(np.square, rights))
    if not right.chooser:
        means = column_sums(rights) * width / sum(x.size for x in rights)
        signal = column_sums(np.square(x.reshape(-1, width) - means) for x in rights)
    varies = signal > FLOAT_NOISE * power
    if not varies.any():
        return Noise(float(noise.sum() / (power.sum() or np.inf)), 0)
    shares = np.minimum(noise[varies] / signal[varies], 1)
    return Noise(float(noise.sum() / signal.sum()), float(np.sqrt(np.square(shares).mean())))


def _outputs(module: Module, key: str, samples: Iterable[Arrays]) -> list[_Output]:
    """Returns the values of each numeric output, or of the logits behind it."""
    module = module.clone()
    signature = signature_of(module, key)
    choosers = {name: _chooser(value) for name, value in signature.outputs.items()}
    shown = [op.inputs[0] if (op := choosers[name]) else x for name, x in signature.outputs.items()]
    signature.function.body.block.terminator.set_operands(shown)
    answers, outputs = Runner(module, key)(samples), []
    for name, value in signature.outputs.items():
        if value.dtype.kind in "fiub":
            arrays = [answer[name].astype(np.float32) for answer in answers]
            outputs.append(_Output(arrays, choosers[name]))
    return outputs


def _remasked(got: Array, right: Array, chooser: Op) -> Array:
    """Restores the masks that were cut to what a softmax can tell apart, which is no error."""
    if not isinstance(chooser, tfl.Softmax):
        return got
    behind, lag = (x.max(-1, keepdims=True) - x for x in (right, got))
    return np.where((behind > HUGE) & (lag > np.log(RESOLUTION)), -np.inf, got)


def _centred(logits: Array, chooser: Op) -> Array:
    """Takes out their level. Nor does a softmax heed how far the hopeless ones are behind."""
    if isinstance(chooser, tfl.Softmax):
        logits = np.maximum(logits - logits.max(-1, keepdims=True), -HOPELESS)
    axis = chooser.axis.item if isinstance(chooser, common.ArgReduction) else -1
    centred: Array = logits - logits.mean(axis, keepdims=True)
    return centred


def _chooser(value: Value) -> Op | None:
    """Returns the softmax or arg-max that makes `value` from logits, if there is one."""
    while isinstance(value.op, tfl.Quantize | tfl.Dequantize | tfl.Reshape | tfl.Cast):
        value = value.op.inputs[0]
    op = value.op
    picks = isinstance(op, common.ArgReduction) and op.axis.constant is not None
    if op and (picks or (isinstance(op, tfl.TopKV2) and value is op.results[1])):
        return _chooser(op.inputs[0]) or op
    return op if isinstance(op, tfl.Softmax) else None
