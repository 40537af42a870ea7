"""An input's range, by its effect on the outputs.

A histogram cannot tell outliers that matter from those that do not, such as the energy of digital
silence among MFCCs. For an input, the float model can: run it on the rounded samples.
"""

from __future__ import annotations

from tensorkiln.backends.tflite.quantize.probes import NoiseMeter
from tensorkiln.ir import Value
from tensorkiln.quantize.backend import Backend
from tensorkiln.quantize.calibration import is_real
from tensorkiln.quantize.parameters import Range, activation_type, round_trip, span
from tensorkiln.runtime.values import Arrays

NEGLIGIBLE = 0.1  # Of all the noise: an input that causes less is not worth clipping.
SHRINK, MAX_SHRINKS = 0.75, 16
# Other samples have other outliers, so a narrower range must win by this factor in noise, and
# the widest that is within it of the best is taken.
CLEAR_GAIN = 1.6


def input_range(meter: NoiseMeter, key: str, name: str, seen: Range, total: float) -> Range:
    """Returns the input's best range. `total` is the noise of the whole quantized model."""

    def noise(bounds: Range) -> float:
        element = activation_type(bounds)

        def rounded(sample: Arrays) -> Arrays:
            return sample | {name: round_trip(sample[name], element)}

        return meter.of_inputs(key, rounded)

    noises, best = {seen: noise(seen)}, seen
    for _ in range(MAX_SHRINKS):
        if noises[best] <= NEGLIGIBLE * total:
            break
        low, high = best
        trials = [(SHRINK * low, high)] * (low < 0) + [(low, SHRINK * high)] * (high > 0)
        noises |= {bounds: noise(bounds) for bounds in trials}
        if best == (best := min(noises, key=noises.__getitem__)):
            break
    chosen = max((each for each in noises if noises[each] <= CLEAR_GAIN * noises[best]), key=span)
    return chosen if CLEAR_GAIN * noises[chosen] < noises[seen] else seen


def copies_of(value: Value, backend: Backend) -> list[Value]:
    """Returns it and its reshapes, slices and so on, whose ranges would widen its own again."""
    copies = [value]
    for each in copies:  # It grows as we go.
        for user in each.users:
            if backend.shares_scale(user) and len(backend.real_operands(user)) == 1:
                copies += filter(is_real, user.results)
    return copies
