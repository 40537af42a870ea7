"""The model of each `TFLiteConverter` constructor, with TensorFlow's order of inputs and outputs.

Apps and representative datasets go by position, so the order is part of the interface. Whatever
TensorFlow converts by way of a SavedModel, it sorts by the hash of the names in the signature.
"""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorkiln.api.source import InputShapes, Source
from tensorkiln.dialects.func import (
    DEFAULT_SIGNATURE,
    EXPORTED_NAMES,
    Signature,
    distinct_signatures,
    signatures,
)
from tensorkiln.errors import UsageError, callers_code, warn
from tensorkiln.formats.farmhash import fingerprint64
from tensorkiln.frontends.live import WithSignatures


def saved_model(path: str | os.PathLike[str], keys: Sequence[str]) -> Source:
    source = Source(path, keys)
    for signature in signatures(source.module):
        attributes = signature.function.attributes
        # "serve" is Keras's second name for the default, and TensorFlow drops it.
        if set(attributes[EXPORTED_NAMES]) == {"serve", DEFAULT_SIGNATURE}:
            attributes[EXPORTED_NAMES] = (DEFAULT_SIGNATURE,)
    return _in_hash_order(source)


def keras_model(model: Any) -> Source:
    source = Source(model)
    key, function, inputs, outputs = source.signature()
    is_keras_3 = "keras" in sys.modules and isinstance(model, sys.modules["keras"].Model)
    names = {name: name for name in inputs}  # TensorFlow's, by ours.
    if is_keras_3 and hasattr(model, "outputs"):
        names = {name: tensor.name for name, tensor in zip(inputs, model.inputs)}
        if not isinstance(getattr(model, "output", None), dict):  # TensorFlow numbers these.
            function.export(key, list(inputs), [f"output_{n}" for n in range(len(outputs))])
    _in_hash_order(source, names)
    sides = list(names.values()), list(source.signature().outputs)
    if any(len(side) > 1 and _has_counted_name(side, model) for side in sides):
        _warn_of_order(source, "the names that Keras made up, which count the layers built so far")
    return source


def keras_file(
    path: str | os.PathLike[str],
    inputs: Sequence[str] | None,
    shapes: InputShapes | None,
    outputs: Sequence[str] | None,
) -> Source:
    source = Source(path, (), shapes)
    signature = source.signature()
    sides = (inputs, signature.inputs), (outputs, signature.outputs)
    for given, known in sides:
        if given and sorted(given) != sorted(known):
            raise UsageError(f"a Keras model is converted whole: name all of {', '.join(known)}")
    _reorder(signature, inputs or list(signature.inputs), outputs or list(signature.outputs))
    if any(len(known) > 1 and not given for given, known in sides):
        _warn_of_order(source, "the installed Keras, and on eager mode")
    return source


def concrete_functions(functions: Sequence[Any], owner: Any) -> Source:
    if len(functions) == 1 and owner is None:  # TensorFlow freezes this one, and keeps its order.
        return Source(functions[0])
    holder = sys.modules["tensorflow"].Module()
    holder.held = owner, [function.variables for function in functions]
    keys = [each.graph.name for each in functions] if functions[1:] else [DEFAULT_SIGNATURE]
    return _in_hash_order(Source(WithSignatures(holder, dict(zip(keys, functions)))))


def from_bytes(content: bytes, name: str, *choice: Any) -> Source:
    """Imports a serialized model, which errors will call `name`."""
    with tempfile.TemporaryDirectory(prefix="tensorkiln-", ignore_cleanup_errors=True) as folder:
        (path := Path(folder, "model")).write_bytes(content)
        source = Source(path, (), *choice)
    source.name = name
    return source


def jax_function(function: Any, examples: Sequence[tuple[str, Any]]) -> Source:
    import jax

    export = jax.export.export(jax.jit(function, keep_unused=True), platforms=["cpu"])
    with callers_code():
        exported = export(*(array for _, array in examples))
    source = from_bytes(exported.mlir_module_serialized, "the JAX function")
    key, entry, inputs, outputs = source.signature()
    if len(inputs) != len(examples):
        raise UsageError("each input of experimental_from_jax must be a name and one array")
    entry.export(key, [name for name, _ in examples], list(outputs))
    return source


def _in_hash_order(source: Source, input_names: Mapping[str, str] = {}) -> Source:
    """Sorts each signature, and the signatures by key: the first is the file's main subgraph.

    `input_names` has TensorFlow's names, where they differ from ours.
    """
    block = source.module.body.block
    for each in sorted(distinct_signatures(source.module), key=lambda each: each.key):
        block.unlink(each.function)
        block.append(each.function)
        inputs = sorted(each.inputs, key=lambda x: fingerprint64(input_names.get(x, x).encode()))
        _reorder(each, inputs, sorted(each.outputs, key=lambda x: fingerprint64(x.encode())))
    return source


def _reorder(signature: Signature, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    function, block = signature.function, signature.function.body.block
    fed = [signature.inputs[name] for name in inputs]
    arguments = [*fed, *(x for x in block.arguments if x not in fed)]
    function.arg_attrs = tuple(function.argument_attributes(x.index) for x in arguments)
    block.arguments[:] = arguments
    for place, argument in enumerate(arguments):
        argument.index = place
    places = {name: place for place, name in enumerate(signature.outputs)}
    function.res_attrs = tuple(function.result_attributes(places[name]) for name in outputs)
    assert block.last is not None
    block.last.set_operands(signature.outputs[name] for name in outputs)


def _has_counted_name(names: Sequence[str], model: Any) -> bool:
    """Tests for a name such as dense_2: a layer's class in snake case, and perhaps a count."""
    stems = {"kerastensor", "input", *(type(x).__name__.lower() for x in model.layers)}
    return any(re.sub(r"_\d+$|_", "", name) in stems for name in names)


def _warn_of_order(source: Source, cause: str) -> None:
    _, _, inputs, outputs = source.signature()
    warn(
        f"TensorFlow's order of this model's inputs or outputs depends on {cause}. This file "
        f"takes ({', '.join(inputs)}) and gives ({', '.join(outputs)}), in that order"
    )
