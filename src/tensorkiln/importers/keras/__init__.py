"""Reads `.h5` and `.keras` files without Keras, by translating each layer to tf ops."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from tensorkiln.dialects.func import DEFAULT_SIGNATURE, Func, Return
from tensorkiln.dialects.tf import builder as b
from tensorkiln.errors import ModelError
from tensorkiln.importers.keras import layers as layers
from tensorkiln.importers.keras.files import Archive, read_file
from tensorkiln.importers.keras.layer import Layer, Program
from tensorkiln.importers.keras.serialization import flatten
from tensorkiln.importers.keras.signature import input_types, output_names
from tensorkiln.importers.keras.weights import load_weights
from tensorkiln.ir import MALFORMED, Module, Region, Shape


def import_keras(path: Path, input_shapes: Mapping[str, Shape] = {}) -> Module:
    try:
        saved = read_file(path)
        program = Program(saved.version, is_archive=isinstance(saved, Archive))
        try:
            model = Layer(saved.config, program)
        except (*MALFORMED, AttributeError) as error:
            raise ModelError("its configuration does not describe a Keras model") from error
        load_weights(model, saved)
        return _translate(model, input_shapes)
    except RecursionError:
        raise ModelError(f"{path}: its configuration nests too deeply") from None
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error


def _translate(model: Layer, input_shapes: Mapping[str, Shape]) -> Module:
    types, block = input_types(model, input_shapes), model.program.block
    inputs = [b.Expr(block.add_argument(type)) for type in types.values()]
    for x, name in zip(inputs, types):
        x.value.name = name
    outputs = model(inputs[0] if len(inputs) == 1 else inputs)
    with model.blamed():
        names = output_names(model, outputs)
        block.append(Return([b.tensor(x).value for x in flatten(outputs)]))
    main = Func("main", Region(block))
    main.export(DEFAULT_SIGNATURE, list(types), names)
    return Module.of(*model.program.globals, main)
