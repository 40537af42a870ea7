"""FlatBuffers as plain dicts: a reader that checks every offset, and a writer that shares.

A table is a dict by field name, and a union is a pair of its member's name and its table.
The stock library checks no bounds, copies every weight, and takes several times as long.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, Protocol

import numpy as np

Record = dict[str, Any]

# Kinds of field. A vector of numbers is read as a tuple, or as a NumPy view if it may be large.
SCALAR, STRING, STRINGS, TUPLE, ARRAY, TABLE, TABLES, UNION = range(8)

ALIGNMENT = 16  # Of blobs, and of the whole buffer.
MAX_SIZE = 2**31 - 1  # Offsets have 32 bits, and some are signed.
MAX_EXPANSION = 16  # Items read for each byte. Shared tables could otherwise unfold without bound.
SPARE_ARRAY_BYTES = 1 << 28  # Arrays may be shared this much more: zero points often are.

_U32, _I32 = struct.Struct("<I"), struct.Struct("<i")


class Malformed(ValueError):
    """The bytes break the format. The message is a clause that says how."""


class Field:
    """A table's field. `of` is a `struct` code, a Table, or a union's member names by number."""

    __slots__ = ("default", "kind", "of")

    def __init__(self, kind: int, of: Any = None, default: Any = None) -> None:
        self.kind, self.of, self.default = kind, of, default


_TEXT = Field(STRING)


class Table:
    """A table's layout. Slots follow `fields`, where None is a retired one. A union takes two."""

    def __init__(self, name: str, /, **fields: Field | None) -> None:
        self.name = name
        self.fields = {key: field for key, field in fields.items() if field}
        self.defaults = {key: field.default for key, field in self.fields.items()}
        self.slots: dict[str, int] = {}
        self.slot_count = 0
        for key, field in fields.items():
            self.slots[key] = self.slot_count
            self.slot_count += 2 if field and field.kind == UNION else 1


class Blob(Protocol):
    """A byte vector that is produced only while the file is being written."""

    size: int

    def blocks(self) -> Iterator[bytes | memoryview]: ...


