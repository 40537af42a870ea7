"""The executor's ops that run another op. Its name, key and cost come first, as upstream has it."""

from __future__ import annotations

from tensorkiln.ir import OpaqueType
from tensorkiln.text.formatting import format_dictionary
from tensorkiln.text.forms import common
from tensorkiln.text.numbers import quote
from tensorkiln.text.parser import Parser
from tensorkiln.text.printer import Printer
from tensorkiln.text.syntax import SYNTAX, Parts

_EXECUTE, _IN_ORDER = "tfrt_fallback_async.executeop", "tfrt_fallback_async.executeop.seq"
_TENSOR, _CHAIN = OpaqueType("!tfrt_fallback.tf_tensor"), OpaqueType("!tfrt.chain")

SYNTAX.readers.add("tfrt.return")(common.read_terminator)
SYNTAX.writers.add("tfrt.return")(common.write_terminator)


@SYNTAX.readers.add(_EXECUTE, _IN_ORDER)
def _read_execute(parser: Parser, parts: Parts) -> None:
    """Reads `(%chain) key(0) cost(3) device("d") "tf.Op"(%a) {attributes} {types} : results`."""
    chain = parser.enclosed("()", parser.operand) if parts.name == _IN_ORDER else []
    for word, name in (("key", "op_key"), ("cost", "cost"), ("device", "device")):
        parser.expect(word)
        parser.expect("(")
        parts.set(**{name: parser.string() if word == "device" else parser.integer()})
        parser.expect(")")
    op_name, start = parser.string(), parser.position
    parts.operands = [*chain, *parser.enclosed("()", parser.operand)]
    node = {"op": op_name, "attr": parser.dictionary(), **parser.dictionary()}
    parser.expect(":")
    outputs = node.get("outputs")
    if not isinstance(outputs, tuple) or parser.integer() != len(outputs):
        raise parser.error("its `outputs` must list the type of each of its results", start)
    parts.set(node_def=node)
    parts.types = [*[_CHAIN] * len(chain), *[_TENSOR] * len(outputs)]


@SYNTAX.writers.add(_EXECUTE, _IN_ORDER)
def _write_execute(printer: Printer, parts: Parts) -> str | None:
    given, chained = parts.attributes, parts.name == _IN_ORDER
    node = given.get("node_def")
    if given.keys() != {"node_def", "op_key", "cost", "device"} or not isinstance(node, dict):
        return None
    if node.keys() != {"op", "attr", "name", "inputs", "outputs"}:
        return None
    chain = f"({printer.values(parts.operands[:1])})" * chained
    head = f"key({given['op_key']}) cost({given['cost']}) device({quote(given['device'])})"
    call = f"{quote(node['op'])}({printer.values(parts.operands[chained:])})"
    rest = format_dictionary({name: node[name] for name in ("name", "inputs", "outputs")})
    count = len(parts.types) - chained
    return f"{parts.name}{chain} {head} {call} {format_dictionary(node['attr'])} {rest} : {count}"
