"""Reads `.h5` and `.keras` files without Keras, by translating each layer to tf ops."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from tensorkiln.errors import ModelError
from tensorkiln.frontends.keras import layers as layers
from tensorkiln.frontends.keras import operations as operations
from tensorkiln.frontends.keras.custom import resolve_custom_layers
from tensorkiln.frontends.keras.files import read_file
from tensorkiln.frontends.keras.layer import Layer
from tensorkiln.frontends.keras.program import Program
from tensorkiln.frontends.keras.serialization import flatten
from tensorkiln.frontends.keras.signature import input_types, output_names
from tensorkiln.frontends.keras.weights import load_weights
from tensorkiln.frontends.selection import Selection
from tensorkiln.ir import MALFORMED, Module, Shape


def read(path: Path, selection: Selection) -> Module:
    return import_keras(path, {name: x for name, x in selection.inputs.items() if x is not None})


def import_keras(path: Path, input_shapes: Mapping[str, Shape] = {}) -> Module:
    try:
        saved = read_file(path)
        program = Program(saved)
        try:
            model = Layer(saved.config, program)
        except (*MALFORMED, AttributeError) as error:
            raise ModelError("its configuration does not describe a Keras model") from error
        resolve_custom_layers(model)
        load_weights(model, saved)
        return _translate(model, input_shapes)
    except RecursionError:
        raise ModelError(f"{path}: its configuration nests too deeply") from None
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error


def _translate(model: Layer, input_shapes: Mapping[str, Shape]) -> Module:
    types = input_types(model, input_shapes)
    inputs = [model.program.add_input(name, type) for name, type in types.items()]
    outputs = model(inputs[0] if len(inputs) == 1 else inputs)
    with model.blamed():
        return model.program.finish(flatten(outputs), output_names(model, outputs))
