"""What calibration leaves in a graph, for the passes that choose quantization parameters."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.ir import Array, Element, Op, Quantized, Value

RESCALED = " (rescaled)"  # Ends the name of a tensor that is its source's times a gain per channel.
RANGE_GROUP = "quant.range_group"  # Ops with one value of this attribute are calibrated as one.


class Stats(Op, name="quantfork.stats"):
    """`arg`, seen to lie in `layerStats = [min, max]`. `axisStats` has a pair for each index."""

    arg: Value
    layerStats: Array
    axisStats: Array | None = None
    axis: int | None = None
    foldable = False

    @classmethod
    def of(cls, arg: Value, low: float, high: float) -> Stats:
        return cls(arg, np.array([low, high], np.float32))

    @property
    def range(self) -> tuple[float, float]:
        bounds = np.ravel(self.layerStats).tolist()
        if len(bounds) != 2 or not bounds[0] <= bounds[1]:
            raise self.error(f"layerStats must be [min, max], not {bounds}")
        return bounds[0], bounds[1]

    def compute(self, arg: Array) -> Any:
        return arg


class QuantizeCast(Op, name="quantfork.qcast"):
    """The integers that stand for `arg`, by the parameters of the result's type."""

    arg: Value

    @classmethod
    def to(cls, arg: Value, element: Quantized) -> Value:
        return cls.build([arg], {}, [arg.tensor.with_element(element)]).result

    @property
    def element(self) -> Quantized:
        return _parameters_of(self.result)

    def result_element(self) -> Element:
        return self.element

    def compute(self, arg: Array) -> Any:
        return self.element.quantize(arg)


class DequantizeCast(Op, name="quantfork.dcast"):
    arg: Value

    @property
    def element(self) -> Quantized:
        return _parameters_of(self.arg)

    def result_element(self) -> Element:
        return self.element.expressed

    def compute(self, arg: Array) -> Any:
        return self.element.dequantize(arg)


def _parameters_of(stored: Value) -> Quantized:
    if not isinstance(stored.element, Quantized):
        raise ValueError(f"{stored.type} is not a quantized type")
    return stored.element
