"""StableHLO's attributes, and MHLO's, which differ only in name and in holding lists as tensors."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from tensorkiln.ir import BOOL, I64, OpaqueAttribute, TypedTuple
from tensorkiln.ir.dimension_numbers import (
    ConvDimensions,
    DimensionNumbers,
    DotDimensions,
    GatherDimensions,
    ScatterDimensions,
)
from tensorkiln.text.attribute_parser import AttributeParser
from tensorkiln.text.forms import conventions
from tensorkiln.text.syntax import SYNTAX, Parts

_LABEL = re.compile(r"[bfio]|[0-9]+")
_CLASSES: dict[str, type[DimensionNumbers]] = {
    f"#{dialect}.{cls.mnemonic}": cls
    for dialect in ("stablehlo", "mhlo")
    for cls in (ConvDimensions, DotDimensions, GatherDimensions, ScatterDimensions)
}
_ENUMS = {
    "comparison_direction": "comparison_direction",
    "compare_type": "comparison_type",
    "fft_type": "fft_type",
    "precision_config": "precision",
    "rng_algorithm": "rng_algorithm",
    "rng_distribution": "rng_distribution",
    "transpose_a": "transpose",
}
_MHLO_ENUMS = {name: kind for name, kind in _ENUMS.items() if not name.startswith("rng")}
_ARRAYS = dict.fromkeys(
    (
        *("base_dilations", "broadcast_dimensions", "broadcast_sizes", "dimensions"),
        *("edge_padding_high", "edge_padding_low", "fft_length", "interior_padding"),
        *("known_expanding_dimensions", "known_nonexpanding_dimensions", "lhs_dilation"),
        *("limit_indices", "permutation", "rhs_dilation", "slice_sizes", "start_indices"),
        *("strides", "window_dilations", "window_dimensions", "window_strides"),
    ),
    I64,
) | {"window_reversal": BOOL}


@SYNTAX.attribute_readers.add(*_CLASSES)
def _read_dimension_numbers(parser: AttributeParser, name: str) -> DimensionNumbers:
    start, cls = parser.position, _CLASSES[name]
    parser.expect("<")
    if cls is ConvDimensions and not parser.keyword("raw"):
        numbers = read_layouts(parser)
        parser.expect(">")
        return numbers
    fields: dict[str, Any] = {}
    while not parser.accept(">"):
        field = parser.word()
        parser.expect("=")
        fields[field] = parser.integers() if parser.at("[") else parser.integer()
        parser.accept(",")
    try:
        return cls(**fields)
    except TypeError:
        raise parser.error(f"{name} takes {', '.join(cls.__annotations__)}", start) from None


def read_layouts(parser: AttributeParser) -> ConvDimensions:
    """`[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`."""
    start, layouts = parser.position, []
    for separator in ("", "x", "->"):
        parser.expect(separator)
        layouts.append(parser.enclosed("[]", lambda: parser.take(_LABEL, "the label of an axis")))
    try:
        return ConvDimensions.of_layouts(*layouts)
    except ValueError:
        raise parser.error("a layout does not label each axis once", start) from None


@SYNTAX.from_text.add("stablehlo.*", "chlo.*", "mhlo.*")
def _from_text(parts: Parts) -> None:
    conventions.read_enums(parts, _ENUMS)


@SYNTAX.to_text.add("stablehlo.*", "chlo.*")
def _to_text(parts: Parts) -> None:
    conventions.write_enums(parts, _ENUMS)
    for name in _ARRAYS.keys() & parts.attributes.keys():
        if _is_list(value := parts.attributes[name]):
            parts.attributes[name] = TypedTuple.of(value, _ARRAYS[name])


@SYNTAX.to_text.add("mhlo.*")
def _mhlo_to_text(parts: Parts) -> None:
    for name, value in parts.attributes.items():
        if isinstance(value, DimensionNumbers):
            parts.attributes[name] = OpaqueAttribute(str(value).replace("stablehlo", "mhlo", 1))
        elif name in _ARRAYS and _is_list(value):
            parts.attributes[name] = np.array(value, _ARRAYS[name].dtype)
        elif name in _ENUMS.keys() - _MHLO_ENUMS.keys() and type(value) is str:
            parts.attributes[name] = OpaqueAttribute(f"#mhlo.{name}<{value}>")
    conventions.write_enums(parts, _MHLO_ENUMS)


def _is_list(value: Any) -> bool:
    return isinstance(value, tuple) and all(
        isinstance(x, int | np.integer) and -(2**63) <= x < 2**63 for x in value
    )
