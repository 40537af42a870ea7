"""Seeded random graphs of floats, with broadcasts, dynamic sizes and shared values."""

import numpy as np
import tensorflow as tf

from support.random_idioms import MOVES

MAX_ELEMENTS = 3000
MAX_MAGNITUDE = 100


class RandomGraph:
    """A function of `inputs`, which the converter is told have `shapes`."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.inputs = [self.array(self.shape())]
        if self.chance(0.4):
            self.inputs.append(self.array(self.broadcastable(self.inputs[0].shape)))
        openness = self.pick(0, 0, 0, "batch", 0.5)
        self.shapes = [self._opened(x.shape, openness) for x in self.inputs]
        self.values, self.steps = [tf.constant(x) for x in self.inputs], []
        length = self.random.integers(2, 12)
        while len(self.steps) < length:
            self._grow()
        extra = self.random.integers(len(self.values), size=self.pick(0, 0, 1, 2))
        self.outputs = [len(self.values) - 1, *extra]

    def __call__(self, *inputs):
        values = list(inputs)
        for _, function, operands in self.steps:
            values.append(function(*(values[place] for place in operands)))
        return [values[place] for place in self.outputs]

    def __repr__(self):
        shapes = [tuple(value.shape) for value in self.values[len(self.inputs) :]]
        steps = (f"{name}{operands} -> {to}" for (name, _, operands), to in zip(self.steps, shapes))
        return "\n".join([f"inputs {self.shapes}", *steps, f"outputs {self.outputs}"])

    def resized_inputs(self):
        """Inputs with other dynamic sizes, if the graph takes them."""
        if not any(None in shape for shape in self.shapes):
            return []
        grown = [
            self.array([n + (told is None and n > 1) for n, told in zip(x.shape, shape)])
            for x, shape in zip(self.inputs, self.shapes)
        ]
        try:
            results = self(*map(tf.constant, grown))
        except (tf.errors.OpError, ValueError):
            return []
        return [grown] if all(map(_is_tame, results)) else []

    def _opened(self, shape, openness):
        if openness == "batch":
            return [None, *shape[1:]][: len(shape)]
        return [None if self.chance(openness) else size for size in shape]

    def _grow(self):
        weights = np.array([*MOVES.values()])
        move = [*MOVES][self.random.choice(len(MOVES), p=weights / weights.sum())]
        count, last = move.__code__.co_argcount - 1, len(self.values) - 1
        operands = [int(n) for n in self.random.integers(last + 1, size=count)]
        operands[0] = last if self.chance(0.85) else operands[0]
        examples = [self.values[place] for place in operands]
        if (function := move(self, *(tuple(x.shape) for x in examples))) is None:
            return
        try:
            # oneDNN's kernels take some shapes that a graph refuses, such as too large a window.
            with tf.Graph().as_default():
                function(*(tf.compat.v1.placeholder(x.dtype, x.shape) for x in examples))
            result = function(*examples)
        except (tf.errors.OpError, ValueError):
            return
        if _is_tame(result):
            self.values.append(result)
            self.steps.append((move.__name__, function, operands))

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def size(self):
        return self.pick(1, 1, 2, 3, 3, 4, 4, 5, 6)

    def shape(self):
        return [self.size() for _ in range(self.pick(0, 1, 2, 2, 2, 3, 3, 4, 4, 4, 4, 4, 4, 5))]

    def axis(self, shape):
        return int(self.random.integers(-len(shape), len(shape)))

    def axes(self, shape):
        return [
            axis - len(shape) * self.chance(0.3) for axis in range(len(shape)) if self.chance(0.4)
        ]

    def array(self, shape):
        return np.asarray(self.random.standard_normal(shape), np.float32)

    def weights(self, *shape):
        return self.array(shape) / np.float32(np.sqrt(np.prod(shape[:-1])))

    def broadcastable(self, shape):
        """Mostly a scalar or one for each channel; else with axes dropped, shrunk or grown."""
        varied = [self.size() if n == 1 and self.chance(0.3) else self.pick(1, n) for n in shape]
        start = self.random.integers(len(shape) + 1)
        common = [], shape[-1:], shape[-1:], shape[-1:], shape
        return self.pick(*common, varied, varied[start:], [self.pick(1, 2), *varied])

    def constant(self, shape):
        array = self.array(self.broadcastable(shape))
        special = self.pick(0, 1, -1, 0.5, 2, 3, 6)
        return np.full_like(array, special) if self.chance(0.25) else array


def _is_tame(tensor):
    array = tensor.numpy()
    return 0 < array.size <= MAX_ELEMENTS and array.ndim <= 6 and abs(array).max() < MAX_MAGNITUDE
