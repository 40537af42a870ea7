"""Reads types, and the aliases that types and attributes share."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.ir import (
    F64,
    NONE,
    SCALARS,
    Element,
    FunctionType,
    Handle,
    OpaqueType,
    Quantized,
    Scalar,
    Shape,
    Tensor,
    Type,
)
from tensorkiln.text.numbers import read_numbers
from tensorkiln.text.scanner import INTEGER, STRING, Scanner

SIGIL_NAME = re.compile(r"[#!][\w$.]+(?:-[\w$.]+)*", re.ASCII)
MAX_ALIAS_GROWTH = 2**22  # Characters that expanding aliases may add to one type or attribute.

_TENSOR = re.compile(r"tensor<(?:[^<>]++|<(?:[^<>]++|<[^<>]*+>)*+>)*+>")
_SIGNATURE = re.compile(rf"\([^()]*+\) -> (?:\([^()]*+\)|{_TENSOR.pattern})")
_DIMENSION = re.compile(r"(\?|[0-9]{1,18})\s*x")
_BUILTIN = re.compile(
    r"(?:[su]?i[0-9]{1,8}|(?:bf|tf|f)[0-9]\w*|index|none|tensor|complex|tuple|vector|memref)\b"
)
_STORAGE = re.compile(r"(u|ui|i|si)([0-9]+)")
_PARAMETER = re.compile(r"([-+.\w]+)(?:\s*:\s*(-?[0-9]+))?")
_ALIAS_OR_BREAK = re.compile(rf"{STRING.pattern}|{SIGIL_NAME.pattern}<?|\s*(?://[^\n]*)?\n\s*")


class Alias(NamedTuple):
    value: Any
    text: str
    depth: int


class TypeParser(Scanner):
    def __init__(self, text: str, origin: str) -> None:
        super().__init__(text, origin)
        self.aliases: dict[str, Alias] = {}

    def at_type(self) -> bool:
        return self.at(("!", "(")) or bool(self.peek(_BUILTIN))

    def type(self) -> Type:
        return self.remembered(_TENSOR, self._nested_type)

    def _nested_type(self) -> Type:
        self.descend()
        type = self._any_type()
        self.depth -= 1
        return type

    def types(self) -> list[Type]:
        return self.separated(self.type)

    def result_types(self) -> list[Type]:
        return self.enclosed("()", self.type) if self.at("(") else [self.type()]

    def function_type(self) -> FunctionType:
        return self.remembered(_SIGNATURE, self._function_type)

    def _function_type(self) -> FunctionType:
        inputs = self.enclosed("()", self.type)
        self.expect("->")
        return FunctionType(inputs, self.result_types())

    def alias(self, name: str, position: int) -> Any:
        if name not in self.aliases:
            raise self.error(f"the alias {name} is not defined", position)
        value, _, depth = self.aliases[name]
        self.descend(depth)
        self.depth -= depth
        return value

    def expanded(self, text: str) -> str:
        """Returns `text` on one line and with its aliases expanded, so that it can stand alone."""
        growth = 0

        def replace(found: re.Match[str]) -> str:
            nonlocal growth
            if found[0].endswith(('"', "<")) or found[0][0] in "#!":
                written = self.aliases[found[0]].text if found[0] in self.aliases else found[0]
                growth += len(written) - len(found[0])
                if growth > MAX_ALIAS_GROWTH:
                    raise self.error(f"aliases expand to over {MAX_ALIAS_GROWTH} characters")
                return written
            return " "

        return _ALIAS_OR_BREAK.sub(replace, text)

    def opaque_body(self) -> str:
        return self.expanded(self.balanced()) if self.at("<") else ""

    def _any_type(self) -> Type:
        if self.at("("):
            return self.function_type()
        if self.at("!"):
            return self._dialect_type()
        name = self.take(_BUILTIN, "a type")
        if name == "tensor":
            return self._tensor()
        if name in ("complex", "tuple", "vector", "memref"):
            name += self.opaque_body()
        return NONE if name == "none" else SCALARS.get(name) or OpaqueType(name)

    def _tensor(self) -> Type:
        start = self.position
        self.expect("<")
        shape = self._shape()
        element = self.type()
        if isinstance(element, Element) and self.accept(">"):
            return Tensor(shape, element)
        if not self.at(","):
            raise self.error("expected an element type and '>'")
        self.position = start  # It has an encoding.
        return OpaqueType("tensor" + self.opaque_body())

    def _shape(self) -> Shape | None:
        if self.accept("*"):
            self.expect("x")
            return None
        shape = []
        while found := self.match(_DIMENSION):
            shape.append(None if found[1] == "?" else int(found[1]))
        return tuple(shape)

    def _dialect_type(self) -> Type:
        start = self.position
        name = self.take(SIGIL_NAME, "a type")
        if "." not in name and not self.at("<"):
            aliased: Type = self.alias(name, start)
            return aliased
        if name in ("!tf_type.resource", "!tf_type.variant"):
            held = self.enclosed("<>", self._held) if self.at("<") else []
            return Handle(name.removeprefix("!tf_type."), held)
        if name == "!quant.uniform":
            body = self.position
            if quantized := self._quantized():
                return quantized
            self.position = body
        return SCALARS.get(name) or OpaqueType(name + self.opaque_body())

    def _held(self) -> Tensor:
        start = self.position
        if isinstance(type := self.type(), Tensor):
            return type
        raise self.error("expected a tensor type", start)

    def _quantized(self) -> Quantized | None:
        """Reads `<i8<-127:127>:f32:0, {0.5:1, 0.25}>`; None if `Quantized` has no such layout."""
        self.expect("<")
        written = self.match(_STORAGE)
        storage = written and SCALARS.get(("ui" if "u" in written[1] else "i") + written[2])
        if storage is None or not storage.is_integer:
            return None
        limits = None
        if self.accept("<"):
            limits = self._pair()
            self.expect(">")
        self.expect(":")
        expressed = self.type()
        axis, blocks = None, None
        if self.accept(":"):
            if self.peek(INTEGER):
                axis = self.integer()
            else:
                blocks = dict(self.enclosed("{}", self._pair))
        self.expect(",")
        scales, zero_points = self._parameters(rank=None if blocks else int(axis is not None))
        self.expect(">")
        last = scales.ndim - 1
        if not isinstance(expressed, Scalar) or (blocks and not _along_last_axis(blocks, last)):
            return None
        size = blocks[last] if blocks else None
        return Quantized(
            storage,
            scales,
            zero_points,
            axis=axis,
            block_size=size,
            limits=limits,
            expressed=expressed,
        )

    def _pair(self) -> tuple[int, int]:
        first = self.integer()
        self.expect(":")
        return first, self.integer()

    def _parameters(self, rank: int | None) -> tuple[Any, Any]:
        start = self.position
        try:
            pairs = np.array(self._nested_parameters(), object)
            if pairs.ndim - 1 == rank or (rank is None and pairs.ndim > 1):
                return pairs[..., 0].astype(np.float64), pairs[..., 1].astype(np.int64)
        except (ValueError, TypeError, IndexError, OverflowError):
            pass
        raise self.error("the scales and zero points do not fit the quantized type", start)

    def _nested_parameters(self) -> Any:
        if self.at("{"):
            return self.enclosed("{}", self._nested_parameters)
        found = self.match(_PARAMETER)
        if found is None:
            raise self.error("expected a scale")
        scale = read_numbers([found[1]], F64)[0] if "x" in found[1] else float(found[1])
        return scale, int(found[2] or 0)


def _along_last_axis(blocks: dict[int, int], last: int) -> bool:
    size = blocks.get(last, 0)
    return size > 0 and blocks == dict.fromkeys(range(last), 1) | {last: size}
