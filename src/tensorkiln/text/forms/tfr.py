"""Definitions of ops, and the scalar branches and loops that they use."""

from __future__ import annotations

from tensorkiln.ir import INDEX, Region, Value, create_op
from tensorkiln.text.formatting import format_attribute
from tensorkiln.text.forms import common, func
from tensorkiln.text.parser import Parser
from tensorkiln.text.printer import Printer
from tensorkiln.text.syntax import SYNTAX, Parts

SYNTAX.readers.add("tfr.func")(func.read_function)
SYNTAX.writers.add("tfr.func")(func.write_function)
SYNTAX.readers.add("tfr.call")(func.read_call)
SYNTAX.writers.add("tfr.call")(func.write_call)
SYNTAX.readers.add("tfr.return", "scf.yield")(common.read_terminator)
SYNTAX.writers.add("tfr.return", "scf.yield")(common.write_terminator)


@SYNTAX.readers.add("tfr.*")
def _read_with_signature(parser: Parser, parts: Parts) -> None:
    """`(%a, %b) : (A, B) -> C`."""
    parts.operands = parser.enclosed("()", parser.operand)
    parser.attributes(parts)
    parser.signature(parts)


@SYNTAX.readers.add("tfr.constant")
def _read_constant(parser: Parser, parts: Parts) -> None:
    """`[1, 2] -> !tfr.attr`."""
    parts.set(value=parser.attribute())
    _read_result(parser, parts)


@SYNTAX.writers.add("tfr.constant")
def _write_constant(_: Printer, parts: Parts) -> str | None:
    if parts.attributes.keys() != {"value"} or len(parts.types) != 1:
        return None
    return f"tfr.constant {format_attribute(parts.attributes['value'])} -> {parts.types[0]}"


@SYNTAX.readers.add("tfr.equal", "tfr.get_length", "tfr.get_element_type", "tfr.get_shape")
def _read_query(parser: Parser, parts: Parts) -> None:
    """`%a, %b -> T`."""
    parts.operands = parser.operands()
    _read_result(parser, parts)


def _read_result(parser: Parser, parts: Parts) -> None:
    parser.attributes(parts)
    parser.expect("->")
    parts.types = [parser.type()]


@SYNTAX.readers.add("tfr.get_element")
def _read_subscript(parser: Parser, parts: Parts) -> None:
    """`%list[%index] : (L, index) -> T`."""
    parts.operands = [parser.operand(), *parser.enclosed("[]", parser.operand)]
    parser.attributes(parts)
    parser.signature(parts)


@SYNTAX.readers.add("scf.if")
def _read_branch(parser: Parser, parts: Parts) -> None:
    """`%condition -> T {...} else {...}`."""
    parts.operands = [parser.operand()]
    parts.types = parser.result_types() if parser.accept("->") else []
    then = _yielding(parser.region(()))
    parts.regions = [then, _yielding(parser.region(())) if parser.keyword("else") else Region()]
    parser.attributes(parts)


@SYNTAX.readers.add("scf.for")
def _read_loop(parser: Parser, parts: Parts) -> None:
    """Reads `%i = %start to %stop step %step iter_args(%x = %initial) -> T {...}`."""

    def binding() -> tuple[str, Value]:
        name = parser.value_name()
        parser.expect("=")
        return name, parser.operand()

    index, start = binding()
    parser.expect("to")
    stop = parser.operand()
    parser.expect("step")
    step = parser.operand()
    carried = parser.enclosed("()", binding) if parser.keyword("iter_args") else []
    parts.types = parser.result_types() if parser.accept("->") else []
    initial = [value for _, value in carried]
    parser.state_types(initial, parts.types, parser.position)
    arguments = [(index, Value(parser.type() if parser.accept(":") else INDEX))]
    arguments += [(name, Value(value.type)) for name, value in carried]
    parts.operands = [start, stop, step, *initial]
    parts.regions = [_yielding(parser.region(arguments))]
    parser.attributes(parts)


def _yielding(region: Region) -> Region:
    """Appends the empty yield that the text may leave out."""
    if region.block.last is None or region.block.last.name != "scf.yield":
        region.block.append(create_op("scf.yield", (), {}, ()))
    return region
