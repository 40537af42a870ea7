"""Ways in which upstream's text writes an attribute differently from our op classes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tensorkiln.ir import OPS, Element, Handle, OpaqueAttribute, Tensor, Type
from tensorkiln.text.scanner import WORD
from tensorkiln.text.syntax import Parts

COUNT = None  # Of the results, where others name the result whose element type they are.

Derivations = Mapping[str, int | None]


def add_derived(parts: Parts, derivations: Derivations) -> None:
    """Adds the attributes that upstream derives from result types, since we infer the reverse."""
    for name, value in _derived(parts, derivations).items():
        parts.attributes.setdefault(name, value)


def drop_derived(parts: Parts, derivations: Derivations) -> None:
    for name, value in _derived(parts, derivations).items():
        if isinstance(stated := parts.attributes.get(name), int | Type) and stated == value:
            del parts.attributes[name]


def _derived(parts: Parts, derivations: Derivations) -> dict[str, Any]:
    declared = OPS[parts.name].fields.attributes if parts.name in OPS else ()
    derived: dict[str, int | Element] = {}
    for name in derivations.keys() & declared:
        if (place := derivations[name]) is None:
            derived[name] = len(parts.types)
            continue
        match parts.types[place : place + 1]:
            case [Tensor(_, Handle(held=[Tensor(_, element), *_]))]:
                derived[name] = element
            case [Tensor(_, element)] if not isinstance(element, Handle):
                derived[name] = element
    return derived


def read_enums(parts: Parts, kinds: Mapping[str, str]) -> None:
    """Turns `#dialect<kind CASE>` into "CASE", which an op class turns into its own enum."""
    dialect = parts.name.partition(".")[0]

    def read(value: Any, kind: str) -> Any:
        if type(value) is tuple:
            return tuple(read(item, kind) for item in value)
        pattern = rf"#{dialect}<\s*{kind}\s+([A-Z]\w*)\s*>"
        found = isinstance(value, OpaqueAttribute) and re.fullmatch(pattern, value, re.ASCII)
        return found[1] if found else value

    for name in kinds.keys() & parts.attributes.keys():
        parts.attributes[name] = read(parts.attributes[name], kinds[name])


def write_enums(parts: Parts, kinds: Mapping[str, str]) -> None:
    dialect = parts.name.partition(".")[0]

    def write(value: Any, kind: str) -> Any:
        if type(value) is tuple:
            return tuple(write(item, kind) for item in value)
        is_case = isinstance(value, str) and value.isupper() and WORD.fullmatch(value)
        return OpaqueAttribute(f"#{dialect}<{kind} {value}>") if is_case else value

    for name in kinds.keys() & parts.attributes.keys():
        parts.attributes[name] = write(parts.attributes[name], kinds[name])
