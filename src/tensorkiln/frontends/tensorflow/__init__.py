"""SavedModels and GraphDefs, read into the `tf` dialect without TensorFlow."""

from pathlib import Path

from tensorkiln.frontends.selection import Selection, merge_equal_signatures
from tensorkiln.frontends.tensorflow.graph_def import (
    import_function_graph,
    import_graph_def,
    is_graph_def,
)
from tensorkiln.frontends.tensorflow.saved_model import import_saved_model
from tensorkiln.ir import Module

__all__ = ["import_function_graph", "import_graph_def", "import_saved_model", "is_graph_def"]


def read_graph_def(path: Path, selection: Selection) -> Module:
    return import_graph_def(path, selection.inputs, selection.outputs)


def read_saved_model(path: Path, selection: Selection) -> Module:
    module = import_saved_model(path, selection.signatures)
    merge_equal_signatures(module)
    return module
