"""Random numbers that are a pure function of a seed, as TensorFlow's CPU kernels draw them.

The generator is Philox 4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
It maps a 64-bit key and a 128-bit counter to a block of four 32-bit words.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorkiln import ir
from tensorkiln.ir import (
    BF16,
    F16,
    F32,
    F64,
    I32,
    I64,
    U64,
    Array,
    Element,
    Op,
    Tensor,
    Value,
    described_shape,
)

PHILOX_ALGORITHMS = 1, 3  # Philox by name, and "auto_select".
PHILOX_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
PHILOX_KEY_OFFSETS = np.outer(np.arange(10), [0x9E3779B9, 0xBB67AE85])  # For each round.
SEED_KEY = 0x02461E29_3EC8F720  # It scrambles a seed into a key and a counter.
FRACTION_BITS: dict[Element, int] = {F32: 23, F16: 10, BF16: 7}
LEAST_UNIFORM = 1e-7  # Box-Muller takes no logarithm of less.
# Each four truncated normals are the first four within ±2 from a run of blocks of their own.
TRUNCATED_STRIDE = 256
TRUNCATED_BLOCKS = 4  # So many hold fewer than four with a probability of 2e-15.


def _philox(key: Array, counter: Array, offsets: Array) -> Array:
    """Returns the words of the blocks at `counter + offsets`, flat."""
    low = counter[0] + offsets.astype(np.uint64).ravel()
    high = counter[1] + (low < counter[0]).astype(np.uint64)
    words = np.stack([low, high], 1).view(np.uint32)
    for round_key in (key[:1].view(np.uint32) + PHILOX_KEY_OFFSETS).astype(np.uint32):
        products = words[:, ::2] * np.array(PHILOX_MULTIPLIERS, np.uint64)
        words, odd = np.ascontiguousarray(products).view(np.uint32)[:, ::-1], words[:, 1::2]
        words[:, ::2] ^= odd ^ round_key
    return words.flatten()


def _words(key: Array, counter: Array, count: int) -> Array:
    return _philox(key, counter, np.arange(-(-count // 4)))[:count]


def _key_and_counter(seed: Array) -> tuple[Array, Array]:
    mixed = _philox(np.array([SEED_KEY], np.uint64), seed.astype(np.uint64), np.zeros(1))
    key, high = mixed.view(np.uint64)
    return np.array([key]), np.array([0, high], np.uint64)


def _fractions(words: Array, bits: int = 23) -> Any:
    return (words % 2**bits / 2**bits).astype(np.float32)


def _doubles(words: Array) -> Any:
    return words[::2] % 2**20 / 2**20 + words[1::2] / 2**52


def _box_muller(uniform: Array) -> Any:
    radius = np.sqrt(-2 * np.log(np.maximum(uniform[::2], LEAST_UNIFORM)))
    angle = 2 * np.pi * uniform[1::2]
    return np.stack([np.sin(angle) * radius, np.cos(angle) * radius], 1).ravel()


def _check_algorithm(alg: Array) -> None:
    if alg.item() not in PHILOX_ALGORITHMS:
        raise NotImplementedError


class StatelessRandomGetAlg(Op, name="tf.StatelessRandomGetAlg"):
    def infer(self) -> Tensor:
        return Tensor((), I32)

    def compute(self) -> Any:
        return PHILOX_ALGORITHMS[0]


class StatelessRandomGetKeyCounter(Op, name="tf.StatelessRandomGetKeyCounter"):
    seed: Value

    def infer(self) -> list[Tensor]:
        return [Tensor([1], U64), Tensor([2], U64)]

    def compute(self, seed: Array) -> Any:
        return _key_and_counter(seed)


class StatelessRandomGetKeyCounterAlg(
    StatelessRandomGetKeyCounter, name="tf.StatelessRandomGetKeyCounterAlg"
):
    def infer(self) -> list[Tensor]:
        return [*super().infer(), Tensor((), I32)]

    def compute(self, seed: Array) -> Any:
        return *_key_and_counter(seed), PHILOX_ALGORITHMS[0]


class StatelessFill(Op):
    """Fills a shape from a seed or, in an op's second version, from a key and a counter."""

    shape: Value

    def result_shape(self) -> ir.Shape:
        return described_shape(self.shape)

    def draw(self, key: Array, counter: Array, count: int, *bounds: Array) -> Any:
        """Returns at least `count` numbers."""
        raise NotImplementedError

    def compute(self, shape: Array, *operands: Array) -> Any:
        if "seed" in self.fields.operands:
            (key, counter), bounds = _key_and_counter(operands[0]), operands[1:]
        else:
            (key, counter, alg), bounds = operands[:3], operands[3:]
            _check_algorithm(alg)
        count = math.prod(shape.tolist())
        return self.draw(key, counter, count, *bounds)[:count].reshape(shape.tolist())


class _Seeded(StatelessFill):
    seed: Value


class _Keyed(StatelessFill):
    key: Value
    counter: Value
    alg: Value


