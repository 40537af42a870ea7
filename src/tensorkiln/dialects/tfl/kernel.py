"""What LiteRT's kernel for a builtin accepts, and since which release."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence, Set
from functools import cache
from typing import Literal, NamedTuple, get_args

from tensorkiln import ir
from tensorkiln.errors import UsageError
from tensorkiln.ir import BOOL, C64, C128, STRING, Element, Handle, Quantized, Tensor

IntegerName = Literal["i8", "i16", "i32", "i64", "ui8", "ui16", "ui32", "ui64"]
PlainName = Literal["f32", "f16", "f64", IntegerName, "bool", "c64", "c128", "string"]
QuantizedName = Literal["qi8", "qui8", "qi16"]
TypeName = Literal[PlainName, QuantizedName, "i2", "i4", "ui4", "bf16", "f8"]
JUDGED = get_args(PlainName) + get_args(QuantizedName)  # Every kernel is tested with these.
REALS: Set[TypeName] = {"f32", "qi8", "qui8", "qi16"}
NUMBERS: Set[TypeName] = {"f32", "i8", "i16", "i32", "i64", "ui8"}
SMALL_INTS: Set[TypeName] = {"i8", "i16", "ui8"}
_SHORT_NAMES: dict[Element, str] = {BOOL: "bool", C64: "c64", C128: "c128", STRING: "string"}
_SHORT_NAMES |= {ir.F8E4M3FN: "f8", ir.F8E5M2: "f8"}

Release = tuple[int, ...]


@cache
def parse_release(text: str) -> Release:
    if not re.fullmatch(r"\d{1,4}\.\d{1,4}(\.\d{1,4})?", text):
        raise UsageError(f"'{text}' is not a runtime version; write one such as 2.14")
    return (*map(int, text.split(".")), 0)[:3]


def short_name(element: Element) -> str:
    """Returns the name that kernels use: `f32`, `ui8`, `bool`, or `qi8` for quantized `i8`."""
    if isinstance(element, ir.Scalar):
        return _SHORT_NAMES.get(element, element.name)
    if isinstance(element, Quantized):
        return f"q{element.storage}"
    return element.kind if isinstance(element, Handle) else str(element)


class Kernel(NamedTuple):
    """The element types and ranks that a builtin runs. An integer type includes its `q` form."""

    releases: Sequence[str] = ("1.5",)  # The runtime release that added version 1, 2, ...
    types: Collection[TypeName] = ()  # Of the main operand. Empty means any.
    never: Collection[TypeName] = ()  # The exceptions to `types`.
    inexact: Collection[TypeName] = ()  # Need XNNPACK or round otherwise, so no pass picks them.
    operand: int = 0  # Which is the main one.
    ranks: tuple[int, int | None] = (0, None)  # Its least and greatest.
    delegated_rank: int | None = None  # One more that XNNPACK runs.
    int32: Sequence[str] = ()  # The operands that must be i32.

    def accepts(self, element: Element) -> bool:
        name = short_name(element)
        listed = not self.types or name in self.types or name.removeprefix("q") in self.types
        return listed and name not in self.never

    def refuses(self, element: Element) -> bool:
        """Returns whether it is known not to run. Rare types, such as i4, are not judged."""
        if self.accepts(element):
            return False
        return (name := short_name(element)) in JUDGED and name not in self.inexact

    def refusal(self, type: Tensor) -> str | None:
        """Returns why the main operand cannot have this type."""
        if self.refuses(type.element):
            others = ", ".join(name for name in JUDGED if name in self.types)
            return f"it does not take {short_name(type.element)}" + (others and f", only {others}")
        least, most = self.ranks
        if type.shape is None or len(type.shape) == self.delegated_rank:
            return None
        if (rank := len(type.shape)) < least:
            return f"it needs rank {least} or more, not {rank}"
        return f"it takes rank {most} at most, not {rank}" if most and rank > most else None
