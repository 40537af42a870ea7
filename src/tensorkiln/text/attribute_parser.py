"""Reads attributes and locations."""

from __future__ import annotations

import re
from typing import Any

from tensorkiln.ir import (
    BOOL,
    F32,
    F64,
    I64,
    UNIT,
    Array,
    OpaqueAttribute,
    Placed,
    Scalar,
    Symbol,
    Tensor,
    Type,
    TypedFloat,
    TypedInt,
    TypedTuple,
    element_of,
)
from tensorkiln.text.formatting import format_location, format_symbol
from tensorkiln.text.numbers import read_bytes, read_dense, read_numbers
from tensorkiln.text.scanner import STRING, WORD, to_integer
from tensorkiln.text.syntax import SYNTAX
from tensorkiln.text.type_parser import SIGIL_NAME, Alias, TypeParser

_NUMBER = re.compile(r"0x[0-9a-fA-F]{1,40}|-?[0-9]{1,400}(\.[0-9]*(?:[eE][-+]?[0-9]+)?)?")
_FLAT_DICTIONARY = re.compile(r"\{[^{}#]{0,400}+\}")
_LIST_WORD = re.compile(r"[-+.\w]+")
_DENSE_LITERAL = re.compile(rf'(?:[^>"/]++|"0x[^"]*+(?<!\\)"|{STRING.pattern}|//[^\n]*+)*+')
_BLOB = re.compile(rf'([\w$.-]++|{STRING.pattern})\s*:\s*"0x[0-9a-fA-F]{{8}}([^"]*+)"')
_BLOB_NAME = re.compile(rf"[\w$.-]+|{STRING.pattern}")
_SYMBOL_NAME = re.compile(r"[\w$.-]+", re.ASCII)
_LINE_AND_COLUMN = re.compile(r":\s*([0-9]+)(?:\s*:\s*([0-9]+))?(?:\s+to\s+[0-9]*:[0-9]+)?")
_KEYWORDS = {"true": True, "false": False, "unit": UNIT}
_OPAQUE = ("affine_map", "affine_set", "sparse", "strided", "opaque", "distinct")
_LONGEST_LOCATION = 1000  # Characters. Fused locations would otherwise grow without bound.


class StatedArray(OpaqueAttribute):
    """An array whose dtype does not determine its type, such as i4. A constant op unwraps it."""

    array: Array
    type: Tensor


class Location(OpaqueAttribute):
    """A `loc(...)` that is used as an attribute."""

    flattened: str


