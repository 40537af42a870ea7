import pytest

from tensorkiln.quantize.timing import least_seconds


def test_calls_take_turns_so_that_a_slow_spell_hits_neither():
    now = [0.0]

    def call(seconds):
        now[0] += seconds * (5 if now[0] < 0.05 else 1)

    least = least_seconds([lambda: call(1e-4), lambda: call(2e-4)], lambda: now[0])
    assert least == pytest.approx([1e-4, 2e-4])


def test_a_slow_model_gets_three_calls():
    calls = []
    assert least_seconds([lambda: calls.append(2)], lambda: sum(calls)) == [2]
    assert len(calls) == 3
