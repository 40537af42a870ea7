"""Keeps a module's TFLite metadata true to its interface, and adds class names to it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count

import numpy as np

from tensorkiln.dialects.func import Signature, distinct_signatures
from tensorkiln.dialects.images import (
    IDENTITY,
    TO_NCHW,
    TO_NHWC,
    Normalization,
    input_mappings,
    output_mappings,
)
from tensorkiln.dialects.tfl import conventions, quantized_element
from tensorkiln.dialects.tfl.conventions import ASSOCIATED_FILES, METADATA, as_bytes
from tensorkiln.errors import UsageError, warn
from tensorkiln.formats.flatbuffer import Record
from tensorkiln.formats.tflite import metadata
from tensorkiln.ir import U8, Module, Value, format_shape
from tensorkiln.transforms.interface.integer_pixels import PIXELS
from tensorkiln.transforms.interface.layouts import LAST, channel_axes, pictures

_ABOUT_THE_CONVERTER = conventions.MIN_RUNTIME_VERSION, "CONVERSION_METADATA"


class Description:
    """A module's metadata and associated files, which `save` puts back."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.entries = _bytes_by_name(module, METADATA)
        self.files = _bytes_by_name(module, ASSOCIATED_FILES)
        self.model = metadata.read(self.entries.get(metadata.NAME))

    def tensors(self, signature: Signature) -> tuple[dict[str, Record], dict[str, Record]]:
        """Returns the tables of a signature's inputs and outputs, adding any that are missing."""
        graphs = self.model["subgraph_metadata"] = self.model.get("subgraph_metadata") or []
        number = subgraph_number(signature)
        graphs.extend({} for _ in range(len(graphs), number + 1))
        sides = []
        for side, names in (("input", signature.inputs), ("output", signature.outputs)):
            field = f"{side}_tensor_metadata"
            tables = graphs[number][field] = graphs[number].get(field) or []
            tables += [{"name": name} for name in list(names)[len(tables) :]]
            sides.append(dict(zip(names, tables)))
        return sides[0], sides[1]

    def described(self) -> list[Signature]:
        known = range(len(self.model.get("subgraph_metadata") or ()))
        numbered = (x for x in distinct_signatures(self.module) if _has_number(x))
        return [each for each in numbered if subgraph_number(each) in known]

    def add_file(self, name: str, content: bytes) -> str:
        """Returns the name that it got, which is another if other content has `name`."""
        names = (f"{n}_{name}" if n else name for n in count())
        return next(x for x in names if self.files.setdefault(x, content) == content)

    def save(self) -> None:
        written = metadata.write(self.model)
        self.module.attributes[METADATA] = self.entries | {metadata.NAME: written}
        self.module.attributes[ASSOCIATED_FILES] = self.files


def _bytes_by_name(module: Module, attribute: str) -> dict[str, bytes]:
    return {name: as_bytes(data) for name, data in module.attributes.get(attribute, {}).items()}


def _has_number(signature: Signature) -> bool:
    return "index" in signature.function.attributes.get(conventions.SUBGRAPH, {})


def subgraph_number(signature: Signature) -> int:
    return int(signature.function.attributes.get(conventions.SUBGRAPH, {}).get("index", 0))


def main_signature(module: Module) -> Signature:
    """Returns the signature of subgraph 0, which is the one that MediaPipe runs."""
    return min(distinct_signatures(module), key=subgraph_number)


def has_metadata(module: Module) -> bool:
    return metadata.NAME in module.attributes.get(METADATA, {})


def stated_normalization(module: Module, signature: Signature, name: str) -> Normalization | None:
    """Returns the mean and std that the metadata asks a caller to apply to an input."""
    if not has_metadata(module):
        return None
    options = metadata.normalization_of(Description(module).tensors(signature)[0][name])
    is_whole = options and options["mean"] and options["std"] and all(options["std"])
    return (options["mean"], options["std"]) if options and is_whole else None


