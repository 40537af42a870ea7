"""Operator codes, with the versions and releases that they need, and options."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from tensorkiln.backends.tflite.writer.tensors import type_code
from tensorkiln.dialects import tfl
from tensorkiln.dialects.tfl import conventions
from tensorkiln.dialects.tfl.kernel import Release, parse_release
from tensorkiln.dialects.tfl.releases import Need, need_of
from tensorkiln.errors import ModelError
from tensorkiln.formats.flatbuffer import ARRAY, SCALAR, Record
from tensorkiln.formats.tflite import schema
from tensorkiln.ir import Element

OLDEST_RELEASE = (1, 5, 0)
_SECOND_UNION = frozenset(schema.OPTIONS_2.values())


def format_release(release: Release) -> str:
    return ".".join(map(str, release))


class OperatorCodes:
    """One code for each builtin, at the highest version that any of its uses needs."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.counts: Counter[str] = Counter()
        self.all_dated = True  # Whether we know the release of every builtin that is used.
        self._indices: dict[tuple[str, str | None, int], int] = {}
        self._uses: dict[Need, list[tfl.TflOp]] = {}

    def add(self, op: tfl.TflOp) -> int:
        builtin = op.builtin_code if isinstance(op, tfl.OtherBuiltin) else op.builtin
        custom = op.custom_code if isinstance(op, tfl.Custom) else None
        version = op.attributes.get(conventions.VERSION, 1)
        if not isinstance(op, tfl.Foreign):
            version = max(version, op.version())
            self._uses.setdefault(need_of(op), []).append(op)
            self.all_dated &= version <= len(op.kernel.releases)
        elif custom is None:
            self.all_dated = False
        self.counts[builtin if custom is None else custom] += 1
        # Each version of a custom op may be another kernel.
        key = builtin, custom, 0 if custom is None else version
        index = self._indices.setdefault(key, len(self.records))
        if index == len(self.records):
            code = schema.BUILTINS.number(builtin)
            short = min(code, schema.LAST_SHORT_BUILTIN)
            fields = {"builtin_code": code, "deprecated_builtin_code": short, "custom_code": custom}
            self.records.append({**fields, "version": version})
        self.records[index]["version"] = max(self.records[index]["version"], version)
        return index

    def release(self) -> Release:
        return max((need.release for need in self._uses), default=OLDEST_RELEASE)

    def check(self, runtime: str, stated: Release | None) -> None:
        """Refuses ops too new for `runtime`. The source file's `stated` need bounds the rest."""
        limit, lines = parse_release(runtime), []
        for need, ops in sorted(self._uses.items()):
            if not need.is_met_by(limit):
                more = f" and {len(ops) - 1} more" if len(ops) > 1 else ""
                release = format_release(need.release[:2])
                lines.append(f"{need.feature} needs {release}: {ops[0]}{more}")
        if not self.all_dated and stated and stated[:2] > limit[:2]:
            lines.append(f"ops carried over from the source may need {format_release(stated)}")
        if lines:
            raise ModelError(
                "\n  ".join([f"runtime {runtime} is too old for this model:", *lines])
                + "\nRaise --runtime-version, or change the types or layers that need more."
            )


def options_fields(op: tfl.TflOp, given: dict[str, Any], subgraph: Callable[[str], Any]) -> Record:
    """Returns the operator's options: the values in `given` that its table has fields for."""
    name = op.options_type if isinstance(op, tfl.OtherBuiltin) else schema.options_of(op.builtin)
    if name is None or not (fields := schema.member(name).fields):
        return {}
    options = {}
    for key, field in fields.items():
        if (value := given.get(key)) is None:
            continue
        if isinstance(value, Element):
            value = type_code(value)
        elif isinstance(value, str) and field.kind == SCALAR and key in schema.OPTION_ENUMS:
            value = schema.enum(schema.OPTION_ENUMS[key]).number(value)
        elif field.kind == ARRAY:
            value = conventions.as_bytes(value)
        elif isinstance(value, str | tuple) and schema.names_subgraphs(key):
            value = subgraph(value) if isinstance(value, str) else [*map(subgraph, value)]
        options[key] = value
    if isinstance(op, tfl.Reshape) and not options:
        return {}  # Runtime 1.15 refuses a table that holds no shape.
    return {"builtin_options_2" if name in _SECOND_UNION else "builtin_options": (name, options)}
