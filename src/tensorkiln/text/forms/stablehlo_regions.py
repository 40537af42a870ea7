"""The custom forms of StableHLO's and MHLO's ops that hold regions."""

from __future__ import annotations

from tensorkiln.ir import Block, Region, Tensor, Value, create_op
from tensorkiln.text.parser import Argument, Parser
from tensorkiln.text.syntax import SYNTAX, Parts


@SYNTAX.readers.add("stablehlo.reduce", "mhlo.reduce")
def _read_reduce(parser: Parser, parts: Parts) -> None:
    """Reads `(%x init: %zero) applies op across dimensions = [0] : types`, or a `reducer`."""

    def read_pair() -> tuple[Value, Value]:
        parser.expect("(")
        reduced = parser.operand()
        parser.expect("init", ":")
        initial = parser.operand()
        parser.expect(")")
        return reduced, initial

    reduced, initial = zip(*parser.separated(read_pair))
    parts.operands = [*reduced, *initial]
    applied = parser.word() if parser.keyword("applies") else None
    parser.expect("across", "dimensions", "=")
    parts.set(dimensions=parser.integers())
    parser.attributes(parts)
    start = parser.position
    parser.signature(parts)
    if applied is None:
        parts.regions = [_read_reducer(parser, len(reduced))]
    elif len(initial) == 1 and isinstance(type := initial[0].type, Tensor):
        block = Block([type.with_shape(())] * 2)
        op = block.append(create_op(applied, block.arguments, {}, [block.arguments[0].type]))
        block.append(create_op(parts.name.replace("reduce", "return"), op.results, {}, ()))
        parts.regions = [Region(block)]
    else:
        raise parser.error("'applies' reduces one tensor", start)


def _read_reducer(parser: Parser, count: int) -> Region:
    """Reads a reducer's paired arguments; its block takes all first ones, then the rest."""
    parser.expect("reducer")
    arguments: list[Argument] = []
    for _ in range(count):
        arguments += parser.enclosed("()", parser.argument)
    return parser.region(arguments[0::2] + arguments[1::2])


@SYNTAX.readers.add("stablehlo.while", "mhlo.while")
def _read_while(parser: Parser, parts: Parts) -> None:
    """Reads `(%i = %first, ...) : types cond { ... } do { ... }`."""

    def read_carried() -> str:
        name = parser.value_name()
        parser.expect("=")
        parts.operands.append(parser.operand())
        return name

    names = parser.enclosed("()", read_carried)
    parts.types = parser.operand_types(parts.operands)
    if parser.keyword("attributes"):
        parts.attributes = parser.dictionary()
    for keyword in ("cond", "do"):
        parser.expect(keyword)
        parts.regions.append(parser.region(list(zip(names, map(Value, parts.types)))))
