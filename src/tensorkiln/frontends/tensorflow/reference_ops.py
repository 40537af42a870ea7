"""TF1's reference variables, as resource variables. A reference is the variable's handle."""

from __future__ import annotations

from collections.abc import Callable

from tensorkiln.dialects import common, tf
from tensorkiln.frontends.tensorflow.graph import Node
from tensorkiln.ir import Element, Op, ShapeAttribute, Value, create_op

# From a node and its operands: the ops to run for their effects, and the node's outputs.
Rewrite = Callable[..., tuple[list[Op], list[Value]]]

VARIABLES = ("VarHandleOp", "Variable", "VariableV2")

_WRITES = {
    "Assign": "AssignVariableOp",
    "AssignAdd": "AssignAddVariableOp",
    "AssignSub": "AssignSubVariableOp",
    "ScatterAdd": "ResourceScatterAdd",
    "ScatterSub": "ResourceScatterSub",
    "ScatterUpdate": "ResourceScatterUpdate",
}
_GIVE_REFERENCES = {"Variable", "VariableV2", "RefIdentity", *_WRITES}


def variable_handle(node: Node) -> tf.VarHandleOp:
    """Returns the handle of any of `VARIABLES`. Nodes with one `shared_name` are one variable."""
    name = node.typed("shared_name", str, "") or node.name
    return tf.VarHandleOp(node.typed("dtype", Element), node.typed("shape", ShapeAttribute), name)


def is_reference(source: Node, value: Value) -> bool:
    return source.op in _GIVE_REFERENCES and len(common.held_types(value)) == 1  # Not a table.


def references_taken(node: Node) -> int:
    """Returns how many of the node's first inputs are variables, and not their values."""
    return len(node.inputs) if node.op == "RefIdentity" else node.op in _WRITES


def _declare(node: Node) -> tuple[list[Op], list[Value]]:
    return [], [variable_handle(node).result]


def _write(node: Node, variable: Value, *operands: Value) -> tuple[list[Op], list[Value]]:
    return [create_op(f"tf.{_WRITES[node.op]}", [variable, *operands], {})], [variable]


REFERENCE_OPS: dict[str, Rewrite] = {
    **dict.fromkeys(VARIABLES, _declare),
    **dict.fromkeys(_WRITES, _write),
}
