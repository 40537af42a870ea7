"""Random numbers. Their semantics have the kernels' distributions, not their sequences."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.ir import F32, Array, Element, Op, Shape, Value, described_shape


class Random(Op):
    """With both seeds 0, the runtime picks its own."""

    pure = False
    is_random = True

    @property
    def seeds(self) -> list[int]:
        return [abs(self.attributes.get(x, 0)) for x in ("seed", "seed2")]

    def start_sequence(self) -> None:
        """Makes each later run draw new numbers. Until then, all runs repeat the first."""
        self._sequence = np.random.default_rng(self.seeds if any(self.seeds) else None)

    def generator(self) -> np.random.Generator:
        return getattr(self, "_sequence", None) or np.random.default_rng(self.seeds)


class RandomFill(Random):
    shape: Value
    seed: int = 0
    seed2: int = 0

    def result_shape(self) -> Shape:
        return described_shape(self.shape)

    def result_element(self) -> Element:
        return F32


class RandomUniform(RandomFill):
    def compute(self, shape: Array) -> Any:
        return self.generator().random(shape.tolist(), np.float32)


class RandomStandardNormal(RandomFill):
    def compute(self, shape: Array) -> Any:
        return self.generator().standard_normal(shape.tolist())


class Multinomial(Random):
    """Classes drawn from softmax(logits), for each row."""

    logits: Value
    num_samples: Value
    seed: int = 0
    seed2: int = 0

    def result_shape(self) -> Shape:
        return self.logits.shape[0], described_shape(self.num_samples)[0]

    def compute(self, logits: Array, count: Array) -> Any:
        noise = self.generator().gumbel(size=(len(logits), count.item(), logits.shape[1]))
        return np.argmax(logits[:, None] + noise, -1)
