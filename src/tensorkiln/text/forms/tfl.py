"""The tfl dialect: its custom forms, and its attributes as upstream writes them."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from tensorkiln.ir import (
    I32,
    OPS,
    OpaqueAttribute,
    OpaqueType,
    Region,
    Symbol,
    TypedInt,
    attribute_key,
)
from tensorkiln.text.forms import common, conventions, tfl_tensors
from tensorkiln.text.parser import Parser
from tensorkiln.text.printer import Printer
from tensorkiln.text.syntax import SYNTAX, Parts, Property

CONTROL = OpaqueType("!tfl.control")

# Upstream's attributes. A name has one type throughout the dialect.
_I32 = {
    *(f"{name}_mask" for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")),
    *(f"stride_{axis}" for axis in "dhw"),
    *(f"dilation_{axis}_factor" for axis in "dhw"),
    *("axis", "batch_dim", "batch_dims", "block_size", "depth_multiplier", "filter_height"),
    *("filter_width", "num", "num_bits", "num_splits", "radius", "rank", "seq_dim", "table_id"),
}
_F32 = {"alpha", "beta", "bias", "cell_clip", "max", "min", "proj_clip"}
_ENUMS = {"kernel_type": "lstm_kernel_type_attr", "mode": "mirror_pad_attr"}
_OPTIONAL = {
    *("adj_x", "adj_y", "approximate", "asymmetric_quantize_inputs", "batch_dims", "cell_clip"),
    *("diagonal_recurrent_tensors", "exclusive", "half_pixel_centers", "is_stateless"),
    *("kernel_type", "proj_clip", "reverse", "seed", "seed2", "squeeze_dims"),
}
_REQUIRED = {
    *_I32,
    *_F32,
    *("align_corners", "boundaries", "container", "custom_code"),
    *("custom_option", "fused_activation_function", "keep_dims", "keep_num_dims", "key_dtype"),
    *("merge_outputs", "mode", "narrow_range", "offset", "padding", "qtype"),
    *("session_init_function", "shared_name", "time_major", "value", "value_dtype"),
    "weights_format",
} - _OPTIONAL
_DERIVED = {"out_type": 0, "output_type": 0, "idx_out_type": 1}
_CONST_BYTES = re.compile(r'#tfl<const_bytes\s*:\s*"0x([0-9a-fA-F]*)">')

_BINARY = [
    f"tfl.{name}"
    for name in (
        *("add", "sub", "mul", "div", "floor_div", "pow", "squared_difference"),
        *("less", "less_equal", "greater", "greater_equal", "not_equal"),
        *("logical_and", "logical_or"),
    )
]

SYNTAX.readers.add(*_BINARY)(common.read_same_type)


@SYNTAX.writers.add(*_BINARY)
def _write_binary(printer: Printer, parts: Parts) -> str | None:
    if parts.regions:
        return None
    return common.write_same_type(printer, parts) or (
        f"{parts.name}({printer.values(parts.operands)})"
        f"{printer.attributes(parts)}{printer.signature(parts)}"
    )


@SYNTAX.readers.add("tfl.control_node")
def _read_control_node(parser: Parser, parts: Parts) -> None:
    common.read_controlled(parser, parts, "controls", "tfl.yield", CONTROL)


@SYNTAX.writers.add("tfl.control_node")
def _write_control_node(printer: Printer, parts: Parts) -> str | None:
    return common.write_controlled(printer, parts, "controls", "tfl.yield", CONTROL)


@SYNTAX.from_text.add("tfl.*")
def _from_text(parts: Parts) -> None:
    if parts.name not in OPS:
        return
    attributes = parts.attributes
    for name in attributes.keys() & OPS[parts.name].fields.attributes:
        attributes[name] = _as_ours(name, attributes[name])
    if parts.name == "tfl.pack":
        attributes.pop("values_count", None)
    if parts.name == "tfl.lstm":  # Upstream gives it a region, which is empty as a rule.
        parts.regions = [region for region in parts.regions if region.blocks]
    tfl_tensors.gather_intermediates(parts)
    conventions.read_enums(parts, _ENUMS)
    conventions.add_derived(parts, _DERIVED)


@SYNTAX.to_text.add("tfl.*")
def _to_text(parts: Parts) -> None:
    if parts.name not in OPS:
        return
    conventions.drop_derived(parts, _DERIVED)
    attributes, fields = parts.attributes, OPS[parts.name].fields
    for name in fields.attributes:
        default = fields.defaults.get(name)
        value = attributes.pop(name, default if name in _REQUIRED else None)
        if value is not None and (name in _REQUIRED or name in _OPTIONAL):
            attributes[Property(name)] = _as_upstream(name, value)
        elif value is not None and attribute_key(value) != attribute_key(default):
            attributes[name] = value  # No property: upstream drops those that it does not know.
    if parts.name == "tfl.pack":
        parts.set(values_count=TypedInt.of(len(parts.operands), I32))
    if parts.name == "tfl.lstm":
        parts.regions = parts.regions or [Region()]
    if parts.name.endswith("lstm"):
        tfl_tensors.spread_intermediates(parts)
    conventions.write_enums(parts, _ENUMS)


def _as_ours(name: str, value: Any) -> Any:
    if name in _I32 and isinstance(value, TypedInt):
        return int(value)
    if name == "session_init_function" and type(value) is str:
        return Symbol(value)
    if name == "custom_option" and isinstance(value, OpaqueAttribute):
        return bytes.fromhex(found[1]) if (found := _CONST_BYTES.fullmatch(value)) else value
    return value


def _as_upstream(name: str, value: Any) -> Any:
    if name in _I32 and isinstance(value, int | np.integer) and -(2**31) <= value < 2**31:
        return TypedInt.of(int(value), I32)
    if name in _F32 and type(value) is int:
        return float(value)
    if name == "session_init_function" and isinstance(value, Symbol):
        return str(value)
    if name == "custom_option" and isinstance(value, bytes):
        return OpaqueAttribute(f'#tfl<const_bytes : "0x{value.hex().upper()}">')
    return value
