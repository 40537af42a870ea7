"""LiteRT-LM's container: a header that lists sections, and then the sections.

0   "LITERTLM", and the version in three uint32
24  where the header ends, as uint64
32  the header, a flatbuffer
…   each section, on a multiple of 16,384 bytes
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import DecodeError

from tensorkiln.errors import ModelError
from tensorkiln.formats import flatbuffer as fb
from tensorkiln.formats.descriptors import declare
from tensorkiln.formats.flatbuffer import Field, Malformed, Table
from tensorkiln.formats.mapping import Array, map_file

MAGIC, VERSION, ALIGNMENT = b"LITERTLM", (1, 7, 0), 16384
MAX_TOKENIZER_BYTES = 1 << 28
DECODER = "tf_lite_prefill_decode"
TFLITE, SENTENCEPIECE, METADATA, TOKENIZER = 3, 4, 5, 6
SECTION_NAMES = {
    TFLITE: "model",
    SENTENCEPIECE: "SentencePiece tokenizer",
    METADATA: "metadata",
    TOKENIZER: "tokenizer",
    9: "executor metadata",
}

_PREAMBLE = struct.Struct("<8s3I4xQ")
_NUMBERS = dict(zip((1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12), "BbHhIif?Qqd"))  # Union members.
_VALUES = {code: Table(code, value=Field(fb.SCALAR, code, 0)) for code in _NUMBERS.values()}
_VALUES["text"] = Table("text", value=Field(fb.STRING))
_PAIR = Table("Pair", key=Field(fb.STRING), value=Field(fb.UNION, fb.Names(_NUMBERS | {9: "text"})))
_SECTION = Table(
    "Section",
    items=Field(fb.TABLES, _PAIR),
    begin=Field(fb.SCALAR, "Q", 0),
    end=Field(fb.SCALAR, "Q", 0),
    type=Field(fb.SCALAR, "B", 0),
)
_HEADER = Table(
    "Header",
    system=Field(fb.TABLE, Table("System", entries=Field(fb.TABLES, _PAIR))),
    sections=Field(fb.TABLE, Table("Sections", objects=Field(fb.TABLES, _SECTION))),
)
_MESSAGES = {
    "LlmMetadata": """start_token=1:TokenUnion stop_tokens=2:[TokenUnion] max_num_tokens=5:int32
        prompt_templates=3:Roles llm_model_type=6:ModelType jinja_prompt_template=7:string""",
    "Roles": "user=1:Affixes model=2:Affixes system=3:Affixes",
    "Affixes": "prefix=1:string suffix=2:string",
    "TokenUnion": "token_ids=1:TokenIds|kind token_str=2:string|kind",
    "TokenIds": "ids=1:[int32]",
    "ModelType": "generic_model=1:GenericModel|kind",
    "GenericModel": "",
}


@cache
def _metadata_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="litertlm.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        declare(file.message_type.add(name=name), fields)
    return message_factory.GetMessages([file])["LlmMetadata"]


class Layout:
    """A container that is ready to write. Nothing in it depends on the time or the machine."""

    def __init__(
        self, tokenizer: bytes, template: str, stop_tokens: Sequence[int], context: int
    ) -> None:
        metadata = _metadata_class()(
            stop_tokens=[{"token_ids": {"ids": [token]}} for token in stop_tokens],
            max_num_tokens=context,
            llm_model_type={"generic_model": {}},
            jinja_prompt_template=template,
        )
        sections = {
            METADATA: metadata.SerializeToString(deterministic=True),
            TOKENIZER: struct.pack("<Q", len(tokenizer)) + zlib.compress(tokenizer),
        }
        self._records: list[fb.Record] = []
        self._body = b""
        for kind, data in sections.items():
            begin = ALIGNMENT + len(self._body)
            record = {"items": [], "begin": begin, "end": begin + len(data), "type": kind}
            self._records.append(record)
            self._body += data + bytes(-len(data) % ALIGNMENT)
        self.model_offset = ALIGNMENT + len(self._body)

    def write(self, file: IO[bytes], model_size: int, model: Callable[[IO[bytes]], Any]) -> None:
        """Writes the container, in which `model` writes the .tflite."""
        begin, items = self.model_offset, [_pair("model_type", DECODER)]
        last = {"items": items, "begin": begin, "end": begin + model_size, "type": TFLITE}
        record = {
            "system": {"entries": [_pair("Authors", "tensorkiln")]},
            "sections": {"objects": [*self._records, last]},
        }
        (header,) = fb.Writer(_VALUES.__getitem__).finish(record, _HEADER, bytes(4))
        assert isinstance(header, bytes)
        preamble = _PREAMBLE.pack(MAGIC, *VERSION, _PREAMBLE.size + len(header))
        file.write((preamble + header).ljust(ALIGNMENT, b"\0") + self._body)
        model(file)


def _pair(key: str, text: str) -> fb.Record:
    return {"key": key, "value": ("text", {"value": text})}


class Section(NamedTuple):
    type: int
    items: dict[str, Any]
    data: Array  # A view of the mapped file.

    @property
    def name(self) -> str:
        return SECTION_NAMES.get(self.type, f"section of type {self.type}")


class Container:
    """A .litertlm file. Each part is parsed when it is asked for."""

    def __init__(self, path: Path) -> None:
        try:
            self.sections = _sections(map_file(path))
        except OSError as error:
            raise ModelError(f"{path}: {error.strerror}") from None
        except Malformed as error:
            raise ModelError(f"{path}: this is no whole .litertlm file: {error}") from None
        self._path = path

    def model(self) -> Array:
        """Returns the bytes of the .tflite that prefills and decodes."""
        return self._section(TFLITE, DECODER)

    def metadata(self) -> Any:
        """Returns the LlmMetadata message."""
        try:
            return _metadata_class().FromString(self._section(METADATA).tobytes())
        except DecodeError:
            raise ModelError(f"{self._path}: its metadata is damaged") from None

    def tokenizer(self) -> bytes:
        """Returns the tokenizer.json."""
        stream = zlib.decompressobj()
        try:
            text = stream.decompress(self._section(TOKENIZER)[8:].data, MAX_TOKENIZER_BYTES)
        except zlib.error as error:
            raise ModelError(f"{self._path}: its tokenizer is damaged: {error}") from None
        if not stream.eof:
            limit = f"{MAX_TOKENIZER_BYTES >> 20} MB"
            raise ModelError(f"{self._path}: its tokenizer is cut short, or is over {limit}")
        return text

    def sentencepiece(self) -> bytes | None:
        """Returns the SentencePiece model, which some files hold in the place of tokenizer.json."""
        return next((x.data.tobytes() for x in self.sections if x.type == SENTENCEPIECE), None)

    def _section(self, type: int, model_type: str | None = None) -> Array:
        for section in self.sections:
            if section.type == type and section.items.get("model_type", model_type) == model_type:
                return section.data
        held = ", ".join(section.name for section in self.sections) or "nothing"
        raise ModelError(f"{self._path}: it has no {SECTION_NAMES[type]} to read; it holds: {held}")


def _sections(data: Array) -> list[Section]:
    if len(data) < _PREAMBLE.size or data[: len(MAGIC)].tobytes() != MAGIC:
        raise Malformed(f"it does not start with {MAGIC.decode()}")
    _, major, _, _, end = _PREAMBLE.unpack_from(data.data)
    if major != VERSION[0]:
        raise Malformed(f"its version is {major}, not {VERSION[0]}")
    header = fb.Reader(data[_PREAMBLE.size : end].data, _VALUES.__getitem__).root(_HEADER)
    sections = []
    for record in (header["sections"] or {}).get("objects") or ():
        if not record["begin"] <= record["end"] <= len(data):
            raise Malformed("a section runs past its end")
        items = {x["key"]: x["value"][1]["value"] for x in record["items"] or () if x["value"]}
        sections.append(Section(record["type"], items, data[record["begin"] : record["end"]]))
    return sections
