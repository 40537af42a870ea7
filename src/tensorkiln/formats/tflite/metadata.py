"""TFLite metadata, schema 1.5: the flatbuffer that tells MediaPipe what a model's tensors mean."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensorkiln.errors import ModelError
from tensorkiln.formats.flatbuffer import (
    ARRAY,
    SCALAR,
    STRING,
    STRINGS,
    TABLE,
    TABLES,
    TUPLE,
    UNION,
    Field,
    Malformed,
    Names,
    Reader,
    Record,
    Table,
    Writer,
)

NAME = "TFLITE_METADATA"  # Of its entry among the model's metadata.
IDENTIFIER = b"M001"
AXIS_LABELS = 2  # A type of associated file.
COLOR_SPACES = {3: 1, 1: 2}  # RGB and grayscale, by the number of channels.
NORMALIZATION = "NormalizationOptions"

_TEXT, _TEXTS, _FLOATS = Field(STRING), Field(STRINGS), Field(TUPLE, "f")
_BYTE, _FLOAT = Field(SCALAR, "b", 0), Field(SCALAR, "f", 0.0)
_INT, _UINT = Field(SCALAR, "i", 0), Field(SCALAR, "I", 0)
_MEMBERS: dict[str, Table] = {}


def _table(name: str, /, **fields: Field) -> Field:
    return Field(TABLE, Table(name, **fields))


def _list(name: str, /, **fields: Field) -> Field:
    return Field(TABLES, Table(name, **fields))


def _union(*members: Table) -> Field:
    _MEMBERS.update({member.name: member for member in members})
    return Field(UNION, Names({number: x.name for number, x in enumerate(members, 1)}))


_FILES = _list(
    "AssociatedFile", name=_TEXT, description=_TEXT, type=_BYTE, locale=_TEXT, version=_TEXT
)
_SIZE = _table("ImageSize", width=_UINT, height=_UINT)
_CONTENT = _table(
    "Content",
    content_properties=_union(
        Table("FeatureProperties"),
        Table("ImageProperties", color_space=_BYTE, default_size=_SIZE),
        Table("BoundingBoxProperties", index=Field(TUPLE, "I"), type=_BYTE, coordinate_type=_BYTE),
        Table("AudioProperties", sample_rate=_UINT, channels=_UINT),
    ),
    range=_table("ValueRange", min=_INT, max=_INT),
)
_UNITS = _list(
    "ProcessUnit",
    options=_union(
        Table(NORMALIZATION, mean=_FLOATS, std=_FLOATS),
        Table("ScoreCalibrationOptions", score_transformation=_BYTE, default_score=_FLOAT),
        Table("ScoreThresholdingOptions", global_score_threshold=_FLOAT),
        Table("BertTokenizerOptions", vocab_file=_FILES),
        Table("SentencePieceTokenizerOptions", sentence_piece_model=_FILES, vocab_file=_FILES),
        Table("RegexTokenizerOptions", delim_regex_pattern=_TEXT, vocab_file=_FILES),
    ),
)
_TENSORS = _list(
    "TensorMetadata",
    name=_TEXT,
    description=_TEXT,
    dimension_names=_TEXTS,
    content=_CONTENT,
    process_units=_UNITS,
    stats=_table("Stats", max=_FLOATS, min=_FLOATS),
    associated_files=_FILES,
)
_GROUPS = _list("TensorGroup", name=_TEXT, tensor_names=_TEXTS)
_MODEL = Table(
    "ModelMetadata",
    name=_TEXT,
    description=_TEXT,
    version=_TEXT,
    subgraph_metadata=_list(
        "SubGraphMetadata",
        name=_TEXT,
        description=_TEXT,
        input_tensor_metadata=_TENSORS,
        output_tensor_metadata=_TENSORS,
        associated_files=_FILES,
        input_process_units=_UNITS,
        output_process_units=_UNITS,
        input_tensor_groups=_GROUPS,
        output_tensor_groups=_GROUPS,
        custom_metadata=_list("CustomMetadata", name=_TEXT, data=Field(ARRAY, "B")),
    ),
    author=_TEXT,
    license=_TEXT,
    associated_files=_FILES,
    min_parser_version=_TEXT,
)


def read(data: bytes | None) -> Record:
    """Returns the ModelMetadata table; without `data`, an empty one."""
    if data is None:
        return {"min_parser_version": "1.0.0"}
    try:
        if data[4:8] != IDENTIFIER:
            raise Malformed(f"it lacks the identifier {IDENTIFIER.decode()}")
        return Reader(memoryview(data), _MEMBERS.__getitem__).root(_MODEL)
    except Malformed as error:
        raise ModelError(f"its {NAME} cannot be read, so it cannot be updated: {error}") from error


def write(model: Record) -> bytes:
    parts: list[Any] = Writer(_MEMBERS.__getitem__).finish(model, _MODEL, IDENTIFIER)
    return b"".join(parts)


def file_entries(item: Any) -> Iterator[Record]:
    """Yields every AssociatedFile table at any depth."""
    if isinstance(item, dict) and "locale" in item:
        yield item
    elif isinstance(item, dict | list | tuple):
        for inner in item.values() if isinstance(item, dict) else item:
            yield from file_entries(inner)


def normalization_of(tensor: Record) -> Record | None:
    options = (unit["options"] for unit in tensor.get("process_units") or () if unit["options"])
    return next((table for kind, table in options if kind == NORMALIZATION), None)
