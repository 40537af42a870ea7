"""Modules, functions, calls and returns."""

from __future__ import annotations

from typing import Any

from tensorkiln.ir import FunctionType, Region, Symbol, Type
from tensorkiln.text.formatting import format_symbol, optional_dictionary
from tensorkiln.text.forms import common
from tensorkiln.text.parser import Argument, Parser
from tensorkiln.text.printer import Printer
from tensorkiln.text.syntax import SYNTAX, Parts

_VISIBILITIES = ("public", "private", "nested")
_IN_SIGNATURE = ("sym_name", "sym_visibility", "function_type", "arg_attrs", "res_attrs")

SYNTAX.readers.add("func.return")(common.read_terminator)


@SYNTAX.writers.add("func.return")
def _write_return(printer: Printer, parts: Parts) -> str | None:
    text = common.write_terminator(printer, parts)
    return text and _in_function(printer, text)


def _in_function(printer: Printer, text: str) -> str:
    """Drops the prefix `func.` directly inside a function, where it is implied."""
    return text.removeprefix("func.") if printer.owners[-2] == "func.func" else text


@SYNTAX.readers.add("builtin.module")
def _read_module(parser: Parser, parts: Parts) -> None:
    if parser.at("@"):
        parts.set(sym_name=str(parser.symbol()))
    if parser.keyword("attributes"):
        parts.attributes |= parser.dictionary()
    parts.regions = [parser.region(())]


@SYNTAX.from_text.add("builtin.module")
def _check_module(parts: Parts) -> None:
    _check_definition(parts)
    blocks = parts.regions[0].blocks
    if len(blocks) != 1 or blocks[0].arguments:
        raise ValueError("it needs one block, without arguments")


def _check_definition(parts: Parts) -> None:
    if len(parts.regions) != 1 or parts.operands or parts.types:
        raise ValueError("it needs one region, and no operands or results")
    if type(parts.attributes.get("sym_name", "")) is not str:
        raise ValueError("its sym_name is not a string")


@SYNTAX.writers.add("builtin.module")
def _write_module(printer: Printer, parts: Parts) -> str:
    symbol = parts.attributes.get("sym_name")
    name = "" if symbol is None else f" {format_symbol(symbol)}"
    attributes = optional_dictionary(parts.others("sym_name"), "attributes")
    return f"module{name}{attributes} {printer.region(parts.regions[0], labelled=False)}"


@SYNTAX.readers.add("func.func")
def read_function(parser: Parser, parts: Parts) -> None:
    """`private @name(%a: A {...}) -> (B {...}) attributes {...} { body }`."""
    for visibility in _VISIBILITIES:
        if parser.keyword(visibility):
            parts.set(sym_visibility=visibility)
    parts.set(sym_name=str(parser.symbol()))
    arguments: list[Argument] = []
    arg_attrs: list[dict[str, Any]] = []
    res_attrs: list[dict[str, Any]] = []

    def annotated(attributes: list[dict[str, Any]]) -> Type:
        type = parser.type()
        attributes.append(parser.optional_dictionary())
        return type

    def argument() -> Type:
        if not parser.at("%"):
            return annotated(arg_attrs)
        arguments.append(parser.argument(arg_attrs))
        return arguments[-1][1].type

    inputs, results = parser.enclosed("()", argument), []
    if parser.accept("->"):
        listed = parser.at("(")
        results = parser.enclosed("()", lambda: annotated(res_attrs)) if listed else [parser.type()]
    parts.set(function_type=FunctionType(inputs, results))
    for name, attributes in ("arg_attrs", arg_attrs), ("res_attrs", res_attrs):
        if any(attributes):
            parts.set(**{name: tuple(attributes)})
    if parser.keyword("attributes"):
        parts.attributes |= parser.dictionary()
    has_body = parser.at("{") and not parser.at("{-#")
    parts.regions = [parser.region(arguments) if has_body else Region()]


