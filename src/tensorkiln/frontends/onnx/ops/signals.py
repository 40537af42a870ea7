"""Windows and Fourier transforms. The last axis holds a real number, or both parts of one."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import nn
from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.nn.indexing import along
from tensorkiln.frontends.onnx.node import (
    Maybe,
    Node,
    axes_of,
    sizes_of,
    translates,
)
from tensorkiln.frontends.onnx.tensors import element_numbered
from tensorkiln.ir import (
    F32,
    Array,
    Declined,
)

MAX_LENGTH = 4096  # A transform is a matmul, whose weights grow with the square of this.


def _cosine_window(size: Expr, periodic: int, output_datatype: int, *weights: float) -> Expr:
    (count,) = sizes_of(size)
    angles = b.cast(b.arange(count), F32) * (2 * math.pi) / b.cast(count - (not periodic), F32)
    terms = (b.cos(angles * n) * weight for n, weight in enumerate(weights))
    return b.cast(reduce(Expr.__add__, terms), element_numbered(output_datatype))


@translates("HannWindow")
def hann_window(size: Expr, *, periodic: int = 1, output_datatype: int = 1) -> Expr:
    return _cosine_window(size, periodic, output_datatype, 0.5, -0.5)


@translates("BlackmanWindow")
def blackman_window(size: Expr, *, periodic: int = 1, output_datatype: int = 1) -> Expr:
    return _cosine_window(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@translates("HammingWindow")
def hamming_window(
    size: Expr,
    *,
    periodic: int = 1,
    output_datatype: int = 1,
    alpha: float = 0.54,
    beta: float = 0.46,
    node: Node,
) -> Expr:
    weights = (alpha, -beta) if node.opset >= 29 else (25 / 46, -21 / 46)
    return _cosine_window(size, periodic, output_datatype, *weights)


def _basis(inputs: int, outputs: int, length: int, parts: int, inverse: bool = False) -> Array:
    """Returns the transform as [inputs, parts, outputs, 2]."""
    if not 0 < length <= MAX_LENGTH:
        raise Declined(f"its length must be from 1 to {MAX_LENGTH}")
    turns = np.outer(np.arange(inputs), np.arange(outputs)) % length / length
    waves = np.exp(2j * np.pi * turns) / length if inverse else np.exp(-2j * np.pi * turns)
    both = np.stack([waves, waves * 1j][:parts], 1)
    return np.stack([both.real, both.imag], -1)


@translates("DFT")
def dft(
    x: Expr,
    length: Maybe = None,
    axis: Maybe = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    node: Node,
) -> Expr:
    (place,) = axes_of([-2 if node.opset >= 20 else 1] if axis is None else axis, x.rank)
    size, parts, is_real = x.value.dim(place), x.value.dim(-1), inverse and onesided
    count = (2 * size - 2 if is_real else size) if length is None else length.value.item
    inputs = min(size, count // 2 + 1 if is_real else count)
    basis = _basis(
        inputs, count // 2 + 1 if onesided and not inverse else count, count, parts, bool(inverse)
    )
    if is_real:  # Each bin stands for its mirror image too.
        basis = basis[..., :1] * np.where(np.arange(inputs) * 2 % count, 2, 1)[:, None, None, None]
    rows = b.move_axis(along(x, place, slice(inputs)), place, -2)
    y = b.reshape(rows, [-1, inputs * parts]) @ basis.reshape(inputs * parts, -1)
    return b.move_axis(b.reshape(y, [*rows.sizes[:-2], *basis.shape[2:]]), -2, place)


@translates("STFT")
def stft(
    signal: Expr, step: Expr, window: Maybe = None, length: Maybe = None, *, onesided: int = 1
) -> Expr:
    """Builds a strided convolution with the windowed waves."""
    signal = signal[..., None] if signal.rank == 2 else signal  # As PyTorch writes it.
    count = (
        length.value.item
        if length is not None
        else signal.value.dim(1)
        if window is None
        else window.value.dim(0)
    )
    bins, parts = count // 2 + 1 if onesided else count, signal.value.dim(2)
    kernel = b.tensor(_basis(count, bins, count, parts).reshape(count, parts, -1), signal.element)
    kernel = kernel if window is None else kernel * window[:, None, None]
    y = b.op(nn.Conv, signal, kernel=kernel, strides=(step.value.item,))
    return b.reshape(y, [*y.sizes[:2], bins, 2])