class Reader:
    """A bounds-checked reader. `end` is the furthest position read so far."""

    def __init__(self, data: memoryview, member: Callable[[str], Table]) -> None:
        self.data, self.end = data, 0
        self._member = member
        self._allowance = MAX_EXPANSION * len(data)
        self._array_allowance = self._allowance + SPARE_ARRAY_BYTES
        self._layouts: dict[tuple[Table, int], list[tuple[str, Field, int, int]]] = {}

    def root(self, table: Table) -> Record:
        """Reads the root table, with defaults for absent fields."""
        try:
            return self._table(self._follow(0), table)
        except struct.error:
            raise Malformed("it points past its own end") from None

    def array(self, code: str, count: int, start: int) -> Any:
        """Returns a view of `count` numbers."""
        size = count * struct.calcsize(code)
        if start + size > len(self.data):
            raise Malformed("a buffer runs past its end")
        self._array_allowance -= size
        self._spend(1, start + size)
        return np.frombuffer(self.data, "<" + code, count, start)

    def _follow(self, position: int) -> int:
        return position + int(_U32.unpack_from(self.data, position)[0])

    def _table(self, position: int, table: Table) -> Record:
        data = self.data
        vtable = position - _I32.unpack_from(data, position)[0]
        if (layout := self._layouts.get((table, vtable))) is None:
            layout = self._layouts[table, vtable] = self._layout(vtable, table)
        self._spend(len(layout) + 1, position)
        record = table.defaults.copy()
        for name, field, offset, tag_offset in layout:
            at = position + offset
            if field.kind == SCALAR:
                record[name] = struct.unpack_from("<" + field.of, data, at)[0]
            elif field.kind == TABLE:
                record[name] = self._table(self._follow(at), field.of)
            elif field.kind != UNION:
                record[name] = self._vector(self._follow(at), field)
            elif tag := struct.unpack_from("B", data, position + tag_offset)[0]:
                if tag not in field.of:
                    raise Malformed(f"its {name} are of the unknown kind {tag}")
                member = field.of[tag]
                record[name] = member, self._table(self._follow(at), self._member(member))
        return record

    def _layout(self, vtable: int, table: Table) -> list[tuple[str, Field, int, int]]:
        """Returns each field that is present, its offset, and that of a union's tag."""
        if vtable < 0:
            raise Malformed("it points before its own start")
        count = max(struct.unpack_from("<H", self.data, vtable)[0] // 2 - 2, 0)
        self._spend(count, vtable)
        offsets = struct.unpack_from(f"<{count}H", self.data, vtable + 4) + (0,) * table.slot_count
        if any(offsets[table.slot_count :]):
            raise Malformed(f"a table of type {table.name} has a field that the schema lacks")
        layout = []
        for name, field in table.fields.items():
            first = table.slots[name]
            last = first + (field.kind == UNION)
            if offsets[first] and offsets[last]:
                layout.append((name, field, offsets[last], offsets[first]))
        return layout

    def _vector(self, position: int, field: Field) -> Any:
        data, kind, start = self.data, field.kind, position + 4
        (count,) = _U32.unpack_from(data, position)
        if kind == ARRAY:
            return self.array(field.of, count, start)
        width = struct.calcsize(field.of) if kind == TUPLE else 1 if kind == STRING else 4
        stop = start + count * width
        if stop > len(data):
            raise Malformed("a vector runs past its end")
        self._spend(count, stop)
        if kind == STRING:
            return str(data[start:stop], "utf-8", "surrogateescape")
        if kind == TUPLE:
            return struct.unpack_from(f"<{count}{field.of}", data, start)
        if kind == STRINGS:
            return [self._vector(self._follow(at), _TEXT) for at in range(start, stop, 4)]
        return [self._table(self._follow(at), field.of) for at in range(start, stop, 4)]

    def _spend(self, items: int, reach: int) -> None:
        self._allowance -= items
        if self._allowance < 0 or self._array_allowance < 0:
            raise Malformed(f"it unfolds to more than {MAX_EXPANSION} times its size")
        if reach > self.end:
            self.end = reach


class Writer:
    """Builds from the end backwards, so that all that is equal can be written once.

    A position is a distance from the end. Fields that are None or at their default are left out.
    """

    def __init__(self, member: Callable[[str], Table]) -> None:
        self.size = 0
        self._member = member
        self._parts: list[bytes | Blob] = []
        self._positions: dict[Hashable | Blob, int] = {}
        self._layouts: dict[Hashable, tuple[struct.Struct, int, list[tuple[int, int]], int]] = {}

    def add_blobs(self, blobs: Sequence[Blob]) -> None:
        """Places the blobs, aligned and in order, before anything that refers to them."""
        for blob in reversed(blobs):
            self.add_bytes(bytes(-(self.size + blob.size) % ALIGNMENT))
            self._parts += blob, _U32.pack(blob.size)
            self._positions[blob] = self.size = self.size + blob.size + 4

    def add_bytes(self, data: bytes, alignment: int = 1, skew: int = 0) -> int:
        """Adds `data`, padded so that `data[skew:]` is aligned."""
        size = self.size + len(data)
        if padding := (skew - size) % alignment:
            data += bytes(padding)
        self._parts.append(data)
        self.size = size + padding
        return self.size

    def finish(self, record: Record, table: Table, identifier: bytes) -> list[bytes | Blob]:
        root = self._table(record, table)
        self.add_bytes(identifier, ALIGNMENT, -4)
        self.add_bytes(_U32.pack(self.size + 4 - root))
        parts: list[bytes | Blob] = []
        for kind, run in groupby(reversed(self._parts), type):
            items: list[Any] = list(run)
            parts += [b"".join(items)] if kind is bytes else items
        return parts

    def _table(self, record: Mapping[str, Any], table: Table) -> int:
        slots: list[tuple[int, str]] = []  # With a `struct` code, or "" for an offset.
        values: list[Any] = []
        for name, value in record.items():
            if value is None:
                continue
            field, slot = table.fields[name], table.slots[name]
            if (kind := field.kind) == SCALAR:
                if value != field.default:
                    slots.append((slot, field.of))
                    values.append(value)
            elif kind == UNION:
                slots += (slot, "B"), (slot + 1, "")
                values += field.of.number(value[0]), self._table(value[1], self._member(value[0]))
            else:
                slots.append((slot, ""))
                values.append(
                    self._table(value, field.of) if kind == TABLE else self._vector(value, field)
                )
        present = tuple(slots)
        if (layout := self._layouts.get(present)) is None:
            layout = self._layouts[present] = self._layout(present)
        packer, vtable, order, alignment = layout
        key = vtable, packer, *values
        if (position := self._positions.get(key)) is None:
            position = self.size + packer.size
            position += -(position - 4) % alignment
            fields = [position - at - values[place] if at else values[place] for place, at in order]
            self.add_bytes(packer.pack(vtable - position, *fields), alignment, 4)
            self._positions[key] = position
        return position

    def _layout(
        self, slots: tuple[tuple[int, str], ...]
    ) -> tuple[struct.Struct, int, list[tuple[int, int]], int]:
        """Writes the vtable. The widest fields go first, so that none needs padding."""
        codes = [code or "I" for _, code in slots]
        offsets = [0] * (max(slots)[0] + 1 if slots else 0)
        written, order = "<i", []
        for place in sorted(range(len(slots)), key=lambda place: -struct.calcsize(codes[place])):
            slot, code = slots[place]
            offsets[slot] = struct.calcsize(written)
            order.append((place, 0 if code else offsets[slot]))
            written += codes[place]
        packer = struct.Struct(written)
        vtable = struct.pack(f"<{len(offsets) + 2}H", 2 * len(offsets) + 4, packer.size, *offsets)
        return packer, self._shared(vtable, 2), order, max([4, *map(struct.calcsize, codes)])

    def _vector(self, items: Any, field: Field) -> int:
        if field.kind == TUPLE:
            data = struct.pack(f"<I{len(items)}{field.of}", len(items), *items)
            return self._shared(data, max(4, struct.calcsize(field.of)), 4)
        if field.kind == STRING:
            text = items.encode("utf-8", "surrogateescape")
            return self._shared(_U32.pack(len(text)) + text + b"\0", 4, 4)
        if field.kind in (TABLES, STRINGS):
            targets = [
                self._table(item, field.of) if field.of else self._vector(item, _TEXT)
                for item in reversed(items)
            ][::-1]
            first = self.size + -self.size % 4 + 4 * len(targets)
            offsets = [first - 4 * place - target for place, target in enumerate(targets)]
            return self.add_bytes(struct.pack(f"<{len(offsets) + 1}I", len(offsets), *offsets), 4)
        if hasattr(items, "blocks"):
            return self._positions[items]
        array = np.frombuffer(items, "B") if isinstance(items, bytes) else np.asarray(items)
        data = _U32.pack(array.size) + array.astype("<" + field.of).tobytes()
        # Kernels read byte vectors as wider types.
        alignment = ALIGNMENT if field.of == "B" else max(4, struct.calcsize(field.of))
        return self._shared(data, alignment, 4)

    def _shared(self, data: bytes, alignment: int, skew: int = 0) -> int:
        key = data, alignment
        if (position := self._positions.get(key)) is None:
            position = self._positions[key] = self.add_bytes(data, alignment, skew)
        return position


class Names(dict[int, str]):
    """An enum's or a union's names by number."""

    def __init__(self, names: Mapping[int, str]) -> None:
        super().__init__(names)
        self.number = {name: number for number, name in names.items()}.__getitem__
