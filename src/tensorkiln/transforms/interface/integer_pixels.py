"""Takes uint8 pixels into an integer network without a detour through float.

A depthwise convolution of 1×1 computes `(pixel − mean) / std` in one op that every integer device
has: its weight is `WEIGHT`, its scales hold the std, and its bias holds the mean.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import distinct_signatures
from tensorkiln.dialects.images import input_mappings
from tensorkiln.ir import F32, I8, I16, I32, U8, Array, Module, Op, Quantized, Value
from tensorkiln.transforms.cleanup import eliminate_dead_code
from tensorkiln.transforms.matching import activation_of

PIXELS, SIGNED_PIXELS = Quantized(U8, 1.0, 0), Quantized(I8, 1.0, -128)
WEIGHT = 127  # So the bias holds the mean in steps of 1/127 of a pixel level.
NUDGES = 0, 1, -1, 2, -2, 3, -3  # Of the bias.
TIE = 2e-4  # Kernels may round either way this near to the middle between two levels.
_LEVELS = np.arange(256.0)[:, None]


def grid_of(value: Value) -> Quantized | None:
    """Returns the type of an input that is quantized, by the caller or by its only user."""
    if len(value.users) == 1 and isinstance(user := next(iter(value.users)), tfl.Quantize):
        value = value if tfl.quantized_element(value) else user.result
    element = tfl.quantized_element(value)
    return element if element and element.is_per_tensor else None


def is_trained_range(op: Op | None) -> bool:
    """Returns whether it quantizes floats that are only dequantized again."""
    if not (isinstance(op, tfl.Quantize) and op.input.element is F32):
        return False
    return all(isinstance(user, tfl.Dequantize) for user in op.result.users)


def mean_without_ties(
    mean: Sequence[float], std: Sequence[float], grid: Quantized
) -> tuple[float, ...]:
    """Returns a mean that the bias holds exactly, and with which no pixel is a tie on `grid`.

    It moves by under 0.03 of a pixel level. With a mean of 127.5 every pixel can be a tie.
    """

    def moved(center: float, spread: float) -> float:
        trials = [(round(center * WEIGHT) + nudge) / WEIGHT for nudge in NUDGES]
        return next((x for x in trials if not _has_ties((_LEVELS - x) / spread, grid)), trials[0])

    return tuple(map(moved, *(x.tolist() for x in np.broadcast_arrays(mean, std))))


def _has_ties(real: Array, grid: Quantized) -> bool:
    return bool((np.abs(real / grid.scales % 1 - 0.5) < TIE).any())


def keep_pixels_integer(module: Module, *, exact: bool) -> None:
    """quantize(cast(pixels) · a + b)  ->  depthwise(requantize(pixels))

    If `exact`, only where every pixel keeps its level, as a file that is quantized already needs.
    """
    for pixels in _cast_pixels(module):
        signed, block = tfl.Quantize.to(pixels, SIGNED_PIXELS), pixels.block
        chains = [chain for cast in pixels.users for chain in _chains([cast])]
        stems = [(chain[-1], _in_integers(signed.result, chain, exact)) for chain in chains]
        if block and any(integers for _, integers in stems):
            _dequantize(pixels)
            block.insert([signed], block.first, loc="image")
            for quantize, integers in stems:
                if integers:
                    quantize.replace_with([integers])
            eliminate_dead_code(module)


def dequantize_pixels(module: Module) -> None:
    """cast(pixels)  ->  dequantize(pixels), at a scale of 1. GPUs have no cast from uint8."""
    keep_pixels_integer(module, exact=True)
    for pixels in _cast_pixels(module):
        if not any(is_trained_range(op) for op in module.walk()):  # Else integers are to come.
            _dequantize(pixels)


def _dequantize(pixels: Value) -> None:
    pixels.type = pixels.tensor.with_element(PIXELS)
    for cast in list(pixels.users):
        cast.replace_with(tfl.Dequantize(pixels))


def _cast_pixels(module: Module) -> Iterator[Value]:
    """Yields the inputs of `--pixels` that are only cast to float."""
    for signature in distinct_signatures(module):
        for name, mapping in input_mappings(signature).items():
            pixels = signature.inputs[name]
            is_cast = (isinstance(x, tfl.Cast) and x.result.element is F32 for x in pixels.users)
            if mapping.mean and pixels.element is U8 and all(is_cast):
                yield pixels


def _chains(start: list[Op]) -> Iterator[list[Op]]:
    """Yields each path of transposes and constant arithmetic that leads on to an integer op."""
    value = start[-1].result
    for op in value.users:
        if isinstance(op, tfl.Quantize):
            if not (is_trained_range(op) or tfl.is_per_channel(op.result)):
                yield [*start, op]
        elif isinstance(op, tfl.Add | tfl.Sub | tfl.Mul | tfl.Div | tfl.Transpose):
            is_affine = op.inputs[0] is value and op.inputs[1].constant is not None
            if is_affine and activation_of(op) is tfl.Activation.NONE and op.result.rank == 4:
                yield from _chains([*start, op])


def _in_integers(signed: Value, chain: list[Op], exact: bool) -> Value | None:
    _, *middle, quantize = chain
    grid, depth = quantize.result.element, signed.dim(-1)
    assert isinstance(grid, Quantized)
    if grid.storage not in (I8, U8, I16):
        return None
    if not middle and (grid == SIGNED_PIXELS or not exact):
        return _requantized(signed, grid)

    def at(level: float) -> Array:
        array = np.full((1, 1, 1, depth), level, np.float32)
        for op in middle:
            (array,) = op.execute(None, [array, op.inputs[1].array])
        return array.ravel().astype(np.float64)

    black, slope = at(0), (at(255) - at(0)) / 255
    if grid.storage is I16 or black.size != depth or not slope.all():
        return None
    bias = np.rint(black / np.abs(slope) * WEIGHT)
    real = _LEVELS * slope + bias * np.abs(slope) / WEIGHT
    is_same = np.array_equal(grid.quantize(real), grid.quantize(_LEVELS * slope + black))
    if np.abs(bias).max() >= 2**30 or (exact and (_has_ties(real, grid) or not is_same)):
        return None

    scales, weights = np.abs(slope) / WEIGHT, (np.sign(slope) * WEIGHT).astype(np.int8)
    filter = tfl.QConst.of(weights.reshape(1, 1, 1, -1), Quantized(I8, scales, axis=3))
    offset = tfl.QConst.of(bias.astype(np.int32), Quantized(I32, scales, axis=0))
    value = tfl.DepthwiseConv2D(signed, filter.result, offset.result).result
    shift = 128 * (grid.storage is U8)
    value.type = signed.tensor.with_element(Quantized(I8, grid.scales, grid.zero_points - shift))
    for op in middle:
        if isinstance(op, tfl.Transpose):
            value = tfl.Transpose(value, op.perm).result
    return _requantized(value, grid)


def _requantized(value: Value, grid: Quantized) -> Value:
    return value if value.element == grid else tfl.Quantize.to(value, grid).result
