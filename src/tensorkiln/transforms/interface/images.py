"""`--channels-last` and `--pixels`: ops at a signature's edges, which the optimizer then folds."""

from __future__ import annotations

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Signature, distinct_signatures, signature_of
from tensorkiln.dialects.images import (
    IDENTITY,
    TO_NCHW,
    TO_NHWC,
    ImageMapping,
    Normalization,
    without_mapping,
)
from tensorkiln.errors import UsageError
from tensorkiln.ir import F32, U8, Element, Module, Op, Tensor, Value, const, format_shape
from tensorkiln.transforms.interface import metadata
from tensorkiln.transforms.interface.integer_pixels import (
    PIXELS,
    grid_of,
    is_trained_range,
    mean_without_ties,
)
from tensorkiln.transforms.interface.layouts import FIRST, channel_axes, pictures

MIN_LEVELS = 64  # Of the 256 of a pixel, that a quantized input must be able to tell apart.


def adapt_images(
    source: Module,
    inlined: Module,
    channels_last: bool,
    pixels: bool,
    normalization: Normalization | None,
) -> Module:
    """Returns a copy of `source` with the asked interface. `inlined` is it without calls.

    Without `normalization`, pixels get the one that the source's metadata states, if any.
    """
    module, has_transposed, has_pixels = source.clone(), False, False
    for signature in distinct_signatures(module):
        function, flat = signature.function, signature_of(inlined, signature.key)
        found = channel_axes(flat)
        axes = {name: found[x] for name, x in flat.inputs.items() if x in found}
        chosen = pictures(signature, axes) if pixels else []
        dialects = {op.name.partition(".")[0] for op in function.walk()}
        is_builtin = "tfl" in dialects and dialects <= {"tfl", "func", "arith"}

        attributes = [
            without_mapping(function.argument_attributes(x.index)) for x in function.arguments
        ]
        for name, axis in axes.items():
            value = signature.inputs[name]
            mapping = ImageMapping(axis == FIRST and (channels_last or name in chosen))
            if name in chosen:
                stated = normalization or _stated(source, signature, name)
                mapping = _for_pixels(name, value, axis, mapping, stated)
                has_pixels |= any(mapping)
            if any(mapping):
                _adapt_input(value, mapping, is_builtin)
            attributes[value.index] |= mapping.attributes()
            has_transposed |= mapping.transposed
        function.arg_attrs = tuple(attributes)

        results = list(function.returned)
        attributes = [without_mapping(function.result_attributes(n)) for n in range(len(results))]
        for place, value in enumerate(flat.function.returned):
            if channels_last and found.get(value) == FIRST:
                results[place] = _transposed_output(results[place], is_builtin)
                attributes[place] |= ImageMapping(transposed=True).attributes()
                has_transposed = True
        terminator = function.body.block.terminator
        function.body.block.insert([x.op for x in results if x.op], terminator)
        terminator.set_operands(results)
        function.res_attrs = tuple(attributes)

    if pixels and not has_pixels:
        raise UsageError(
            "--pixels would do nothing: no input is a 4-D image of 1, 3 or 4 channels that is not "
            f"uint8 NHWC pixels already. {_inputs(source)}"
        )
    if channels_last and not has_transposed:
        raise UsageError(
            "--channels-last would do nothing: the graph treats no 4-D input or output as an NCHW "
            f"image. {_inputs(source)}"
        )
    metadata.update_images(module)
    return module.clone()  # A copy forgets the symbolic dimensions of the old inputs.


def _stated(module: Module, signature: Signature, name: str) -> Normalization:
    if signature.inputs[name].element in (U8, PIXELS):
        return IDENTITY
    return metadata.stated_normalization(module, signature, name) or IDENTITY


def _inputs(module: Module) -> str:
    inputs = (pair for each in distinct_signatures(module) for pair in each.inputs.items())
    listed = (f"'{name}' {format_shape(x.tensor.shape)}" for name, x in inputs)
    return f"The model takes {', '.join(listed) or 'no input'}"


