"""Models that are alive in Python. Only the framework that the caller has loaded is ever used."""

from __future__ import annotations

import inspect
import sys
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.dialects.func import DEFAULT_SIGNATURE
from tensorkiln.errors import ModelError, UsageError, callers_code
from tensorkiln.frontends.keras import import_keras
from tensorkiln.frontends.keras.live_checks import check_activations
from tensorkiln.frontends.keras.signature import leaf_names
from tensorkiln.frontends.naming import unique_names
from tensorkiln.frontends.tensorflow import import_function_graph, import_saved_model
from tensorkiln.ir import Module, Shape


class WithSignatures(NamedTuple):
    """A tf.Module, and the functions to export from it by key."""

    owner: Any
    functions: dict[str, Any]


def import_live(model: Any, shapes: Mapping[str, Shape | None] = {}) -> Module:
    """Imports a Keras model, a tf.function, a tf.Module, or a ModelProto with these `shapes`."""
    if type(model).__name__ == "ModelProto":
        from tensorkiln.frontends.onnx import import_proto

        return import_proto(model, shapes)
    tf = sys.modules.get("tensorflow")
    # Mapped weights outlive their file, except on Windows, where the file then stays.
    with tempfile.TemporaryDirectory(prefix="tensorkiln-", ignore_cleanup_errors=True) as folder:
        if isinstance(model, WithSignatures):
            return _import_saved(*model, Path(folder))
        if _is_keras(model, "keras") or _is_keras(model, "tf_keras"):
            return _import_keras_model(model, Path(folder))
        if tf and isinstance(model, tf.types.experimental.Callable):
            return _import_function(_concrete(model))
        if tf and (isinstance(model, tf.Module) or hasattr(model, "signatures")):
            return _import_saved(model, _signatures(model), Path(folder))
    raise UsageError(
        f"cannot convert a {type(model).__name__}; give a path, a Keras model, a tf.function, "
        "a tf.Module, a torch.nn.Module, an ExportedProgram or an ONNX ModelProto"
    )


def _is_keras(model: Any, package: str) -> bool:
    return package in sys.modules and isinstance(model, sys.modules[package].Model)


def _import_keras_model(model: Any, folder: Path) -> Module:
    """Imports by a .keras file, which converts leanest, or else by TensorFlow's tracing."""
    path = folder / "model.keras"
    try:
        check_activations(model)
        with warnings.catch_warnings(action="ignore"):
            model.save(path)
        return import_keras(path)
    except Exception as error:  # Saving runs the user's get_config, which may raise anything.
        if _is_keras(model, "keras") and sys.modules["keras"].backend.backend() != "tensorflow":
            raise ModelError(str(error).removeprefix(f"{path}: ")) from error
    if getattr(model, "inputs", None):
        return _import_graph_model(model, folder)
    try:
        quiet = {"verbose": False} if _is_keras(model, "keras") else {}
        with callers_code():
            model.export(str(folder / "exported"), **quiet)
    except ValueError as error:
        raise ModelError(f"Keras cannot export it; call it on an input first. {error}") from error
    return import_saved_model(folder / "exported", [DEFAULT_SIGNATURE])


def _import_graph_model(model: Any, folder: Path) -> Module:
    """Imports a Functional or Sequential model, with the names and order of its file."""
    tf = sys.modules["tensorflow"]
    structure = getattr(model, "input", model.inputs[0])
    names = leaf_names(structure) if isinstance(structure, dict) else [x.name for x in model.inputs]
    specs = [tf.TensorSpec(x.shape, x.dtype, name) for x, name in zip(model.inputs, names)]

    @tf.function(input_signature=specs)  # type: ignore[untyped-decorator]
    def call(*tensors: Any) -> Any:
        return model(tf.nest.pack_sequence_as(structure, tensors), training=False)

    with callers_code():
        function = call.get_concrete_function()
    if _captures_tables(function):
        return _import_saved(model, function, folder)
    layers = getattr(model, "output_names", None) or [model.layers[-1].name] * len(model.outputs)
    return _import_function(function, layers)


def _concrete(function: Any) -> Any:
    if not hasattr(function, "get_concrete_function"):
        return function
    try:
        with callers_code():
            return function.get_concrete_function()
    except TypeError as error:
        if function.input_signature is not None:
            raise
        raise UsageError(
            "the tf.function needs an input_signature; or pass its get_concrete_function(...)"
        ) from error


def _captures_tables(function: Any) -> bool:
    handles = {id(variable.handle) for variable in function.variables}
    return any(x.dtype == "resource" and id(x) not in handles for x in function.captured_inputs)


def _import_function(function: Any, output_names: Sequence[str] = ()) -> Module:
    if _captures_tables(function):
        raise ModelError("it uses a lookup table; pass a tf.Module that holds both")
    tf, graph, returned = sys.modules["tensorflow"], function.graph, function.structured_outputs
    variables = {id(variable.handle): variable for variable in function.variables}
    captured = graph.inputs[len(graph.inputs) - len(function.captured_inputs) :]
    captures = {
        inner.op.name: np.asarray(variables.get(id(outer), outer).numpy())
        for outer, inner in zip(function.captured_inputs, captured)
    }
    fed = [x for x in graph.inputs if x.op.name not in captures]
    specs = [x for x in tf.nest.flatten(function.structured_input_signature) if hasattr(x, "dtype")]
    if len(specs) != len(fed) or not all(isinstance(x, tf.TensorSpec) for x in specs):
        raise ModelError("it takes ragged or sparse tensors, or variables; only dense ones convert")
    inputs = unique_names([spec.name or x.op.name for spec, x in zip(specs, fed)])
    if isinstance(returned, dict):
        output_names = leaf_names({key: x for key, x in returned.items() if x is not None})
    outputs = unique_names(output_names or [f"output_{n}" for n in range(len(graph.outputs))])
    return import_function_graph(
        graph.as_graph_def().SerializeToString(),
        {name: x.name for name, x in zip(inputs, fed)},
        {name: y.name for name, y in zip(outputs, graph.outputs)},
        captures,
        [op.name for op in graph.control_outputs],
    )


def _signatures(module: Any) -> dict[str, Any]:
    """Returns those it was loaded with, or else its tf.functions that have an input signature."""
    if loaded := getattr(module, "signatures", None):
        return dict(loaded)
    names = [name for name in dir(module) if name == "__call__" or not name.startswith("_")]
    declared = {name: inspect.getattr_static(module, name, None) for name in names}
    keys = [name for name, x in declared.items() if getattr(x, "input_signature", None) is not None]
    if not keys:
        raise UsageError("the tf.Module needs a tf.function with an input_signature")
    default = keys[0] if len(keys) == 1 else "__call__"
    return {DEFAULT_SIGNATURE if key == default else key: getattr(module, key) for key in keys}


def _import_saved(owner: Any, signatures: Any, folder: Path) -> Module:
    with callers_code():
        sys.modules["tensorflow"].saved_model.save(owner, str(folder / "saved"), signatures)
    return import_saved_model(folder / "saved")
