"""The custom forms of stablehlo, mhlo and chlo. Attributes get their generic form's names."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorkiln.ir import (
    BOOL,
    C64,
    C128,
    F32,
    F64,
    I32,
    I64,
    MALFORMED,
    OpaqueAttribute,
    Tensor,
    Type,
    TypedInt,
    TypedTuple,
    Value,
)
from tensorkiln.ir.dimension_numbers import DotDimensions
from tensorkiln.text.formatting import optional_dictionary
from tensorkiln.text.forms import common
from tensorkiln.text.forms.stablehlo_attributes import read_layouts
from tensorkiln.text.parser import Parser
from tensorkiln.text.printer import Printer
from tensorkiln.text.scanner import WORD
from tensorkiln.text.syntax import SYNTAX, Parts, Reader

_FLOAT_FORMAT = re.compile(r"e([0-9]{1,4})m([0-9]{1,4})")

# Ops that read `%operands, keyword = value, ...`: each keyword's attribute.
_KEYWORDS = {
    "broadcast": {"sizes": "broadcast_sizes"},
    "broadcast_in_dim": {"dims": "broadcast_dimensions"},
    "cholesky": {"lower": "lower"},
    "concatenate": {"dim": "dimension"},
    "dot": {"precision": "precision_config"},
    "dynamic_broadcast_in_dim": {"dims": "broadcast_dimensions"},
    "dynamic_iota": {"dim": "iota_dimension"},
    "dynamic_slice": {"sizes": "slice_sizes"},
    "fft": {"type": "fft_type", "length": "fft_length"},
    "get_dimension_size": {"dim": "dimension"},
    "iota": {"dim": "iota_dimension"},
    "pad": {"low": "edge_padding_low", "high": "edge_padding_high", "interior": "interior_padding"},
    "reverse": {"dims": "dimensions"},
    "rng": {"distribution": "rng_distribution"},
    "rng_bit_generator": {"algorithm": "rng_algorithm"},
    "set_dimension_size": {"dim": "dimension"},
    "transpose": {"dims": "permutation"},
}
_WINDOW = {
    "stride": "window_strides",
    "pad": "padding",
    "lhs_dilate": "lhs_dilation",
    "rhs_dilate": "rhs_dilation",
    "reverse": "window_reversal",
}
_ELEMENTWISE = (
    *("abs", "add", "and", "atan2", "cbrt", "ceil", "clamp", "convert", "cosine", "divide"),
    *("exponential", "exponential_minus_one", "floor", "log", "log_plus_one", "logistic"),
    *("maximum", "minimum", "multiply", "negate", "not", "or", "power", "remainder"),
    *("round_nearest_afz", "round_nearest_even", "rsqrt", "sign", "sine", "sqrt", "subtract"),
    *("tan", "tanh", "uniform_dequantize", "uniform_quantize", "xor"),
)
_WITH_SIGNATURE = (
    *("broadcast_in_dim", "concatenate", "dynamic_slice", "get_dimension_size", "pad"),
    *("transpose", "reshape", "dynamic_reshape", "dynamic_update_slice", "bitcast_convert"),
)


def _reads(*names: str) -> Callable[[Reader], Reader]:
    return SYNTAX.readers.add(*(f"{d}.{name}" for d in ("stablehlo", "mhlo") for name in names))


_reads("return")(common.read_terminator)
SYNTAX.readers.add("chlo.constant")(common.read_constant)
SYNTAX.writers.add("stablehlo.return", "mhlo.return")(common.write_terminator)
SYNTAX.writers.add("stablehlo.constant", "mhlo.constant")(common.write_constant)


@_reads("constant")
def _read_constant(parser: Parser, parts: Parts) -> None:
    """`() {value = …} : () -> T` where the value's type is not the result's, as if quantized."""
    if parser.accept("("):
        parser.expect(")")
        parser.attributes(parts)
        parser.signature(parts)
    else:
        common.read_constant(parser, parts)


@SYNTAX.readers.add("shape.shape_of")
def _read_shape_of(parser: Parser, parts: Parts) -> None:
    """`%x : T -> tensor<2xindex>`."""
    parts.operands = parser.operands()
    parser.operand_types(parts.operands)
    parser.expect("->")
    parts.types = [parser.type()]


@SYNTAX.readers.add("stablehlo.*", "mhlo.*", "chlo.*")
def _read_plain(parser: Parser, parts: Parts) -> None:
    """Reads `%a, %b, keyword = value {attributes} : types`."""
    enclosed = parser.accept("(")
    parts.operands = parser.operands()
    keywords = _KEYWORDS.get(_short_name(parts), {"k": "k"})
    while (keyword := parser.peek(WORD)) in keywords:
        parser.expect(keyword, "=")
        parts.set(**{keywords[keyword]: _value(parser)})
        parser.accept(",")
    if enclosed:
        parser.expect(")")
    _finish(parser, parts)


@SYNTAX.writers.add(*(f"stablehlo.{name}" for name in (*_ELEMENTWISE, *_WITH_SIGNATURE)))
def _write_plain(printer: Printer, parts: Parts) -> str | None:
    name = _short_name(parts)
    if name in _ELEMENTWISE and (text := common.write_same_type(printer, parts)):
        return text
    if parts.regions or not parts.operands:
        return None
    keywords, text = _KEYWORDS.get(name, {}), f"{parts.name} {printer.values(parts.operands)}"
    for keyword, attribute in keywords.items():
        value = parts.attributes.get(attribute)
        if isinstance(value, TypedTuple) and value.type is I64:
            value = list(map(int, value))
        elif type(value) is not int:
            return None
        text += f", {keyword} = {value}"
    return text + optional_dictionary(parts.others(*keywords.values())) + printer.signature(parts)


def _short_name(parts: Parts) -> str:
    return parts.name.partition(".")[2]


def _value(parser: Parser) -> Any:
    """Reads an integer, a boolean, an enum's case, or a list of them."""
    if parser.at("["):
        items = parser.enclosed("[]", lambda: _value(parser))
        return TypedTuple.of(items, I64) if all(type(x) is int for x in items) else tuple(items)
    if not parser.peek(WORD):
        return parser.integer()
    word = parser.word()
    return {"true": True, "false": False}.get(word, word)


