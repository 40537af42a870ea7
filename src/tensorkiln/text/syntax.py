"""The custom syntax that dialects add to the generic form, in tables by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from tensorkiln.ir import Region, Type, Value

if TYPE_CHECKING:
    from tensorkiln.text.attribute_parser import AttributeParser
    from tensorkiln.text.parser import Parser
    from tensorkiln.text.printer import Printer

NO_VALUE = "tfl.no_value"  # Stands in text for an absent operand.


class Property(str):
    """The name of an attribute that is written in `<{...}>`."""

    __slots__ = ()


class Successors(tuple[int, ...]):
    """The blocks that an op branches to, by their place in its region."""

    __slots__ = ()


SUCCESSORS = "successors"


class Parts:
    """An op as the text has it: on its way into the IR, or out."""

    __slots__ = ("attributes", "name", "operands", "regions", "types")

    def __init__(
        self,
        name: str,
        operands: Iterable[Value] = (),
        attributes: dict[str, Any] | None = None,
        types: Iterable[Type] = (),
        regions: Iterable[Region] = (),
    ) -> None:
        self.name, self.attributes = name, attributes or {}
        self.operands, self.types, self.regions = list(operands), list(types), list(regions)

    def set(self, **properties: Any) -> None:
        for name, value in properties.items():
            self.attributes.pop(name, None)
            self.attributes[Property(name)] = value

    def others(self, *names: str) -> dict[str, Any]:
        return {name: value for name, value in self.attributes.items() if name not in names}


Reader = Callable[["Parser", Parts], None]  # Reads what follows the op's name.
Writer = Callable[["Printer", Parts], str | None]  # None falls back to the generic form.
AttributeReader = Callable[["AttributeParser", str], Any]  # None keeps the attribute opaque.
Translation = Callable[[Parts], None]

Entry = TypeVar("Entry")


class Table(dict[str, Entry]):
    def add(self, *names: str) -> Callable[[Entry], Entry]:
        def register(entry: Entry) -> Entry:
            self.update(dict.fromkeys(names, entry))
            return entry

        return register

    def find(self, op_name: str) -> Entry | None:
        """Returns the op's own entry, or else its dialect's, which is named as in `tfl.*`."""
        return self.get(op_name) or self.get(op_name.partition(".")[0] + ".*")


class Syntax:
    def __init__(self) -> None:
        self.readers: Table[Reader] = Table()
        self.writers: Table[Writer] = Table()
        self.attribute_readers: Table[AttributeReader] = Table()
        # Between the attributes of upstream's text and those of our op classes.
        self.from_text: Table[Translation] = Table()
        self.to_text: Table[Translation] = Table()


SYNTAX = Syntax()