class _Typed(StatelessFill):
    dtype: Element = F32

    def result_element(self) -> Element:
        return self.dtype


class _Uniform(_Typed):
    def draw(self, key: Array, counter: Array, count: int, *bounds: Array) -> Any:
        if self.dtype is F64:
            return _doubles(_words(key, counter, 2 * count))
        return _fractions(_words(key, counter, count), FRACTION_BITS[self.dtype])


class _Normal(_Typed):
    def draw(self, key: Array, counter: Array, count: int, *bounds: Array) -> Any:
        count += count % 2
        if self.dtype is F64:
            return _box_muller(_doubles(_words(key, counter, 2 * count)))
        return _box_muller(_fractions(_words(key, counter, count)))


class _TruncatedNormal(_Typed):
    def draw(self, key: Array, counter: Array, count: int, *bounds: Array) -> Any:
        if self.dtype is F64:
            raise NotImplementedError
        offsets = np.arange(-(-count // 4))[:, None] * TRUNCATED_STRIDE
        words = _philox(key, counter, offsets + np.arange(TRUNCATED_BLOCKS))
        normal = _box_muller(_fractions(words)).reshape(-1, 4 * TRUNCATED_BLOCKS)
        accepted = np.argsort(abs(normal) >= 2, kind="stable")[:, :4]
        return np.take_along_axis(normal, accepted, 1).ravel()


class _FullInt(_Typed):
    dtype: Element = U64

    def draw(self, key: Array, counter: Array, count: int, *bounds: Array) -> Any:
        dtype = self.result.dtype
        return _words(key, counter, count * dtype.itemsize // 4).view(dtype)


class _UniformInt(StatelessFill):
    def result_element(self) -> Element:
        return self.inputs[-1].element

    def draw(self, key: Array, counter: Array, count: int, *bounds: Array) -> Any:
        (low, high), dtype = bounds, self.result.dtype
        if low >= high:
            raise ValueError(f"its range from {low} to {high} is empty")
        bits = _words(key, counter, count * dtype.itemsize // 4).view(f"u{dtype.itemsize}")
        return (bits % (int(high) - int(low))).astype(dtype) + low


# fmt: off
class StatelessRandomUniform(_Uniform, _Seeded, name="tf.StatelessRandomUniform"): ...
class StatelessRandomUniformV2(_Uniform, _Keyed, name="tf.StatelessRandomUniformV2"): ...
class StatelessRandomNormal(_Normal, _Seeded, name="tf.StatelessRandomNormal"): ...
class StatelessRandomNormalV2(_Normal, _Keyed, name="tf.StatelessRandomNormalV2"): ...
class StatelessTruncatedNormal(_TruncatedNormal, _Seeded, name="tf.StatelessTruncatedNormal"): ...
# fmt: on


class StatelessTruncatedNormalV2(_TruncatedNormal, _Keyed, name="tf.StatelessTruncatedNormalV2"):
    pass


class StatelessRandomUniformFullInt(_FullInt, _Seeded, name="tf.StatelessRandomUniformFullInt"): ...


class StatelessRandomUniformFullIntV2(_FullInt, _Keyed, name="tf.StatelessRandomUniformFullIntV2"):
    pass


class StatelessRandomUniformInt(_UniformInt, _Seeded, name="tf.StatelessRandomUniformInt"):
    minval: Value
    maxval: Value


class StatelessRandomUniformIntV2(_UniformInt, _Keyed, name="tf.StatelessRandomUniformIntV2"):
    minval: Value
    maxval: Value


class StatelessMultinomial(Op, name="tf.StatelessMultinomial"):
    """Draws classes from softmax(logits) for each row, by inverting its cumulative sum."""

    logits: Value
    num_samples: Value
    seed: Value
    output_dtype: Element = I64

    def result_shape(self) -> ir.Shape:
        return self.logits.shape[0], described_shape(self.num_samples)[0]

    def result_element(self) -> Element:
        return self.output_dtype

    def compute(self, logits: Array, count: Array, seed: Array) -> Any:
        words = _words(*_key_and_counter(seed), 2 * len(logits) * count.item())
        uniform = np.minimum(_doubles(words), 1 - 2**-24).astype(np.float32)
        uniform = uniform.reshape(len(logits), count.item())
        logits = np.where(np.isfinite(logits), logits, -np.inf)
        sums = np.cumsum(np.exp(logits - logits.max(1, keepdims=True)), 1)
        return (sums[:, None] <= (uniform * sums[:, -1:])[..., None]).sum(2)


class StatelessShuffle(Op, name="tf.StatelessShuffle"):
    """Permutes the first axis by the Fisher-Yates shuffle."""

    value: Value
    key: Value
    counter: Value
    alg: Value

    def compute(self, value: Array, key: Array, counter: Array, alg: Array) -> Any:
        _check_algorithm(alg)
        if value.ndim == 0:
            return value
        order = list(range(len(value)))
        for place, word in enumerate(_words(key, counter, len(order)).tolist()):
            other = place + word % (len(order) - place)
            order[place], order[other] = order[other], order[place]
        return value[order]
