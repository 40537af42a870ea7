"""Linear quantization, as ONNX and PyTorch define it on plain integer tensors."""

from __future__ import annotations

from tensorkiln.dialects import builder as b
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.nn.base import NnOp
from tensorkiln.ir import Element, Value


class QuantizeLinear(NnOp, name="nn.quantize_linear"):
    """`clip(round(x / scale) + zero_point, low, high)`, in the type of `zero_point`.

    Halves round to even. `scale` and `zero_point` broadcast against `x`.
    """

    x: Value
    scale: Value
    zero_point: Value
    low: int
    high: int

    def result_element(self) -> Element:
        return self.zero_point.element

    def decompose(self, x: Expr, scale: Expr, zero_point: Expr) -> Expr:
        shifted = b.rint(x / scale) + b.cast(zero_point, x.element)
        return b.cast(b.clip(shifted, self.low, self.high), zero_point.element)
