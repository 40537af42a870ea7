"""Philox in integer ops, so that a seed gives the numbers that it gives in TensorFlow.

LiteRT's own random ops take no seed at run time. A word is a uint32; arithmetic on words is done
in int64, whose halves a bitcast takes apart.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkiln.dialects import builder as b
from tensorkiln.dialects import tf
from tensorkiln.dialects.builder import Expr, Size
from tensorkiln.dialects.loops import for_loop
from tensorkiln.dialects.sizes import sizes_in
from tensorkiln.dialects.tf import stateless_random as spec
from tensorkiln.ir import F32, F64, I32, I64, U32, U64, Element
from tensorkiln.rewrite import require
from tensorkiln.transforms.composites.library.registry import composite


def _bitcast(x: Expr, element: Element) -> Expr:
    return x if x.element is element else b.op(tf.Bitcast, x, type=element)


class _Stream:
    """The words of one key, from one counter on. Both are held as int64."""

    def __init__(self, key: Expr, counter: Expr) -> None:
        self.key, self.counter = key, counter

    @staticmethod
    def keyed(key: Expr, counter: Expr, alg: Expr) -> _Stream:
        is_philox = alg.value.item in spec.PHILOX_ALGORITHMS
        require(is_philox, "only the Philox algorithm is made of builtin ops")
        return _Stream(_bitcast(key, I64), _bitcast(counter, I64))

    @staticmethod
    def seeded(seed: Expr) -> _Stream:
        mixed = _Stream(b.tensor([spec.SEED_KEY], I64), b.cast(seed, I64)).integers(2, I64)
        return _Stream(mixed[:1], mixed * [0, 1])

    def blocks(self, offsets: Expr) -> Expr:
        """Returns the words of the blocks at `counter + offsets`, flat."""
        start = self.counter[0]
        low = start + b.cast(offsets, I64)
        high = self.counter[1] + b.cast((start < 0) & (low >= 0), I64)
        words = _bitcast(b.stack([low, high], 1), U32)
        even, odd = words[:, :, 0], words[:, :, 1]
        keys = b.cast(b.cast(_bitcast(self.key[:1], U32), I64) + spec.PHILOX_KEY_OFFSETS, U32)
        for index in range(len(spec.PHILOX_KEY_OFFSETS)):
            halves = _bitcast(b.cast(even, I64) * spec.PHILOX_MULTIPLIERS, U32)
            even = b.op(tf.BitwiseXor, b.op(tf.BitwiseXor, halves[:, ::-1, 1], odd), keys[index])
            odd = halves[:, ::-1, 0]
        return b.reshape(b.stack([even, odd], 2), [-1])

    def words(self, count: Size) -> Expr:
        return self.blocks(b.arange((count + 3) // 4))[:count]

    def integers(self, count: Size, element: Element) -> Expr:
        if element.dtype.itemsize == 4:
            return _bitcast(self.words(count), element)
        return _bitcast(b.reshape(self.words(2 * count), [count, 2]), element)


@composite("StatelessRandomGetKeyCounter")
def key_and_counter(seed: Expr) -> list[Expr]:
    stream = _Stream.seeded(seed)
    return [_bitcast(stream.key, U64), _bitcast(stream.counter, U64)]


@composite("StatelessRandomGetKeyCounterAlg")
def key_counter_and_algorithm(seed: Expr) -> list[Expr]:
    return [*key_and_counter(seed), b.tensor(spec.PHILOX_ALGORITHMS[0])]


def _distribution(name: str) -> Callable[[Callable[..., Expr]], None]:
    """Defines both versions of an op by a function that draws `count` numbers from a stream."""

    def define(draw: Callable[..., Expr]) -> None:
        def fill(shape: Expr, stream: _Stream, *bounds: Expr, dtype: Element | None = None) -> Expr:
            sizes = sizes_in(shape.value)
            return b.reshape(draw(stream, b.product(sizes), *(bounds or [dtype])), sizes)

        @composite(name)
        def from_seed(shape: Expr, seed: Expr, *bounds: Expr, **attributes: Any) -> Expr:
            return fill(shape, _Stream.seeded(seed), *bounds, dtype=attributes.get("dtype"))

        @composite(f"{name}V2")
        def from_key(shape: Expr, *operands: Expr, **attributes: Any) -> Expr:
            stream = _Stream.keyed(*operands[:3])
            return fill(shape, stream, *operands[3:], dtype=attributes.get("dtype"))

    return define


def _fractions(words: Expr, bits: int = 23) -> Expr:
    """Returns each word's low bits as a float32 in [0, 1)."""
    return b.cast(_bitcast(words, I32) % 2**bits, F32) * 2.0**-bits


