"""Smaller weights under float activations, which needs no samples.

float16, weight-only    op(x, dequantize(w)); the runtime widens `w`
dynamic                 op(x, w); the kernel quantizes `x` by its range on each call
weight-only-int4        likewise, with a scale for each block of 32 weights
a table in int8         dequantize(gather(w, ids)), so that only the rows picked are widened
"""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from tensorkiln.dialects import tfl
from tensorkiln.ir import F16, F32, I8, Array, Module, Op, Quantized, Value, const, unsplat
from tensorkiln.ir.weights import PackedArray, WeightFormat
from tensorkiln.quantize.blocks import block_scales
from tensorkiln.quantize.calibration import is_real
from tensorkiln.quantize.parameters import weight_type
from tensorkiln.quantize.recipe import Precision, Recipe
from tensorkiln.rewrite import erase_if_dead
from tensorkiln.transforms.optimize.pairs import starts_pair
from tensorkiln.transforms.optimize.trained import trained_grid

MIN_ELEMENTS = 1024  # Smaller weights gain too little for what they lose.
MIN_HALVED_ELEMENTS = 64  # Below this, a dequantize op takes more room than it saves.
MIN_BLOCKWISE_ELEMENTS = 1 << 20
HALF_RANGE = 2.0**-14, 65504.0  # Of float16's normal numbers.
MAX_BIAS_RATIO = 64  # To the largest weight, for a small bias to be halved with its filter.
NARROW_ROW, WIDE_ROW = 32, 128  # A scale for each row adds 12% and 3% to such tables.
MIN_ROW_GAIN = 4  # In noise: what those scales must gain for a table between the two.

_HYBRID = tfl.FullyConnected, tfl.Convolution, tfl.BatchMatMul, tfl.EmbeddingLookup
_HYBRID_RECURRENT = tfl.LongShortTermMemory, tfl.SimpleRecurrence


def weight_axes(op: Op) -> dict[int, int | None]:
    """Maps the index of each operand that is a weight to the axis of its output channels."""
    places: dict[int, int | None] = {}
    match op:
        case tfl.TflOp(quant=tfl.Weighted() as trait):
            places = {op.fields.operands.index(trait.weight): trait.axis}
        case tfl.Recurrent():
            names = enumerate(op.fields.operands)
            places = {place: None for place, name in names if name.endswith("weights")}
        case tfl.Conv3D() | tfl.Conv3DTranspose() | tfl.BatchMatMul():
            places = {1: None}
        case tfl.EmbeddingLookup():
            places = {1: 0}
        case tfl.Gather():
            places = {0: None}
    return places


def is_layer(op: Op) -> bool:
    """Returns whether `op` does a network's heavy work: it multiplies by weights, or is a loop."""
    is_lookup = isinstance(op, tfl.Gather | tfl.EmbeddingLookup)
    return bool(op.regions or (weight_axes(op) and not is_lookup))


def _float_weights(op: Op) -> dict[int, int | None]:
    return {
        place: axis for place, axis in weight_axes(op).items() if _is_finite(op.operands[place])
    }


def weight_only_recipe(module: Module) -> Recipe:
    matrices = (op for op in module.walk() if isinstance(op, tfl.FullyConnected))
    large = [op.loc for op in matrices if (op.filter.tensor.size or 0) >= MIN_BLOCKWISE_ELEMENTS]
    return Recipe("weight-only", dict.fromkeys(large, "weight-only-int4"))


def _is_finite(value: Value | None) -> bool:
    if value is None or value.constant is None or not is_real(value):
        return False
    array = unsplat(value.array)
    return bool(np.isfinite([array.min(initial=0), array.max(initial=0)]).all())


def veto(op: Op, precision: Precision) -> str:
    if block_size := precision.block_size:
        is_matrix = isinstance(op, tfl.FullyConnected) and _float_weights(op)
        if not (is_matrix and op.inputs[1].dim(-1) % block_size == 0):
            return f"blocks need a matrix whose depth is a multiple of {block_size}"
    elif precision.is_hybrid:
        is_grouped = isinstance(op, tfl.Conv2D) and op.input.tensor.shape is not None
        is_grouped = is_grouped and op.inputs[0].shape[-1] != op.inputs[1].shape[-1]
        if is_grouped or not isinstance(op, _HYBRID + _HYBRID_RECURRENT):
            return "it has no kernel for float inputs and integer weights"
    return ""


