"""Reads ops and regions: the generic form, and the pieces that custom forms are made of."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from tensorkiln.ir import (
    MALFORMED,
    Block,
    Module,
    Op,
    OpaqueType,
    Region,
    Type,
    Value,
    create_op,
)
from tensorkiln.text.attribute_parser import AttributeParser, StatedArray
from tensorkiln.text.formatting import FILE_PLACE, stored_type
from tensorkiln.text.scanner import WORD
from tensorkiln.text.syntax import NO_VALUE, SUCCESSORS, SYNTAX, Parts, Property, Successors
from tensorkiln.text.type_parser import SIGIL_NAME

_NAME = r"(?:[0-9]+|[A-Za-z_$.-][\w$.-]*)"
_USE = re.compile(rf"(%{_NAME})(?:#([0-9]{{1,9}}))?")
_DEFINITION = re.compile(rf"(%{_NAME})(?:\s*:\s*([0-9]{{1,9}}))?")
_VALUE_NAME = re.compile(rf"%{_NAME}")
_LABEL = re.compile(rf"\^{_NAME}")
_LOCATION = re.compile(r"loc\s*\(")
_METADATA = re.compile(r"\{-#.*?#-\}", re.DOTALL)
_BUILTIN_OPS = ("module", "unrealized_conversion_cast")
_UNSTATED = OpaqueType("<unstated>")  # Of a value that is used before it is defined.

Argument = tuple[str, Value]  # A block's argument, read before its block.


class _Scope:
    def __init__(self) -> None:
        self.hidden: dict[str, list[Value] | None] = {}  # What each name meant outside.
        self.awaited: dict[str, list[tuple[int, Value, int]]] = {}  # Index, stand-in, position.
        self.labels: dict[str, int] = {}
        self.branches: list[tuple[Op, list[str], int]] = []


class Parser(AttributeParser):
    def __init__(self, text: str, origin: str) -> None:
        super().__init__(text, origin)
        self._values: dict[str, list[Value]] = {}
        self._scopes = [_Scope()]
        self._late_locations: list[tuple[Op | Value, str, int]] = []
        self._no_values: list[Op] = []
        self._line, self._line_start, self._counted = 1, 0, 0

    def module(self) -> Module:
        block = Block()
        while self.position < len(self.text):
            if self.at(("#", "!")):
                self.define_alias()
            elif not self.match(_METADATA):
                self._operation(block)
        self._close_scope()
        for target, alias, position in self._late_locations:
            _locate(target, self.aliased_location(alias, position))
        for op in self._no_values:
            if not any(result.users for result in op.results):
                op.erase()
        if isinstance(only := block.first, Module) and only is block.last:
            block.unlink(only)
            return only
        return Module(Region(block))

    # Operands and their types.

    def operand(self) -> Value:
        start = self.position
        found = self.match(_USE)
        if found is None:
            raise self.error("expected a value, such as %0")
        name, index = found[1], int(found[2] or 0)
        if name in self._values:
            return self._pick(name, index, start)
        stand_in = Value(_UNSTATED)
        self._scopes[-1].awaited.setdefault(name, []).append((index, stand_in, start))
        return stand_in

    def operands(self) -> list[Value]:
        """Reads any number of operands, and a comma that follows the last."""
        operands = []
        while self.at("%"):
            operands.append(self.operand())
            if not self.accept(","):
                break
        return operands

    def _pick(self, name: str, index: int, position: int) -> Value:
        if index >= len(self._values[name]):
            raise self.error(f"{name} has no result #{index}", position)
        return self._values[name][index]

    def state_types(self, values: Sequence[Value], types: Sequence[Type], position: int) -> None:
        if len(values) != len(types):
            raise self.error(f"there are {len(values)} operands, but {len(types)} types", position)
        for value, type in zip(values, types):
            if value.type is _UNSTATED:
                value.type = type
            elif value.type is not type and value.type != type and type is not _UNSTATED:
                raise self.error(f"a value of type {value.type} is used as {type}", position)

    def signature(self, parts: Parts) -> None:
        """`: (operand types) -> result types`."""
        self.expect(":")
        start = self.position
        type = self.function_type()
        self.state_types(parts.operands, type.inputs, start)
        parts.types = list(type.results)

    def operand_types(self, operands: Sequence[Value]) -> list[Type]:
        """Reads `: a, b`, which is left out when there are no operands."""
        if not operands:
            return []
        self.expect(":")
        start = self.position
        types = self.types()
        self.state_types(operands, types, start)
        return types

    def attributes(self, parts: Parts) -> None:
        """Reads `<{properties}> {attributes}`, both optional."""
        if self.accept("<"):
            parts.attributes |= {Property(k): v for k, v in self.dictionary().items()}
            self.expect(">")
        parts.attributes |= self.optional_dictionary()

    # Regions.

    def value_name(self) -> str:
        return self.take(_VALUE_NAME, "a name, such as %arg0")

    def argument(self, attributes: list[dict[str, Any]] | None = None) -> Argument:
        """Reads `%name: type {attributes} loc(...)`, appending to `attributes` if it is given."""
        name = self.value_name()
        self.expect(":")
        value = Value(self.type())
        if attributes is not None:
            attributes.append(self.optional_dictionary())
        self.trailing_location(value)
        return name, value

    def region(self, arguments: Sequence[Argument] | None = None) -> Region:
        """Reads a region. With `arguments`, even none, its entry block has no label."""
        self.expect("{")
        self._open_scope()
        region = Region()
        has_no_block = arguments is None and self.at("}")
        if not (self.at("^") or has_no_block):
            self._block(region, arguments or ())
        elif arguments:
            raise self.error("this block's arguments are named already")
        while not self.accept("}"):
            start, labels = self.position, self._scopes[-1].labels
            label = self.take(_LABEL, "'}'")
            if labels.setdefault(label, len(region.blocks)) != len(region.blocks):
                raise self.error(f"the block {label} is defined twice", start)
            named = self.enclosed("()", self.argument) if self.at("(") else []
            self.expect(":")
            self._block(region, named)
        self._close_scope()
        return region

    def wrapped_op(self, terminator: str) -> Region:
        """Reads a region that is written as its one op, whose results `terminator` yields."""
        self._open_scope()
        block = Block()
        op = self._operation(block)
        block.append(create_op(terminator, op.results, {}, (), (), op.loc))
        self._close_scope()
        return Region(block)

    def _block(self, region: Region, arguments: Sequence[Argument]) -> None:
        block = region.add(Block())
        for name, value in arguments:
            value.index, value.argument_of = len(block.arguments), block
            block.arguments.append(value)
            self._define(name, [value], self.position)
        while not self.at(("}", "^")):
            self._operation(block)

    def _open_scope(self) -> None:
        self.descend()
        self._scopes.append(_Scope())

    def _close_scope(self) -> None:
        self.depth -= 1
        scope = self._scopes.pop()
        for name, outer in scope.hidden.items():
            if outer is None:
                del self._values[name]
            else:
                self._values[name] = outer
        for name, uses in scope.awaited.items():
            if not self._scopes:
                raise self.error(f"{name} is not defined", uses[0][2])
            self._scopes[-1].awaited.setdefault(name, []).extend(uses)
        for op, labels, position in scope.branches:
            if not all(label in scope.labels for label in labels):
                raise self.error("it branches to a block that is not defined", position)
            op.attributes[SUCCESSORS] = Successors(scope.labels[label] for label in labels)

    def _define(self, name: str, values: list[Value], position: int) -> None:
        scope = self._scopes[-1]
        if name in scope.hidden:
            raise self.error(f"{name} is defined twice", position)
        scope.hidden[name] = self._values.get(name)
        self._values[name] = values
        for index, stand_in, used_at in scope.awaited.pop(name, ()):
            value = self._pick(name, index, used_at)
            self.state_types([value], [stand_in.type], used_at)
            stand_in.replace_uses(value)

    # Ops.

    def _operation(self, block: Block) -> Op:
        start = self.position
        place = self._place(start)
        names = []
        if self.at("%"):
            names = self.separated(self._result_names)
            self.expect("=")
        labels: list[str] = []
        parts = self._generic(labels) if self.at('"') else self._custom()
        op = block.append(self._create(parts, place, start))
        self.trailing_location(op)
        if labels:
            self._scopes[-1].branches.append((op, labels, start))
        if names and (named := sum(count for _, count in names)) != len(op.results):
            raise self.error(f"it has {len(op.results)} results, but names {named}", start)
        first = 0
        for name, count in names:
            self._define(name, op.results[first : first + count], start)
            first += count
        return op

    def _result_names(self) -> tuple[str, int]:
        found = self.match(_DEFINITION)
        if found is None:
            raise self.error("expected a name, such as %0")
        return found[1], int(found[2] or 1)

    def _generic(self, labels: list[str]) -> Parts:
        parts = Parts(self.string(), self.enclosed("()", self.operand))
        if self.at("["):
            labels += self.enclosed("[]", lambda: self.take(_LABEL, "a block, such as ^bb1"))
        if self.at("<"):
            self.attributes(parts)
        if self.accept("("):
            parts.regions = self.separated(self.region)
            self.expect(")")
        parts.attributes |= self.optional_dictionary()
        self.signature(parts)
        return parts

    def _custom(self) -> Parts:
        start = self.position
        name = self.take(WORD, "an op")
        if "." not in name:
            name = ("builtin." if name in _BUILTIN_OPS else "func.") + name
        reader = SYNTAX.readers.find(name)
        if reader is None:
            cause = f'the custom form of {name} is not known; write it as "{name}"(...) : ...'
            raise self.error(cause, start)
        parts = Parts(name)
        reader(self, parts)
        return parts

    def _create(self, parts: Parts, place: str, start: int) -> Op:
        value = parts.attributes.get("value")
        if isinstance(value, StatedArray) and [value.type] == [*map(stored_type, parts.types)]:
            parts.attributes["value"] = value.array
        try:
            if translate := SYNTAX.from_text.find(parts.name):
                translate(parts)
            op = create_op(
                parts.name, parts.operands, parts.attributes, parts.types, parts.regions, place
            )
        except MALFORMED as error:
            raise self.error(f"{parts.name} is malformed: {error}", start) from None
        if parts.name == NO_VALUE:
            self._no_values.append(op)
        return op

    def _place(self, position: int) -> str:
        """Returns a location without the file's path, since it becomes a tensor's name.

        Positions only grow, so each line break is counted once.
        """
        if breaks := self.text.count("\n", self._counted, position):
            self._line += breaks
            self._line_start = self.text.rfind("\n", 0, position) + 1
        self._counted = position
        return f"line {self._line}:{position - self._line_start + 1}"

    def trailing_location(self, target: Op | Value) -> None:
        if not self.match(_LOCATION):
            return
        start = self.position
        if alias := self.match(SIGIL_NAME):  # These may be defined at the end of the file.
            self._late_locations.append((target, alias[0], start))
        else:
            _locate(target, self.location())
        self.expect(")")


def _locate(target: Op | Value, location: str) -> None:
    if isinstance(target, Op):
        target.loc = location
    elif not FILE_PLACE.fullmatch(location):
        target.name = location
