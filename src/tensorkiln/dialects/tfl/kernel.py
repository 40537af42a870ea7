"""What LiteRT's kernel for a builtin accepts, and since which release."""

from __future__ import annotations

from functools import cached_property

from tensorkiln.ir import BOOL, C64, C128, F8E4M3FN, F8E5M2, STRING, Element, Handle, Quantized

_SHORT_NAMES: dict[Element, str] = {BOOL: "bool", C64: "c64", C128: "c128", STRING: "string"}
_SHORT_NAMES |= {F8E4M3FN: "f8", F8E5M2: "f8"}


def short_name(element: Element) -> str:
    """As kernels are declared: `f32`, `ui8`, `bool`, and `qi8` for quantized `i8`."""
    if isinstance(element, Quantized):
        return f"q{element.storage}"
    return element.kind if isinstance(element, Handle) else _SHORT_NAMES.get(element, str(element))


class Kernel:
    """`Kernel("1.5 1.14:i8 2.3:i16,f16", "f32 qi8 qi16 f16")` has three versions.

    `versions` gives the release that brought each, and the element types that need it.
    `types` and `ranks` are those that the op's main operand, `operand`, may have; "*" is any.
    In both lists an integer type stands for its quantized form too.
    """

    def __init__(
        self,
        versions: str = "1.5",
        types: str = "*",
        *,
        ranks: tuple[int, int | None] = (0, None),
        operand: int = 0,
    ) -> None:
        self._versions, self.types = versions, types.split()
        self.ranks, self.operand = ranks, operand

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
        return any(each in self.types for each in ("*", name, name.removeprefix("q")))