def _for_pixels(
    name: str, value: Value, axis: int, mapping: ImageMapping, normalization: Normalization
) -> ImageMapping:
    depth, (mean, std) = value.dim(axis), normalization
    if not {len(mean), len(std)} <= {1, depth}:
        counts = "1 value" if depth == 1 else f"1 or {depth} values"
        raise UsageError(f"--image-mean and --image-std need {counts} each, for the input '{name}'")
    if value.element in (U8, PIXELS):
        if any(mean) or set(std) != {1}:
            raise UsageError(
                f"the input '{name}' takes uint8 pixels already, so it has no use for "
                "--image-mean or --image-std"
            )
        return mapping
    if grid := grid_of(value):
        levels = grid.quantize((np.arange(256.0)[:, None] - mean) / std)
        if min(len(set(column)) for column in levels.T.tolist()) < MIN_LEVELS:
            low, high = grid.dequantize(np.array(grid.limits))
            raise UsageError(
                f"the input '{name}' is quantized for values from {low:.3g} to {high:.3g}; give "
                "the --image-mean and --image-std that take pixels of 0 to 255 there"
            )
        mean = mean_without_ties(mean, std, grid)
    return mapping._replace(mean=tuple(map(float, mean)), std=tuple(map(float, std)))


def _adapt_input(argument: Value, mapping: ImageMapping, is_builtin: bool) -> None:
    """x  ->  transpose((cast(x) − mean) / std), where x gets the new type"""
    block, element, shape = argument.block, argument.element, argument.shape
    assert block is not None
    replaced = argument
    grid = None if all(map(is_trained_range, argument.users)) else grid_of(argument)
    if grid:  # The transpose goes behind a quantize, to meet its inverse.
        replaced = argument if grid == element else next(iter(argument.users)).result
    users = list(replaced.users)
    if replaced.op:
        replaced.replace_uses(argument)
        replaced.op.erase()

    if mapping.transposed:
        shape, names = tuple(shape[axis] for axis in TO_NHWC), argument.dim_names
        argument.dim_names = names and tuple(names[axis] for axis in TO_NHWC)
    argument.type, argument.details = Tensor(shape, U8 if mapping.mean else element), None
    value = argument
    if mapping.mean:
        value = _normalized(value, mapping, is_builtin)
        if not grid and element is not F32:
            value = _cast(value, element, is_builtin)
    if grid and value.element != grid:
        value = tfl.Quantize.to(value, grid).result
    if mapping.transposed:
        value = _transposed(value, TO_NCHW, is_builtin)
    assert value.op is not None
    block.insert([value.op], block.first, loc="image")
    for user in users:
        user.replace_operand(argument, value)
    if mapping.transposed and grid:
        _cancel_forwards(value.op)


def _cancel_forwards(transpose: Op) -> None:
    """Moves it past requantizing, and drops it with its inverse. The optimizer leaves integers."""
    x, order = transpose.inputs
    for user in list(transpose.result.users):
        if _is_transpose(user, TO_NHWC):
            user.replace_with([x])
        elif isinstance(user, tfl.Quantize) and (grid := grid_of(user.result)):
            moved = tfl.Transpose(tfl.Quantize.to(x, grid).result, order)
            user.replace_with(moved)
            _cancel_forwards(moved)


def _is_transpose(op: Op | None, order: tuple[int, ...]) -> bool:
    if not isinstance(op, tfl.Transpose) or op.perm.constant is None:
        return False
    return op.perm.ints == order and op.input.element == op.result.element


def _normalized(pixels: Value, mapping: ImageMapping, is_builtin: bool) -> Value:
    value = _cast(pixels, F32, is_builtin)
    mean, factor = np.array(mapping.mean, "f4"), (1 / np.array(mapping.std)).astype("f4")
    if is_builtin:
        return tfl.Mul(tfl.Sub(value, const(mean)).result, const(factor)).result
    normalized: b.Expr = (b.Expr(value) - mean) * factor
    return normalized.value


def _cast(value: Value, element: Element, is_builtin: bool) -> Value:
    if not is_builtin:
        return b.cast(value, element).value
    return tfl.Cast.to(value, element).result


def _transposed(value: Value, order: tuple[int, ...], is_builtin: bool) -> Value:
    if is_builtin:
        return tfl.Transpose(value, const(order)).result
    return b.transpose(b.Expr(value), order).value


def _transposed_output(value: Value, is_builtin: bool) -> Value:
    """x  ->  transpose(x), before any change of its type, so as to meet its inverse"""
    op: Op | None = value.op
    if isinstance(op, tfl.Dequantize) and is_trained_range(op.input.op):
        return _transposed(value, TO_NHWC, is_builtin)
    if isinstance(op, tfl.Transpose) and _is_transpose(op, TO_NCHW):
        return op.input
    if isinstance(op, tfl.Dequantize):
        return tfl.Dequantize(_transposed_output(op.input, is_builtin)).result
    if isinstance(op, tfl.Quantize) and (grid := grid_of(value)):
        return tfl.Quantize.to(_transposed_output(op.input, is_builtin), grid).result
    return _transposed(value, TO_NHWC, is_builtin)
