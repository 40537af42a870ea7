"""Builds an op in its static form where the sizes are static, and else in its dynamic one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tensorkiln.backends.stablehlo.legalize.sizes import (
    constant,
    fixed,
    own_sizes,
    same,
    scalar,
    sizes_of,
    stated,
    vector,
)
from tensorkiln.dialects import stablehlo as hlo
from tensorkiln.dialects.builder import Size
from tensorkiln.dialects.sizes import Edges
from tensorkiln.ir import I32, Element, Op, Quantized, Tensor, Value, const
from tensorkiln.ir.dimension_numbers import GatherDimensions


def _has_sizes(x: Value, sizes: Sequence[Size]) -> bool:
    return x.rank == len(sizes) and all(map(same, sizes_of(x), sizes))


def reshape(x: Value, sizes: Sequence[Size]) -> Value:
    type = x.tensor.with_shape(stated(sizes))
    if _has_sizes(x, sizes):
        return x
    if type.is_static:
        return hlo.Reshape.of(type, x).result
    return hlo.DynamicReshape.build([x, vector(sizes)], {}, [type]).result


def broadcast(x: Value, sizes: Sequence[Size], axes: Iterable[int] | None = None) -> Value:
    """Broadcasts `x` to `sizes`. Its own axes go to `axes`, which by default are the last."""
    places = tuple(range(len(sizes) - x.rank, len(sizes)) if axes is None else axes)
    if _has_sizes(x, sizes) and list(places) == sorted(places):
        return x
    type = Tensor(stated(sizes), _on_axes(x.element, places))
    attributes = {"broadcast_dimensions": places}
    if type.is_static:
        return hlo.BroadcastInDim.build([x], attributes, [type]).result
    return hlo.DynamicBroadcastInDim.build([x, vector(sizes)], attributes, [type]).result


def spread_over(x: Value, parameter: Value, axis: int | None = None) -> Value:
    """Broadcasts a scalar, or a vector along `axis`, to a shape that it reads only from `x`."""
    return broadcast(parameter, own_sizes(x), [axis] if parameter.rank and axis is not None else [])


def channel_axis(contraction: Op) -> int:
    """Returns the channel axis of the result of a convolution or a matmul."""
    if isinstance(contraction, hlo.Convolution):
        return contraction.layouts.output[-1]
    return contraction.result.rank - 1


def transpose(x: Value, order: Sequence[int]) -> Value:
    """Transposes `x`; a constant, quantized or not, at once."""
    if list(order) == sorted(order):
        return x
    match x:
        case Value(hlo.UniformDequantize(stored)) if stored.constant is not None:
            if isinstance(stored.element, Quantized) and not stored.element.block_size:
                return hlo.UniformDequantize(transpose(stored, order)).result
    if x.constant is None:
        return hlo.Transpose(x, tuple(order)).result
    places = sorted(range(len(order)), key=order.__getitem__)
    moved = const(x.array.transpose(order), _on_axes(x.element, places))
    moved.name = x.name
    return moved


def _on_axes(element: Element, places: Sequence[int]) -> Element:
    """Moves the axis of per-channel parameters to its new position."""
    if not isinstance(element, Quantized) or element.axis is None:
        return element
    parameters = element.storage, element.scales, element.zero_points
    return Quantized(*parameters, axis=places[element.axis], limits=element.limits)


def iota(sizes: Sequence[Size], axis: int, element: Element = I32) -> Value:
    type = Tensor(stated(sizes), element)
    if type.is_static:
        return hlo.Iota.of(type, iota_dimension=axis).result
    return hlo.DynamicIota.of(type, vector(sizes), iota_dimension=axis).result


def window(x: Value, starts: Sequence[Size], sizes: Sequence[Size]) -> Value:
    """Slices `x`. The starts may depend on values, as long as the sizes do not."""
    first, lengths = fixed(starts), fixed(sizes)
    if first is not None and not any(first) and _has_sizes(x, sizes):
        return x
    if lengths is None:
        corner = vector(starts)
        operands = [x, corner, hlo.Add(corner, vector(sizes)).result, vector([1] * x.rank)]
        return hlo.RealDynamicSlice.build(operands, {}, [x.tensor.with_shape(stated(sizes))]).result
    if first is None:
        return hlo.DynamicSlice(x, list(map(scalar, starts)), lengths).result
    return hlo.Slice(x, first, tuple(map(sum, zip(first, lengths))), (1,) * x.rank).result


def strided(x: Value, steps: Sequence[int]) -> Value:
    if all(step == 1 for step in steps):
        return x
    zeros, sizes = (0,) * x.rank, sizes_of(x)
    if (limits := fixed(sizes)) is not None:
        return hlo.Slice(x, zeros, limits, tuple(steps)).result
    return hlo.RealDynamicSlice(x, vector(zeros), vector(sizes), vector(steps)).result


def pad(x: Value, edges: Edges, value: Value | None = None, gaps: Sequence[int] = ()) -> Value:
    """Pads `x`, with `gaps` between elements. A negative edge crops."""
    value, gaps = value or constant(0, x.element), tuple(gaps) or (0,) * x.rank
    before, after = [low for low, _ in edges], [high for _, high in edges]
    low, high = fixed(before), fixed(after)
    if low is not None and high is not None:
        return hlo.Pad(x, value, low, high, gaps).result if any(low + high + gaps) else x
    shape = [
        hlo.padded_size(size, ends[0], ends[1], gap) if ends else None
        for size, ends, gap in zip(x.shape, map(fixed, edges), gaps)
    ]
    operands = [x, value, vector(before), vector(after), vector(gaps)]
    return hlo.DynamicPad.build(operands, {}, [x.tensor.with_shape(shape)]).result


def gather(x: Value, indices: Value, numbers: GatherDimensions, sizes: Sequence[Size]) -> Value:
    if (lengths := fixed(sizes)) is not None:
        return hlo.Gather(x, indices, numbers, lengths).result
    return hlo.DynamicGather(x, indices, numbers, vector(sizes)).result


def clamp(x: Value, low: float | None, high: float | None) -> Value:
    """Clamps `x`, writing ReLU and ReLU6 as JAX does, which the quantizer looks for."""
    if low is None:
        return x
    if high is None:
        return hlo.Maximum(x, spread_over(x, constant(low, x.element))).result
    return hlo.Clamp(constant(low, x.element), x, constant(high, x.element)).result


def convert(x: Value, element: Element) -> Value:
    return x if x.element == element else hlo.Convert.to(x, element)
