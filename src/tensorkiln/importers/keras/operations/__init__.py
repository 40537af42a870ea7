"""Functions that were applied to tensors between layers: keras.ops in Keras 3, tf.* in Keras 2."""

from __future__ import annotations

from tensorkiln.importers.keras.layer import Layer
from tensorkiln.importers.keras.operations import keras_nn as keras_nn
from tensorkiln.importers.keras.operations import keras_ops as keras_ops
from tensorkiln.importers.keras.operations import nodes, tf_functions


def missing_function(layer: Layer) -> str | None:
    """The TensorFlow function or op that the layer applies, if we lack it."""
    with layer.blamed():
        if layer.kind.endswith("OpLambda") and tf_functions.find(layer["function"]) is None:
            return f"tf.{layer['function']}"
        if layer.kind == "TensorFlowOpLayer" and nodes.op_class(layer) is None:
            return f"tf.raw_ops.{layer['node_def']['op']}"
    return None
