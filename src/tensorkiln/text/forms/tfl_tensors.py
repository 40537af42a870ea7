"""Quantized, variable, sparse and intermediate tensors, as upstream's tfl dialect writes them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.ir import (
    SCALARS,
    UNIT,
    Array,
    OpaqueAttribute,
    Quantized,
    Scalar,
    Tensor,
    attribute_key,
    element_of,
    unsplat,
)
from tensorkiln.text.attribute_parser import AttributeParser, StatedArray
from tensorkiln.text.formatting import format_array
from tensorkiln.text.numbers import format_numbers, reinterpreted
from tensorkiln.text.syntax import SYNTAX, Parts

_VARIABLE, _IS_VARIABLE = "tfl.pseudo_variable", "tfl.is_variable"
_SPARSE, _SPARSE_QUANTIZED = "tfl.pseudo_sparse_const", "tfl.pseudo_sparse_qconst"
_ARRAYS = ("value", "compressed_data")
_LEVEL_FORMATS = ("DENSE", "SPARSE_CSR")
_INTERMEDIATES = "tfl.intermediates"
_LSTM_INTERMEDIATES = (
    *(f"input_to_{gate}_intermediate" for gate in ("input", "forget", "cell", "output")),
    "effective_hidden_scale_intermediate",
)


@SYNTAX.from_text.add("tfl.pseudo_const", "tfl.pseudo_qconst", _SPARSE, _SPARSE_QUANTIZED)
def _stored_from_text(parts: Parts) -> None:
    attributes = parts.attributes
    for name in attributes.keys() & _ARRAYS:
        stated = attributes[name]
        array = stated.array if isinstance(stated, StatedArray) else stated
        if isinstance(array, np.ndarray) and (storage := _storage(parts)):
            if array.dtype.kind not in "iu":
                raise ValueError(f"its {name} does not hold integers")
            attributes[name] = reinterpreted(array, storage)
    value = attributes.get("value")
    if parts.name in (_SPARSE, _SPARSE_QUANTIZED):
        parts.name, parts.attributes = _SPARSE, parts.others("value", "qtype")
    elif _IS_VARIABLE in attributes and isinstance(value, np.ndarray) and not unsplat(value).any():
        parts.name, parts.attributes = _VARIABLE, parts.others("value", "qtype", _IS_VARIABLE)


@SYNTAX.to_text.add("tfl.pseudo_qconst", _VARIABLE, _SPARSE)
def _stored_to_text(parts: Parts) -> None:
    """Converts to upstream's op for float or for quantized constants, each with a `value`."""
    storage = _storage(parts)
    if parts.name != "tfl.pseudo_qconst" and (zeros := _zeros(parts)) is not None:
        parts.set(value=zeros, **({"qtype": parts.types[0]} if storage else {}))
        if parts.name == _VARIABLE:
            parts.name = "tfl.pseudo_qconst" if storage else "tfl.pseudo_const"
            parts.attributes[_IS_VARIABLE] = UNIT
        elif storage:
            parts.name = _SPARSE_QUANTIZED
    if isinstance(sparsity := parts.attributes.get("s_param"), dict):
        parts.set(s_param=_format_sparsity(sparsity))
    for name in parts.attributes.keys() & _ARRAYS:
        if storage and isinstance(array := parts.attributes[name], np.ndarray):
            signed = _signed(storage)
            written = format_array(reinterpreted(array, signed), signed)
            parts.attributes[name] = OpaqueAttribute(written)


def _storage(parts: Parts) -> Scalar | None:
    match parts.types:
        case [Tensor(_, Quantized(storage=storage))]:
            return storage
    return None


def _zeros(parts: Parts) -> OpaqueAttribute | None:
    match parts.types:
        case [Tensor(_, element) as type] if type.is_static and element.dtype != object:
            stored = _signed(element.storage) if isinstance(element, Quantized) else element
            zero = format_numbers(np.zeros(1, stored.dtype), element_of(stored.dtype))[0]
            return OpaqueAttribute(f"dense<{zero}> : {type.with_element(stored)}")
    return None


