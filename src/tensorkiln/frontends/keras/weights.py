"""Hands each layer its weights. Keras stores them by position, so its order is retraced here."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from tensorkiln.frontends.keras.files import Archive, LegacyFile
from tensorkiln.frontends.keras.layer import Layer, Slot
from tensorkiln.frontends.keras.layers.tfmot import WRAPPERS, drop_output_range
from tensorkiln.ir import Array


def load_weights(model: Layer, saved: LegacyFile | Archive) -> None:
    if isinstance(saved, Archive):
        _ArchiveLoader(saved).load(model, "")
        return
    # Before Keras 2.2.3 a nested Sequential model's name was not saved, but its place was.
    names = {layer.name for layer in model.layers}
    unclaimed = iter(
        [group for name, group in saved.weights.items() if name not in names and group]
    )
    for layer in model.layers:
        is_nameless = "name" not in layer.entry and "name" not in layer.options
        group = next(unclaimed, {}) if is_nameless else saved.weights.get(layer.name, {})
        with layer.blamed():
            _load_flat(layer, dict(group))


def _fill(slots: Sequence[Slot], arrays: Sequence[Array]) -> None:
    if len(slots) != len(arrays):
        raise ValueError(f"it needs {len(slots)} weights, but the file has {len(arrays)}")
    for (layer, name), array in zip(slots, arrays):
        layer.weights[name] = array


def _identity(layer: Layer) -> tuple[str, str]:
    """Returns a key for a layer, which two nested models may describe but store only once."""
    return layer.kind, layer.name


def _share(first: Layer, again: Layer) -> None:
    for source, target in zip(first.walk(), again.walk(), strict=True):
        target.weights, target.vocabulary = source.weights, source.vocabulary
        target.state, target.slots = source.state, source.slots


def _load_flat(layer: Layer, named: dict[str, Array]) -> None:
    """Loads a flat list of all trainable weights, then all the others."""
    for wrapper in (inner for inner in layer.walk() if inner.kind in WRAPPERS):
        scope = "" if wrapper is layer else wrapper.name
        if not any(f"{scope}/output_min" in f"/{key}" for key in named):
            drop_output_range(wrapper)
    slots = [slot for group in _partition(layer) for slot in group]
    for custom in (inner for inner in layer.walk() if inner.is_custom):
        # Only the names tell how many weights a class that we do not know has.
        mine = [key for key in named if custom is layer or custom.name in key.split("/")]
        custom.weights = {key: named.pop(key) for key in mine}
    if len(slots) > len(named):
        repeated = _share_repeated(layer)
        slots = [slot for slot in slots if slot[0] not in repeated]
    _fill(slots, list(named.values()))


def _share_repeated(model: Layer) -> set[Layer]:
    """Returns the layers that now use the weights of an earlier one."""
    first: dict[tuple[str, str], Layer] = {}
    repeated: set[Layer] = set()
    for layer in (listed for inner in model.walk() for listed in inner.layers):
        if first.setdefault(_identity(layer), layer) is not layer:
            _share(first[_identity(layer)], layer)
            repeated.update(layer.walk())
    return repeated


def _partition(layer: Layer) -> tuple[list[Slot], list[Slot]]:
    """Returns Keras's `trainable_weights` and `non_trainable_weights`."""
    trained = [(layer, name) for name, is_trained in layer.slots.items() if is_trained]
    fixed = [(layer, name) for name, is_trained in layer.slots.items() if not is_trained]
    if layer.kind in WRAPPERS:
        return _partition_wrapper(layer, trained, fixed)
    for inner_trained, inner_fixed in map(_partition, layer.inner):
        trained += inner_trained
        fixed += inner_fixed
    if layer.options.get("trainable", True):
        return trained, fixed
    if layer.keras3:
        return [], [(inner, name) for inner in layer.walk() for name in inner.slots]
    return [], trained + fixed


