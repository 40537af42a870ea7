import numpy as np
import pytest

from support.quantization import model
from support.rules import t
from tensorkiln.dialects.func import signatures
from tensorkiln.verify.scores import GOOD, USABLE, score_outputs


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def score(got, right, graph=t.Neg, unseen=np.inf, is_typical=True):
    signature = signatures(model("1x4", graph))[0]
    pairs = [({"output_0": a[None]}, {"output_0": b[None]}) for a, b in zip(got, right)]
    (found,) = score_outputs(signature, pairs, unseen, is_typical)
    return found


def test_a_mean_is_no_signal():
    right = 1e5 + 25 * normal(200, 3)
    constant = score(np.full_like(right, 1e5), right)
    assert constant.figures()["decibels"] == pytest.approx(0, abs=0.1)
    assert "about its mean" in constant.shortfall(USABLE)
    near = score(right + 2.5 * normal(200, 3, seed=1), right)
    assert near.figures()["decibels"] == pytest.approx(20, abs=0.5) and not near.shortfall(GOOD)


@pytest.mark.parametrize("width", [3, 64])
def test_one_small_column_that_is_lost_fails(width):
    right = normal(200, width) * [*[300] * (width - 1), 0.03] + [1e5, *[0] * (width - 1)]
    lost = score(right * [*[1] * (width - 1), 0], right)
    assert f"[..., ({width - 1})] has -0.0 dB" in lost.shortfall(USABLE)


def test_dead_and_rare_features_of_an_embedding_are_not_held_against_it():
    right = normal(200, 64) * [1e-30, 0, *[1] * 62]
    right[:, 2] = 0.01 * (right[:, 2] > 2)
    assert not score(right + 0.03 * normal(200, 64, seed=1), right).shortfall(GOOD)


@pytest.mark.parametrize("head", [softmax, lambda x: np.log(softmax(x)), np.positive])
def test_a_noisy_classifier_that_agrees_is_good(head):
    right = 6 * np.eye(4)[np.arange(400) % 4] + normal(400, 4) / 4
    got = right / 2 + normal(400, 4, seed=1) / 4
    got[:16] = np.roll(got[:16], 1, 1)
    found = score(head(got), head(right))
    assert found.figures()["decibels"] < 10 and found.agreement == 0.96
    assert not found.shortfall(GOOD, errors=0)


def test_near_ties_make_a_classifier_doubtful_and_clear_misses_make_it_useless():
    ties = [softmax(normal(400, 4, seed=seed) / 30) for seed in (0, 1)]
    assert score(*ties).shortfall(GOOD) and not score(*ties).shortfall(USABLE)
    right = 6 * np.eye(4)[np.arange(400) % 4]
    got = np.concatenate([np.roll(right[:76], 1, 1), right[76:]])
    assert "only 81.0%" in score(softmax(got), softmax(right)).shortfall(USABLE)


def test_classes_are_judged_by_agreement_however_near_their_numbers_are():
    right = np.arange(400)
    found = score(right + (right % 3 > 0), right, lambda x: t.ArgMax(x, 1))
    assert "only 33.5%" in found.shortfall(USABLE) and found.figures()["decibels"] is None


def test_integers_that_are_quantities_may_be_off_by_one():
    right = np.random.default_rng(0).integers(0, 255, (20, 8, 3))
    assert not score(right + 1, right).shortfall(GOOD)
    assert score(right[::-1], right).shortfall(USABLE)


def test_the_figure_is_that_of_the_unseen_samples():
    right = normal(400, 8)
    got = right + normal(400, 8, seed=1) * np.where(np.arange(400) < 80, 0.1, 0.01)[:, None]
    assert score(got, right, unseen=80).figures()["decibels"] == pytest.approx(20, abs=0.5)


def test_one_nan_fails():
    got = (right := normal(200, 3)).copy()
    got[7, 1] = np.nan
    assert score(got, right).shortfall(USABLE)


def test_an_output_that_is_ordered_by_scores_is_erratic():
    def picked(x):
        return t.Gather(x, t.TopKV2(x, 2)[1], 1)

    assert score(normal(9, 4), normal(9, 4), picked).is_erratic
    assert not score(normal(9, 4), normal(9, 4)).is_erratic
