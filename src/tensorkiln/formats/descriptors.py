"""Declares protobuf messages from a line of text, without generated code."""

from __future__ import annotations

import re
from typing import Any

from google.protobuf import descriptor_pb2

Message = Any

_Field = descriptor_pb2.FieldDescriptorProto


def declare(message: Message, fields: str) -> None:
    """Adds fields, each `name=number:type`. `[T]` is repeated, `{K:V}` a map, `T|group` a oneof."""
    for name, number, spelled, group in re.findall(r"(\w+)=(\d+):([^\s|]+)\|?(\w*)", fields):
        label = _Field.LABEL_REPEATED if spelled[0] in "[{" else _Field.LABEL_OPTIONAL
        field = message.field.add(name=name, number=int(number), label=label)
        kind = spelled.strip("[]{}")
        if spelled[0] == "{":
            key, value = kind.split(":")
            kind = name.title().replace("_", "") + "Entry"
            entry = message.nested_type.add(name=kind, options={"map_entry": True})
            declare(entry, f"key=1:{key} value=2:{value}")
        if kind.islower():
            field.type = getattr(_Field, f"TYPE_{kind.upper()}")
        else:
            field.type_name = kind
            field.type = _Field.TYPE_ENUM if kind == "DataType" else _Field.TYPE_MESSAGE
        if group:
            field.oneof_index = 0
            if not message.oneof_decl:
                message.oneof_decl.add(name=group)
