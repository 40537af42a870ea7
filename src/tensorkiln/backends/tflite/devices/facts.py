"""Measures of an op that a target file can limit by name, beside the op's own attributes.

A fact is None for an op that it says nothing about. Each comes with the words for a refusal.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from tensorkiln.analysis import type_name
from tensorkiln.backends.tflite.devices.tensors import activations, weights_of
from tensorkiln.dialects import common, tfl
from tensorkiln.dialects.common.windows import Window
from tensorkiln.dialects.tfl.base import is_per_channel
from tensorkiln.ir import Op, Tensor

Measure = Callable[[Op], Any]


class Fact(NamedTuple):
    measure: Measure
    says: str | Mapping[Any, str]  # A clause with a place for a number, or one for each value.
    advice: str  # What to change in a model that is refused for it.


FACTS: dict[str, Fact] = {}


def fact(says: str | Mapping[Any, str], advice: str) -> Callable[[Measure], Measure]:
    def register(measure: Measure) -> Measure:
        FACTS[measure.__name__] = Fact(measure, says, advice)
        return measure

    return register


@cache
def attribute_fact(name: str) -> Fact:
    """Returns an attribute as a fact, so that it can be limited like one."""
    says = f"its option '{name}' is {{}}"
    return Fact(lambda op: getattr(op, name, None), says, "change that option of the layer")


def _whether(yes: str, no: str) -> dict[bool, str]:
    return {True: yes, False: no}


@fact("it works on a tensor of rank {}", "merge some axes with a reshape")
def rank(op: Op) -> int:
    """Returns the most axes of any computed tensor."""
    return max((value.rank for value in activations(op)), default=0)


@fact("it works on a tensor of rank {}", "add axes of size 1 with a reshape")
def least_rank(op: Op) -> int | None:
    """Returns the fewest axes of any computed tensor."""
    return min((value.rank for value in activations(op)), default=None)


@fact("its batch size is {}", "set another with --input")
def batch(op: Op) -> int:
    """Returns the greatest first size of a computed tensor with four axes or more."""
    return max((value.dim(0) for value in activations(op) if value.rank >= 4), default=1)


@fact("its first operand is {}", "cast its operands")
def input_type(op: Op) -> str | None:
    """Returns the input's type, for ops whose result has another, which `types` must list."""
    return type_name(op.inputs[0].element) if op.inputs else None


@fact("it has {} operands", "do it in several steps")
def operands(op: Op) -> int:
    return len(op.inputs)


@fact(
    _whether("it broadcasts an operand", "its operands all have one shape"),
    "reshape or tile the operands",
)
def broadcasts(op: Op) -> bool:
    return any(x.shape != result.shape for x in op.inputs for result in op.results)


@fact(
    {
        "none": "both its operands are computed",
        "scalar": "its constant is a single number",
        "channels": "its constant has a value for each channel",
        "widens": "its constant has more rows or axes than its other operand",
        "other": "its constant varies along more than the channels",
    },
    "reshape both operands to four axes, with the same batch size",
)
def constant_operand(op: Op) -> str | None:
    """Classifies an elementwise op's constant: `none`, a `scalar`, one for each of the `channels`,
    one that `widens` the first axis of the other operand or adds axes to it, or some `other`."""
    if not isinstance(op, common.Elementwise):
        return None
    weights = [x for x in op.inputs if tfl.is_weight(x)]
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


@fact("its stride is {}", "change the layer's strides")
def stride(op: Op) -> int | None:
    """Returns the greatest stride of a convolution or pool."""
    return max(window.strides) if (window := _window(op)) else None


@fact("its dilation is {}", "change the layer's dilation rate")
def dilation(op: Op) -> int | None:
    return max(window.dilations) if (window := _window(op)) else None


@fact("its window is {} long", "change the size of the layer's kernel or pool")
def window_side(op: Op) -> int | None:
    """Returns the longest side of a filter or pool, without its dilation."""
    return max(window.sizes) if (window := _window(op)) else None


