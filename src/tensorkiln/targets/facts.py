"""Measures of an op that a target file can limit by name, beside the op's own attributes.

A fact is None for an op that it says nothing about.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.common.windows import Window
from tensorkiln.dialects.tfl.base import is_per_channel
from tensorkiln.ir import STRING, Element, Handle, Op, Quantized, Scalar, Tensor, Value

FACTS: dict[str, Callable[[Op], Any]] = {}


def fact(function: Callable[[Op], Any]) -> Callable[[Op], Any]:
    FACTS[function.__name__] = function
    return function


@fact
def rank(op: Op) -> int:
    """The most axes of any computed tensor."""
    return max((value.rank for value in activations(op)), default=0)


@fact
def least_rank(op: Op) -> int | None:
    """The fewest axes of any computed tensor."""
    return min((value.rank for value in activations(op)), default=None)


@fact
def batch(op: Op) -> int:
    """The greatest first size of a computed tensor with four axes or more."""
    return max((value.dim(0) for value in activations(op) if value.rank >= 4), default=1)


@fact
def operands(op: Op) -> int:
    return len(op.inputs)


@fact
def broadcasts(op: Op) -> bool:
    return any(x.shape != op.results[0].shape for x in op.inputs)


@fact
def constant_operand(op: Op) -> str:
    """Of an elementwise op: `none`, a `scalar`, one for each of the `channels`, one that
    `widens` the first axis of the other operand or adds axes to it, or some `other`."""
    weights = [x for x in op.inputs if is_weight(x)]
    if not weights:
        return "none"
    if any(x.rank < op.result.rank or x.shape[:1] != op.result.shape[:1] for x in activations(op)):
        return "widens"
    if weights[0].rank == 0:
        return "scalar"
    return "channels" if weights[0].shape == op.result.shape[-1:] else "other"


def _window(op: Op) -> Window | None:
    if isinstance(op, tfl.TransposeConv):
        return Window(op.filter.static_shape[1:3], (op.stride_h, op.stride_w), op.padding)
    return getattr(op, "window", None)


@fact
def stride(op: Op) -> int | None:
    """The greatest, of a convolution or pool."""
    return max(window.strides) if (window := _window(op)) else None


@fact
def dilation(op: Op) -> int | None:
    return max(window.dilations) if (window := _window(op)) else None


@fact
def window_side(op: Op) -> int | None:
    """The longest side of a filter or pool, without its dilation."""
    return max(window.sizes) if (window := _window(op)) else None


@fact
def follows_pad(op: Op) -> bool:
    return any(isinstance(x.op, tfl.Pad) for x in op.inputs)


@fact
def upscaling(op: Op) -> float | None:
    """Of a resize or transposed convolution: the whole factor of both height and width, or 0."""
    if isinstance(op, tfl.TransposeConv):
        sizes = zip(op.input.static_shape[1:3], op.filter.static_shape[1:3])
        margin = op.padding is tfl.Padding.VALID
        whole = tuple(n * op.stride_h + margin * max(k - op.stride_h, 0) for n, k in sizes)
        return op.stride_h * (op.stride_h == op.stride_w and op.result.shape[1:3] == whole)
    if not isinstance(op, tfl.ResizeBilinear | tfl.ResizeNearestNeighbor):
        return None
    ends = int(op.align_corners)
    pairs = zip(op.result.static_shape[1:3], op.inputs[0].static_shape[1:3])
    height, width = ((new - ends) / max(old - ends, 1) for new, old in pairs)
    return int(height) if height == width and height.is_integer() else 0


@fact
def steps(op: Op) -> str | None:
    """Of a strided slice: `none`, `spatial` (along height and width), `other` or `backward`."""
    if not isinstance(op, tfl.StridedSlice):
        return None
    *outer, last = found = op.strides.ints
    if min(found) < 0:
        return "backward"
    if max(found) == 1:
        return "none"
    return "spatial" if len(found) == op.input.rank and {last, *outer[:-2]} == {1} else "other"


@fact
def reduced_size(op: Op) -> int | None:
    """The longest axis that it reduces."""
    if isinstance(op, common.ArgReduction):
        return op.inputs[0].dim(op.inputs[1].item)
    if isinstance(op, common.Reduction):
        return max(map(op.input.dim, op.reduced_axes), default=1)
    return None


@fact
def reduces_channels(op: Op) -> bool | None:
    """Whether it reduces the last axis. A mean or sum of a single row or column does not count."""
    if isinstance(op, common.ArgReduction):
        return op.inputs[1].item in (-1, op.inputs[0].rank - 1)
    if not isinstance(op, common.Reduction):
        return None
    shape = op.input.shape
    return len(shape) >= 3 and len(shape) - 1 in op.reduced_axes and 1 not in shape[-3:]


@fact
def planes(op: Op) -> int:
    """The product of all its sizes but the two least, if it has more than three that are not 1."""
    sizes = sorted(size for size in op.results[0].static_shape if size > 1)
    return math.prod(sizes[2:]) if len(sizes) > 3 else 1


@fact
def cuts_rows(op: Op) -> bool | None:
    """Whether a dense layer reads rows of another length than its input has."""
    return op.input.dim(-1) != op.filter.dim(1) if isinstance(op, tfl.FullyConnected) else None


@fact
def index_rank(op: Op) -> int | None:
    return op.indices.rank if isinstance(op, tfl.Gather) else None


@fact
def per_channel(op: Op) -> bool:
    """Whether any operand has a scale for each channel."""
    return any(map(is_per_channel, op.inputs))


@fact
def widens_weights(op: Op) -> bool:
    """Whether it dequantizes a constant."""
    return isinstance(op, tfl.Dequantize) and is_weight(op.result)


@fact
def groups(op: Op) -> int | None:
    """Of a convolution's channels."""
    return op.input.dim(-1) // op.filter.dim(-1) if isinstance(op, tfl.Conv2D) else None


@fact
def inference_type(op: Op) -> str:
    """Upstream's name for the arithmetic that its operands call for."""
    tensors = (value.type for value in op.inputs if isinstance(value.type, Tensor))
    types = {type_name(tensor.element) for tensor in tensors}
    quantized = [name for name in ("int8", "uint8") if name in types]
    if len(quantized) != 1:
        return "UNKNOWN" if quantized else "FLOAT"
    return "HYBRID" if "float32" in types else f"QUANTIZED_{quantized[0].upper()}"


def activations(op: Op) -> list[Value]:
    values = (*op.inputs, *op.results)
    return [x for x in values if isinstance(x.type, Tensor) and not is_weight(x)]


def is_weight(value: Value) -> bool:
    """A constant, perhaps stored compressed."""
    while isinstance(value.op, tfl.Dequantize):
        value = value.op.input
    return value.constant is not None


@lru_cache(maxsize=256)
def type_name(element: Element) -> str:
    """As target files write it. `int8` is quantized; an integer with no scale is `plain int8`."""
    if isinstance(element, Quantized):
        return element.storage.name.replace("i", "int")
    if isinstance(element, Handle) or element is STRING:
        return element.kind if isinstance(element, Handle) else "string"
    is_narrow = isinstance(element, Scalar) and element.is_integer and element.bits < 32
    return "plain " * is_narrow + element.dtype.name


TYPE_NAMES = (
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool"),
    *("int2", "int4", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"),
    *("plain int8", "plain uint8", "plain int16", "plain uint16", "string", "resource", "variant"),
)