def update_images(module: Module) -> None:
    """Rewrites what the metadata says of the tensors that `adapt_images` changed."""
    if not has_metadata(module):
        return
    description = Description(module)
    for signature in description.described():
        mappings = input_mappings(signature), output_mappings(signature)
        for tables, side in zip(description.tensors(signature), mappings):
            for name, mapping in side.items():
                if mapping.transposed:
                    _transpose(tables[name])
                if mapping.mean:
                    _set_normalization(tables[name], IDENTITY)
                if any(mapping):
                    tables[name]["description"] = None  # It tends to spell out shape and units.
    description.save()


def _transpose(tensor: Record) -> None:
    if len(names := tensor.get("dimension_names") or ()) == len(TO_NHWC):
        tensor["dimension_names"] = [names[axis] for axis in TO_NHWC]
    if span := (tensor.get("content") or {}).get("range"):
        axes = TO_NCHW[span["min"] : span["max"] + 1]  # Where each axis is now.
        span |= {"min": min(axes), "max": max(axes)} if axes else {}


def _set_normalization(tensor: Record, normalization: Normalization) -> None:
    mean, std = (x.tolist() for x in np.broadcast_arrays(*normalization))
    if options := metadata.normalization_of(tensor):
        options |= {"mean": mean, "std": std}
    else:
        unit = {"options": (metadata.NORMALIZATION, {"mean": mean, "std": std})}
        tensor["process_units"] = [*(tensor.get("process_units") or ()), unit]
    low, high = np.sort((np.array([[0], [255]]) - mean) / std, 0).tolist()
    tensor["stats"] = {"min": low, "max": high}


def add_class_names(
    module: Module, names: Sequence[str], normalization: Normalization | None
) -> None:
    """Labels the outputs that have a score for each name, and describes the image input."""
    description, signature = Description(module), main_signature(module)
    inputs, outputs = description.tensors(signature)
    axes = channel_axes(signature)

    def classes(value: Value) -> int | None:
        shape = value.tensor.shape or (None,)
        return shape[axes.get(value, -1)]

    labelled = [name for name, x in signature.outputs.items() if classes(x) == len(names)]
    if not labelled:
        shapes = (
            f"'{name}' {format_shape(x.tensor.shape)}" for name, x in signature.outputs.items()
        )
        raise UsageError(
            f"--class-names has {len(names)} names, but no output has that many classes: "
            f"the model gives {', '.join(shapes)}"
        )
    for name in labelled:
        _set_labels(description, outputs[name], "".join(f"{x}\n" for x in names).encode())

    mappings, images = input_mappings(signature), _images(signature, axes)
    if normalization and not images:
        raise UsageError("--image-mean and --image-std need an input that is an image")
    for name, depth in images.items():
        tensor, element = inputs[name], signature.inputs[name].element
        if not (tensor.get("content") or {}).get("content_properties"):
            properties = {"color_space": metadata.COLOR_SPACES.get(depth, 0)}
            tensor["content"] = {"content_properties": ("ImageProperties", properties)}
        if mappings[name].mean or element in (U8, PIXELS):
            _set_normalization(tensor, IDENTITY)
        elif normalization:
            if not set(map(len, normalization)) <= {1, depth}:
                raise UsageError(f"--image-mean and --image-std need 1 or {depth} values each")
            _set_normalization(tensor, normalization)
        elif not metadata.normalization_of(tensor):
            _set_normalization(tensor, IDENTITY)
            warn(
                f"the metadata says that '{name}' takes pixels from 0 to 255 as they are; "
                "if it does not, give --image-mean and --image-std"
            )
    description.save()


def _images(signature: Signature, axes: Mapping[Value, int]) -> dict[str, int]:
    """Returns the number of channels of each input that holds a picture."""
    found = {name: axes[x] for name, x in signature.inputs.items() if x in axes}
    return {name: signature.inputs[name].dim(found[name]) for name in pictures(signature, found)}