class WeightStore:
    """Stores each shared constant once for each way in which it is wanted."""

    def __init__(self, min_elements: int = MIN_ELEMENTS) -> None:
        self._min_elements = min_elements
        self._made: dict[Hashable, Value] = {}

    def shrink(self, op: Op, precision: Precision) -> None:
        places = self.places(op, precision)
        if not places:
            return
        if precision.weights is F16 and isinstance(op, tfl.Convolution) and op.bias is None:
            op.set_operands(op.written_operands())  # Zeros, which must be float16 too.
            places = self.places(op, precision)
        old, operands = op.inputs, list(op.operands)
        is_lookup = isinstance(op, tfl.Gather | tfl.EmbeddingLookup) and precision.weights is I8
        if is_lookup and isinstance(op, tfl.Gather):
            op.replace_with(self._gather_stored(op))
        else:
            for place, axis in places.items():
                widened = not (precision.is_hybrid or is_lookup)
                operands[place] = self._stored(op, place, precision, axis, widened)
            op.set_operands(operands)
            if precision.is_hybrid and "asymmetric_quantize_inputs" in op.fields.attributes:
                op.attributes["asymmetric_quantize_inputs"] = True
        erase_if_dead(x.op for x in old if x.op)

    def _gather_stored(self, op: tfl.Gather) -> Op:
        """gather(w, ids)  ->  dequantize(gather(q, ids)) · gather(the rows' scales, ids)

        The kernel takes one scale for a whole table. If that will do, the last factor is left out.
        """
        table, axis = op.params.array, op.axis % op.params.rank
        element = weight_type(table, I8, axis)
        by_row = not op.batch_dims and _wants_row_scales(element, table.size // table.shape[axis])
        if (key := (op.params, axis if by_row else None, op.block)) not in self._made:
            element = element if by_row else weight_type(table, I8, None)
            stated = Quantized(I8, 1.0, limits=element.limits) if by_row else element
            self._made[key] = tfl.QConst.of(element.quantize(table), stated).result
            self._made[key].name = op.params.name
        picked = tfl.Dequantize(op.replace(params=self._made[key]).result)
        if not by_row:
            return picked
        scales = element.scales.reshape([-1 if each == axis else 1 for each in range(table.ndim)])
        return tfl.Mul(picked.result, op.replace(params=const(scales, F32)).result)

    def places(self, op: Op, precision: Precision) -> dict[int, int | None]:
        """Maps the index of each weight worth shrinking to the axis of its channels."""
        sizes = {place: x.array.size for place, x in enumerate(op.operands) if x and _is_finite(x)}
        if precision.weights is F16:
            states = [op.fields.operands.index(name) for name in getattr(op, "states", ())]
            halved: dict[int, int | None] = {
                place: None
                for place, size in sizes.items()
                if size >= MIN_HALVED_ELEMENTS and place not in states and _fits_half(op, place)
            }
            if isinstance(op, tfl.Convolution) and 1 in halved and _has_modest_bias(op):
                halved[2] = None  # XNNPACK of runtime 2.19 misreads a float32 bias there.
            return halved
        places = _float_weights(op)  # A recurrent kernel wants all its matrices alike.
        return places if sum(sizes[place] for place in places) >= self._min_elements else {}

    def _stored(
        self, op: Op, place: int, precision: Precision, axis: int | None, widened: bool
    ) -> Value:
        value = op.operands[place]
        assert value is not None
        axis = axis if precision.per_channel else None
        key = value, precision.format, axis, widened, op.block
        if key not in self._made:
            assert precision.format is not None
            stored = stored_as(value.array, precision.format, axis)
            stored.name = value.name
            self._made[key] = tfl.Dequantize(stored).result if widened else stored
        return self._made[key]


def _wants_row_scales(by_row: Quantized, width: int) -> bool:
    """Returns whether a scale for each row pays. Those cost a wide table little, and a dense layer
    that is tied to it then has the same integers, which the file holds once."""
    noises = np.square(by_row.scales)
    is_uneven = bool(noises.max() > MIN_ROW_GAIN * noises.mean())
    return width >= (NARROW_ROW if is_uneven else WIDE_ROW)


def _fits_half(op: Op, place: int) -> bool:
    value = op.operands[place]
    assert value is not None
    peak = float(np.abs(unsplat(value.array)).max())
    return peak == 0 or HALF_RANGE[0] <= peak <= HALF_RANGE[1]


def _has_modest_bias(op: tfl.Convolution) -> bool:
    """Returns whether its bias would lose little more in float16 than its filter does."""
    if op.bias is None or not _is_finite(op.bias):
        return False
    reach = MAX_BIAS_RATIO * np.abs(unsplat(op.filter.array)).max()
    return bool(np.abs(op.bias.array).max() <= min(reach, HALF_RANGE[1]))


def stored_as(weights: Array, format: WeightFormat, axis: int | None) -> Value:
    """Returns a constant that holds `weights` in `format`. Blocks are made by chunks of rows."""
    if format.storage.is_float:
        return const(weights, format.storage)
    if not (block_size := format.block_size):
        element = weight_type(weights, format.storage, axis)
        return tfl.QConst.of(element.quantize(weights), element).result
    scales = np.empty((len(weights), weights.shape[1] // block_size), format.scale_type.dtype)

    def quantize(rows: slice) -> Array:
        chunk = np.ascontiguousarray(weights[rows])
        scales[rows].flat[:] = block_scales(chunk.reshape(-1, block_size), format.limits)
        return format.element(scales[rows]).quantize(chunk)

    stored = PackedArray.of(weights.shape, format.storage, quantize)
    return tfl.QConst.of(stored, format.element(scales)).result


def widen(module: Module) -> None:
    """Restores float32 weights in a file that was shrunk before."""
    has_pairs = any(map(starts_pair, module.walk()))
    for op in module.walk():
        if has_pairs and isinstance(op, tfl.Dequantize) and trained_grid(op.result):
            continue  # The activations' ranges were found with just these integers.
        if isinstance(op, tfl.Dequantize | tfl.Densify):
            if (real := _widened(op.input)) is not None:
                old = op.input.op
                op.replace_with([real])
                erase_if_dead([old] if old else [])
        elif isinstance(op, tfl.TflOp) and op.results and all(map(is_real, op.results)):
            old_operands = op.inputs
            op.set_operands(
                x and ((tfl.quantized_element(x) and _widened(x)) or x) for x in op.operands
            )
            erase_if_dead(x.op for x in old_operands if x.op)


def _widened(value: Value) -> Value | None:
    array = value.op.compute() if isinstance(value.op, tfl.SparseConst) else value.constant
    if array is None or not (value.element.is_float or tfl.quantized_element(value)):
        return None
    real = const(tfl.real_values(value, array), F32)
    real.name = value.name
    return real
