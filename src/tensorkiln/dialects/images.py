"""How a signature records that an image of its own differs from its source's.

Samples, verification and metadata all read the mapping from here.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from tensorkiln.dialects.func import Signature

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
Normalization = tuple[tuple[float, ...], tuple[float, ...]]  # The mean and the std.
IDENTITY: Normalization = (0.0,), (1.0,)
_PREFIX = "tensorkiln."


class ImageMapping(NamedTuple):
    """The source's tensor is `(ours − mean) / std`, and NCHW if `transposed`."""

    transposed: bool = False
    mean: tuple[float, ...] = ()  # Both are empty unless ours holds uint8 pixels.
    std: tuple[float, ...] = ()

    def attributes(self) -> dict[str, Any]:
        return {_PREFIX + name: value for name, value in self._asdict().items() if value}


def input_mappings(signature: Signature) -> dict[str, ImageMapping]:
    attributes = signature.function.argument_attributes
    return {name: _mapping(attributes(x.index)) for name, x in signature.inputs.items()}


def output_mappings(signature: Signature) -> dict[str, ImageMapping]:
    attributes = signature.function.result_attributes
    return {name: _mapping(attributes(place)) for place, name in enumerate(signature.outputs)}


def _mapping(attributes: dict[str, Any]) -> ImageMapping:
    defaults = ImageMapping._field_defaults
    return ImageMapping._make(attributes.get(_PREFIX + name, x) for name, x in defaults.items())


def without_mapping(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if not name.startswith(_PREFIX)}
