"""Chooses each layer's precision: int4 where it costs little, and more where it does not."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import NamedTuple

from tensorkiln.quantize.budget import Budget, Outcome
from tensorkiln.quantize.recipe import Recipe

INT8_SHARE = 0.05  # Of the weights: what the int4 mode keeps at 8 bits.
RUNG_SHARE = 0.01  # Of the weights: the least by which the search's candidates differ.
TRIED_IN_TURN = 8  # The smallest candidates; they differ too little for bisection to rank them.
LIKE_MARGIN = 1.5


class Sensitivity(NamedTuple):
    """How much noise int4 adds in the layers of one name, and how many weights they have."""

    noise: float  # At the outputs, with these alone at int4.
    weights: int


def _ranked(layers: Mapping[str, Sensitivity]) -> list[str]:
    """Sorts layers by the noise that int8 takes away for each byte that it costs, most first."""
    return sorted(layers, key=lambda name: -layers[name].noise / layers[name].weights)


def _mixed(layers: Mapping[str, Sensitivity], wide: Iterable[str]) -> Recipe:
    """Returns a recipe that lists every layer, so that its file is easy to edit."""
    return Recipe("int4", dict.fromkeys(layers, "int4") | dict.fromkeys(wide, "int8"))


def _most_sensitive(layers: Mapping[str, Sensitivity]) -> list[str]:
    return widened_within(layers, INT8_SHARE * sum(layer.weights for layer in layers.values()))


def widened_within(layers: Mapping[str, Sensitivity], room: float) -> list[str]:
    """Returns the layers that gain most from int8, among those whose `weights` fit in `room`."""
    wide = []
    for name in _ranked(layers):
        if layers[name].weights <= room:
            room -= layers[name].weights
            wide.append(name)
    return wide


def mostly_int4(layers: Mapping[str, Sensitivity]) -> Recipe:
    return _mixed(layers, _most_sensitive(layers))


def ladder(layers: Mapping[str, Sensitivity], cautious: bool = False) -> list[Recipe]:
    """Returns recipes up to all int8, each larger and less noisy than the one before. It starts at
    all int4, or if `cautious` at `mostly_int4`."""
    rung = RUNG_SHARE * sum(layer.weights for layer in layers.values())
    kept = _most_sensitive(layers) if cautious else []
    ranked, recipes, added = [name for name in _ranked(layers) if name not in kept], [], rung
    for count, name in enumerate(ranked):
        if added >= rung:
            recipes.append(_mixed(layers, kept + ranked[:count]))
            added = 0
        added += layers[name].weights
    return [*recipes, Recipe("int8")]


def smallest_within(
    budget: Budget,
    recipes: list[Recipe],
    measure: Callable[[Recipe], Outcome],
    is_confirmed: Callable[[Recipe], bool] = lambda _: True,
) -> Recipe | None:
    """Picks the smallest recipe in budget that other samples confirm. The last is all int8."""
    measure = cache(measure)

    def has_margin(recipe: Recipe) -> bool:
        return measure(recipe).loss <= budget.aim(measure(recipe))

    int8 = measure(recipes[-1])

    def passes(recipe: Recipe) -> bool:
        """Returns whether it has the margin or, where even int8 lacks that, is int8's equal: no
        worse, and not by the chance of many errors that cancel."""
        if has_margin(recipe) or has_margin(recipes[-1]):
            return has_margin(recipe) and is_confirmed(recipe)
        _, loss, margin, _ = measure(recipe)
        is_no_worse = loss <= min(int8.loss, budget.limit)
        is_alike = margin <= LIKE_MARGIN * max(int8.margin, budget.limit)
        return is_no_worse and is_alike and is_confirmed(recipe)

    # Counts on a few samples are coarse: int8 may have missed by chance, and wider is far slower.
    if int8.loss - int8.margin * budget.is_coarse > budget.limit:
        return None
    chosen = next(filter(passes, recipes[:TRIED_IN_TURN]), None)
    if chosen is None and int8.loss <= budget.limit:
        first, last = min(TRIED_IN_TURN, len(recipes) - 1), len(recipes) - 1
        return recipes[bisect_left(recipes, True, first, last, key=passes)]
    return chosen