@fact("its window covers {} elements", "pool in two steps")
def window_area(op: Op) -> int | None:
    return math.prod(window.sizes) if (window := _window(op)) else None


@fact(_whether("it crops its result", "it crops nothing"), "crop with a slice of its own")
def crops_result(op: Op) -> bool | None:
    return bool(op.crops.array.any()) if isinstance(op, tfl.BatchToSpaceNd) else None


@fact(
    _whether("it works along the last axis", "it works along another axis than the last"),
    "use a reshape with a concatenation or with slices",
)
def along_last_axis(op: Op) -> bool | None:
    """Returns whether a pack or unpack works along the last axis."""
    return op.axis in (-1, rank(op) - 1) if isinstance(op, tfl.Pack | tfl.Unpack) else None


@fact("it needs version {} of its kernel", "use other types or options for the layer")
def op_version(op: Op) -> int | None:
    return op.version() if isinstance(op, tfl.TflOp) else None


@fact(_whether("it follows a pad", "no pad comes before it"), "move the padding to another layer")
def follows_pad(op: Op) -> bool:
    return any(isinstance(x.op, tfl.Pad) for x in op.inputs)


@fact("it scales height and width by {}", "scale both by one such factor, in steps if need be")
def upscaling(op: Op) -> int | str | None:
    """Returns the whole factor by which a resize or transposed convolution scales both axes."""
    uneven = "unlike or fractional factors"
    if isinstance(op, tfl.TransposeConv):
        sizes = zip(op.input.static_shape[1:3], op.filter.static_shape[1:3])
        margin = op.padding is tfl.Padding.VALID
        whole = tuple(n * op.stride_h + margin * max(k - op.stride_h, 0) for n, k in sizes)
        is_even = op.stride_h == op.stride_w and op.result.shape[1:3] == whole
        return op.stride_h if is_even else uneven
    if not isinstance(op, tfl.ResizeBilinear | tfl.ResizeNearestNeighbor):
        return None
    ends = int(op.align_corners)
    pairs = zip(op.result.static_shape[1:3], op.inputs[0].static_shape[1:3])
    height, width = ((new - ends) / max(old - ends, 1) for new, old in pairs)
    return int(height) if height == width and height.is_integer() else uneven


@fact(
    {
        "none": "it skips no elements",
        "spatial": "it skips elements along height or width",
        "other": "it skips elements along the batch or the channels",
        "backward": "it runs backward",
    },
    "pick the elements with plain slices",
)
def steps(op: Op) -> str | None:
    """Classifies a slice's strides: `none`, `spatial` (height, width), `other` or `backward`."""
    if not isinstance(op, tfl.StridedSlice):
        return None
    *outer, last = found = op.strides.ints
    if min(found) < 0:
        return "backward"
    if max(found) == 1:
        return "none"
    return "spatial" if len(found) == op.input.rank and {last, *outer[:-2]} == {1} else "other"


@fact("it reduces an axis of {} elements", "reshape that axis into two, and reduce each")
def reduced_size(op: Op) -> int | None:
    """Returns the longest axis that it reduces."""
    if isinstance(op, common.ArgReduction):
        return op.inputs[0].dim(op.inputs[1].item)
    if isinstance(op, common.Reduction):
        return max(map(op.input.dim, op.reduced_axes), default=1)
    return None


@fact(
    _whether("it reduces the last axis", "it reduces another axis than the last"),
    "transpose its input",
)
def reduces_channels(op: Op) -> bool | None:
    """Returns whether it reduces the last axis, except in a mean or sum of one row or column."""
    if isinstance(op, common.ArgReduction):
        return op.inputs[1].item in (-1, op.inputs[0].rank - 1)
    if not isinstance(op, common.Reduction):
        return None
    shape = op.input.shape
    return len(shape) >= 3 and len(shape) - 1 in op.reduced_axes and 1 not in shape[-3:]


