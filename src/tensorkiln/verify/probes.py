"""Seeded inputs for a signature.

A model's type does not say which sizes and values it accepts, so these are guesses in order of
preference, and the first that the source model runs on is used.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from tensorkiln.dialects.func import Signature
from tensorkiln.ir import STRING, U8, Array, Module, Quantized, Shape, Value
from tensorkiln.runtime.values import Arrays
from tensorkiln.verify.index_ranges import indexed_sizes

MAX_ELEMENTS = 1 << 22  # Of an input, as far as its dynamic dimensions decide.

# For the first and the second call. Image networks want multiples of 32, audio ones long clips.
BATCHES = (1,), (2, 1)
LENGTHS = (10, 32, 64, 128, 224, 1024, 16000, 1, 3), (13, 64, 96, 256, 2048, 24000, 2, 4)
# Half-open ranges for integer inputs. A divisor or a size must not be 0, and an axis is small.
SMALL_INTEGERS = (0, 8), (1, 8), (0, 2), (1, 2), (0, 1)
PIXELS = 0, 256

Bounds = tuple[int, int]


def guesses(module: Module, signature: Signature, call: int, positive: bool) -> Iterator[Arrays]:
    """Yields inputs for the first (0) or second (1) call. `positive` keeps floats in (0, 1).

    It also tries 0 and 1 first for integers that index nothing, which may be a mask.
    """
    # Normal inputs saturate many classifiers, whose softmax then hides small faults.
    signs = [True] if positive or call == 1 else [False, True]
    values = signature.inputs
    if not any(value.element.is_float for value in values.values()):
        signs = signs[:1]
    ranges = _integer_ranges(module, list(values.values()), positive)
    guessed = _shapes(module, [value.tensor.shape for value in values.values()], call)
    sizes = (_tied(list(values.values()), shapes) for shapes in guessed)
    for is_positive, shapes, bounds in itertools.product(signs, sizes, ranges):
        random = np.random.default_rng(call)
        yield {
            name: _draw(module, value, shape, random, integers, is_positive)
            for (name, value), shape, integers in zip(values.items(), shapes, bounds)
        }


def _integer_ranges(
    module: Module, inputs: Sequence[Value], as_masks: bool
) -> list[tuple[Bounds | None, ...]]:
    """Returns guesses of a range for each input, or None for one that holds no integers.

    Indices come from the whole of the largest axis that they index, then of the smaller ones.
    """
    sizes = [indexed_sizes(module, value) for value in inputs]

    def ranges(small: Bounds, choice: int | None) -> Iterator[Bounds | None]:
        for value, own in zip(inputs, sizes):
            if own and choice is not None:
                yield 0, own[min(choice, len(own) - 1)]
            elif value.element is U8 and small == SMALL_INTEGERS[0]:
                yield PIXELS
            else:
                yield small if value.element.is_integer else None

    choices = range(max(map(len, sizes), default=0))
    trials = [
        *itertools.product([(0, 2)] * as_masks, choices or [None]),
        *itertools.product(SMALL_INTEGERS[:2], choices),
        *itertools.product(SMALL_INTEGERS, [None]),
    ]
    return list(dict.fromkeys(tuple(ranges(*trial)) for trial in trials))


def _shapes(
    module: Module, declared: Sequence[Shape | None], call: int
) -> Iterator[list[tuple[int, ...]]]:
    ranks = (2, 4, 3, 1) if None in declared else (0,)
    has_dynamic_depth = any(shape is None or shape[-1:] == (None,) for shape in declared)
    depths = [None, *_weight_sizes(module)] if has_dynamic_depth else [None]
    seen = []
    for batch, rank, length, depth in itertools.product(
        BATCHES[call], ranks, LENGTHS[call], depths
    ):
        patterns = [(None,) * rank if shape is None else shape for shape in declared]
        shapes = [_filled(pattern, batch, length, depth) for pattern in patterns]
        small = all(
            math.prod(shape) <= max(MAX_ELEMENTS, 2 * math.prod(filter(None, pattern)))
            for shape, pattern in zip(shapes, patterns)
        )
        if small and shapes not in seen:
            seen.append(shapes)
            yield shapes


def _tied(inputs: Sequence[Value], shapes: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Gives dimensions of one name one size: a fixed one, or that in the input of highest rank."""
    named = [
        (value.shape[axis] is not None, len(shape), name, shape[axis])
        for value, shape in zip(inputs, shapes)
        for axis, name in enumerate(value.dim_names)
        if name
    ]
    sizes: dict[str | None, int] = {name: size for *_, name, size in sorted(named)}
    return [
        tuple(
            size if fixed is not None else sizes.get(name, size)
            for size, fixed, name in zip(shape, value.shape, value.dim_names)
        )
        if value.dim_names
        else shape
        for value, shape in zip(inputs, shapes)
    ]


def _filled(shape: Shape, batch: int, length: int, depth: int | None) -> tuple[int, ...]:
    sizes = [length] * len(shape)
    if len(shape) > 1:
        sizes[0] = batch
    if shape and depth:
        sizes[-1] = depth
    return tuple(guess if size is None else size for size, guess in zip(shape, sizes))


def _weight_sizes(module: Module) -> list[int]:
    """Returns the sizes of early weights, one of which a dynamic last axis usually must match."""
    arrays = (op.attributes.get("value") for op in module.walk())
    sizes = (size for array in arrays if isinstance(array, np.ndarray) for size in array.shape)
    return list(dict.fromkeys(sizes))[:12]


def _draw(
    module: Module,
    value: Value,
    shape: tuple[int, ...],
    random: np.random.Generator,
    integers: Bounds | None,
    positive: bool,
) -> Array:
    element = value.element
    if isinstance(element, Quantized):
        return element.dequantize(random.integers(*element.limits, shape, endpoint=True))
    if element is STRING:
        words = np.array([b"", b"word", *itertools.islice(_words(module), 16)], object)
        return np.asarray(random.choice(words, shape), object)
    if integers is not None:
        least, count = integers[0], len(range(*integers))
        repeats = math.prod(shape) > count  # Distinct indices reach more rows, and suit a scatter.
        return np.asarray(least + random.choice(count, shape, replace=repeats), element.dtype)
    if element.dtype == bool:
        return np.asarray(random.random(shape) < 0.7)
    real = random.uniform(0.05, 0.95, shape) if positive else random.standard_normal(shape)
    if element.is_complex:
        return np.asarray(real + 1j * random.standard_normal(shape), element.dtype)
    return np.asarray(real, element.dtype)


def _words(module: Module) -> Iterator[bytes]:
    """Yields the model's own strings, so that some hit its tables."""
    for op in module.walk():
        if (array := op.constant) is not None and array.dtype == object:
            yield from array.flat
