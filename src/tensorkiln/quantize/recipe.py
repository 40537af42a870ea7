"""Precisions, and the recipes that give one to each layer by name."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from tensorkiln.errors import DataError, UsageError
from tensorkiln.ir import I8, I16, Op, Scalar
from tensorkiln.ir.weights import WEIGHT_FORMATS, WeightFormat

VERSION = 1


class Precision(NamedTuple):
    """How a layer stores its weights and its activations. None is float32."""

    name: str
    format: WeightFormat | None = None
    activations: Scalar | None = None
    per_channel: bool = True
    fallback: str = "float32"  # For an op that has no kernel for this one.

    @property
    def weights(self) -> Scalar | None:
        return self.format.storage if self.format else None

    @property
    def block_size(self) -> int | None:
        return self.format.block_size if self.format else None

    @property
    def is_hybrid(self) -> bool:
        """Returns whether the kernel itself quantizes its float input, to meet integer weights."""
        return self.name.startswith("dynamic") or bool(self.block_size)


_INT8 = WEIGHT_FORMATS["int8"]
PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("float32"),
        Precision("float16", WEIGHT_FORMATS["float16"]),
        Precision("dynamic", _INT8, fallback="dynamic-per-tensor"),
        Precision("dynamic-per-tensor", _INT8, per_channel=False, fallback="weight-only"),
        Precision("weight-only", _INT8, fallback="weight-only-per-tensor"),
        Precision("weight-only-per-tensor", _INT8, per_channel=False),
        Precision("weight-only-int4", WEIGHT_FORMATS["int4-block32"], fallback="weight-only"),
        Precision("int16x8", _INT8, I16, fallback="int16x8-per-tensor"),
        Precision("int16x8-per-tensor", _INT8, I16, per_channel=False),
        Precision("int8", _INT8, I8, fallback="int8-per-tensor"),
        Precision("int8-per-tensor", _INT8, I8, per_channel=False),
        Precision("int4", WEIGHT_FORMATS["int4"], I8, fallback="int8"),
    )
}
FLOAT32 = PRECISIONS["float32"]

# Why an op cannot have a precision, or "" if it can. Back ends and device targets each have one.
Veto = Callable[[Op, Precision], str]


def fallbacks(precision: Precision) -> Iterator[Precision]:
    """Yields `precision`, then those that stand in for it, short of float32."""
    while precision is not FLOAT32:
        yield precision
        precision = PRECISIONS[precision.fallback]


class Recipe:
    """`layers` maps names, or shell patterns of them, to precisions. The last to match wins."""

    def __init__(
        self, default: str, layers: Mapping[str, str] | None = None, origin: str = "the recipe"
    ) -> None:
        self.default, self.layers, self.origin = default, dict(layers or {}), origin
        for name in (default, *self.layers.values()):
            if not isinstance(name, str) or name not in PRECISIONS:
                known = ", ".join(PRECISIONS)
                raise DataError(f"{origin}: {name!r} is not a precision; use one of {known}")
        self._patterns = [key for key in self.layers if set(key) & set("*?[")]
        self._places = {key: place for place, key in enumerate(self.layers)}

    @classmethod
    def read(cls, path: str | os.PathLike[str], default: str | None = None) -> Recipe:
        """Reads a recipe, with `default` if the file gives none."""
        import tomllib

        try:
            table: dict[str, Any] = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise DataError(f"{path}: {error.strerror}") from error
        except (ValueError, RecursionError) as error:
            raise DataError(f"{path}: not a TOML file: {error}") from error
        if unknown := table.keys() - {"version", "default", "layers"}:
            raise DataError(f"{path}: unknown key '{min(unknown)}'; use version, default, [layers]")
        if table.get("version") != VERSION:
            stated = (
                f"is of version {table['version']!r}" if "version" in table else "has no version"
            )
            raise DataError(f"{path} {stated}; this tensorkiln reads `version = {VERSION}`")
        if not isinstance(layers := table.get("layers", {}), dict):
            raise DataError(f"{path}: [layers] must be a table of names and precisions")
        if (default := table.get("default", default)) is None:
            raise DataError(f'{path} has no default; add a line such as `default = "int8"`')
        return cls(default, layers, str(path))

    @classmethod
    def chosen(
        cls, path: str | os.PathLike[str], mode: str | None, names: Collection[str]
    ) -> Recipe:
        """Reads `--recipe`, given beside `--quantize mode`, for layers of these names."""
        recipe = cls.read(path, mode)
        recipe.check_against(names)
        if mode not in (None, recipe.default):
            raise UsageError(f"--quantize {mode} contradicts {path}'s default, {recipe.default}")
        return recipe

    def to_toml(self) -> str:
        import tomli_w

        return tomli_w.dumps({"version": VERSION, "default": self.default, "layers": self.layers})

    def __call__(self, op: Op) -> Precision:
        return self.of(op.loc)

    def of(self, *names: str) -> Precision:
        """Returns the precision of the layer that goes by these names."""
        keys = [key for key in self._patterns for name in names if fnmatchcase(name, key)]
        keys += [name for name in names if name in self.layers]
        return PRECISIONS[
            self.layers[max(keys, key=self._places.__getitem__)] if keys else self.default
        ]

    @property
    def precisions(self) -> list[Precision]:
        return [PRECISIONS[name] for name in dict.fromkeys([self.default, *self.layers.values()])]

    def check_against(self, names: Collection[str]) -> None:
        """Refuses a pattern that matches nothing, a slip that would otherwise pass unseen."""
        from difflib import get_close_matches

        for key in self.layers:
            if key not in names and not any(fnmatchcase(name, key) for name in names):
                near = ", ".join(f"'{name}'" for name in get_close_matches(key, names, 3, 0))
                raise DataError(f"{self.origin}: '{key}' matches no layer; the nearest are {near}")