def _partition_wrapper(
    wrapper: Layer, trained: list[Slot], fixed: list[Slot]
) -> tuple[list[Slot], list[Slot]]:
    """Orders the weights: the inner layer's, then those borrowed from it, then the wrapper's."""
    inner_trained, inner_fixed = _partition(wrapper.parts["layer"])
    if wrapper.kind != "QuantizeWrapperV2":  # That one keeps the order of the bare layer.
        inner_trained = [slot for slot in inner_trained if slot not in wrapper.borrowed]
    inner_fixed = [slot for slot in inner_fixed if slot not in wrapper.borrowed]
    return [*dict.fromkeys(inner_trained + wrapper.borrowed + trained)], inner_fixed + fixed


class _ArchiveLoader:
    """Finds a listed layer's weights by its class in snake case, numbered from the second on."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.loaded: dict[tuple[str, str], list[Layer]] = {}

    def load(self, layer: Layer, path: str) -> None:
        layer.vocabulary = self.archive.vocabularies.get(path)
        prefix = f"{path}/" if path else ""
        with layer.blamed():
            if layer.is_custom:
                self._load_custom(layer, path)
            else:
                self._load_own(layer, self._own(path))
            for attribute, part in layer.parts.items():
                is_stored = prefix + attribute in self.archive.weights
                self._load_or_share(part, prefix + attribute, is_stored)
            self._load_list(layer, f"{prefix}layers")

    def _load_own(self, layer: Layer, arrays: list[Array]) -> None:
        # The ranges follow the training step, which is the only integer.
        if "output_min" in layer.slots:
            ranges = takewhile(lambda array: array.dtype.kind == "f", reversed(arrays))
            if len(list(ranges)) < len(layer.slots) - 1:
                drop_output_range(layer)
        unborrowed = [(layer, name) for name in layer.slots if name not in layer.weights]
        slots = layer.borrowed + unborrowed
        if layer.kind in WRAPPERS:  # Copies of the inner layer's weights may come first.
            arrays = arrays[max(len(arrays) - len(slots), 0) :]
        _fill(slots, arrays)

    def _load_or_share(self, layer: Layer, path: str, is_stored: bool) -> bool:
        """Returns whether it is an earlier layer again, whose weights Keras stores only once."""
        earlier = self.loaded.setdefault(_identity(layer), [])
        if is_stored or not earlier:
            self.load(layer, path)
            earlier.append(layer)
            return False
        if len(earlier) == 1:
            _share(earlier[0], layer)
        elif any(inner.slots for inner in layer.walk()):
            raise ValueError(f"{layer} is shared, but several layers have its name")
        return True

    def _own(self, path: str) -> list[Array]:
        own = self.archive.weights.get(path, {})
        return [own[key] for key in sorted(own, key=lambda key: (len(key), key))]

    def _load_custom(self, layer: Layer, path: str) -> None:
        inside = sorted(key for key in self.archive.weights if f"{key}/".startswith(f"{path}/"))
        inside = [key for key in inside if not key.endswith("seed_generator")]
        layer.weights = {f"{key}/{n}": x for key in inside for n, x in enumerate(self._own(key))}

    def _load_list(self, owner: Layer, path: str) -> None:
        layers = [layer for layer in owner.layers if not layer.is_operation]
        totals, counts = Counter(layer.kind for layer in layers), Counter[str]()
        for layer in layers:
            own_path = self._path(path, layer.kind, counts[layer.kind])
            # Keras 3 skips the number of a layer that it has stored; Keras 2 gives it to the next.
            gap = own_path if layer.keras3 else self._path(path, layer.kind, totals[layer.kind] - 1)
            is_shared = self._load_or_share(layer, own_path, gap in self.archive.weights)
            if is_shared and not layer.keras3:
                totals[layer.kind] -= 1
            else:
                counts[layer.kind] += 1

    @staticmethod
    def _path(container: str, kind: str, number: int) -> str:
        words = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", kind).lower()
        return f"{container}/{words}_{number}" if number else f"{container}/{words}"