@SYNTAX.from_text.add("func.func")
def _drop_function_type(parts: Parts) -> None:
    """Checks the function's type against its body, from which the IR derives it, and drops it."""
    _check_definition(parts)
    stated, body = parts.attributes.get("function_type"), parts.regions[0]
    if not isinstance(stated, FunctionType) or "sym_name" not in parts.attributes:
        raise ValueError("it needs a sym_name and a function_type")
    if parts.attributes.get("sym_visibility", "public") not in _VISIBILITIES:
        raise ValueError(f"its sym_visibility is not one of {', '.join(_VISIBILITIES)}")
    for name in ("arg_attrs", "res_attrs"):
        listed = parts.attributes.get(name, ())
        if not isinstance(listed, tuple) or not all(isinstance(each, dict) for each in listed):
            raise ValueError(f"its {name} are not dictionaries")
    if body.blocks and tuple(x.type for x in body.arguments) != stated.inputs:
        raise ValueError("its arguments do not have its input types")
    if (actual := _type_of_body(body)) is not None:
        if actual != stated:
            raise ValueError(f"its type is {stated}, but its body's is {actual}")
        del parts.attributes["function_type"]


def _type_of_body(body: Region) -> FunctionType | None:
    if len(body.blocks) != 1 or (last := body.block.last) is None or last.name != "func.return":
        return None
    return FunctionType((x.type for x in body.arguments), (x.type for x in last.inputs))


def _unstated_type(body: Region) -> FunctionType:
    """Returns the type of a body that ends in another dialect's return, or is still being built."""
    last = body.blocks[-1].last
    results = last.inputs if last and last.name.endswith(".return") else []
    return FunctionType((x.type for x in body.arguments), (x.type for x in results))


@SYNTAX.writers.add("func.func")
def write_function(printer: Printer, parts: Parts) -> str:
    attributes, body = parts.attributes, parts.regions[0]
    type = _type_of_body(body) or attributes.get("function_type") or _unstated_type(body)
    text = " " + printer.region(body, labelled=False) if body.blocks else ""

    def annotation(name: str, place: int) -> str:
        listed = attributes.get(name, ())
        return optional_dictionary(listed[place]) if place < len(listed) else ""

    if body.blocks:
        inputs = [printer.argument(x, annotation("arg_attrs", x.index)) for x in body.arguments]
    else:
        inputs = [f"{x}{annotation('arg_attrs', place)}" for place, x in enumerate(type.inputs)]
    results = ", ".join(f"{x}{annotation('res_attrs', n)}" for n, x in enumerate(type.results))
    if len(type.results) > 1 or results.startswith("(") or annotation("res_attrs", 0):
        results = f"({results})"
    visibility = attributes.get("sym_visibility", "")
    return (
        f"{parts.name} {visibility}{visibility and ' '}{format_symbol(attributes['sym_name'])}"
        f"({', '.join(inputs)}){results and ' -> '}{results}"
        f"{optional_dictionary(parts.others(*_IN_SIGNATURE), 'attributes')}{text}"
    )


@SYNTAX.readers.add("func.call")
def read_call(parser: Parser, parts: Parts) -> None:
    parts.set(callee=parser.symbol())
    parts.operands = parser.enclosed("()", parser.operand)
    parser.attributes(parts)
    parser.signature(parts)


@SYNTAX.writers.add("func.call")
def write_call(printer: Printer, parts: Parts) -> str | None:
    if type(callee := parts.attributes.get("callee")) is not Symbol or parts.regions:
        return None
    call = f"{parts.name} {format_symbol(callee)}({printer.values(parts.operands)})"
    attributes = optional_dictionary(parts.others("callee"))
    return _in_function(printer, call) + attributes + printer.signature(parts)


@SYNTAX.readers.add("func.constant")
def _read_function_constant(parser: Parser, parts: Parts) -> None:
    parts.attributes = parser.optional_dictionary()
    parts.set(value=parser.symbol())
    parser.expect(":")
    parts.types = [parser.type()]
