"""Ops that rearrange, repeat or pad one tensor."""

from __future__ import annotations

import math
from enum import StrEnum
from typing import Any

import numpy as np

from tensorkiln.dialects.common.neutral import zero_of
from tensorkiln.dialects.common.shapes import product, total, with_axis, without_axes
from tensorkiln.ir import (
    Array,
    Dim,
    MaybeDims,
    Op,
    Value,
    described_dims,
    format_shape,
    shape_of,
)


class MirrorMode(StrEnum):
    REFLECT = "REFLECT"
    SYMMETRIC = "SYMMETRIC"


class Reshape(Op):
    input: Value
    shape: Value
    symbolic = True

    def result_shape(self) -> MaybeDims:
        shape = described_dims(self.shape)
        if self.input.tensor.shape is None or shape.count(None) > 1:
            return shape
        if None not in shape and Dim in map(type, self.input.dims):
            return shape  # Nothing is left to solve for, or to check.
        size = product(self.input.dims)
        # One dynamic entry is whatever the fixed ones leave, however the model computed it.
        if isinstance(size, int) and shape_of(shape).count(None) == 1:
            shape = shape_of(shape)
        known = product(n for n in shape if n is not None)
        if size is None or known is None or known == 0:
            return shape
        is_fixed = isinstance(size, int) and isinstance(known, int)
        if is_fixed and (size % known if None in shape else size != known):
            source = format_shape(self.input.shape)
            raise ValueError(f"{source} does not reshape to {format_shape(shape)}")
        return tuple(size // known if n is None else n for n in shape)

    def compute(self, input: Array, shape: Array) -> Any:
        sizes = shape.ravel().tolist()
        if 0 in sizes and -1 in sizes:  # The runtimes solve for -1 without the zeros of each side.
            known = math.prod(size for size in sizes if size > 0)
            sizes[sizes.index(-1)] = math.prod(filter(None, input.shape)) // known
        return input.reshape(sizes)


class ExpandDims(Op):
    input: Value
    axis: Value
    symbolic = True

    def result_shape(self) -> MaybeDims:
        return with_axis(self.input.dims, self.axis.item, 1)

    def compute(self, input: Array, axis: Array) -> Any:
        return np.expand_dims(input, axis.item())


class Squeeze(Op):
    """With no `squeeze_dims`, every axis of size 1 goes."""

    input: Value
    squeeze_dims: tuple[int, ...] = ()
    symbolic = True

    def result_shape(self) -> MaybeDims:
        if self.squeeze_dims:
            return without_axes(self.input.dims, self.squeeze_dims)
        return tuple(size for size in self.input.static_shape if size != 1)

    def compute(self, input: Array) -> Any:
        return np.squeeze(input, tuple({axis % input.ndim for axis in self.squeeze_dims}) or None)


class Transpose(Op):
    """Axis i of the result is axis `perm[i]` of the input."""

    input: Value
    perm: Value
    symbolic = True

    def result_shape(self) -> MaybeDims:
        if self.perm.constant is None or self.input.tensor.shape is None:
            return (None,) * self.perm.dim(0)
        shape, perm = self.input.dims, self.perm.ints
        if len(perm) != len(shape) or without_axes(shape, perm):
            raise ValueError(f"{list(perm)} does not permute the axes of {format_shape(shape)}")
        return tuple(shape[axis] for axis in perm)

    def compute(self, input: Array, perm: Array) -> Any:
        return input.transpose(perm.tolist())


class Reverse(Op):
    input: Value
    axes: Value
    symbolic = True

    def compute(self, input: Array, axes: Array) -> Any:
        return np.flip(input, tuple(axes.ravel().tolist()))


class Tile(Op):
    input: Value
    multiples: Value

    def result_shape(self) -> MaybeDims:
        pairs = zip(self.input.dims, described_dims(self.multiples), strict=True)
        return tuple(map(product, pairs))

    def compute(self, input: Array, multiples: Array) -> Any:
        return np.tile(input, multiples.tolist())


class BroadcastTo(Op):
    input: Value
    shape: Value

    def result_shape(self) -> MaybeDims:
        return described_dims(self.shape)

    def compute(self, input: Array, shape: Array) -> Any:
        return np.broadcast_to(input, shape.tolist())


class Padded(Op):
    """`paddings[axis]` is the number of elements added before and after."""

    input: Value
    paddings: Value

    def result_shape(self) -> MaybeDims:
        amounts = described_dims(self.paddings)
        sizes = zip(self.input.dims, amounts[::2], amounts[1::2], strict=True)
        return tuple(map(total, sizes))


class Pad(Padded):
    """Pads with zeros."""

    def compute(self, input: Array, paddings: Array) -> Any:
        return _pad(input, paddings, constant_values=zero_of(input.dtype))


class PadV2(Padded):
    constant_values: Value

    def compute(self, input: Array, paddings: Array, value: Array) -> Any:
        return _pad(input, paddings, constant_values=value.reshape(()))


class MirrorPad(Padded):
    mode: MirrorMode

    def compute(self, input: Array, paddings: Array) -> Any:
        return _pad(input, paddings, mode=self.mode.lower())


def _pad(input: Array, paddings: Array, **how: Any) -> Any:
    """Pads as NumPy does, but also takes a scalar."""
    return np.pad(input, paddings, **how) if input.ndim else input
