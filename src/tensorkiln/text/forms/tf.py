"""TensorFlow's dialects: tf, tf_type, tf_executor and tf_device."""

from __future__ import annotations

import re

from tensorkiln.ir import OpaqueType, Region, ShapeAttribute, Type
from tensorkiln.text.attribute_parser import AttributeParser
from tensorkiln.text.forms import common
from tensorkiln.text.parser import Parser
from tensorkiln.text.spelling import FunctionReference
from tensorkiln.text.syntax import SYNTAX, Parts

CONTROL = OpaqueType("!tf_executor.control")

_SIZE = re.compile(r"(\?|-1|[0-9]{1,18})\s*x?")

_TERMINATORS = ("tf_executor.fetch", "tf_executor.yield", "tf_device.return")
SYNTAX.readers.add(*_TERMINATORS)(common.read_terminator)
SYNTAX.writers.add(*_TERMINATORS)(common.write_terminator)


@SYNTAX.attribute_readers.add("#tf_type.shape")
def _read_shape(parser: AttributeParser, _: str) -> ShapeAttribute:
    parser.expect("<")
    sizes: list[int | None] | None = None if parser.accept("*") else []
    while sizes is not None and (size := parser.match(_SIZE)):
        sizes.append(int(size[1]) if size[1].isdigit() else None)
    parser.expect(">")
    return ShapeAttribute(None if sizes is None else tuple(sizes))


@SYNTAX.attribute_readers.add("#tf_type.func")
def _read_function_reference(parser: AttributeParser, _: str) -> FunctionReference | None:
    parser.expect("<")
    if not parser.at("@"):
        return None
    reference = FunctionReference(parser.symbol())
    parser.expect(",")
    reference.attributes = parser.dictionary()
    parser.expect(">")
    return reference


def _yielded_types(region: Region) -> list[Type]:
    last = region.block.last
    return [] if last is None else [x.type for x in last.inputs]


@SYNTAX.readers.add("tf_executor.graph")
def _read_graph(parser: Parser, parts: Parts) -> None:
    parts.regions = [parser.region(())]
    parts.attributes = parser.optional_dictionary()
    parts.types = [type for type in _yielded_types(parts.regions[0]) if type != CONTROL]


@SYNTAX.readers.add("tf_executor.island")
def _read_island(parser: Parser, parts: Parts) -> None:
    common.read_controlled(parser, parts, "wraps", "tf_executor.yield", CONTROL)
