import numpy as np
import pytest

from tensorkiln.errors import DataError
from tensorkiln.quantize.budget import MaxDrop, MinDecibels, Outcome, read_labels, top_1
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
    "losses, margin, chosen, has_margin",
    [
        ([3, 0.9, 0.4, 0.2, 0.1], 0.0, 1, True),
        ([3, 0.9, 0.4, 0.2, 0.1], 0.5, 2, True),
        ([3, 0.9, 0.8, 0.8, 0.8], 0.5, 2, False),
        ([3, 1.3, 0.7, 0.7, 1.3, 0], 1.5, 2, False),  # int8 misses by less than its margin.
        ([3, 1.3, 1.3, 1.3, 1.3, 0], 1.5, "int16x8", True),
        ([3, 3, 3, 3, 2, 0.1], 0.5, "int16x8", True),
        ([3, 3, 3, 3, 2, 2, 0], 0.0, "float16", True),
        ([3, 3, 3, 3, 2, 2, 2], 0.0, None, False),
    ],
)
def test_the_smallest_with_a_margin(losses, margin, chosen, has_margin):
    recipes = ladder(LAYERS)

    def measure(recipe):
        place = {"int16x8": 5, "float16": 6}.get(recipe.default) or recipes.index(recipe)
        return Outcome(0, losses[place], margin)

    choice = smallest_within(MaxDrop(answers([0]), 1, np.array([0]), None), recipes, measure)
    assert choice.has_margin == has_margin
    if isinstance(chosen, int):
        assert choice.recipe is recipes[chosen]
    else:
        assert (choice.recipe and choice.recipe.default) == chosen


@pytest.mark.parametrize("int8", [Outcome(0, 0, 0), Outcome(0, 0.7, 1.1)])
def test_errors_that_happen_to_cancel_on_few_samples_do_not_pass(int8):
    recipes = ladder(LAYERS)
    outcomes = dict.fromkeys(recipes, int8) | {recipes[0]: Outcome(0, -1.5, 2.4)}
    budget = MaxDrop(answers([0]), 1, np.array([0]), None)
    assert smallest_within(budget, recipes, outcomes.get).recipe is recipes[1]


def test_the_margin_follows_the_samples_that_change_sides():
    labels = np.zeros(1000, int)
    right, got = np.arange(1000) < 100, (np.arange(1000) >= 30) & (np.arange(1000) < 140)
    outcome = MaxDrop(answers(right * 1), 1, labels, None).judge(answers(got * 1))
    assert (outcome.score, outcome.loss) == pytest.approx((89, 1))
    assert outcome.margin == pytest.approx(1.645 * 100 * np.sqrt(70) / 1000, 0.2)


def test_decibels_are_those_of_the_worst_part():
    shares = np.tile([0.001, 0.01], (3, 1))
    assert MinDecibels(3, 20, lambda _: shares).judge([]).score == pytest.approx(20)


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


def test_label_files(tmp_path):
    (path := tmp_path / "labels.txt").write_text("3\n1\n")
    assert read_labels(path).tolist() == [3, 1]
    path.write_text("cat\n")
    with pytest.raises(DataError, match=r"labels\.txt.*class number"):
        read_labels(path)
