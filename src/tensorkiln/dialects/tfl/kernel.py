"""What LiteRT's kernel for a builtin accepts, and since which release."""

from __future__ import annotations

import re
from functools import cached_property

from tensorkiln.errors import UsageError
from tensorkiln.ir import (
    BOOL,
    C64,
    C128,
    F8E4M3FN,
    F8E5M2,
    STRING,
    Element,
    Handle,
    Quantized,
    Tensor,
)

JUDGED = (
    *("f32", "f16", "f64", "i8", "i16", "i32", "i64", "ui8", "ui16", "ui32", "ui64"),
    *("bool", "c64", "c128", "string", "qi8", "qui8", "qi16"),
)
_SHORT_NAMES: dict[Element, str] = {BOOL: "bool", C64: "c64", C128: "c128", STRING: "string"}
_SHORT_NAMES |= {F8E4M3FN: "f8", F8E5M2: "f8"}


Release = tuple[int, ...]


def parse_release(text: str) -> Release:
    if not re.fullmatch(r"\d{1,4}\.\d{1,4}(\.\d{1,4})?", text):
        raise UsageError(f"'{text}' is not a runtime version; write one such as 2.14")
    return (*map(int, text.split(".")), 0)[:3]


def short_name(element: Element) -> str:
    """As kernels are declared: `f32`, `ui8`, `bool`, and `qi8` for quantized `i8`."""
    if isinstance(element, Quantized):
        return f"q{element.storage}"
    return element.kind if isinstance(element, Handle) else _SHORT_NAMES.get(element, str(element))


class Kernel:
    """`Kernel("1.5 1.14:i8 2.3:i16,f16", "f32 qi8 qi16 f16")` has three versions.

    `versions`: the release that brought each, and the element types that need it.
    `types`: those of the main operand, number `operand`; `* -string` is any but strings. A type
    with `?` runs, but only through XNNPACK or with other rounding, so no pass should choose it.
    In both lists an integer type stands for its quantized form too.
    `ranks`: the least and greatest of the main operand. XNNPACK reaches `delegated_rank`.
    `int32`: the operands that must be i32.
    """

    def __init__(
        self,
        versions: str = "1.5",
        types: str = "*",
        *,
        operand: int = 0,
        ranks: tuple[int, int | None] = (0, None),
        delegated_rank: int | None = None,
        int32: str = "",
    ) -> None:
        self._versions, self.types, self.int32 = versions, types.split(), int32.split()
        self.operand, self.ranks, self.delegated_rank = operand, ranks, delegated_rank

    @cached_property
    def releases(self) -> list[str]:
        return [entry.partition(":")[0] for entry in self._versions.split()]

    @cached_property
    def _version_by_type(self) -> dict[str, int]:
        entries = enumerate(self._versions.split(), 1)
        return {name: n for n, entry in entries for name in entry.partition(":")[2].split(",")}

    def version_for(self, element: Element) -> int:
        name, versions = short_name(element), self._version_by_type
        return versions.get(name) or versions.get(name.removeprefix("q"), 1)

    def accepts(self, element: Element) -> bool:
        name = short_name(element)
        listed = any(each in self.types for each in ("*", name, name.removeprefix("q")))
        return listed and f"-{name}" not in self.types

    def refuses(self, element: Element) -> bool:
        """Whether it is known not to run. Rare types, such as i4 and bf16, are not judged."""
        name = short_name(element)
        return name in JUDGED and not (self.accepts(element) or f"{name}?" in self.types)

    def refusal(self, type: Tensor) -> str | None:
        """Why the main operand cannot have this type."""
        if self.refuses(type.element):
            others = ", ".join(name for name in JUDGED if name in self.types)
            return f"it does not take {short_name(type.element)}" + (others and f", only {others}")
        least, most = self.ranks
        if type.shape is None or len(type.shape) == self.delegated_rank:
            return None
        if (rank := len(type.shape)) < least:
            return f"it needs rank {least} or more, not {rank}"
        return f"it takes rank {most} at most, not {rank}" if most and rank > most else None