def _finish(parser: Parser, parts: Parts) -> None:
    """Reads the attributes, then the types in any of their forms."""
    parser.attributes(parts)
    name, colon = _short_name(parts), parser.position
    if name == "optimization_barrier" and not parts.operands:
        return
    parser.expect(":")
    if parser.at("("):
        parser.position = colon
        parser.signature(parts)
        return
    inputs = parser.types()
    if parser.accept("->"):
        parts.types = parser.result_types()
    elif name == "optimization_barrier":
        parts.types = inputs
    else:
        parts.types = inputs[-1:]
        inputs = list(_implied_inputs(name, inputs, parts.operands))
    parser.state_types(parts.operands, inputs, colon)


def _implied_inputs(name: str, stated: list[Type], operands: list[Value]) -> Sequence[Type]:
    if name == "tuple":
        return [x.type for x in operands]
    if name == "complex" and isinstance(result := stated[0], Tensor):
        parts = {C64: F32, C128: F64}
        return [result.with_element(part) for z, part in parts.items() if z is result.element] * 2
    return stated[:-1] + stated[-1:] * (len(operands) - len(stated) + 1)


@_reads("compare")
def _read_compare(parser: Parser, parts: Parts) -> None:
    parts.set(comparison_direction=parser.word())
    parser.expect(",")
    parts.operands = parser.operands()
    if parser.peek(WORD):
        parts.set(compare_type=parser.word())
    _finish(parser, parts)


@_reads("slice")
def _read_slice(parser: Parser, parts: Parts) -> None:
    """Reads `%x [start:limit:stride, ...]`."""

    def read_range() -> tuple[int, int, int]:
        start = parser.integer()
        parser.expect(":")
        return start, parser.integer(), parser.integer() if parser.accept(":") else 1

    parts.operands = [parser.operand()]
    ranges = parser.enclosed("[]", read_range)
    for place, name in enumerate(("start_indices", "limit_indices", "strides")):
        parts.set(**{name: TypedTuple.of((each[place] for each in ranges), I64)})
    _finish(parser, parts)


