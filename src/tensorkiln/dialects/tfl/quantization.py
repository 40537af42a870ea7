"""Constants, and the ops at the edges of a quantized region."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects.common.functions import fake_quantize
from tensorkiln.dialects.tfl.base import TflOp, is_per_channel, stored
from tensorkiln.dialects.tfl.kernel import REALS, SMALL_INTS, Kernel
from tensorkiln.ir import F32, I16, Array, Const, Element, Quantized, Tensor, Value


class PseudoConst(Const, name="tfl.pseudo_const"):
    pass


class QConst(Const, name="tfl.pseudo_qconst"):
    """`value` holds the stored integers."""

    qtype: Tensor

    @classmethod
    def of(cls, stored: Array, element: Quantized) -> QConst:
        return cls(stored, Tensor(stored.shape, element))

    def infer(self) -> Tensor:
        return Tensor(self.value.shape, self.qtype.element)


class Quantize(TflOp, name="tfl.quantize"):
    """Quantizes floats, or requantizes from other parameters."""

    input: Value
    qtype: Tensor
    kernel = Kernel(
        ["1.14", "1.15", "2.7", "2.21", "2.21", "2.21"],
        types={"f16", *REALS},
        inexact={"i32", *SMALL_INTS},
    )
    versions = {"i16": 2, "i4": 4, "ui4": 5}

    @classmethod
    def to(cls, input: Value, element: Quantized) -> Quantize:
        return cls(input, input.tensor.with_element(element))

    def result_element(self) -> Element:
        return self.qtype.element

    def compute(self, input: Array) -> Any:
        return input

    def version(self) -> int:
        by_result = self.version_for(self.result.element)
        by_input = 1 if stored(self.input) is I16 else self.version_for(self.input.element)
        return max(by_result, by_input, 3 if is_per_channel(self.result) else 1)


class Dequantize(TflOp, name="tfl.dequantize"):
    """Dequantizes integers, or widens float16."""

    input: Value
    foldable = False  # Folding would undo the saving.
    kernel = Kernel(
        ["1.13.1", "1.14", "1.15", "2.2", "2.7", "2.18", "2.21", "2.22", "2.23"],
        types={"f16", "qi8", "qui8", "qi16"},
        inexact=SMALL_INTS,
    )
    versions = {"i8": 2, "i16": 3, "f16": 3, "i4": 6, "i2": 7, "ui4": 8, "f8": 9}

    def result_element(self) -> Element:
        return F32

    def compute(self, input: Array) -> Any:
        return input

    def features(self) -> dict[int, bool]:
        return {5: is_per_channel(self.input)}


class FakeQuant(TflOp, name="tfl.fake_quant"):
    """Rounds floats to a grid over [min, max], shifted so that it holds zero."""

    input: Value
    min: float
    max: float
    num_bits: int = 8
    narrow_range: bool = False
    kernel = Kernel(["1.5", "1.10"], types={"f32"})

    def features(self) -> dict[int, bool]:
        return {2: self.narrow_range}

    def compute(self, input: Array) -> Any:
        return fake_quantize(input, self.min, self.max, self.num_bits, self.narrow_range)


def before_widening(value: Value) -> Value:
    """Returns what the file holds of a value that is dequantized as the model runs."""
    while isinstance(value.op, Dequantize):
        value = value.op.input
    return value


def is_weight(value: Value) -> bool:
    """Returns whether `value` is a constant, which may be stored compressed."""
    return before_widening(value).constant is not None
