"""Random numbers."""

from __future__ import annotations

from tensorkiln.dialects.common import sampling
from tensorkiln.dialects.tfl.base import TflOp
from tensorkiln.dialects.tfl.kernel import Kernel
from tensorkiln.ir import I64, Element


class RandomUniform(TflOp, sampling.RandomUniform, name="tfl.random_uniform"):
    kernel = Kernel(["2.8"], types={"i32"})


class RandomStandardNormal(TflOp, sampling.RandomStandardNormal, name="tfl.random_standard_normal"):
    kernel = Kernel(["2.8"], types={"i32"})


class Multinomial(TflOp, sampling.Multinomial, name="tfl.multinomial"):
    """Its result is i64, unless it is built as i32."""

    kernel = Kernel(["2.8"], types={"f32"}, int32=["num_samples"])

    def result_element(self) -> Element:
        return self.result.element if self.results else I64