def _signed(storage: Scalar) -> Scalar:
    """Returns the signed type in which upstream writes stored integers: 255 as -1."""
    return SCALARS[storage.name.removeprefix("u")]


@SYNTAX.attribute_readers.add("#tfl.sparsity_parameter")
def _read_sparsity(parser: AttributeParser, _: str) -> dict[str, Any]:
    """Reads the schema's SparsityParameters."""

    def read_list(name: str) -> tuple[int, ...]:
        parser.expect(name, "=")
        numbers = tuple(parser.integers())
        if not all(0 <= number < 2**31 for number in numbers):
            raise parser.error(f"a number in {name} is out of range")
        parser.accept(",")
        return numbers

    def read_level() -> dict[str, Any]:
        parser.accept("#tfl.dimension_metadata")
        parser.expect("<", "format", "=")
        is_dense = parser.keyword(_LEVEL_FORMATS[0])
        parser.expect("" if is_dense else _LEVEL_FORMATS[1], ",", "dense_size", "=")
        level: dict[str, Any] = {"format": int(not is_dense), "dense_size": parser.integer()}
        parser.expect(",")
        lists = {f"array_{name}": _narrowest(read_list(name)) for name in ("segments", "indices")}
        parser.expect(">")
        return level if is_dense else level | lists

    parser.expect("<")
    sparsity: dict[str, Any] = {name: read_list(name) for name in ("traversal_order", "block_map")}
    parser.expect("dim_metadata", "=")
    sparsity["dim_metadata"] = tuple(parser.separated(read_level))
    parser.expect(">")
    return sparsity


def _narrowest(indices: tuple[int, ...]) -> Array:
    largest = max(indices, default=0)
    return np.array(indices, np.min_scalar_type(largest) if largest < 2**16 else np.int32)


def _format_sparsity(sparsity: dict[str, Any]) -> OpaqueAttribute:
    def listed(table: dict[str, Any], *names: str) -> str:
        lists = ((name.removeprefix("array_"), np.asarray(table.get(name, ()))) for name in names)
        return ", ".join(f"{name} = {array.tolist()}" for name, array in lists)

    levels = ", ".join(
        f"<format = {_LEVEL_FORMATS['array_indices' in level]}, "
        f"dense_size = {level.get('dense_size', 0)}, "
        f"{listed(level, 'array_segments', 'array_indices')}>"
        for level in sparsity.get("dim_metadata", ())
    )
    order = listed(sparsity, "traversal_order", "block_map")
    return OpaqueAttribute(f"#tfl.sparsity_parameter<{order}, dim_metadata = {levels}>")


def gather_intermediates(parts: Parts) -> None:
    """Gathers upstream's five attributes for an LSTM's intermediate tensors into one list."""
    if all(name in parts.attributes for name in _LSTM_INTERMEDIATES):
        listed = _listed([parts.attributes.pop(name) for name in _LSTM_INTERMEDIATES])
        parts.attributes.setdefault(_INTERMEDIATES, listed)


def spread_intermediates(parts: Parts) -> None:
    """Undoes `gather_intermediates`, keeping the list too if it has more than the types."""
    match parts.attributes.get(_INTERMEDIATES):
        case [{"type": a}, {"type": b}, {"type": c}, {"type": d}, {"type": e}] as listed:
            parts.set(**dict(zip(_LSTM_INTERMEDIATES, (a, b, c, d, e))))
            if attribute_key(listed) == attribute_key(_listed([a, b, c, d, e])):
                del parts.attributes[_INTERMEDIATES]


def _listed(types: list[Any]) -> tuple[dict[str, Any], ...]:
    return tuple({"type": type, "name": name} for name, type in zip(_LSTM_INTERMEDIATES, types))
