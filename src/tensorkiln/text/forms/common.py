"""Forms that several dialects share."""

from __future__ import annotations

import re

from tensorkiln.ir import Block, Op, Region, Type, create_op
from tensorkiln.text.formatting import format_attribute, format_types, optional_dictionary
from tensorkiln.text.parser import Parser
from tensorkiln.text.printer import Printer
from tensorkiln.text.syntax import Parts

_ONE_GENERIC_OP = re.compile(r'\{\n *(?:%\S+ = )?(".*)\n.*\n *\}')  # And then the terminator.


def read_terminator(parser: Parser, parts: Parts) -> None:
    """Reads `%a, %b : A, B`, with attributes before or after the values."""
    parts.attributes = parser.optional_dictionary()
    parts.operands = parser.operands()
    parts.attributes |= parser.optional_dictionary()
    parser.operand_types(parts.operands)
    parts.attributes |= parser.optional_dictionary()


def write_terminator(printer: Printer, parts: Parts) -> str | None:
    if parts.attributes or parts.types or parts.regions:
        return None
    if not parts.operands:
        return parts.name
    types = format_types(x.type for x in parts.operands)
    return f"{parts.name} {printer.values(parts.operands)} : {types}"


def read_same_type(parser: Parser, parts: Parts) -> None:
    """Reads `%a, %b {attributes} : T`, or a whole signature where the types differ."""
    parts.operands = parser.enclosed("()", parser.operand) if parser.at("(") else parser.operands()
    parser.attributes(parts)
    read_shared_type(parser, parts)


def read_shared_type(parser: Parser, parts: Parts) -> None:
    start = parser.position
    parser.expect(":")
    if parser.at("("):
        parser.position = start
        parser.signature(parts)
    else:
        parts.types = [parser.type()]
        parser.state_types(parts.operands, parts.types * len(parts.operands), start)


def write_same_type(printer: Printer, parts: Parts) -> str | None:
    if not parts.operands or len(parts.types) != 1 or parts.regions:
        return None
    if any(x.type != parts.types[0] for x in parts.operands) or str(parts.types[0])[0] == "(":
        return None
    attributes = optional_dictionary(parts.attributes)
    return f"{parts.name} {printer.values(parts.operands)}{attributes} : {parts.types[0]}"


def read_constant(parser: Parser, parts: Parts) -> None:
    """Reads `{attributes} dense<1> : T`."""
    parts.attributes = parser.optional_dictionary()
    start = parser.position
    value, type = parser.typed_attribute()
    if type is None:
        raise parser.error("a constant needs a type", start)
    parts.set(value=value)
    parts.types = [type]


def write_constant(_: Printer, parts: Parts) -> str | None:
    if "value" not in parts.attributes or len(parts.types) != 1 or parts.operands or parts.regions:
        return None
    value = format_attribute(parts.attributes["value"])
    if not value.endswith(f" : {parts.types[0]}"):
        return None
    return f"{parts.name}{optional_dictionary(parts.others('value'))} {value}"


def read_cast(parser: Parser, parts: Parts) -> None:
    """Reads `%a {attributes} : A to B`."""
    parts.operands = parser.operands()
    parser.attributes(parts)
    parser.operand_types(parts.operands)
    parser.expect("to")
    parts.types = parser.types()
    parts.attributes |= parser.optional_dictionary()


def read_controlled(parser: Parser, parts: Parts, keyword: str, end: str, control: Type) -> None:
    """Reads `(%controls) keyword op` or `(%controls) { ops }`. Its last result is a control."""
    start = parser.position
    parts.operands = parser.enclosed("()", parser.operand) if parser.at("(") else []
    parser.state_types(parts.operands, [control] * len(parts.operands), start)
    region = parser.wrapped_op(end) if parser.keyword(keyword) else parser.region(())
    if region.block.last is None or region.block.last.name != end:
        region.block.append(create_op(end, (), {}, ()))
    parts.regions, parts.attributes = [region], parser.optional_dictionary()
    parts.types = [*(x.type for x in region.yielded), control]


def write_controlled(
    printer: Printer, parts: Parts, keyword: str, end: str, control: Type
) -> str | None:
    if not ends_with(parts, end) or any(x.type != control for x in parts.operands):
        return None
    region = parts.regions[0]
    if parts.types != [*(x.type for x in region.yielded), control]:
        return None
    head = f"{parts.name}({printer.values(parts.operands)})" if parts.operands else parts.name
    body = printer.region(region, labelled=False)
    *ops, last = region.block
    wraps = len(ops) == 1 and ops[0].results == last.operands and not last.attributes
    if wraps and not parts.attributes and (generic := _ONE_GENERIC_OP.fullmatch(body)):
        return f"{head} {keyword} {generic[1]}"
    return f"{head} {body}{optional_dictionary(parts.attributes)}"


def ends_with(parts: Parts, terminator: str) -> bool:
    """Returns whether its one region is one block, without arguments, ending in `terminator`."""
    match parts.regions:
        case [Region(blocks=[Block(arguments=[], last=Op() as last)])]:
            return last.name == terminator
    return False
