"""Builds the module: the graph's inputs and outputs become one signature."""

from __future__ import annotations

from collections.abc import Mapping

from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.func import DEFAULT_SIGNATURE, Func, Return
from tensorkiln.errors import ModelError
from tensorkiln.formats.descriptors import Message
from tensorkiln.frontends.onnx.graph import Importer, Refused, opsets_of
from tensorkiln.frontends.onnx.node import MAX_RANK
from tensorkiln.frontends.onnx.tensors import ELEMENTS, Weights
from tensorkiln.ir import Block, Module, Shape, Tensor, merge_shapes, shapes_agree
from tensorkiln.rewrite.driver import erase_if_dead

_NO_NAME = ("", "?", "None")  # What exporters write for sizes that have nothing in common.


def import_model(model: Message, weights: Weights, shapes: Mapping[str, Shape | None]) -> Module:
    """Imports a model. `shapes` fix the inputs first, so that what depends on them folds."""
    graph, main = model.graph, Func.empty("main", ())
    if not graph.output:
        raise ModelError("its graph has no outputs; the file may be truncated")
    block, importer = main.body.block, Importer(model, weights)
    stored = {x.name for x in graph.initializer} | {x.values.name for x in graph.sparse_initializer}
    inputs = {
        x.name: _add_input(block, x, shapes.get(x.name))
        for x in graph.input
        if x.name not in stored
    }
    declared = {y.name: y for y in graph.output}
    try:
        results = importer.translate(graph, inputs, block, opsets_of(model), list(declared))
    except Refused:
        raise ModelError(importer.refusal()) from None
    for info, result in zip(declared.values(), results):
        if not isinstance(result, Expr):
            raise ModelError(f"its output '{info.name}' is not a tensor; only tensors convert")
        if (element := ELEMENTS.get(info.type.tensor_type.elem_type)) not in (None, result.element):
            raise ModelError(
                f"its output '{info.name}' is {result.element}, but stated as {element}"
            )
    block.append(Return([y.value for y in results]))
    erase_if_dead(main.body.walk())
    main.export(DEFAULT_SIGNATURE, list(inputs), list(declared))
    return Module.of(main)


def _add_input(block: Block, info: Message, wanted: Shape | None) -> Expr:
    type = info.type.tensor_type
    if type.elem_type not in ELEMENTS or ELEMENTS[type.elem_type].bits < 8:
        raise ModelError(f"its input '{info.name}' is not a tensor of a type that LiteRT has")
    dims, shape = type.shape.dim, None
    if len(dims) > MAX_RANK:
        raise ModelError(f"its input '{info.name}' has over {MAX_RANK} axes")
    if type.HasField("shape"):
        shape = tuple(x.dim_value if x.HasField("dim_value") else -1 for x in dims)
        shape = tuple(None if size < 0 else size for size in shape)
    if shapes_agree(shape, wanted):  # Else `fix_input_shapes` tells the user.
        shape = merge_shapes(shape, wanted)
    argument = block.add_argument(Tensor(shape, ELEMENTS[type.elem_type]))
    argument.name = info.name
    argument.dim_names = tuple(None if x.dim_param in _NO_NAME else x.dim_param for x in dims)
    return Expr(argument)
