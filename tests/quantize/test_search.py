import numpy as np
import pytest

from tensorkiln.errors import DataError
from tensorkiln.quantize.budget import MaxDrop, Outcome, expected_drop, top_1
from tensorkiln.quantize.search import Sensitivity, ladder, mostly_int4, smallest_within

LAYERS = {
    "large": Sensitivity(4.0, 800),
    "fragile": Sensitivity(9.0, 100),
    "small": Sensitivity(1.0, 40),
    "sturdy": Sensitivity(0.1, 60),
}


def wide(recipe):
    return [name for name in LAYERS if recipe.of(name).name != "int4"]


def answers(classes):
    return [{"y": np.eye(2, dtype=np.float32)[[each]]} for each in classes]


def test_int4_keeps_what_pays_most_and_fits():
    assert wide(mostly_int4(LAYERS)) == ["small"]
    assert [len(wide(recipe)) for recipe in ladder(LAYERS)] == [0, 1, 2, 3, 4]
    assert wide(ladder(LAYERS)[2]) == ["fragile", "small"]
    assert [wide(x) for x in ladder(LAYERS, cautious=True)[:2]] == [["small"], ["fragile", "small"]]


@pytest.mark.parametrize(
    "losses, margin, chosen",
    [
        ([3, 0.9, 0.4, 0.2, 0.1], 0.0, 1),
        ([3, 0.9, 0.4, 0.2, 0.1], 0.5, 2),
        ([3, 0.9, 0.8, 0.8, 0.8], 0.5, 2),
        ([3, 1.3, 0.7, 0.7, 1.3], 1.5, 2),  # int8 misses by less than its margin.
        ([3, 1.3, 1.3, 1.3, 1.3], 1.5, None),
        ([3, 3, 3, 3, 2], 0.5, None),
    ],
)
def test_the_smallest_with_a_margin(losses, margin, chosen):
    recipes = ladder(LAYERS)
    outcomes = {recipe: Outcome(0, loss, margin) for recipe, loss in zip(recipes, losses)}
    choice = smallest_within(MaxDrop(answers([0]), 1, np.array([0]), None), recipes, outcomes.get)
    assert choice is (chosen and recipes[chosen])


def test_a_choice_that_other_samples_do_not_confirm_gives_way_to_the_next():
    recipes, budget = ladder(LAYERS), MaxDrop(answers([0]), 1, np.array([0]), None)
    choice = smallest_within(budget, recipes, lambda _: Outcome(0, 0, 0), recipes[2:].__contains__)
    assert choice is recipes[2]


@pytest.mark.parametrize("int8", [Outcome(0, 0, 0), Outcome(0, 0.7, 1.1)])
def test_errors_that_happen_to_cancel_on_few_samples_do_not_pass(int8):
    recipes = ladder(LAYERS)
    outcomes = dict.fromkeys(recipes, int8) | {recipes[0]: Outcome(0, -1.5, 2.4)}
    budget = MaxDrop(answers([0]), 1, np.array([0]), None)
    assert smallest_within(budget, recipes, outcomes.get) is recipes[1]


def test_the_margin_follows_the_samples_that_change_sides():
    labels = np.zeros(1000, int)
    right, got = np.arange(1000) < 100, (np.arange(1000) >= 30) & (np.arange(1000) < 140)
    outcome = MaxDrop(answers(right * 1), 1, labels, None).judge_parts(answers(got * 1)).whole
    assert (outcome.score, outcome.loss) == pytest.approx((89, 1))
    assert outcome.margin == pytest.approx(1.645 * 100 * np.sqrt(70) / 1000, 0.2)


def test_enough_samples_are_split_and_each_half_shows_only_its_own_misses():
    labels = np.arange(4000) % 2
    budget = MaxDrop(answers(labels), 1, labels, None)
    got = labels.copy()
    got[budget.confirming[:30]] ^= 1
    assert [x.loss for x in budget.judge_parts(answers(got))] == pytest.approx([0, 1.5, 0.75])
    few = MaxDrop(answers(labels[1:]), 1, labels[1:], None)
    assert few.judge_parts(answers(labels[1:])).confirming is None


def test_few_labels_do_not_excuse_straying_from_the_float_model():
    labels = np.arange(100) % 2
    right, got = labels ^ (np.arange(100) < 3), labels ^ (np.arange(100) >= 97)
    budget = MaxDrop(answers(right), 1, labels, None)
    outcome = budget.judge_parts(answers(got)).whole
    assert outcome.loss == 0 and not budget.holds(outcome)


@pytest.mark.parametrize(
    "right, got",
    [
        ([[0.6, 0.4], [0.9, 0.1]], [[0.4, 0.6], [0.8, 0.2]]),
        (np.log([[0.6, 0.4], [0.9, 0.1]]) + 3, [[-1, 1], [1, -1]]),
        ([[0.4], [0.1]], [[0.6], [0.2]]),
        (np.log([[0.4 / 0.6], [1 / 9]]), [[1], [-1]]),
    ],
)
def test_the_expected_drop_is_the_probability_that_is_given_up(right, got):
    assert expected_drop(np.float32(got), np.float32(right)) == pytest.approx(10, abs=1e-4)


@pytest.mark.parametrize(
    "count, loss, margin, needed",
    [(200, 0.5, 1.5, 1800), (200, -1, 1.5, 450), (50, 0, 0, 300), (500, 0.2, 0.5, None)],
)
def test_how_many_samples_would_prove_the_budget(count, loss, margin, needed):
    labels = np.arange(count) % 2
    budget = MaxDrop(answers(labels), 1, labels, None)
    assert budget.samples_to_prove(Outcome(0, loss, margin)) == needed


@pytest.mark.parametrize(
    "labels, outputs",
    [
        ([1, 1], [[0.2, 0.8], [0.9, 0.1]]),
        ([[0, 1], [0, 1]], [[0.2, 0.8], [0.9, 0.1]]),
        ([1, 1], [[0.8], [0.1]]),
        ([1, 1], [[3.0], [-3.0]]),
        ([1, 1], [1, 0]),
    ],
)
def test_top_1(labels, outputs):
    assert top_1(np.array(labels), np.array(outputs)) == 50


@pytest.mark.parametrize("labels", [[2, 0], [-1, 0], [0.5, 0], ["cat", "dog"], [[0, 0, 0]] * 2])
def test_labels_that_do_not_fit(labels):
    with pytest.raises(DataError, match="label"):
        top_1(np.array(labels), np.eye(2))
