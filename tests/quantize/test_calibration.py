import cProfile
import pickle
import pstats

import numpy as np
import pytest

from support.quantization import classifier, fed, model, normal_samples, pictures
from support.rules import t, w
from tensorkiln.backends.tflite.quantize.probes import LiteRTProbe
from tensorkiln.dialects.func import signatures
from tensorkiln.quantize.calibration import (
    EvaluatorProbe,
    Reservoir,
    annotate,
    calibrate,
    take_ranges,
)
from tensorkiln.quantize.statistics import Detail


def test_litert_and_the_evaluator_see_the_same_also_from_a_pickle():
    module = model("1x8x8x3", classifier)
    key, function, *_ = signatures(module)[0]
    probes = [
        pickle.loads(pickle.dumps(kind(module, key))) for kind in (LiteRTProbe, EvaluatorProbe)
    ]
    ours, theirs = (calibrate(function, probe, fed(pictures(3))) for probe in probes)
    assert len(ours) == 7 and ours.keys() == theirs.keys()
    for value, seen in ours.items():
        assert seen.count == 3 and seen.range == pytest.approx(theirs[value].range, 1e-4)


def test_extremes_found_in_the_graph_are_the_same():
    module = model("1x64x64x8", lambda x: t.Tanh(t.Conv2D(x, w(5, 1, 1, 8))))
    key, function, *_ = signatures(module)[0]
    probes, samples = (
        [LiteRTProbe(module, key, flag) for flag in (True, False)],
        normal_samples(module, 2),
    )
    ours, theirs = (calibrate(function, probe, samples, Detail.CHANNELS) for probe in probes)
    for value, seen in ours.items():
        np.testing.assert_array_equal(
            [seen.lows, seen.highs], [theirs[value].lows, theirs[value].highs]
        )


def test_a_reservoir_spreads_over_a_stream_that_reuses_its_array():
    def stream():
        array = np.zeros(1)
        for array[0] in range(1000):
            yield {"x": array}

    reservoir = Reservoir(stream(), 20)
    assert sum(1 for _ in reservoir) == reservoir.count == 1000
    kept = [sample["x"][0] for sample in reservoir.kept]
    assert len(kept) == 20 and np.diff(sorted([0, *kept, 1000])).max() < 100


@pytest.mark.parametrize(("count", "kept", "held"), [(4, 4, 0), (20, 16, 4), (500, 20, 30)])
def test_a_reservoir_holds_out_samples_that_it_does_not_keep(count, kept, held):
    reservoir = Reservoir(({"x": np.array(number)} for number in range(count)), 20, spare=30)
    assert len(list(reservoir)) == count
    parts = [{int(x["x"]) for x in part} for part in (reservoir.kept, reservoir.held_out)]
    assert [*map(len, parts)] == [kept, held] and not parts[0] & parts[1]


def test_noting_ranges_takes_calls_in_proportion_to_the_outputs():
    def calls(count):
        function = signatures(model("1x4", lambda x: [t.Abs(x) for _ in range(count)]))[0].function
        with cProfile.Profile() as profile:
            annotate(dict.fromkeys(function.returned, (0.0, 1.0)))
            assert len(take_ranges(function)) == count
        return pstats.Stats(profile).total_calls

    assert calls(200) < 4.2 * calls(50)
