"""Ops that make a tensor from sizes and numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.nn import indexing
from tensorkiln.dialects.sizes import differs, larger
from tensorkiln.frontends.torch.ops.promotion import (
    DType,
    Operand,
    Placement,
    Sizes,
    converted,
    result_type,
)
from tensorkiln.frontends.torch.ops.registry import Training, aten, require
from tensorkiln.ir import F32, I32, Element, Op

MAX_COUNT = 1 << 24  # Of a range that is written out.


def _filled(sizes: Sizes, value: Operand, element: Element) -> Expr:
    return b.fill(sizes, converted(value, element)) if sizes else converted(value, element)


@aten("full")
def full(
    size: Sizes,
    fill_value: Operand,
    dtype: DType = None,
    layout: Placement = None,
    device: Placement = None,
    pin_memory: Placement = None,
) -> Expr:
    return _filled(size, fill_value, dtype or result_type(fill_value))


@aten("full_like")
def full_like(
    x: Expr,
    fill_value: Operand,
    dtype: DType = None,
    layout: Placement = None,
    device: Placement = None,
    pin_memory: Placement = None,
    memory_format: Placement = None,
) -> Expr:
    return _filled(x.sizes, fill_value, dtype or x.element)


@aten("new_full")
def new_full(
    x: Expr,
    size: Sizes,
    fill_value: Operand,
    dtype: DType = None,
    layout: Placement = None,
    device: Placement = None,
    pin_memory: Placement = None,
) -> Expr:
    return _filled(size, fill_value, dtype or x.element)


def _define_filled(name: str, value: int) -> None:
    @aten(name)
    def sized(
        size: Sizes,
        dtype: DType = None,
        layout: Placement = None,
        device: Placement = None,
        pin_memory: Placement = None,
        memory_format: Placement = None,
    ) -> Expr:
        return _filled(size, value, dtype or F32)

    @aten(f"{name}_like")
    def like(
        x: Expr,
        dtype: DType = None,
        layout: Placement = None,
        device: Placement = None,
        pin_memory: Placement = None,
        memory_format: Placement = None,
    ) -> Expr:
        return _filled(x.sizes, value, dtype or x.element)

    @aten(f"new_{name}")
    def new(
        x: Expr,
        size: Sizes,
        dtype: DType = None,
        layout: Placement = None,
        device: Placement = None,
        pin_memory: Placement = None,
    ) -> Expr:
        return _filled(size, value, dtype or x.element)


_define_filled("zeros", 0)
_define_filled("ones", 1)
_define_filled("empty", 0)


@aten("empty_strided empty_permuted")
def empty_strided(
    size: Sizes,
    stride: Placement = None,
    physical_layout: Placement = None,
    dtype: DType = None,
    layout: Placement = None,
    device: Placement = None,
    pin_memory: Placement = None,
) -> Expr:
    return _filled(size, 0, dtype or F32)


@aten("fill")
def fill(x: Expr, value: Operand) -> Expr:
    return _filled(x.sizes, value, x.element)


@aten("zero")
def zero(x: Expr) -> Expr:
    return fill(x, 0)


@aten("scalar_tensor")
def scalar_tensor(
    s: Operand,
    dtype: DType = None,
    layout: Placement = None,
    device: Placement = None,
    pin_memory: Placement = None,
) -> Expr:
    return converted(s, dtype or F32)


@aten("arange.default")
def arange_to(
    end: Any,
    dtype: DType = None,
    layout: Placement = None,
    device: Placement = None,
    pin_memory: Placement = None,
) -> Expr:
    return arange(0, end, 1, dtype)


@aten("arange.start arange.start_step")
def arange(
    start: Any,
    end: Any,
    step: Any = 1,
    dtype: DType = None,
    layout: Placement = None,
    device: Placement = None,
    pin_memory: Placement = None,
) -> Expr:
    element = result_type(start, end, step)
    if any(isinstance(x, Expr) for x in (start, end, step)):
        bounds = (converted(x, F32 if element.is_float else I32) for x in (start, end, step))
        return b.op(tf.Range, *bounds)
    count = _checked_count(math.ceil((end - start) / step))
    return b.tensor((start + np.arange(count) * step).astype((dtype or element).dtype))


def _checked_count(count: int) -> int:
    require(count <= MAX_COUNT, f"with over {MAX_COUNT:,} elements")
    return count


@aten("linspace")
def linspace(
    start: Any,
    end: Any,
    steps: Size,
    dtype: DType = None,
    layout: Placement = None,
    device: Placement = None,
    pin_memory: Placement = None,
) -> Expr:
    if isinstance(steps, Expr) or isinstance(start, Expr) or isinstance(end, Expr):
        require(dtype is None or dtype.is_float, "of integers, with computed bounds")
        start, end = converted(start, F32), converted(end, F32)
        step: Expr = (end - start) / b.cast(larger(steps - 1, 1), F32)
        return b.tensor(start) + b.cast(b.arange(steps), F32) * step
    return b.tensor(np.linspace(start, end, _checked_count(steps)).astype((dtype or F32).dtype))


@aten("eye")
def eye(
    n: Size,
    m: Size | None = None,
    dtype: DType = None,
    layout: Placement = None,
    device: Placement = None,
    pin_memory: Placement = None,
) -> Expr:
    return b.arange(n)[:, None] == b.arange(n if m is None else m)


@aten("one_hot")
def one_hot(x: Expr, num_classes: Size = -1) -> Expr:
    x = b.cast(x, I32)
    count = num_classes if differs(num_classes, -1) else b.reduce_max(x, range(x.rank)) + 1
    return b.expand_dims(x, -1) == b.arange(count)


def _define_random(name: str, kind: type[Op]) -> None:
    @aten(name)
    def sized(
        size: Sizes,
        dtype: DType = None,
        layout: Placement = None,
        device: Placement = None,
        pin_memory: Placement = None,
    ) -> Expr:
        return b.op(kind, b.vector(size), dtype=F32)

    @aten(f"{name}_like")
    def like(
        x: Expr,
        dtype: DType = None,
        layout: Placement = None,
        device: Placement = None,
        pin_memory: Placement = None,
        memory_format: Placement = None,
    ) -> Expr:
        return b.op(kind, b.vector(x.sizes), dtype=F32)


_define_random("rand", tf.RandomUniform)
_define_random("randn", tf.RandomStandardNormal)


@aten("randperm")
def randperm(
    n: Size,
    dtype: DType = None,
    layout: Placement = None,
    device: Placement = None,
    pin_memory: Placement = None,
) -> Expr:
    return indexing.sort(b.op(tf.RandomUniform, b.vector([n]), dtype=F32), 0)[1]


@aten("bernoulli")
def bernoulli(x: Expr, p: Operand = 0.5) -> Expr:
    raise Training("draws a random mask, as stochastic depth does")
