"""What all builtins share."""

from __future__ import annotations

from enum import StrEnum
from typing import Any, ClassVar

import numpy as np

from tensorkiln.dialects.tfl.conventions import storage_of
from tensorkiln.dialects.tfl.kernel import Kernel, TypeName, short_name
from tensorkiln.dialects.tfl.traits import QuantTrait
from tensorkiln.ir import I32, Array, Element, Machine, Op, Quantized, Tensor, Value

BUILTINS: dict[str, type[TflOp]] = {}  # By the schema's name.


class Activation(StrEnum):
    NONE = "NONE"
    RELU = "RELU"
    RELU_N1_TO_1 = "RELU_N1_TO_1"
    RELU6 = "RELU6"
    TANH = "TANH"
    SIGN_BIT = "SIGN_BIT"

    @property
    def bounds(self) -> tuple[int | None, int | None]:
        """Returns the clamp's bounds. Only recurrent kernels honour TANH and SIGN_BIT."""
        return {"RELU": (0, None), "RELU_N1_TO_1": (-1, 1), "RELU6": (0, 6)}.get(self, (None, None))

    def __call__(self, x: Array) -> Any:
        if self is Activation.NONE:
            return x
        if self is Activation.TANH:
            return np.tanh(x)
        return np.signbit(x) if self is Activation.SIGN_BIT else np.clip(x, *self.bounds)


class TflOp(Op):
    """`compute` works on real values. Quantized operands and results are converted around it."""

    builtin: ClassVar[str]
    quant: ClassVar[QuantTrait | None] = None
    kernel: ClassVar[Kernel] = Kernel()
    versions: ClassVar[dict[TypeName, int]] = {}  # The version that each element type needs.
    states: ClassVar[tuple[str, ...]] = ()  # The operands that it updates in place.

    def __init_subclass__(
        cls, name: str | None = None, builtin: str | None = None, quant: QuantTrait | None = None
    ) -> None:
        super().__init_subclass__(name)
        cls.quant = quant or cls.quant
        if name and builtin != "":  # The schema's name is the op's in capitals, unless it is given.
            cls.builtin = builtin or name.removeprefix("tfl.").upper()
            BUILTINS[cls.builtin] = cls

    def options(self) -> dict[str, Any]:
        """Returns values by field name, among them those for the schema's table of options."""
        return self.fields.defaults | self.attributes

    def features(self) -> dict[int, bool]:
        """Maps each version that is not chosen by element type to whether this op needs it."""
        return {}

    @classmethod
    def version_for(cls, element: Element) -> int:
        name: Any = short_name(element)
        return cls.versions.get(name) or cls.versions.get(name.removeprefix("q"), 1)

    def version(self) -> int:
        """Returns the lowest version that has all that this op uses."""
        if len(self.kernel.releases) == 1:
            return 1
        by_type = self.version_for(self.inputs[self.kernel.operand].element)
        return max([by_type, *(version for version, used in self.features().items() if used)])

    def refusal(self) -> str | None:
        """Returns why LiteRT's kernel would not run this op. It may raise NotKnown."""
        for name in self.kernel.int32:
            if (element := getattr(self, name).element) is not I32:
                return f"its operand '{name}' must be i32, not {element}"
        return self.kernel.refusal(self.inputs[self.kernel.operand].tensor) if self.inputs else None

    def written_operands(self) -> list[Value | None]:
        """Returns the operands as the kernel wants them: an absent one may become zeros."""
        return self.operands

    def execute(self, machine: Machine | None, operands: list[Any]) -> list[Any]:
        operands = [*map(real_values, self.operands, operands)]
        if not any(map(quantized_element, self.results)):
            return super().execute(machine, operands)
        return [*map(as_held, self.results, self.compute_all(operands))]


def real_values(value: Value | None, array: Any) -> Any:
    """Returns the numbers that `value`'s run-time array stands for."""
    element = quantized_element(value)
    return element.dequantize(array) if element else array


def as_held(value: Value, numbers: Any) -> Array:
    """Returns `numbers` as `value` holds them at run time."""
    element = quantized_element(value)
    return element.quantize(np.asarray(numbers)) if element else np.asarray(numbers, value.dtype)


def exceeds_rank(limit: int, *values: Value) -> bool:
    return any(len(value.tensor.shape or ()) > limit for value in values)


def is_per_channel(value: Value) -> bool:
    element = quantized_element(value)
    return element is not None and element.axis is not None and element.scales.size > 1


def stored(value: Value) -> Element:
    """Returns the element type, or for a quantized one that of its integers."""
    return storage_of(value.element)


def quantized_element(value: Value | None) -> Quantized | None:
    match value:
        case Value(type=Tensor(_, Quantized() as element)):
            return element
    return None
