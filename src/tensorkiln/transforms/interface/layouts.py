"""Finds the images among a signature's inputs and outputs, and the axis of their channels.

A convolution, a pool or a resize says where its operand's channels are. That axis is followed from
each of them, forwards and backwards, so that the nearest one decides for every tensor.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator

from tensorkiln.dialects import common, nn, tf, tfl
from tensorkiln.dialects.func import Signature
from tensorkiln.dialects.nn.norms import ChannelNorm
from tensorkiln.dialects.nn.windows import Spatial
from tensorkiln.dialects.tf.windows import Windowed
from tensorkiln.ir import U8, Op, Shape, Tensor, Value

FIRST, LAST = 1, 3  # The channel axis of NCHW and of NHWC.
COLORS = 3, 1, 4  # The channels that pixels may have, the likeliest first.

_RESHAPES = common.Reshape, common.ExpandDims, common.Squeeze
_MATMULS = common.BatchMatMul, tf.MatMul, tf.Einsum, tfl.FullyConnected, nn.Attention
_LOOKUPS = tf.GatherV2, tf.GatherNd, tfl.Gather, tfl.GatherNd, nn.GridSample
_WINDOWS = Windowed, common.Resize, common.SpaceToDepth, common.DepthToSpace
_BUILTIN_WINDOWS = tfl.Convolution, tfl.TransposeConv, tfl.Pool2D


def channel_axes(signature: Signature) -> dict[Value, int]:
    """Returns `FIRST` or `LAST` for each 4-D image of a signature whose calls are inlined."""
    anchors = {
        value: axis
        for op in signature.function.walk()
        if (axis := _channel_axis(op)) is not None
        for value in _data(op)
    }
    axes = _propagate(anchors)
    if len(inputs := list(signature.inputs.values())) == 1 and inputs[0] not in axes:
        axes |= _flattened_image(inputs[0])
    return {x: axis for x, axis in axes.items() if _rank(x) == 4 and axis in (FIRST, LAST)}


def pictures(signature: Signature, axes: dict[str, int]) -> list[str]:
    """Returns the images that hold pixels. Beside a color image, one of one channel is a mask."""
    depths = {
        name: x.shape[axes[name]]
        for name, x in signature.inputs.items()
        if name in axes and (x.element.is_float or x.element is U8 or tfl.quantized_element(x))
    }
    depth = next((depth for depth in COLORS if depth in depths.values()), 0)
    return [name for name in depths if depths[name] == depth]


def _channel_axis(op: Op) -> int | None:
    """Returns the channel axis of an op that works on images."""
    if not op.results or _rank(op.results[0]) != 4:
        return None
    if isinstance(op, Spatial):
        return FIRST if op.channels_first else LAST
    if isinstance(op, ChannelNorm | nn.BatchNorm):
        return op.axis % 4
    if isinstance(op, nn.Resize):
        others = {1, 2, 3} - {axis % 4 for axis in op.axes}
        return others.pop() if len(others) == 1 else None
    if isinstance(op, _WINDOWS + _BUILTIN_WINDOWS):
        return FIRST if op.attributes.get("data_format") == "NCHW" else LAST
    return None


def _data(op: Op) -> list[Value]:
    """Returns the image that an op reads, not its kernel, and the one that it writes."""
    named = dict(zip(op.fields.operands, op.operands))
    image = named.get("out_backprop") or named.get("input") or op.inputs[0]
    return [x for x in (image, op.results[0]) if x.constant is None]


def _flattened_image(value: Value) -> dict[Value, int]:
    """Goes by the shape of an input that is flattened or cut into patches, but never convolved."""
    if _rank(value) != 4:
        return {}
    fitting = [axis for axis in (FIRST, LAST) if value.shape[axis] in COLORS[:2]]
    if len(fitting) != 1:
        return {}
    reached = _propagate({value: fitting[0]})
    is_flattened = any(isinstance(op, _RESHAPES) for x in reached for op in x.users)
    return {value: fitting[0]} if is_flattened else {}


def _propagate(axes: dict[Value, int]) -> dict[Value, int]:
    pending = deque(axes)
    while pending:
        value = pending.popleft()
        for other, axis in _neighbors(value, axes[value]):
            if axis is not None and other not in axes and other.constant is None:
                axes[other] = axis
                pending.append(other)
    return axes


def _neighbors(value: Value, axis: int) -> Iterator[tuple[Value, int | None]]:
    """Yields the tensors one op away, each with the axis that `axis` becomes there."""
    rank = _rank(value)
    for op in (value.op, *value.users) if rank else ():
        if op is None or isinstance(op, _MATMULS) or _channel_axis(op) is not None:
            continue
        if isinstance(op, common.Transpose):
            if op.perm.constant is not None:
                order = [each % len(op.perm.ints) for each in op.perm.ints]
                yield (op.input, order[axis]) if op is value.op else (op.result, order.index(axis))
        elif isinstance(op, _RESHAPES):
            other = op.inputs[0] if op is value.op else op.result
            if _rank(other) > 2:
                yield other, _reshaped_axis(value.shape, axis, other.shape)
        else:
            for group in _alike(op):
                if value in group:
                    yield from ((x, axis) for x in group if _rank(x) == rank)


def _alike(op: Op) -> list[list[Value]]:
    """Returns the groups of an op's tensors whose axes correspond."""
    if op.is_terminator:
        return _alike(op.parent) if op.parent else []
    if isinstance(op, common.Loop | common.Branch):
        sides = [op.inputs if isinstance(op, common.Loop) else [], op.results]
        sides += [side for region in op.regions for side in (region.arguments, region.yielded)]
        return [list(group) for group in zip(*(x for x in sides if len(x) == len(op.results)))]
    return [[*(op.inputs[:1] if isinstance(op, _LOOKUPS) else op.inputs), *op.results]]


def _reshaped_axis(shape: Shape, axis: int, other: Shape) -> int | None:
    """Returns the axis of `other` that starts where `axis` of `shape` does."""
    if len(shape) == len(other) == 4 and shape[axis] == 1:  # It is a transpose in effect.
        ends = [end for end in (FIRST, LAST) if other[end] == 1]
        if len(ends) == 1 and _without(other, ends[0]) == _without(shape, axis):
            return ends[0]
    starts = [n for n in range(1, len(other)) if _size(other[1:n]) == _size(shape[1:axis])]
    return min(starts, key=lambda n: other[n] != shape[axis], default=None)


def _without(shape: Shape, axis: int) -> Shape:
    return shape[:axis] + shape[axis + 1 :]


def _size(shape: Shape) -> tuple[int, int]:
    return math.prod(size for size in shape if size is not None), shape.count(None)


def _rank(value: Value) -> int:
    """Returns 0 also where the rank is unknown."""
    return len(value.type.shape or ()) if isinstance(value.type, Tensor) else 0
