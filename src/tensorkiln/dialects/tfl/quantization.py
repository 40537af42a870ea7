"""Constants, and the ops at the edges of a quantized region."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects.tfl.base import TflOp
from tensorkiln.ir import F32, Array, Const, Element, Quantized, Tensor, Value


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


class Quantize(TflOp, name="tfl.quantize", builtin="QUANTIZE"):
    """From float, or from other parameters."""

    input: Value
    qtype: Tensor

    @classmethod
    def to(cls, input: Value, element: Quantized) -> Quantize:
        return cls(input, input.tensor.with_element(element))

    def result_element(self) -> Element:
        return self.qtype.element

    def compute(self, input: Array) -> Any:
        return input


class Dequantize(TflOp, name="tfl.dequantize", builtin="DEQUANTIZE"):
    """Also widens float16."""

    input: Value
    foldable = False  # Folding would undo the saving.

    def result_element(self) -> Element:
        return F32

    def compute(self, input: Array) -> Any:
        return input
