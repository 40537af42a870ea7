"""The files that a conversion reads and writes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorkiln.formats.overwrite import check_outputs
from tensorkiln.frontends import files_of
from tensorkiln.quantize.options import QuantizationOptions


def paths_in(*options: Any) -> Iterator[Path]:
    """Yields the absolute paths among options' values, which may as well be arrays or models."""
    for option in options:
        if isinstance(option, str | os.PathLike):
            yield Path(option).absolute()
        elif isinstance(option, Mapping):
            yield from paths_in(*option.values())
        elif isinstance(option, list | tuple):
            yield from paths_in(*(x for x in option if isinstance(x, os.PathLike)))


def model_files(*models: Any) -> list[Path]:
    """Lists all that is read to import `models`."""
    return [file for path in paths_in(*models) for file in files_of(path)]


def target_files(target: Any) -> list[Path]:
    """Lists the files that `--target` may name, alone or among others."""
    names = [target, *target.split(",")] if isinstance(target, str) else target
    names = names if isinstance(names, Sequence) else [names]
    stripped = (x.strip() if isinstance(x, str) else x for x in names)
    return [path for path in paths_in(*stripped) if path.is_file()]


class ConversionFiles:
    """The inputs of one conversion, and where its outputs may go."""

    def __init__(
        self,
        model: Any,
        to: str,
        calibration: Any,
        target: Any,
        plugins: Sequence[Any],
        options: QuantizationOptions,
        class_names: Any = None,
    ) -> None:
        self._is_folder = to == "saved-model"
        self._writes_recipe = options.get("quantize") == "auto"
        self._recipe = options.get("recipe")
        read = [options.get(name) for name in ("eval", "labels", "tokenizer")]
        read += [] if self._writes_recipe else [self._recipe]
        self._inputs = [*model_files(model), *target_files(target)]
        self._inputs += paths_in(calibration, class_names, *plugins, *read)

    def recipe_for(self, output: Path | None) -> Path | None:
        """Returns where `auto` writes its recipe; None in other modes, or if not yet known."""
        if not self._writes_recipe:
            return None
        return Path(self._recipe) if self._recipe else output and output.with_suffix(".recipe.toml")

    def check(self, output: Path | None, *others: Path | None) -> None:
        """Raises unless the model, its recipe and the `others` can be written with nothing lost."""
        files, folders = ([], [output]) if self._is_folder else ([output], [])
        recipe = self.recipe_for(output if output and output.name else None)
        check_outputs(self._inputs, [*files, *others], sealed=[recipe], folders=folders)
