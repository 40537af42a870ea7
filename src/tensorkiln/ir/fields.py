"""Turns the annotations of an op class into accessors of its operands, regions and attributes."""

from __future__ import annotations

import sys
from enum import Enum
from typing import TYPE_CHECKING, Any

from tensorkiln.ir.block import Region
from tensorkiln.ir.value import Value

if TYPE_CHECKING:
    from tensorkiln.ir.op import Op

OPERAND, OPTIONAL, VARIADIC = "operand", "optional operand", "operand list"
REGION, REGIONS, ATTRIBUTE = "region", "region list", "attribute"

# Annotations are strings under `from __future__ import annotations`, and objects otherwise.
_KINDS: dict[Any, str] = {
    **dict.fromkeys(("Value", Value), OPERAND),
    **dict.fromkeys(("Value | None", Value | None), OPTIONAL),
    **dict.fromkeys(("list[Value]", list[Value]), VARIADIC),
    **dict.fromkeys(("Region", Region), REGION),
    **dict.fromkeys(("list[Region]", list[Region]), REGIONS),
}


class Fields:
    """What an op class declares, its bases' fields first. At most one operand is a list."""

    __slots__ = (
        "attributes",
        "defaults",
        "enums",
        "kinds",
        "operands",
        "optional",
        "regions",
        "variadic",
    )

    def __init__(self, cls: type[Op]) -> None:
        self.kinds: dict[str, str] = {}
        self.defaults: dict[str, Any] = {}
        self.enums: dict[str, type[Enum]] = {}
        for base in reversed(cls.__bases__):
            if (inherited := getattr(base, "fields", None)) is not None:
                self.kinds |= inherited.kinds
                self.defaults |= inherited.defaults
                self.enums |= inherited.enums
        for name, annotation in cls.__annotations__.items():
            if "ClassVar" not in str(annotation):
                self._declare(cls, name, annotation)

        self.operands = self._named(OPERAND, OPTIONAL, VARIADIC)
        self.regions = self._named(REGION, REGIONS)
        self.attributes = self._named(ATTRIBUTE)
        self.optional = [*map(self.operands.index, self._named(OPTIONAL))]
        lists = self._named(VARIADIC)
        self.variadic = self.operands.index(lists[0]) if lists else None
        for name in self.kinds:
            setattr(cls, name, self._accessor(name))

    @staticmethod
    def of(op: type[Op]) -> Fields:
        """Returns the fields of `op`. Most ops share their base's, which saves start-up time."""
        inherited = [base.fields for base in op.__bases__ if hasattr(base, "fields")]
        declaring = [fields for fields in inherited if fields.kinds]
        return declaring[0] if len(declaring) == 1 and not op.__annotations__ else Fields(op)

    def _declare(self, cls: type[Op], name: str, annotation: Any) -> None:
        self.kinds[name] = _KINDS.get(annotation, ATTRIBUTE)
        if name in cls.__dict__:
            self.defaults[name] = cls.__dict__[name]
        if isinstance(annotation, str):
            annotation = getattr(sys.modules.get(cls.__module__), annotation, None)
        if isinstance(annotation, type) and issubclass(annotation, Enum):
            self.enums[name] = annotation

    def _named(self, *kinds: str) -> tuple[str, ...]:
        return tuple(name for name, kind in self.kinds.items() if kind in kinds)

    def _accessor(self, name: str) -> property:
        kind = self.kinds[name]
        if kind == ATTRIBUTE:
            return self._attribute_accessor(name)
        if kind in (REGION, REGIONS):
            place = self.regions.index(name)
            which: Any = place if kind == REGION else slice(place, None)
            return property(lambda op: op.regions[which])
        place = self.operands.index(name)
        from_end = place - len(self.operands)
        if kind == VARIADIC:
            which = slice(place, from_end + 1 or None)
        else:
            which = place if self.variadic is None or place < self.variadic else from_end
        return property(lambda op: op.operands[which])

    def _attribute_accessor(self, name: str) -> property:
        defaults = self.defaults

        def read(op: Op) -> Any:
            if name in op.attributes:
                return op.attributes[name]
            if name not in defaults:
                raise ValueError(f"it lacks the attribute '{name}'")
            return defaults[name]

        def write(op: Op, value: Any) -> None:
            op.attributes[name], op._refined_at = value, None

        return property(read, write)

    def split(self, given: dict[str, Any]) -> tuple[list[Any], dict[str, Any], list[Region]]:
        """Sorts fields into operands, attributes and regions. An attribute of None is left out."""
        operands = [given[name] for name in self.operands]
        if self.variadic is not None:
            operands[self.variadic : self.variadic + 1] = operands[self.variadic]
        regions: list[Region] = []
        for name in self.regions:
            regions += given[name] if self.kinds[name] == REGIONS else [given[name]]
        attributes = {name: given[name] for name in self.attributes if given[name] is not None}
        return operands, attributes, regions

    def group(self, operands: list[Any]) -> list[Any]:
        """Groups a flat list into one item for each declared operand."""
        if self.variadic is None:
            return operands
        end = len(operands) - (len(self.operands) - self.variadic - 1)
        return [*operands[: self.variadic], operands[self.variadic : end], *operands[end:]]
