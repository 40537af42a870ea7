"""SavedModels and GraphDefs, read into the `tf` dialect without TensorFlow."""

from tensorkiln.importers.tensorflow.graph_def import (
    import_function_graph,
    import_graph_def,
    is_graph_def,
)
from tensorkiln.importers.tensorflow.saved_model import import_saved_model

__all__ = ["import_function_graph", "import_graph_def", "import_saved_model", "is_graph_def"]
