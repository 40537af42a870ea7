"""Whole models with a branch, a resource variable or a fused LSTM."""

import numpy as np

from support.rules import t, w
from support.tflite_files import floats, function
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func, Return
from tensorkiln.ir import Block, Module, Region, Symbol, const

SHAPE = 1, 5, 3


def whole(graph, *others, shape=SHAPE):
    return Module.of(function(lambda x: {"y": graph(x)}, x=floats(*shape)), *others)


def branching():
    def graph(x):
        branches = Block(), Block()
        for block, kind in zip(branches, (t.Tanh, t.Abs)):
            block.append(tfl.Yield([kind(x)]))
        is_positive = t.Greater(t.Reshape(t.Slice(x, [0, 0, 0], [1, 1, 1]), [1]), 0.0)
        return tfl.If(is_positive, *map(Region, branches)).result

    return whole(graph)


def accumulating(shape=SHAPE):
    start = Func.empty("start", (), private=True)
    start.body.block.append(tfl.AssignVariable(t.VarHandle(shared_name="total"), const(w(*shape))))
    start.body.block.append(Return([]))

    def graph(x):
        x.block.append(tfl.CallOnce(Symbol("start")))
        handle = t.VarHandle(shared_name="total")
        total = t.Add(x.block.append(tfl.ReadVariable.build([handle], {}, [x.type])).result, x)
        x.block.append(tfl.AssignVariable(handle, total))
        return t.Tanh(total)

    return whole(graph, start, shape=shape)


def lstm(units=4, *, input_gate=True, peepholes=False, projection=False, norm=False, **options):
    def gates(*shape):
        return [np.roll(w(*shape), gate) / 2 if gate or input_gate else None for gate in range(4)]

    def graph(x):
        batch = x.dim(int(options.get("time_major", False)))
        states = [tfl.Variable.build((), {}, [floats(batch, units)]).result for _ in range(2)]
        weights = [*gates(units, 3), *gates(units, units), *[w(units) if peepholes else None] * 3]
        weights += [*gates(units), w(units, units) if projection else None, None]
        norms = [w(units) if norm else None] * 4
        return t.UnidirectionalSequenceLSTM(x, *weights, *states, *norms, **options)

    return whole(graph)
