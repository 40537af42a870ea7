import itertools
import random

import pytest

from tensorkiln.backends.tflite.devices.tac.plans import Step, cheapest_plan


def random_problem(seed):
    draw = random.Random(seed)
    steps, tensors = [], []
    for number in range(draw.randint(1, 7)):
        options = [(place, draw.uniform(0, 9)) for place in draw.sample("abc", draw.randint(1, 3))]
        makes = [(number, n) for n in range(draw.randint(1, 2))]
        steps.append(Step(options, draw.choices(tensors, k=3) if tensors else [], makes))
        tensors += makes
    prices = {key: draw.uniform(0, 6) for key in itertools.product(tensors, "abc", "abc")}
    return steps, prices


def total(steps, prices, choices):
    """Each tensor is moved once to each other place that reads it."""
    picked = [step.options[choice] for step, choice in zip(steps, choices, strict=True)]
    moves = {
        (tensor, picked[tensor[0]][0], place)
        for step, (place, _) in zip(steps, picked)
        for tensor in step.reads
    }
    return sum(cost for _, cost in picked) + sum(prices[x] for x in moves if x[1] != x[2])


@pytest.mark.parametrize("seed", range(0, 300, 30))
def test_the_plan_is_as_cheap_as_brute_force_finds(seed):
    for steps, prices in map(random_problem, range(seed, seed + 30)):
        plan = cheapest_plan(steps, lambda *move, prices=prices: prices[move[:3]])
        every = itertools.product(*(range(len(step.options)) for step in steps))
        assert plan.cost == pytest.approx(min(total(steps, prices, each) for each in every))
        assert plan.cost == pytest.approx(total(steps, prices, plan.choices))


def test_a_graph_too_wide_to_search_whole_still_gets_a_true_plan():
    options = [("a", 1.0), ("b", 0.9)]
    steps = [Step(options, [], [(n, 0)]) for n in range(60)]
    steps.append(Step([("b", 0.0)], [(n, 0) for n in range(60)], []))
    plan = cheapest_plan(steps, lambda *move: 5.0)
    assert (plan.choices, plan.cost) == ([1] * 60 + [0], pytest.approx(54))