@fact("its result has {} planes", "work on a smaller tensor, or in parts")
def planes(op: Op) -> int:
    """Returns the product of all sizes but the two least, if more than three are not 1."""
    sizes = sorted(size for result in op.results[:1] for size in result.static_shape if size > 1)
    return math.prod(sizes[2:]) if len(sizes) > 3 else 1


@fact(
    _whether("it regroups its input into other rows", "it keeps the rows of its input"),
    "reshape its input to [rows, depth]",
)
def cuts_rows(op: Op) -> bool | None:
    """Returns whether a dense layer reads rows of another length than its input has."""
    return op.input.dim(-1) != op.filter.dim(1) if isinstance(op, tfl.FullyConnected) else None


@fact("its weights have {} elements", "split the layer or the table in two")
def weight_count(op: Op) -> int | None:
    return weights.tensor.size if (weights := weights_of(op)) else None


@fact("its indices have rank {}", "reshape them to a vector")
def index_rank(op: Op) -> int | None:
    return op.indices.rank if isinstance(op, tfl.Gather) else None


@fact(
    _whether("its weights have a scale for each channel", "its weights have one scale"),
    "choose another --quantize, and convert with --target",
)
def per_channel(op: Op) -> bool:
    """Returns whether any operand has a scale for each channel."""
    return any(map(is_per_channel, op.inputs))


@fact(
    _whether("it unpacks compressed weights", "it unpacks no weights"),
    "choose another --quantize",
)
def widens_weights(op: Op) -> bool:
    """Returns whether it dequantizes a constant, or reads one that was."""
    return any(
        isinstance(x.op, tfl.Dequantize) and tfl.is_weight(x) for x in (*op.inputs, *op.results)
    )


@fact(
    {
        "plain": "it is a plain LSTM",
        "coupled": "it has no input gate",
        "peepholes": "it has peepholes",
        "projected": "it has a projection",
        "normalized": "it has layer normalization",
    },
    "convert from the source model, whose loop can be unrolled",
)
def lstm_variant(op: Op) -> str | None:
    if not isinstance(op, tfl.LongShortTermMemory):
        return None
    variants = {
        "coupled": op.input_to_input_weights is None,
        "peepholes": op.cell_to_forget_weights,
        "projected": op.projection_weights,
        "normalized": op.forget_layer_norm_coefficients,
    }
    return next(filter(variants.get, variants), "plain")


@fact("its weights have {} scale", "reshape its input to [rows, depth]")
def weight_scales(op: Op) -> int | None:
    """Returns the count of a dense layer's scales. Float weights will get one for each unit."""
    if not isinstance(op, tfl.FullyConnected):
        return None
    element = tfl.quantized_element(op.filter)
    return element.scales.size if element else op.filter.dim(0)


@fact("its bias is {}", "quantize the float model with --target")
def bias_type(op: Op) -> str | None:
    """Returns the type of a layer's bias, if that is quantized."""
    element = isinstance(op, tfl.Linear) and op.bias and tfl.quantized_element(op.bias)
    return type_name(element) if element else None


@fact(
    _whether("its operands differ in type", "its operands have one type"),
    "choose another --quantize, and convert with --target",
)
def mixes_types(op: Op) -> bool:
    return len({type_name(x.element) for x in op.inputs}) > 1


@fact(
    _whether("it broadcasts an operand of shape [n, 1, 1]", "it has no operand of shape [n, 1, 1]"),
    "tile that operand",
)
def broadcasts_over_matrices(op: Op) -> bool:
    """Returns whether an operand has one element for each of several matrices of the result."""
    shapes = (x.static_shape[-3:] for x in op.inputs if x.rank >= 3)
    return any(shape[1:] == (1, 1) and shape[0] > 1 < op.result.dim(-2) for shape in shapes)


