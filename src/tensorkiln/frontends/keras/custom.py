"""Layers that we do not know. Their code is never run: a composite stands in, or it is an error."""

from __future__ import annotations

from typing import Any

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import composites
from tensorkiln.dialects.builder import Expr
from tensorkiln.errors import ModelError
from tensorkiln.frontends.keras.layer import EXPORT_INSTEAD, Layer, Translator
from tensorkiln.frontends.keras.serialization import flatten
from tensorkiln.ir import F32, Declined, Tensor, create_op


def resolve_custom_layers(model: Layer) -> None:
    """Gives each unknown layer its composite, or refuses them all at once."""
    if model.kind not in ("Functional", "Sequential") or model.is_custom:
        raise ModelError(
            f"it is a {model.kind}, whose computation is Python code that the file does not hold. "
            f"{EXPORT_INSTEAD}"
        )
    missing: dict[str, dict[str, None]] = {}
    for layer in model.walk(used_only=True):
        if layer.is_custom and _composite_name(layer) in composites.USERS:
            layer.translator = Translator(_through_composite, None, False)
        elif what := (layer.kind or "no class") if layer.is_custom else layer.missing_function:
            missing.setdefault(what, {})[f"'{layer.name}'"] = None
    if missing:
        lines = [f"  {what}: {', '.join(names)}" for what, names in missing.items()]
        way_out = (
            f'{EXPORT_INSTEAD}, or define each with @composite("ClassName") (for a Lambda, '
            "the layer's name) in a file given to --plugin."
        )
        heading = "these layers are custom or not supported, and a model's code is never run:"
        raise ModelError("\n".join([heading, *lines, way_out]))


def _composite_name(layer: Layer) -> str:
    """Returns the layer's name as a composite, without the package of `package>Name`."""
    return layer.name if layer.kind == "Lambda" else layer.kind.rpartition(">")[2]


def _through_composite(layer: Layer, *arguments: Any, **named: Any) -> Any:
    """Applies its composite to its tensors, then weights. Other arguments become attributes."""
    layer.disregard(*layer.options)
    tensors = [x for x in flatten([arguments, named]) if isinstance(x, Expr)]
    if layer.kind != "Lambda" and any(layer.mask_of(x) is not None for x in tensors):
        raise Declined("its input has a mask, and the file does not say what it does with one")
    operands = [*tensors, *map(b.tensor, layer.weights.values())]
    given = layer.options | (layer.get("arguments", {}) if layer.kind == "Lambda" else {}) | named
    attributes = {
        key: _attribute(value)
        for key, value in given.items()
        if value is not None and not any(isinstance(x, Expr) for x in flatten(value))
    }
    return apply_composite(layer, _composite_name(layer), operands, attributes)


def apply_composite(
    layer: Layer, name: str, operands: list[Expr], attributes: dict[str, Any]
) -> Any:
    values, types = [x.value for x in operands], [Tensor(None, F32)]
    op = create_op(f"{composites.LAYER_DIALECT}.{name}", values, attributes, types, loc=layer.name)
    results = [Expr(value) for value in composites.USERS[name].expand(op)]
    return results[0] if len(results) == 1 else results


def _attribute(value: Any) -> Any:
    return tuple(map(_attribute, value)) if isinstance(value, list) else value
