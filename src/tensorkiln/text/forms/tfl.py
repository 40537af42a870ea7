"""The tfl dialect's custom forms."""

from __future__ import annotations

from tensorkiln.ir import OpaqueType
from tensorkiln.text.forms import common
from tensorkiln.text.parser import Parser
from tensorkiln.text.printer import Printer
from tensorkiln.text.syntax import SYNTAX, Parts

CONTROL = OpaqueType("!tfl.control")

_BINARY = [
    f"tfl.{name}"
    for name in (
        *("add", "sub", "mul", "div", "floor_div", "pow", "squared_difference"),
        *("less", "less_equal", "greater", "greater_equal", "not_equal"),
        *("logical_and", "logical_or"),
    )
]

SYNTAX.readers.add(*_BINARY)(common.read_same_type)


@SYNTAX.writers.add(*_BINARY)
def _write_binary(printer: Printer, parts: Parts) -> str | None:
    if parts.regions:
        return None
    return common.write_same_type(printer, parts) or (
        f"{parts.name}({printer.values(parts.operands)})"
        f"{printer.attributes(parts)}{printer.signature(parts)}"
    )


@SYNTAX.readers.add("tfl.control_node")
def _read_control_node(parser: Parser, parts: Parts) -> None:
    common.read_controlled(parser, parts, "controls", "tfl.yield", CONTROL)
