"""The arith and math dialects, and the casts of their neighbours."""

from __future__ import annotations

from tensorkiln.ir import BOOL, OpaqueAttribute, Tensor
from tensorkiln.text.forms import common
from tensorkiln.text.parser import Parser
from tensorkiln.text.syntax import SYNTAX, Parts

_CASTS = (
    "bitcast extf extsi extui fptosi fptoui index_cast index_castui sitofp truncf trunci uitofp"
)
_PREDICATES = {
    "arith.cmpi": "eq ne slt sle sgt sge ult ule ugt uge",
    "arith.cmpf": "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true",
}

SYNTAX.readers.add("arith.constant")(common.read_constant)
SYNTAX.writers.add("arith.constant")(common.write_constant)
SYNTAX.readers.add(
    *(f"arith.{name}" for name in _CASTS.split()),
    *("builtin.unrealized_conversion_cast", "tensor.cast"),
    *("quant.qcast", "quant.dcast", "quant.scast"),
)(common.read_cast)


@SYNTAX.readers.add("arith.*", "math.*")
def _read_elementwise(parser: Parser, parts: Parts) -> None:
    """Reads `%a, %b fastmath<fast> {attributes} : T`."""
    parts.operands = parser.operands()
    if parser.keyword("fastmath"):
        parts.set(fastmath=OpaqueAttribute("#arith.fastmath" + parser.opaque_body()))
    if parser.keyword("overflow"):
        parts.set(overflowFlags=OpaqueAttribute("#arith.overflow" + parser.opaque_body()))
    parser.attributes(parts)
    common.read_shared_type(parser, parts)


@SYNTAX.readers.add(*_PREDICATES)
def _read_comparison(parser: Parser, parts: Parts) -> None:
    """Reads `slt, %a, %b : T`."""
    start, known = parser.position, _PREDICATES[parts.name].split()
    if (predicate := parser.name()) not in known:
        raise parser.error(f"expected one of {', '.join(known)}", start)
    parser.expect(",")
    parts.set(predicate=known.index(predicate))
    _read_elementwise(parser, parts)
    parts.types = [x.with_element(BOOL) if isinstance(x, Tensor) else BOOL for x in parts.types]


@SYNTAX.readers.add("arith.select")
def _read_select(parser: Parser, parts: Parts) -> None:
    """Reads `%condition, %a, %b : T`, or `: C, T` where the condition is a tensor."""
    parts.operands = parser.operands()
    parser.attributes(parts)
    parser.expect(":")
    start = parser.position
    *condition, type = parser.types()
    parser.state_types(parts.operands, [*(condition or [BOOL]), type, type], start)
    parts.types = [type]
