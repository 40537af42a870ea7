"""TensorFlow's dialects: tf, tf_type, tf_executor and tf_device."""

from __future__ import annotations

import re

from tensorkiln.ir import BOOL, I32, OpaqueType, Region, ShapeAttribute, Tensor, Type
from tensorkiln.text.attribute_parser import AttributeParser
from tensorkiln.text.formatting import FunctionReference, optional_dictionary
from tensorkiln.text.forms import common, conventions
from tensorkiln.text.parser import Parser
from tensorkiln.text.printer import Printer
from tensorkiln.text.syntax import SYNTAX, Parts

CONTROL = OpaqueType("!tf_executor.control")
TOKEN = OpaqueType("!tf_executor.token")

_DERIVED = {
    **dict.fromkeys(("DstT", "dtype", "out_type", "output_type", "output_dtype"), 0),
    **dict.fromkeys(("Tcomplex", "Tout", "Treal"), 0),
    **dict.fromkeys(("index_type", "out_idx", "Targmax"), 1),
    **dict.fromkeys(("num", "num_split"), conventions.COUNT),
}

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


def _fetched_types(region: Region) -> list[Type]:
    last = region.block.last
    return [] if last is None else [x.type for x in last.inputs if x.type != CONTROL]


@SYNTAX.readers.add("tf_executor.graph")
def _read_graph(parser: Parser, parts: Parts) -> None:
    parts.regions = [parser.region(())]
    parts.attributes = parser.optional_dictionary()
    parts.types = _fetched_types(parts.regions[0])


@SYNTAX.readers.add("tf_executor.island")
def _read_island(parser: Parser, parts: Parts) -> None:
    common.read_controlled(parser, parts, "wraps", "tf_executor.yield", CONTROL)


@SYNTAX.writers.add("tf_executor.graph")
def _write_graph(printer: Printer, parts: Parts) -> str | None:
    if parts.operands or not common.ends_with(parts, "tf_executor.fetch"):
        return None
    if parts.types != _fetched_types(parts.regions[0]):
        return None
    body = printer.region(parts.regions[0], labelled=False)
    return f"{parts.name} {body}{optional_dictionary(parts.attributes)}"


@SYNTAX.writers.add("tf_executor.island")
def _write_island(printer: Printer, parts: Parts) -> str | None:
    return common.write_controlled(printer, parts, "wraps", "tf_executor.yield", CONTROL)


@SYNTAX.readers.add(
    *(f"tf_executor.{name}" for name in ("ControlTrigger", "Exit", "LoopCond", "Merge", "Switch")),
)
def _read_dataflow(parser: Parser, parts: Parts) -> None:
    """Reads `%data, %controls : T`, where the op's name implies the other types."""
    parts.operands = parser.operands()
    _read_dataflow_types(parser, parts)


def _read_dataflow_types(parser: Parser, parts: Parts) -> None:
    start, kind = parser.position, parts.name.removeprefix("tf_executor.")
    inputs: list[Type] = []
    if kind != "ControlTrigger":
        parser.expect(":")
        if parser.at("("):
            stated = parser.function_type()
            inputs, parts.types = list(stated.inputs), list(stated.results)
        else:
            data = parser.type()
            merged = [data] * sum(x.type != CONTROL for x in parts.operands)
            inputs, parts.types = {
                "Switch": ([data, Tensor((), BOOL)], [data, data]),
                "Merge": (merged, [data, Tensor((), I32)]),
            }.get(kind, ([data], [data]))
    if CONTROL not in parts.types:
        parts.types.append(CONTROL)
    inputs += [CONTROL] * (len(parts.operands) - len(inputs))
    parser.state_types(parts.operands, inputs, start)
    parts.attributes |= parser.optional_dictionary()


@SYNTAX.readers.add("tf_executor.Enter")
def _read_enter(parser: Parser, parts: Parts) -> None:
    """Reads `%data frame "name" parallel_iterations 10 constant : T`."""
    parts.operands = parser.operands()
    parser.expect("frame")
    parts.set(frame_name=parser.string())
    if parser.keyword("parallel_iterations"):
        parts.set(parallel_iterations=parser.integer())
    parts.set(is_constant=parser.keyword("constant"))
    _read_dataflow_types(parser, parts)


@SYNTAX.readers.add("tf_executor.NextIteration.Source")
def _read_source(parser: Parser, parts: Parts) -> None:
    parser.expect(":")
    parts.types = [parser.type(), TOKEN, CONTROL]
    parts.attributes = parser.optional_dictionary()


@SYNTAX.readers.add("tf_executor.NextIteration.Sink")
def _read_sink(parser: Parser, parts: Parts) -> None:
    start = parser.position
    parts.operands = [*parser.enclosed("[]", parser.operand), *parser.operands()]
    parser.expect(":")
    types = [TOKEN, parser.type(), *[CONTROL] * (len(parts.operands) - 2)]
    parser.state_types(parts.operands, types, start)
    parts.attributes = parser.optional_dictionary()


@SYNTAX.from_text.add("tf.*")
def _from_text(parts: Parts) -> None:
    conventions.add_derived(parts, _DERIVED)


@SYNTAX.to_text.add("tf.*")
def _to_text(parts: Parts) -> None:
    conventions.drop_derived(parts, _DERIVED)