@_reads("get_tuple_element")
def _read_tuple_element(parser: Parser, parts: Parts) -> None:
    parts.operands = [parser.operand()]
    parser.expect("[")
    parts.set(index=TypedInt.of(parser.integer(), I32))
    parser.expect("]")
    _finish(parser, parts)


@_reads("reduce_precision")
def _read_reduce_precision(parser: Parser, parts: Parts) -> None:
    parts.operands = parser.operands()
    parser.expect("format", "=")
    bits = parser.take(_FLOAT_FORMAT, "a format, such as e5m10")[1:].split("m")
    exponent, mantissa = (TypedInt.of(int(count), I32) for count in bits)
    parts.set(exponent_bits=exponent, mantissa_bits=mantissa)
    _finish(parser, parts)


@_reads("custom_call")
def _read_custom_call(parser: Parser, parts: Parts) -> None:
    parts.set(call_target_name=str(parser.symbol()))
    parts.operands = parser.enclosed("()", parser.operand)
    _finish(parser, parts)


@_reads("composite")
def _read_composite(parser: Parser, parts: Parts) -> None:
    parts.set(name=parser.string())
    parts.operands = parser.operands()
    _finish(parser, parts)


@_reads("dot_general")
def _read_dot_general(parser: Parser, parts: Parts) -> None:
    parts.operands = parser.operands()
    axes: dict[str, Any] = {}
    for role in ("batching", "contracting"):
        if parser.keyword(f"{role}_dims"):
            for side, before in ("lhs", "="), ("rhs", "x"):
                parser.expect(before)
                axes[f"{side}_{role}_dimensions"] = parser.integers()
            parser.accept(",")
    parts.set(dot_dimension_numbers=DotDimensions(**axes))
    if parser.keyword("precision"):
        parser.expect("=")
        parts.set(precision_config=tuple(parser.enclosed("[]", parser.word)))
        parser.accept(",")
    if parser.keyword("algorithm"):
        parser.expect("=")
        parts.set(algorithm=OpaqueAttribute("#stablehlo.dot_algorithm" + parser.opaque_body()))
    _finish(parser, parts)


@_reads("convolution")
def _read_convolution(parser: Parser, parts: Parts) -> None:
    def read_window_entry() -> None:
        start = parser.position
        if (name := _WINDOW.get(parser.word())) is None:
            raise parser.error(f"expected one of {', '.join(_WINDOW)}", start)
        parser.expect("=")
        value = _value(parser)
        try:
            if name == "padding":
                value = np.array(value, np.int64).reshape(len(value), 2)
            elif name == "window_reversal":
                value = TypedTuple.of(map(bool, value), BOOL)
        except MALFORMED:
            raise parser.error(f"this is no valid {name}", start) from None
        parts.set(**{name: value})

    parts.operands = parser.enclosed("()", parser.operand)
    parser.expect("dim_numbers", "=")
    parts.set(dimension_numbers=read_layouts(parser))
    parser.expect(",", "window", "=")
    parser.enclosed("{}", read_window_entry)
    _finish(parser, parts)


@SYNTAX.readers.add("sdy.mesh")
def _read_mesh(parser: Parser, parts: Parts) -> None:
    """Reads `@name = <axes> {attributes}`."""
    parts.set(sym_name=str(parser.symbol()))
    parser.expect("=")
    parts.set(mesh=OpaqueAttribute("#sdy.mesh" + parser.opaque_body()))
    parser.attributes(parts)


@SYNTAX.readers.add("sdy.sharding_constraint")
def _read_sharding_constraint(parser: Parser, parts: Parts) -> None:
    parts.operands = [parser.operand()]
    parts.set(sharding=OpaqueAttribute("#sdy.sharding" + parser.opaque_body()))
    _finish(parser, parts)
