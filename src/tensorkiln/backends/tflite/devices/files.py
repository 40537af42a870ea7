"""Reads target files. Whatever is wrong with one is reported with its key."""

from __future__ import annotations

import difflib
import math
import os
import tomllib
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from tensorkiln.backends.tflite.devices.facts import FACTS
from tensorkiln.backends.tflite.devices.rewrites import REWRITES
from tensorkiln.backends.tflite.devices.target import (
    ANY_OP,
    Allowed,
    Between,
    Costs,
    Limits,
    Rates,
    Target,
)
from tensorkiln.backends.tflite.devices.tensors import TYPE_NAMES
from tensorkiln.dialects import tfl
from tensorkiln.errors import DataError, UsageError

VERSION = 1
SHIPPED = Path(__file__).with_name("profiles")
UPSTREAM = SHIPPED / "upstream"  # Upstream's placeholder constants, which `opt` defaults to.

Spec = str | os.PathLike[str] | Target


def find_targets(specs: Iterable[Spec], folder: Path = SHIPPED) -> list[Target]:
    """Loads each spec: the name of a target in `folder`, or the path of a file."""
    targets = [spec if isinstance(spec, Target) else _find(spec, folder) for spec in specs]
    if len({target.device for target in targets}) < len(targets):
        raise UsageError(f"two targets have one name: {', '.join(x.name for x in targets)}")
    return targets


def _find(spec: str | os.PathLike[str], folder: Path) -> Target:
    name = os.fspath(spec).strip()
    if name.lower() in _names(folder):
        return _built_in(folder / f"{name.lower()}.toml")
    if name.lower().endswith(".toml") or Path(name).is_file():
        return read_target(Path(name))
    raise UsageError(f"there is no target '{name}'; use {', '.join(_names(folder))} or FILE.toml")


