"""Layers that turn numbers into categories, and categories into vectors."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr
from tensorkiln.frontends.keras.layer import Layer, translates
from tensorkiln.ir import F32, I32, I64, STRING, Declined, Element

MAX_UNKNOWN_INDICES = 2**20


def one_hot(
    indices: Expr, depth: b.Size, element: Element, axis: int = -1, on: Any = 1, off: Any = 0
) -> Expr:
    indices = indices if indices.element in (I32, I64) else b.cast(indices, I32)
    return b.op(tf.OneHot, indices, depth, b.cast(on, element), b.cast(off, element), axis=axis)


def _encode(layer: Layer, indices: Expr, depth: int, weights: Expr | None = None) -> Expr:
    """Encodes a sample's categories, along axis 1, as floats for any `output_mode` but "int"."""
    layer.choice("sparse", False)
    mode = layer.choice("output_mode", "one_hot", "multi_hot", "binary", "count", "tf_idf")
    if mode == "one_hot":
        is_column = indices.shape[-1] == 1 and indices.rank > layer.keras3
        return one_hot(b.squeeze(indices, -1) if is_column else indices, depth, F32)
    hot, axis = one_hot(indices, depth, F32), min(1, indices.rank - 1)
    if mode in ("multi_hot", "binary"):
        return b.reduce_max(hot, axis)
    return b.reduce_sum(hot if weights is None else hot * b.expand_dims(weights, -1), axis)


@translates("CategoryEncoding")
def category_encoding(layer: Layer, x: Expr, count_weights: Expr | None = None) -> Expr:
    if layer["output_mode"] == "one_hot" and layer.keras3 and not layer.since(3, 4):
        x = b.expand_dims(x, -1)  # These versions keep a last axis of size 1.
    return layer.floats(_encode(layer, x, layer["num_tokens"], count_weights))


def _build_discretization(layer: Layer) -> None:
    layer.disregard("num_bins", "epsilon")  # For finding the boundaries.
    layer.declare(trained=False, summary=not layer.keras3 and layer.options.get("num_bins"))


def _quantiles(layer: Layer) -> Any:
    """Returns the learned boundaries, which Keras 2 stores only as weighted samples of the data."""
    (values, weights), bins = layer.weights["summary"], layer["num_bins"]
    if len(values) < bins:
        return values[:-1]
    return np.interp(np.arange(1, bins) / bins, weights.cumsum() / weights.sum(), values)


@translates("Discretization", build=_build_discretization)
def discretization(layer: Layer, x: Expr) -> Expr:
    stated = _quantiles(layer) if "summary" in layer.slots else layer["bin_boundaries"]
    boundaries = [float(boundary) for boundary in stated]
    bins = b.op(tf.Bucketize, b.cast(x, F32), boundaries=boundaries)
    if layer["output_mode"] != "int":
        return layer.floats(_encode(layer, bins, len(boundaries) + 1))
    layer.choice("sparse", False)
    return bins if layer.since(3, 12) else b.cast(bins, layer.element)


def _build_lookup(layer: Layer) -> None:
    layer.declare(trained=False, idf_weights=layer["output_mode"] == "tf_idf")
    layer.disregard("vocabulary_size", "vocabulary_dtype", "has_input_vocabulary", "idf_weights")


@translates("IntegerLookup", "StringLookup", build=_build_lookup)
def lookup(layer: Layer, x: Expr) -> Expr:
    """Maps tokens to indices: first the mask, if any, then unknown tokens, then the vocabulary."""
    is_index, unknowns = layer["output_mode"] == "int", layer["num_oov_indices"]
    if not 0 <= unknowns <= MAX_UNKNOWN_INDICES:
        raise ValueError(f"num_oov_indices is {unknowns}")
    mask, unknown = (_token(layer, layer.get(name)) for name in ("mask_token", "oov_token"))
    special = [*[mask] * (is_index and mask is not None), *[unknown] * unknowns]
    tokens = _vocabulary(layer)
    tokens = tokens if tokens[: len(special)] == special else special + tokens
    depth = layer.get("max_tokens") if layer["pad_to_max_tokens"] else len(tokens)
    layer.disregard("max_tokens", "sparse")
    layer.choice("oov_method", "floormod")
    element = STRING if layer.kind == "StringLookup" else I64
    if layer["invert"]:
        table, x = b.tensor([*tokens, unknown], element), b.cast(x, I64)
        return b.gather(table, b.where((x >= 0) & (x < len(tokens)), x, len(tokens)))

    known = {token: index for index, token in enumerate(tokens) if index >= len(special)}
    if mask is not None:
        known[mask] = 0 if is_index else -1
    otherwise: b.Size = len(special) - unknowns if unknowns else -1
    x = b.cast(x, element)
    if unknowns > 1:
        if element is STRING:
            raise Declined("LiteRT cannot hash strings, as num_oov_indices above 1 needs")
        otherwise = x % unknowns + otherwise
    indices = (_from_table if element is STRING else _by_search)(layer, known, x, otherwise)
    if is_index:
        return indices
    encoded = _encode(layer, indices, depth)
    if "idf_weights" in layer.slots:
        return encoded * layer.weights["idf_weights"]
    return b.cast(encoded, I64 if layer.keras3 else F32)


def _token(layer: Layer, token: Any) -> int | bytes | None:
    if token is None or layer.kind == "IntegerLookup":
        return token and int(token)
    return token if isinstance(token, bytes) else token.encode(layer.choice("encoding", "utf-8"))


def _vocabulary(layer: Layer) -> list[Any]:
    """Returns the tokens: from the configuration if given, or from their own file if learned."""
    if layer.get("vocabulary") is None and layer.vocabulary is not None:
        return [_token(layer, line) for line in re.split(rb"\r?\n", layer.vocabulary)]
    if not isinstance(layer.get("vocabulary"), list):
        raise Declined("the file does not hold its vocabulary")
    return [_token(layer, token) for token in layer["vocabulary"]]


def _from_table(layer: Layer, known: dict[Any, int], x: Expr, otherwise: b.Size) -> Expr:
    keys, values = b.tensor([*known], STRING), b.tensor([*known.values()], I64)
    table = layer.program.add_table(layer.name, keys, values)
    return Expr(tf.LookupTableFindV2(table, x.value, b.tensor(otherwise, I64).value).result)


def _by_search(layer: Layer, known: dict[Any, int], x: Expr, otherwise: b.Size) -> Expr:
    """Looks up by binary search, since LiteRT's hash tables do not map integers to integers."""
    tokens, indices = (b.tensor(column, I64) for column in zip(*sorted(known.items())))
    place = b.fill(x.sizes, 0)
    for bit in reversed(range((len(known) - 1).bit_length())):
        further = b.minimum(place + (1 << bit), len(known) - 1)
        place = b.where(b.gather(tokens, further) <= x, further, place)
    return b.where(b.gather(tokens, place) == x, b.gather(indices, place), otherwise)
