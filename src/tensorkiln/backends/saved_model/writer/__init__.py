"""Writes a module of tf ops as a SavedModel: one graph, with its weights as constants.

op_types    the attributes that an op's operands and results imply
operators   an op's attributes and outputs, by that table
messages    tensors and attributes as protobuf
nodes       ops as nodes; loops and branches as functions
model       signatures and the initializer
"""

from tensorkiln.backends.saved_model.writer.model import (
    GRAPH_FILE,
    SavedModel,
    export_saved_model,
    refuse_unknown_ops,
)

__all__ = ["GRAPH_FILE", "SavedModel", "export_saved_model", "refuse_unknown_ops"]