@fact(
    {
        "none": "its windows fit its input exactly",
        "padded": "it pads a single row",
        "strided": "its strided windows do not end where its single row does",
    },
    "pad or crop its input to fit the windows, and use VALID padding",
)
def row_edges(op: Op) -> str | None:
    """Returns how a 1-D convolution meets its input's ends: `none`, `padded` or `strided`.

    It is None unless each stride is a whole number of 32-bit words of int8 elements.
    """
    if not isinstance(op, tfl.Conv2D) or op.dilation_w_factor != 1:
        return None
    (_, height, width, depth), (_, rows, span, reads) = (
        op.input.static_shape,
        op.filter.static_shape,
    )
    if height != 1 or rows != 1 or span == 1 or reads != depth or op.stride_w * depth % 4:
        return None
    if (op.result.dim(2) - 1) * op.stride_w + span == width:
        return "none"
    return "padded" if op.stride_w == 1 else "strided"


@fact(
    _whether("its windows cover its result evenly", "its windows do not cover its result evenly"),
    "use a kernel at least as large as the stride, and no output padding",
)
def covers_result(op: Op) -> bool | None:
    """Returns whether a transposed convolution's result has no gap, and loses no whole stride."""
    if not (isinstance(op, tfl.TransposeConv) and (window := _window(op))):
        return None
    axes = zip(op.input.static_shape[1:3], window.strides, window.sizes, op.result.static_shape[1:])
    return all(
        max(n * stride, span) <= size <= (n - 1) * stride + span for n, stride, span, size in axes
    )


@fact("it has {} groups", "split it into a convolution for each group")
def groups(op: Op) -> int | None:
    """Returns the number of groups of a convolution's channels."""
    return op.input.dim(-1) // op.filter.dim(-1) if isinstance(op, tfl.Conv2D) else None


@fact(
    {
        "FLOAT": "it computes in float",
        "HYBRID": "it mixes float and quantized operands",
        "QUANTIZED_INT8": "it computes in int8",
        "QUANTIZED_UINT8": "it computes in uint8",
        "UNKNOWN": "it mixes int8 and uint8 operands",
    },
    "choose another --quantize",
)
def inference_type(op: Op) -> str:
    """Returns upstream's name for the arithmetic that its operands call for."""
    tensors = (value.type for value in op.inputs if isinstance(value.type, Tensor))
    types = {type_name(tensor.element) for tensor in tensors}
    quantized = [name for name in ("int8", "uint8") if name in types]
    if len(quantized) != 1:
        return "UNKNOWN" if quantized else "FLOAT"
    return "HYBRID" if "float32" in types else f"QUANTIZED_{quantized[0].upper()}"


@fact(
    _whether("it reads one tensor as both operands", "its operands differ"),
    "pass one of them through an op that keeps its values",
)
def repeats_operand(op: Op) -> bool | None:
    """Returns whether a binary op or a matmul is f(x, x)."""
    return op.x is op.y if isinstance(op, common.Binary | tfl.BatchMatMul) else None


@fact(
    _whether("its operands differ in rank", "its operands have one rank"),
    "add axes of size 1 with a reshape",
)
def mixes_ranks(op: Op) -> bool | None:
    """Returns whether a binary op's operands differ in rank, scalars and vectors aside."""
    if not isinstance(op, common.Binary):
        return None
    return len({x.rank for x in op.inputs if x.rank > 1}) > 1


@fact(
    _whether("its SAME padding depends on its output's size", "its input's size gives its padding"),
    "use VALID padding, and crop the result",
)
def pads_by_output(op: Op) -> bool | None:
    """Returns whether a transposed convolution would shift, if padded for its input's size."""
    if not isinstance(op, tfl.TransposeConv) or (window := _window(op)) is None:
        return None
    by_input, by_output = (window.pads(x.static_shape[1:3]) for x in (op.input, op.result))
    return [before for before, _ in by_input] != [before for before, _ in by_output]


@fact(
    _whether("it broadcasts an operand", "it broadcasts only constant scalars"),
    "reshape or tile the operands",
)
def broadcasts_tensor(op: Op) -> bool:
    """Returns whether it broadcasts any operand but a constant scalar."""
    tensors = (x for x in op.inputs if x.rank or x.constant is None)
    return any(x.shape != result.shape for x in tensors for result in op.results)
