"""Random numbers. Their semantics have the kernels' distributions, not their sequences."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.dialects.tfl.base import TflOp
from tensorkiln.dialects.tfl.kernel import Kernel
from tensorkiln.ir import F32, I64, Array, Element, Shape, Value, described_shape


class Random(TflOp):
    """With both seeds 0, the runtime picks its own."""

    pure = False
    is_random = True


class RandomFill(Random):
    shape: Value
    seed: int = 0
    seed2: int = 0

    def result_shape(self) -> Shape:
        return described_shape(self.shape)

    def result_element(self) -> Element:
        return F32


class RandomUniform(RandomFill, name="tfl.random_uniform", builtin="RANDOM_UNIFORM"):
    kernel = Kernel("2.8", "i32")

    def compute(self, shape: Array) -> Any:
        return np.random.default_rng(0).random(shape.tolist(), np.float32)


class RandomStandardNormal(
    RandomFill, name="tfl.random_standard_normal", builtin="RANDOM_STANDARD_NORMAL"
):
    kernel = Kernel("2.8", "i32")

    def compute(self, shape: Array) -> Any:
        return np.random.default_rng(0).standard_normal(shape.tolist())


class Multinomial(Random, name="tfl.multinomial", builtin="MULTINOMIAL"):
    """Classes drawn from softmax(logits), for each row. They are i64 unless built as i32."""

    logits: Value
    num_samples: Value
    seed: int = 0
    seed2: int = 0
    kernel = Kernel("2.8", "f32", int32="num_samples")

    def result_shape(self) -> Shape:
        return self.logits.shape[0], described_shape(self.num_samples)[0]

    def result_element(self) -> Element:
        return self.result.element if self.results else I64

    def compute(self, logits: Array, count: Array) -> Any:
        noise = np.random.default_rng(0).gumbel(size=(len(logits), count.item(), logits.shape[1]))
        return np.argmax(logits[:, None] + noise, -1)
