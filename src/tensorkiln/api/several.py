"""Several models as one source, in which each is a signature."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from tensorkiln.api.source import InputShapes, Model, Source, checked_shapes, listed
from tensorkiln.dialects.func import DEFAULT_SIGNATURE, Signature, distinct_signatures
from tensorkiln.errors import UsageError
from tensorkiln.frontends.selection import fix_input_shapes
from tensorkiln.quantize.options import has_trained_ranges
from tensorkiln.runtime.values import Engine
from tensorkiln.transforms.interface.linking import link
from tensorkiln.transforms.interface.metadata import link_metadata
from tensorkiln.verify.mapping import routed

Item = TypeVar("Item")


def named_models(models: Sequence[Model] | Mapping[str, Model]) -> Mapping[str, Model]:
    """Returns each model under its name, which for a path is its stem."""
    if not models:
        raise UsageError("there is no model to convert")
    if isinstance(models, Mapping):
        return models
    named: dict[str, Model] = {}
    for model in models:
        if not isinstance(model, str | os.PathLike):
            raise UsageError("a live model has no file to name it; give a dict of models by name")
        path = Path(os.path.abspath(model))  # noqa: PTH100 (a link keeps its own name)
        name = path.name if path.is_dir() else path.stem
        if name in named:
            raise UsageError(
                f"{named[name]} and {model} would both be the signature '{name}'; rename one of "
                "them, or give a link to it"
            )
        named[name] = model
    return named


class Several(Source):
    """`MODEL/NAME` names a tensor of one model. A bare name is that input of all that have it."""

    def __init__(
        self,
        models: Mapping[str, Model],
        signatures: str | Sequence[str],
        inputs: InputShapes | None,
        output_tensors: str | Sequence[str],
        example_inputs: Mapping[str, object] | None,
    ) -> None:
        shapes, cuts = dict(inputs or {}), dict.fromkeys(listed(output_tensors))
        examples = example_inputs or {}
        if not isinstance(examples, Mapping) or examples.keys() - models.keys():
            raise UsageError("with several models, example_inputs is a dict by their names")
        self.parts = {
            name: Source(model, (), _take(name, shapes), [*_take(name, cuts)], examples.get(name))
            for name, model in models.items()
        }
        if cuts:
            raise UsageError(f"--output-tensor {next(iter(cuts))} needs its model, as MODEL/NAME")
        if decoder := next((part for part in self.parts.values() if part.is_decoder), None):
            raise UsageError(f"{decoder.name} is a language model, which is converted alone")
        self.name = ", ".join(part.name for part in self.parts.values())
        self.kind = ", ".join(dict.fromkeys(part.kind for part in self.parts.values()))
        self.file, self._origins = None, self._selected(listed(signatures))

        keys: dict[Source, dict[str, str]] = {}
        for key, (part, signature) in self._origins.items():
            keys.setdefault(part, {})[signature.key] = key
        with self.named_in_errors():
            self.module = link([(part.module, own) for part, own in keys.items()])
            origins = self._origins.items()
            link_metadata(self.module, {key: (part.module, x) for key, (part, x) in origins})
            fix_input_shapes(self.module, checked_shapes(shapes))

    def _selected(self, keys: Sequence[str]) -> dict[str, tuple[Source, Signature]]:
        """Returns each key's origin. A model's further signatures are named `MODEL_KEY`."""
        origins = {}
        for name, part in self.parts.items():
            own = distinct_signatures(part.module)
            for signature in own:
                is_main = len(own) == 1 or signature.key == DEFAULT_SIGNATURE
                if (key := name if is_main else f"{name}_{signature.key}") in origins:
                    raise UsageError(f"two models would give the signature '{key}'; rename one")
                origins[key] = part, signature
        if unknown := [key for key in keys if key not in origins]:
            choices = ", ".join(origins)
            raise UsageError(f"there is no signature '{unknown[0]}'; choose from: {choices}")
        return {key: origin for key, origin in origins.items() if key in keys or not keys}

    def check_against_framework(self) -> None:
        for part in self.parts.values():
            part.check_against_framework()

    @property
    def is_finished(self) -> bool:
        files = [part.module for part in self.parts.values() if part.file]
        return len(files) == len(self.parts) or any(map(has_trained_ranges, files))

    @property
    def own_engine(self) -> Callable[[], Engine]:
        parts = list(dict.fromkeys(part for part, _ in self._origins.values()))
        routes = {key: (parts.index(part), x.key) for key, (part, x) in self._origins.items()}
        return routed([(part.module, part.own_engine) for part in parts], routes)


def _take(model: str, by_name: dict[str, Item]) -> dict[str, Item]:
    """Removes and returns the items that are named `model/...`."""
    own = [name for name in by_name if name.startswith(f"{model}/")]
    return {name.removeprefix(f"{model}/"): by_name.pop(name) for name in own}
