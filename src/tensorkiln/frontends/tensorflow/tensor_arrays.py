"""TF1's TensorArrays, as tensor lists.

Each op takes the array's `flow`, and each write returns a new one, only to order the ops. Here
the flow is the list itself. The handle is the list as it was made, and tells whether it may grow.
"""

from __future__ import annotations

from collections.abc import Callable

from tensorkiln.dialects import tf
from tensorkiln.frontends.tensorflow.graph import Node
from tensorkiln.frontends.tensorflow.reference_ops import Rewrite
from tensorkiln.ir import Element, Op, ShapeAttribute, Value, const


def _create(node: Node, size: Value) -> tuple[list[Op], list[Value]]:
    empty = tf.TensorListReserve(_element_shape(node), size, node.typed("dtype", Element))
    empty.attributes["dynamic_size"] = node.typed("dynamic_size", bool, False)
    return [], [empty.result] * 2


def _element_shape(node: Node) -> Value:
    shape = node.typed("element_shape", ShapeAttribute, ShapeAttribute(None)).shape
    return const(-1 if shape is None else [-1 if size is None else size for size in shape])


def _read(node: Node, handle: Value, index: Value, flow: Value) -> Op:
    return tf.TensorListGetItem(flow, index, const(-1), node.typed("dtype", Element))


def _write(node: Node, handle: Value, index: Value, item: Value, flow: Value) -> Op:
    may_grow = handle.op is None or handle.op.attributes.get("dynamic_size", True)
    return tf.TensorListSetItem(flow, index, item, may_grow)


def _gather(node: Node, handle: Value, indices: Value, flow: Value) -> Op:
    return tf.TensorListGather(flow, indices, _element_shape(node), node.typed("dtype", Element))


def _scatter(node: Node, handle: Value, indices: Value, items: Value, flow: Value) -> Op:
    return tf.TensorListScatterIntoExistingList(flow, items, indices)


def _concatenate(node: Node, handle: Value, flow: Value) -> Op:
    return tf.TensorListConcat(flow, [], node.typed("dtype", Element))


def _size(node: Node, handle: Value, flow: Value) -> Op:
    return tf.TensorListLength(flow)


def _as_rewrite(build: Callable[..., Op]) -> Rewrite:
    return lambda *arguments: ([], build(*arguments).results)


TENSOR_ARRAY_OPS: dict[str, Rewrite] = {
    "TensorArrayV3": _create,
    "TensorArrayReadV3": _as_rewrite(_read),
    "TensorArrayWriteV3": _as_rewrite(_write),
    "TensorArrayGatherV3": _as_rewrite(_gather),
    "TensorArrayScatterV3": _as_rewrite(_scatter),
    "TensorArrayConcatV3": _as_rewrite(_concatenate),
    "TensorArraySizeV3": _as_rewrite(_size),
    "TensorArrayCloseV3": lambda *_: ([], []),
}
