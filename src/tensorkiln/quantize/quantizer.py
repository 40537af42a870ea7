"""What the driver asks of a back end's quantized forms."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorkiln.ir import Module, Op
from tensorkiln.quantize.recipe import Recipe
from tensorkiln.quantize.search import Sensitivity
from tensorkiln.runtime.values import Arrays

if TYPE_CHECKING:
    from concurrent.futures import Executor

Streams = Mapping[str, Iterable[Arrays]]  # The samples of each signature.
Counts = Mapping[str, int | None]  # How many there are, where that is known.


class Quantization(NamedTuple):
    module: Module
    left_in_float: Sequence[tuple[Op, str]] = ()  # With the reason.


class Quantizer:
    """A float module that is calibrated once, and then quantized by a recipe."""

    modes: Collection[str]  # Its precisions, and "auto" if it can build any number of recipes.
    milder: Mapping[str, Sequence[str]]  # For a precision, those that may lose less, by cost.

    def __init__(self, executor: Executor | None = None) -> None:
        self.executor = executor
        self.samples: dict[str, list[Arrays]] = {}  # By signature; a spread of those calibrated on.
        self.held_out: dict[str, list[Arrays]] = {}  # Never fitted on, so that they can judge.
        self.sample_count = 0
        self.warnings: list[str] = []  # What calibration found that the user should know.
        self.trained_precision: str | None = None  # Of the ranges that training gave the model.

    @property
    def layer_names(self) -> list[str]:
        """Returns the names that a recipe may select."""
        raise NotImplementedError

    @property
    def refinements(self) -> list[str]:
        """Returns the names of what calibration chose to do beyond rounding, such as "clip"."""
        raise NotImplementedError

    def recipe_for(self, mode: str) -> Recipe:
        return Recipe(mode)

    def calibrate(self, data: Streams, counts: Counts | None = None, effort: int = 1) -> None:
        """Reads each signature's samples once. More `effort` keeps more of them to fit on."""
        raise NotImplementedError

    def sensitivities(self) -> dict[str, Sensitivity]:
        """Returns the noise that int4 weights would add, for each layer that can have them."""
        return {}

    def recipe_within(self, limit: int) -> Recipe:
        """Returns the least noisy recipe whose file takes at most `limit` bytes."""
        raise NotImplementedError

    def build(self, recipe: Recipe) -> Quantization:
        raise NotImplementedError

    def facts(self, module: Module) -> dict[str, Any]:
        """Returns the report's `weights` and `multiply_adds`, by precision."""
        raise NotImplementedError
