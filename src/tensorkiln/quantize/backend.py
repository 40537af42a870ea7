"""What the quantizer must know of a dialect's ops."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tensorkiln.dialects.common.windows import Window
from tensorkiln.ir import F32, Array, Module, Op, Quantized, Region, Scalar, Value, const
from tensorkiln.quantize.calibration import EvaluatorProbe, Probe, is_real
from tensorkiln.quantize.recipe import Precision
from tensorkiln.rewrite import erase_if_dead


def replace_operand(op: Op, place: int, value: Value) -> None:
    """Replaces an operand, and erases the old one's producer if nothing else needs it."""
    old = op.operands[place]
    op.set_operands([*op.operands[:place], value, *op.operands[place + 1 :]])
    erase_if_dead([old.op] if old and old.op else [])


def replace_constant(op: Op, place: int, array: Array) -> None:
    """Replaces a constant operand, and gives the new one the old one's name."""
    old, new = op.operands[place], const(array, F32)
    new.name = old.name if old else ""
    replace_operand(op, place, new)


class Layer(NamedTuple):
    """An op that is linear in its weights. `input`, `weight` and `bias` are operand indices.

    Channels come last in its input and result. With `axis`, the weights' output channels, moved
    to the front, the other axes read (window..., input channels of a group).
    """

    op: Op
    input: int
    weight: int
    bias: int | None = None
    axis: int | None = None  # None if the kernel takes only one scale for all the weights.
    window: Window | None = None  # None for a matmul.
    groups: int = 1
    has_patches: bool = True  # Each result is one patch of the input times one row of weights.
    clamp: tuple[float | None, float | None] = (None, None)  # Its activation, such as ReLU6.
    mixes_types: bool = True  # Whether its weights may be narrower integers than its input.

    def operand(self, place: int) -> Value:
        value = self.op.operands[place]
        assert value is not None
        return value

    def to_matrices(self, weights: Array) -> Array:
        """Reshapes the weights to [groups, outputs of a group, depth]."""
        rows = np.moveaxis(weights, self.axis or 0, 0)
        return rows.reshape(self.groups, len(rows) // self.groups, -1)

    def from_matrices(self, matrices: Array, shape: tuple[int, ...]) -> Array:
        axis = self.axis or 0
        rows = matrices.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :])
        return np.ascontiguousarray(np.moveaxis(rows, 0, axis))

    def with_inputs_scaled(self, weights: Array, factors: Array) -> Array:
        """Returns the weights, with those of input channel `c` multiplied by `factors[c]`."""
        matrices = self.to_matrices(weights)
        taps = matrices.reshape(*matrices.shape[:2], -1, len(factors) // self.groups)
        return self.from_matrices(taps * factors.reshape(self.groups, 1, 1, -1), weights.shape)

    def input_strengths(self, weights: Array, channels: int) -> Array:
        """Returns the root mean square of the weights that meet each input channel."""
        taps = self.to_matrices(weights).reshape(self.groups, -1, channels // self.groups)
        return np.ravel(np.sqrt(np.square(taps).mean(1)))

    def patches(self, input: Array, depth: int, most: int, seed: int) -> Array:
        """Returns up to `most` im2col patches for `to_matrices`: [patches, groups, depth]."""
        if self.window is None:
            rows = input.reshape(-1, 1, depth)
            return rows[_pick(len(rows), most, seed)]
        padded = self.window.pad(input)
        places = np.arange(math.prod(padded.shape[:-1])).reshape(*padded.shape[:-1], 1)
        taps = [view for _, view in self.window.taps(places)]
        corners = taps[0].ravel()
        offsets = np.array([view.flat[0] for view in taps]) if corners.size else corners
        picked = corners[_pick(len(corners), most, seed), None] + offsets
        found = padded.reshape(-1, self.groups, input.shape[-1] // self.groups)[picked]
        return np.reshape(found.swapaxes(1, 2), (len(picked), self.groups, depth))


def _pick(count: int, most: int, seed: int) -> Array | slice:
    if count <= most:
        return slice(None)
    return np.random.default_rng(seed).choice(count, most, replace=False)


class Backend:
    """A dialect's answers. The defaults suit one whose only integer kernels are its layers."""

    quantize_op: type[Op]
    dequantize_op: type[Op]

    def quantize(self, value: Value, element: Quantized) -> Value:
        raise NotImplementedError

    def dequantize(self, value: Value) -> Value:
        raise NotImplementedError

    def layer(self, op: Op) -> Layer | None:
        raise NotImplementedError

    def veto(self, op: Op, precision: Precision) -> str:
        """Returns why `op` cannot have this precision, or ""."""
        return "" if self.layer(op) else "it has no integer kernel"

    def real_operands(self, op: Op) -> dict[int, Value]:
        """Returns, by index, the operands that its integer form reads through a quantize."""
        return {place: x for place, x in enumerate(op.operands) if x and is_real(x)}

    def shares_scale(self, op: Op) -> bool:
        """Returns whether it copies stored values, so that operands and results need one scale."""
        return False

    def fixed_result(self, op: Op, storage: Scalar) -> Quantized | None:
        """Returns the parameters that its kernel dictates."""
        return None

    def least_result_scale(self, op: Op, operand_scales: Mapping[int, float]) -> float:
        """Returns the scale below which the kernel's multiplier would overflow."""
        return 0.0

    def keeps_channels(self, op: Op) -> bool:
        """Returns whether scaling a channel of all real operands scales only that of its result."""
        return False

    def gate_of(self, op: Op) -> Value | None:
        """Returns the operand that only multiplies the others, and so takes no part in that."""
        return None

    def body_of(self, function: str) -> Region:
        """Returns the body of a function that layers call."""
        raise NotImplementedError

    def probe(self, module: Module, key: str, extremes_only: bool = False) -> Probe:
        """Returns a probe. With `extremes_only`, only its arrays' channel ranges are right."""
        return EvaluatorProbe(module, key)