def _names(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.toml"))


@cache
def _built_in(path: Path) -> Target:
    return read_target(path)


def read_target(path: Path) -> Target:
    try:
        return _target(_Table(_with_base(_document(path)), ""), path.stem)
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise DataError(f"{path}: it is not UTF-8 text; save it as that") from error
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: {error}") from error


def _document(path: Path) -> dict[str, Any]:
    document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    if document.get("version") != VERSION or isinstance(document["version"], bool):
        found = f"is {document['version']!r}" if "version" in document else "is missing"
        raise ValueError(f"'version' {found}; this release reads version = {VERSION}")
    return document


def _with_base(document: dict[str, Any]) -> dict[str, Any]:
    """Merges in the shipped target that it `extends`. Each key in a table replaces the base's."""
    if "extends" not in document:
        return document
    name = _Table(document, "").take("extends", str, choices=_names(SHIPPED))
    base = _document(SHIPPED / f"{name}.toml")
    del document["extends"], base["name"]
    if "costs" in document:
        base.get("costs", {}).pop("measured", None)
    for key, value in document.items():
        is_table = isinstance(value, dict) and isinstance(base.get(key), dict)
        base[key] = base[key] | value if is_table else value
    return base


class _Table:
    """Hands out a table's values, checked. Keys that nobody asked for are errors."""

    def __init__(self, content: Any, path: str) -> None:
        if not isinstance(content, dict):
            raise ValueError(f"'{path}' must be a table")
        self.content, self.path = content, path
        self.asked: set[str] = set()

    def key(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name

    def take(
        self, name: str, kind: type, default: Any = None, choices: Collection[str] = ()
    ) -> Any:
        self.asked.add(name)
        if name not in self.content:
            return default
        value = self.content[name]
        if kind is float:
            if type(value) not in (int, float) or not 0 <= value < math.inf:
                raise ValueError(f"'{self.key(name)}' must be a number from 0 up, not {value!r}")
            return float(value)
        if kind is int:
            if type(value) is not int or value < 1:
                raise ValueError(f"'{self.key(name)}' must be an integer from 1 up, not {value!r}")
            return value
        words = value if kind is list else [value] if kind is str else []
        if type(value) is not kind or not all(isinstance(word, str) for word in words):
            wanted = {str: "text in quotes", bool: "true or false", list: "a list of names"}[kind]
            raise ValueError(f"'{self.key(name)}' must be {wanted}, not {value!r}")
        for word in words if choices else ():
            _check_known(word, choices, f"'{self.key(name)}' holds '{word}', which")
        return tuple(words) if kind is list else value

    def table(self, name: str) -> _Table:
        self.asked.add(name)
        return _Table(self.content.get(name, {}), self.key(name))

    def finish(self, others: Collection[str] = ()) -> None:
        for name in self.content:
            _check_known(name, {*self.asked, *others}, f"the key '{self.key(name)}'")


def _check_known(word: str, known: Collection[str], subject: str) -> None:
    if word not in known:
        near = difflib.get_close_matches(word, known, 1) or [
            each for each in known if each.lower() == word.lower()
        ]
        listed = f"choose from: {', '.join(sorted(known))}" if len(known) < 40 else "see the manual"
        raise ValueError(f"{subject} is not known; {f'is it {near[0]}?' if near else listed}")


def _target(top: _Table, default_name: str) -> Target:
    top.asked.add("version")
    top.take("description", str)
    shared = _limits(top.table("limits"), Limits(), None)
    ops, custom, advice = top.table("ops"), top.table("custom_ops"), top.table("advice")
    ops.finish([*tfl.BUILTINS, ANY_OP])
    advice.finish(tfl.BUILTINS)
    forms = {code: _forms(each, code, shared) for each in (custom, ops) for code in each.content}
    target = Target(
        top.take("name", str, default_name),
        {code: limits for code, limits in forms.items() if limits},
        _costs(top.table("costs"), custom.content),
        top.take("rewrites", list, (), REWRITES),
        top.take("preferred_rewrites", list, (), REWRITES),
        {code: advice.take(code, str) for code in advice.content},
        top.take("has_host", bool, True),
        top.take("half_precision", bool, False),
        top.take("max_partitions", int),
    )
    top.finish(["extends"])
    if not target.ops:
        raise ValueError("'ops' lists no op; add some, or start from a target with 'extends'")
    return target


def _forms(ops: _Table, code: str, shared: Limits) -> tuple[Limits, ...]:
    """Reads an op's forms. `true` is the shared limits alone, and `false` removes the op."""
    entry = ops.content[code]
    if isinstance(entry, bool):
        return (shared,) * entry
    tables = entry if isinstance(entry, list) else [entry]
    return tuple(_limits(_Table(x, ops.key(code)), shared, tfl.BUILTINS.get(code)) for x in tables)


def _limits(table: _Table, shared: Limits, op: type[tfl.TflOp] | None) -> Limits:
    operands, attributes = (op.fields.operands, op.fields.attributes) if op else ((), ())
    limits = Limits(
        table.take("types", list, shared.types, TYPE_NAMES),
        table.take("weight_types", list, shared.weight_types, TYPE_NAMES),
        table.take("static", bool, shared.static),
        table.take("constant", list, shared.constant, operands),
        table.take("computed", list, shared.computed, operands),
        shared.allowed,
        table.take("advice", str, shared.advice),
    )
    table.finish([*FACTS, *attributes])
    own = {name: _allowed(table, name) for name in table.content if name not in table.asked}
    return limits._replace(allowed={**shared.allowed, **own})


def _allowed(table: _Table, name: str) -> Allowed:
    """Reads a value, a list of values, or `{ min = 1, max = 3 }`."""
    value = table.content[name]
    if not isinstance(value, dict):
        return tuple(value) if isinstance(value, list) else (value,)
    bounds = table.table(name)
    bounds.finish(["min", "max"])
    for end, number in value.items():
        if type(number) not in (int, float):
            raise ValueError(f"'{bounds.key(end)}' must be a number, not {number!r}")
    return Between(value.get("min", -math.inf), value.get("max", math.inf))


def _costs(table: _Table, custom: Collection[str]) -> Costs:
    ops = table.table("ops")
    ops.finish([*tfl.BUILTINS, *custom])
    costs = Costs(
        table.take("measured", str, ""),
        _rates(table.table("default")),
        {code: _rates(ops.table(code)) for code in ops.content},
        table.take("quantized", float, 1.0),
        table.take("open_shape", float),
        table.take("transfer_fixed", float, 0.0),
        table.take("transfer_per_byte", float, 0.0),
        table.take("conversion", float, 0.0),
    )
    table.finish()
    return costs


def _rates(table: _Table) -> Rates:
    rates = Rates(*(table.take(name, float, 0.0) for name in Rates._fields))
    table.finish()
    return rates