class AttributeParser(TypeParser):
    def __init__(self, text: str, origin: str) -> None:
        super().__init__(text, origin)
        self._blobs: dict[str, str] | None = None

    def define_alias(self) -> None:
        name = self.take(SIGIL_NAME, "an alias")
        self.expect("=")
        start, self.deepest = self.position, 0
        value = self.type() if name[0] == "!" else self.attribute()
        if isinstance(value, Location):  # It is flat, however long the call stack behind it.
            self.aliases[name] = Alias(value, value, 0)
        else:
            self.aliases[name] = Alias(value, self._as_written(start), self.deepest)

    def dictionary(self) -> dict[str, Any]:
        return dict(self.remembered(_FLAT_DICTIONARY, self._dictionary))

    def _dictionary(self) -> dict[str, Any]:
        start = self.position
        entries = self.enclosed("{}", self._entry)
        named = dict(entries)
        if len(named) != len(entries):
            raise self.error("an attribute is given twice", start)
        return named

    def optional_dictionary(self) -> dict[str, Any]:
        return self.dictionary() if self.at("{") else {}

    def _entry(self) -> tuple[str, Any]:
        return self.name(), self.attribute() if self.accept("=") else UNIT

    def symbol(self) -> Symbol:
        self.expect("@")
        return Symbol(self.string() if self.at('"') else self.take(_SYMBOL_NAME, "a name"))

    def integers(self) -> TypedTuple:
        """Reads a custom form's `[1, 2]`, which stands for `array<i64: 1, 2>`."""
        return TypedTuple.of(self.enclosed("[]", self.integer), I64)

    def attribute(self) -> Any:
        return self.typed_attribute()[0]

    def typed_attribute(self) -> tuple[Any, Type | None]:
        """Reads an attribute, and the type that a constant of it has."""
        start = self.position
        if number := self.match(_NUMBER):
            type = self.type() if self.accept(":") else F64 if number[1] else I64
            return self._number(number[0], type, start), type
        word = self.peek(WORD)
        if word in ("dense", "dense_resource"):
            return self._dense(self.word())
        if word in _KEYWORDS:
            return _KEYWORDS[self.word()], None if word == "unit" else BOOL
        if word in _OPAQUE:
            value: Any = OpaqueAttribute(self.word() + self._opaque_tail())
        elif self.at('"'):
            value = _text_or_bytes(self.raw_string())
        elif self.at("#"):
            value = self._dialect_attribute()
        else:
            return self._untyped_attribute(word), None
        if not self.accept(":"):
            return value, Tensor.of(value) if hasattr(value, "dtype") else None
        type = self.type()
        return self._as_written(start), type

    def _as_written(self, start: int) -> OpaqueAttribute:
        return OpaqueAttribute(self.expanded(self.text[start : self.position] + "\n").strip())

    def _opaque_tail(self) -> str:
        return (self.balanced() if self.at("[") else "") + self.opaque_body()

    def _untyped_attribute(self, word: str) -> Any:
        if self.at("["):
            return tuple(self.enclosed("[]", self.attribute))
        if self.at("{"):
            return self.dictionary()
        if self.at("@"):
            path = [self.symbol()]
            while self.accept("::"):
                path.append(self.symbol())
            return OpaqueAttribute("::".join(map(format_symbol, path))) if path[1:] else path[0]
        if word == "array":
            return self._array()
        if word == "loc":
            return self._location_attribute()
        if self.at_type():
            return self.type()
        raise self.error("expected an attribute")

    def _dialect_attribute(self) -> Any:
        start = self.position
        name = self.take(SIGIL_NAME, "an attribute")
        if "." not in name and not self.at("<"):
            return self.alias(name, start)
        if reader := SYNTAX.attribute_readers.get(name):
            body = self.position
            if (value := reader(self, name)) is not None:
                return value
            self.position = body
        return OpaqueAttribute(name + self.opaque_body())

    def _number(self, word: str, type: Type, start: int) -> Any:
        if not isinstance(type, Scalar) or type.is_complex or type.dtype == object:
            return OpaqueAttribute(f"{word} : {type}")
        if type.is_integer and "." not in word and 0 <= to_integer(word) < 2 ** (type.bits - 1):
            number: Any = to_integer(word)  # The usual case, without NumPy.
        else:
            number = self._numbers([word], type, start)[0]
        if type in (I64, F32, BOOL):
            return number
        return (TypedFloat if type.is_float else TypedInt).of(number, type)

    def _numbers(self, words: list[str], type: Scalar, start: int) -> list[Any]:
        try:
            numbers: list[Any] = read_numbers(words, type).tolist()
        except ValueError:
            raise self.error(f"a number does not suit the type {type}", start) from None
        return numbers

    def _array(self) -> Any:
        start = self.position
        self.expect("array", "<")
        type = self.type()
        words = (
            self.separated(lambda: self.take(_LIST_WORD, "a number")) if self.accept(":") else []
        )
        self.expect(">")
        if not isinstance(type, Scalar) or type.is_complex or type.dtype == object:
            return self._as_written(start)
        return TypedTuple.of(self._numbers(words, type, start), type)

    def _dense(self, keyword: str) -> tuple[Any, Type]:
        self.expect("<")
        start = self.position
        literal = self.take(_DENSE_LITERAL if keyword == "dense" else _BLOB_NAME, "elements")
        self.expect(">", ":")
        type = self.type()
        blob = None if keyword == "dense" else self._blob(literal)
        is_given = keyword == "dense" or blob
        if not (
            isinstance(type, Tensor) and is_given and isinstance(element := type.element, Scalar)
        ):
            return OpaqueAttribute(f"{keyword}<{self.expanded(literal)}> : {type}"), type
        if type.shape is None or None in type.shape:
            raise self.error(f"a constant needs a static shape, not {type}", start)
        shape = tuple(size or 0 for size in type.shape)
        try:
            if blob and element.dtype != object:
                array = read_bytes(bytes.fromhex(blob), shape, element)
            else:
                array = read_dense(literal, shape, element)
        except ValueError as error:
            raise self.error(f"the constant is not a {type}: {error}", start) from None
        if element_of(array.dtype) is type.element:
            return array, type
        written = f'"0x{blob}"' if blob else self.expanded(literal)
        stated = StatedArray(f"dense<{written}> : {type}")
        stated.array, stated.type = array, type
        return stated, type

    def _blob(self, name: str) -> str | None:
        """Returns the hexadecimal bytes of a resource, from the file's `{-# ... #-}` section."""
        if self._blobs is None:
            section = self.text.rfind("{-#")
            self._blobs = dict(_BLOB.findall(self.text, section)) if section >= 0 else {}
        return self._blobs.get(name)

    def _location_attribute(self) -> Location:
        self.expect("loc", "(")
        flattened = self.location()
        self.expect(")")
        location = Location(format_location(flattened))
        location.flattened = flattened
        return location

    def aliased_location(self, name: str, position: int) -> str:
        if isinstance(value := self.alias(name, position), Location):
            return value.flattened
        raise self.error(f"{name} is not a location", position)

    def location(self) -> str:
        """Reads the contents of `loc(...)` as one readable name or `file:line:column`."""
        self.descend()
        frames = []
        while self.keyword("callsite"):  # A loop, since call stacks are deeper than MAX_NESTING.
            self.expect("(")
            frames.append(self.location())
            self.expect("at")
        outermost = self._location()
        self.expect(*")" * len(frames))
        self.depth -= 1
        return next(filter(None, frames), outermost)

    def _location(self) -> str:
        start = self.position
        if alias := self.match(SIGIL_NAME):
            return self.aliased_location(alias[0], start)
        if self.keyword("unknown"):
            return ""
        if self.keyword("fused"):
            self.opaque_body()
            names = filter(_is_telling, self.enclosed("[]", self.location))
            return ";".join(dict.fromkeys(names))[:_LONGEST_LOCATION]
        name = self.string()
        if place := self.match(_LINE_AND_COLUMN):
            source = f"{name}:{place[1]}:{place[2] or 0}"
            return Placed.at(source, source)
        inner = self.enclosed("()", self.location) if self.at("(") else []
        if not inner or not _is_telling(name):
            return inner[0] if inner else name
        return Placed.at(name, inner[0].source) if isinstance(inner[0], Placed) else name


def _is_telling(name: str) -> bool:
    """Returns whether it names a node. TensorFlow and JAX also list op types, as in "Conv2D:"."""
    return bool(name) and not name.endswith(":")


def _text_or_bytes(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data
