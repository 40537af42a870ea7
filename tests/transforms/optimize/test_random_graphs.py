"""Seeded graphs of the ops that the rules know, with shared values, dynamic sizes and many 1s."""

import contextlib
import random

import numpy as np
import pytest

from support.mlir import assert_same_values, op_names
from support.rules import SAME, as_text, optimize_and_compare, t, w
from tensorkiln.dialects import tfl
from tensorkiln.errors import ModelError
from tensorkiln.ir import NotKnown, const
from tensorkiln.text import parse


class Graph:
    """Each `add_` method applies an op to `x`. Those that do not suit it are drawn again."""

    def __init__(self, draws):
        self.random = draws
        self.pick = self.random.choice
        shape = [self.pick("1234") for _ in range(self.pick([2, 3, 4, 4]))]
        shape[0], shape[1] = self.pick([shape[0], "?"]), self.pick([*shape[1] * 4, "?"])
        self.type = "x".join(shape)

    def __call__(self, x):
        self.values = [x]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        steps += [self.add_transpose, self.add_constant, self.add_binary] * 2
        while len(self.values) < 14:
            with contextlib.suppress(ModelError, NotKnown, IndexError):
                y = self.pick(steps)(self.pick(self.values[-1:] * 6 + self.values[-4:]))
                if 0 < y.rank <= 4 and 0 not in y.shape:
                    self.values.append(y)
        return dict.fromkeys([self.values[-1], self.pick(self.values[-6:])])

    def axis(self, x):
        return self.random.randrange(-x.rank, x.rank)

    def add_constant(self, x):
        shape = [self.pick([1, n or 1]) for n in x.shape[self.axis(x) :]]
        c = self.pick([w(*shape) + 2, w(x.dim(-1)) - 2, np.full(shape, self.pick([1, 6]), "f4")])
        op = self.pick([t.Add, t.Sub, t.Mul, t.Maximum, t.Minimum])
        return self.pick([op(x, c), op(c, x), t.Div(x, c)])

    def add_binary(self, x):
        y = self.pick(self.values)
        return self.pick([t.Add, t.Sub, t.Mul])(x, y, self.pick(list(tfl.Activation)[:4]))

    def add_unary(self, x):
        return self.pick([t.Relu, t.Relu6, t.ReluN1To1, t.Neg, t.Tanh, t.Softmax])(x)

    def add_transpose(self, x):
        return t.Transpose(x, self.random.sample(range(x.rank), x.rank))

    def add_reshape(self, x):
        tail = [x.dim(axis) for axis in range(self.axis(x) % x.rank, x.rank)]
        return t.Reshape(x, [-1, *self.pick([tail[::-1], [int(np.prod(tail))]])])

    def add_unit_axis(self, x):
        axis = self.axis(x)
        return t.Squeeze(x, (axis,)) if x.shape[axis] == 1 else t.ExpandDims(x, axis)

    def add_reduction(self, x):
        op = self.pick([t.Mean, t.Sum, t.ReduceMax])
        return op(x, [self.axis(x), self.axis(x)], self.pick([False, True]))

    def add_pad(self, x):
        amounts = [self.pick([[0, 0], [0, 0], [1, 1], [0, 1]]) for _ in x.shape]
        return t.Pad(x, self.pick([amounts, [[0, 0], [1, 1], [1, 1], [0, 0]]]))

    def add_join(self, x):
        axis = self.axis(x)
        parts = t.Split(axis, x, 2) if x.shape[axis] in (2, 4) else [x, t.Tanh(x)]
        return t.Concatenation(parts, self.pick([axis, self.axis(x)]))

    def add_broadcast(self, x):
        return t.Tile(x, [self.pick([1, 2]) if n == 1 else 1 for n in x.shape])

    def add_product(self, x):
        matrix = const(w(x.dim(-1), self.pick([1, 3])) / x.dim(-1))
        return t.BatchMatMul(x, matrix) if x.rank > 1 else x

    def add_convolution(self, x):
        side, stride = self.pick([1, 3]), self.pick([1, 2])
        filter = w(2, side, side, x.dim(3)) / (side * x.dim(3))
        padding = self.pick([SAME, tfl.Padding.VALID]) if None not in x.shape[1:] else SAME
        return t.Conv2D(x, filter, padding=padding, stride_h=stride, stride_w=stride)


def valid_graph(draws):
    while True:
        graph = Graph(draws)
        text = as_text(graph.type, graph)
        with contextlib.suppress(ModelError):  # Dynamic sizes may meet others that differ.
            assert_same_values(text)
            return text


@pytest.mark.parametrize("seed", range(150))
def test_values_are_kept_and_transposes_do_not_multiply(seed):
    text = valid_graph(random.Random(seed))
    before, after = op_names(parse(text)), op_names(optimize_and_compare(text)[0])
    assert after.count("tfl.transpose") <= before.count("tfl.transpose")
