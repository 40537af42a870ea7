"""The noise meter, and the work that it causes, on models with many outputs."""

import sys

import numpy as np

from support.quantization import calibrated, model, normal_samples
from support.rules import t
from tensorkiln.backends.tflite.quantize import refinements
from tensorkiln.backends.tflite.quantize.probes import Noise, _total


def test_many_good_outputs_are_no_ruin_but_one_bad_among_them_is():
    good, bad = Noise(2.0**-12, 2.0**-12), Noise(0.5, 1)
    assert _total([good] * 3) == (3 * 2.0**-12,) * 2
    assert _total([good] * 4096) == _total([good] * 16)
    assert _total([good] * 4096 + [bad]) == bad


def calls_to_calibrate(outputs):
    """The outputs differ only in scale, so each is as noisy as the next."""
    matrix = np.random.default_rng(0).standard_normal((4, 8), np.float32)
    weights = [matrix * (1 + place / 128) for place in range(outputs)]
    module = model("1x8", lambda x: [t.FullyConnected(x, each, None) for each in weights])
    samples, calls = normal_samples(module, 8), [0]

    def count(frame, event, argument):
        calls[0] += event == "call"

    sys.setprofile(count)
    try:
        calibrated(module, samples, "fitted")
    finally:
        sys.setprofile(None)
    return calls[0]


def test_calibration_grows_linearly_with_the_outputs(monkeypatch):
    # Each output's noise is 5e-5, so a plain sum of 80 passes this as 2,400 pass the real limit.
    monkeypatch.setattr(refinements, "NOTICEABLE", 0.002)
    calls_to_calibrate(1)  # Imports.
    assert calls_to_calibrate(80) < 4.2 * calls_to_calibrate(20)
