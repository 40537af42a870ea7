"""A SavedModel folder: its signatures, variables, initializer and assets."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from tensorkiln.dialects.func import DEFAULT_SIGNATURE
from tensorkiln.errors import ModelError
from tensorkiln.formats.tf_protos import INIT_SIGNATURE, Message, parse_message, read_message
from tensorkiln.formats.tf_tensors import shape_of
from tensorkiln.frontends.tensorflow.attributes import element_for
from tensorkiln.frontends.tensorflow.checkpoint import Checkpoint
from tensorkiln.frontends.tensorflow.functions import ModuleBuilder
from tensorkiln.frontends.tensorflow.library import Library, split_tensor_name
from tensorkiln.frontends.tensorflow.reusable import add_default_signature
from tensorkiln.frontends.tensorflow.translate import naming_file
from tensorkiln.ir import Array, Module, Tensor

_TRAIN_SIGNATURE = "__saved_model_train_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
_ASSET_COLLECTION = "saved_model_assets"


def import_saved_model(path: Path, signatures: Sequence[str] = ()) -> Module:
    """Imports the chosen signatures, or all. Variables are globals, bound to last arguments.

    `path` is the folder, or the graph's file in it.
    """
    folder = path.parent if path.is_file() else path
    with naming_file(folder):
        meta_graph = _serving_graph(path)
        if not _keys(meta_graph):
            add_default_signature(meta_graph)
        library = Library(meta_graph.graph_def, meta_graph.meta_info_def.stripped_op_list.op)
        checkpoint = Checkpoint(folder, meta_graph, library)
        builder = ModuleBuilder(
            library, folder / "assets", checkpoint.value_of, _asset_names(meta_graph)
        )
        for key in _chosen(_keys(meta_graph), signatures):
            _add_signature(builder, library, key, meta_graph.signature_def[key])
        builder.add_initializer(_initializers(meta_graph))
        return builder.finish()


def _serving_graph(given: Path) -> Message:
    paths = [given, given / "saved_model.pb", given / "saved_model.pbtxt"]
    path = next(filter(Path.is_file, paths), None)
    if path is None:
        raise ModelError("it holds no saved_model.pb. Name the folder that does.")
    meta_graphs = read_message("SavedModel", path).meta_graphs
    if not meta_graphs:
        raise ModelError(f"{path.name} holds no graph. Copy or export it again.")
    # Beside `serve`, further tags mark graphs that were rewritten for a GPU or a TPU.
    tags = [each.meta_info_def.tags for each in meta_graphs]
    return meta_graphs[tags.index(min(tags, key=lambda each: ("serve" not in each, len(each))))]


def _keys(meta_graph: Message) -> list[str]:
    return sorted(set(meta_graph.signature_def) - {INIT_SIGNATURE, _TRAIN_SIGNATURE})


def _chosen(keys: list[str], wanted: Sequence[str]) -> list[str]:
    for key in wanted:
        if key not in keys:
            raise ModelError(f"it has no signature '{key}'. Choose from: {', '.join(keys)}")
    return list(dict.fromkeys(wanted)) or sorted(keys, key=lambda key: key != DEFAULT_SIGNATURE)


def _add_signature(builder: ModuleBuilder, library: Library, key: str, signature: Message) -> None:
    for name, info in (*signature.inputs.items(), *signature.outputs.items()):
        if not info.name:
            raise ModelError(
                f"'{name}' of the signature '{key}' is a sparse or ragged tensor. "
                "Export a signature of dense tensors, or choose another with --signature."
            )
    inputs, outputs = _in_order(signature.inputs), _in_order(signature.outputs)
    graph = library.graph(
        [signature.inputs[name].name for name in inputs],
        [signature.outputs[name].name for name in outputs],
    )
    if len(graph.arguments) != len(inputs):
        raise ModelError(f"two inputs of the signature '{key}' are the same tensor")
    types = [(name, _type_of(name, signature.inputs[name])) for name in inputs]
    builder.add_signature(key, graph, types, outputs)


def _in_order(names: Iterable[str]) -> list[str]:
    """Sorts by name, except that a list saved as `output_0`, `output_1`, ... keeps its order."""
    ordered = sorted(names)
    is_list = all(re.fullmatch(r"output_\d+", name) for name in ordered)
    return sorted(ordered, key=len) if is_list else ordered


def _type_of(name: str, info: Message) -> Tensor:
    shape = shape_of(info.tensor_shape) if info.HasField("tensor_shape") else None
    try:
        return Tensor(shape, element_for(info.dtype))
    except ValueError as error:
        raise ModelError(f"the input '{name}': {error}") from None


def _initializers(meta_graph: Message) -> list[str]:
    """Returns the named initializers, or else, as TensorFlow's loader does, those of the tables."""
    collections = meta_graph.collection_def
    if INIT_SIGNATURE in meta_graph.signature_def:
        names = [info.name for info in meta_graph.signature_def[INIT_SIGNATURE].outputs.values()]
    else:
        named = [name for key in _INIT_COLLECTIONS for name in collections[key].node_list.value]
        names = named[:1] or collections["table_initializer"].node_list.value
    return [split_tensor_name(name)[0] for name in names]


def _asset_names(meta_graph: Message) -> dict[str, Array]:
    """Returns the file name for each node that a loader feeds with an asset's path."""
    packed = meta_graph.collection_def[_ASSET_COLLECTION].any_list.value
    try:
        assets = [
            *meta_graph.asset_file_def,
            *(parse_message("AssetFileDef", x.value) for x in packed),
        ]
    except ValueError as error:
        raise ModelError(f"its list of assets is damaged: {error}") from None
    return {
        split_tensor_name(asset.tensor_info.name)[0]: np.array(asset.filename.encode(), object)
        for asset in assets
    }