def _set_labels(description: Description, tensor: Record, content: bytes) -> None:
    """Replaces the first list of labels. Any others are its translations, and stay."""
    entries = tensor["associated_files"] = tensor.get("associated_files") or []
    if old := next((x for x in entries if x["type"] == metadata.AXIS_LABELS), None):
        entries.remove(old)
        if all(x["name"] != old["name"] for x in metadata.file_entries(description.model)):
            description.files.pop(old["name"], None)
    name = description.add_file("labels.txt", content)
    entries.insert(0, {"name": name, "type": metadata.AXIS_LABELS, "locale": None})
    tensor["content"] = tensor.get("content") or {"content_properties": ("FeatureProperties", {})}


def link_metadata(linked: Module, sources: Mapping[str, tuple[Module, Signature]]) -> None:
    """Gives `linked` the metadata of its parts. `sources` has the origin of each of its keys."""
    if not any(METADATA in x.attributes for x, _ in sources.values()):
        return
    description = Description(linked)
    for number, signature in enumerate(distinct_signatures(linked)):
        signature.function.attributes[conventions.SUBGRAPH] = {"index": number}
        module, original = sources[signature.key]
        own = Description(module)
        renamed = {name: description.add_file(name, data) for name, data in own.files.items()}
        for entry in metadata.file_entries(own.model):
            entry["name"] = renamed.get(entry["name"], entry["name"])
        description.tensors(signature)
        graphs, place = own.model.pop("subgraph_metadata", None) or [], subgraph_number(original)
        if place < len(graphs):
            description.model["subgraph_metadata"][number] = graphs[place]
        _merge_model_fields(description.model, own.model)
        for name, data in own.entries.items():
            is_renewed = name in (metadata.NAME, *_ABOUT_THE_CONVERTER)
            if description.entries.setdefault(name, data) != data and not is_renewed:
                description.entries[f"{signature.key}/{name}"] = data
    if any(has_metadata(module) for module, _ in sources.values()):
        description.save()
    else:
        linked.attributes |= {METADATA: description.entries, ASSOCIATED_FILES: description.files}


def _merge_model_fields(ours: Record, theirs: Record) -> None:
    """Keeps the names, authors and licenses of both, and the newer parser version."""
    for field, value in theirs.items():
        mine = ours.get(field)
        if not (mine and value) or mine == value:
            ours[field] = mine or value
        elif field == "min_parser_version":
            ours[field] = max(mine, value)
        else:
            ours[field] = f"{mine}; {value}" if isinstance(value, str) else mine + value


def obstacles_to_mediapipe(module: Module, subgraphs: int) -> list[str]:
    """Returns why MediaPipe's ImageClassifier would refuse or misread a labelled image model."""
    signature = main_signature(module)
    axes = channel_axes(signature)
    images = _images(signature, axes)
    if len(images) != 1 or len(signature.inputs) != 1:
        return []  # It is some other kind of classifier.
    ((name, value),) = signature.inputs.items()
    mean, std = stated_normalization(module, signature, name) or IDENTITY
    grid, outputs = quantized_element(value), signature.outputs.values()
    ends = (np.array([[0.0], [255.0]]) - mean) / std
    checks = {
        "it needs NHWC, so add --channels-last or --pixels": axes[value] != LAST,
        "it cannot normalize each channel differently, so add --pixels": (
            not grid and len({*zip(mean, std)}) > 1
        ),
        "it feeds an integer input raw uint8 pixels, so add --pixels": (
            grid and np.abs(grid.quantize(ends).astype(int) - [[0], [255]]).max() > 1
        ),
        "it reads only float32 and uint8 scores, so choose another --io-type": any(
            x.dtype not in (np.float32, np.uint8) for x in outputs
        ),
        "it runs only a file with one subgraph": subgraphs > 1,
    }
    return [reason for reason, holds in checks.items() if holds]