def _uniform(stream: _Stream, count: Size, dtype: Element) -> Expr:
    """Returns float32 numbers in [0, 1), from the bits that `dtype` would take."""
    if dtype is not F64:
        return _fractions(stream.words(count), spec.FRACTION_BITS[dtype])
    words = b.reshape(stream.words(2 * count), [count, 2])
    low = b.cast(b.cast(words[:, 1], I64), F32) * 2.0**-52
    return b.minimum(_fractions(words[:, 0], 20) + low, 1 - 2.0**-24)


def _box_muller(uniform: Expr) -> Expr:
    pairs = b.reshape(uniform, [-1, 2])
    radius = b.sqrt(b.log(b.maximum(pairs[:, :1], spec.LEAST_UNIFORM)) * -2)
    angle = pairs[:, 1:] * (2 * math.pi)
    return b.reshape(b.concat([b.sin(angle), b.cos(angle)], 1) * radius, [-1])


@_distribution("StatelessRandomUniform")
def _uniform_floats(stream: _Stream, count: Size, dtype: Element) -> Expr:
    return b.cast(_uniform(stream, count, dtype), dtype)


@_distribution("StatelessRandomNormal")
def _normal(stream: _Stream, count: Size, dtype: Element) -> Expr:
    uniform = _uniform(stream, count + count % 2, F64 if dtype is F64 else F32)
    return b.cast(_box_muller(uniform)[:count], dtype)


@_distribution("StatelessTruncatedNormal")
def _truncated_normal(stream: _Stream, count: Size, dtype: Element) -> Expr:
    require(dtype is not F64, "its float64 numbers cannot be drawn; draw float32")
    starts = b.cast(b.arange((count + 3) // 4), I64)[:, None] * spec.TRUNCATED_STRIDE
    words = stream.blocks(b.reshape(starts + np.arange(spec.TRUNCATED_BLOCKS), [-1]))
    tries = 4 * spec.TRUNCATED_BLOCKS
    normal = b.reshape(_box_muller(_fractions(words)), [-1, tries])
    _, accepted = b.results(tf.TopKV2, b.cast(abs(normal) < 2, I32) * np.arange(tries, 0, -1), 4)
    return b.cast(b.reshape(b.gather(normal, accepted, 1, 1), [-1])[:count], dtype)


_distribution("StatelessRandomUniformFullInt")(_Stream.integers)


@_distribution("StatelessRandomUniformInt")
def _uniform_integers(stream: _Stream, count: Size, low: Expr, high: Expr) -> Expr:
    """Draws low + bits mod (high − low), where the bits and the difference are unsigned."""
    require(low.element in (I32, I64), "it draws only int32 and int64")
    start = b.cast(low, I64)
    span = b.cast(high, I64) - start
    modulus = b.maximum(span, 1)
    if low.element is I32:
        return b.cast(start + b.cast(stream.words(count), I64) % modulus, I32)
    bits, half = stream.integers(count, I64), -(2**63) % modulus
    wrap = (half - modulus + half) % modulus  # −2⁶⁴, by which negative bits are off.
    offset = (bits % modulus - b.where(bits < 0, wrap, 0)) % modulus
    past_half = b.where((bits < 0) & (bits >= span), bits - span, bits)  # For a span from 2⁶³ on.
    return start + b.where(span < 0, past_half, offset)


@composite("StatelessMultinomial")
def multinomial(logits: Expr, num_samples: Expr, seed: Expr, *, output_dtype: Element) -> Expr:
    rows, (count,) = logits.size(0), sizes_in(num_samples.value)
    uniform = b.reshape(_uniform(_Stream.seeded(seed), rows * count, F64), [rows, count])
    logits = b.cast(logits, F32)
    is_finite = b.op(tf.IsFinite, logits)
    greatest = b.reduce_max(b.where(is_finite, logits, -np.inf), 1, keep_dims=True)
    sums = b.op(tf.Cumsum, b.where(is_finite, b.exp(logits - greatest), 0), 1)
    return b.op(tf.UpperBound, sums, uniform * sums[:, -1:], out_type=output_dtype)


@composite("StatelessShuffle")
def shuffle(x: Expr, key: Expr, counter: Expr, alg: Expr) -> Expr:
    if x.rank == 0:
        return x
    count = x.size(0)
    places, words = b.arange(count), b.cast(_Stream.keyed(key, counter, alg).words(count), I64)
    others = places + b.cast(words % b.cast(count - places, I64), I32)

    def swap(place: Expr, order: Expr) -> list[Expr]:
        other = b.gather(others, place)
        swapped = b.where(places == place, other, b.where(places == other, place, places))
        return [b.gather(order, swapped)]

    return b.gather(x, for_loop(count, swap, [places])[0])
