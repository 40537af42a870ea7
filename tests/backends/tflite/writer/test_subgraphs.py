"""Regions become subgraphs, and come back as regions."""

import numpy as np
import pytest

from support.tflite_files import floats, function, run, unpack
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.evaluate import Evaluator
from tensorkiln.frontends.tflite import import_tflite_bytes
from tensorkiln.ir import I32, Block, Module, Region, Tensor, const, verify

INPUTS = {"x": np.array([1, 2], np.float32), "y": np.array([5, -7], np.float32)}


def region(build, *types):
    block = Block(types)
    block.append(tfl.Yield(list(build(*block.arguments))))
    return Region(block)


def loop(x, y, body):
    """Three times: a, b = body(a, b)."""
    types = Tensor((), I32), x.type, y.type
    more = region(lambda i, a, b: tfl.Less(i, const(3)).results, *types)
    step = region(lambda i, a, b: [tfl.Add(i, const(1)).result, *body(a, b)], *types)
    return tfl.While([const(0), x, y], more, step).results[1:]


def branch(x, then, otherwise):
    positive = tfl.Greater(tfl.Sum(x, const([0])).result, const(0.0)).result
    return tfl.If(positive, region(then), region(otherwise)).results


def add(x, y):
    return tfl.Add(x, y).result


GRAPHS = {
    "captures": lambda x, y, c: loop(x, y, lambda a, b: (add(a, y), add(add(b, x), c))),
    "swap": lambda x, y, c: loop(x, y, lambda a, b: (b, a)),
    "shift": lambda x, y, c: loop(x, y, lambda a, b: (add(a, b), a)),
    "twice": lambda x, y, c: loop(x, y, lambda a, b: [add(a, b)] * 2),
    "yields what is outside": lambda x, y, c: loop(x, y, lambda a, b: (y, c)),
    "then": lambda x, y, c: branch(x, lambda: (add(y, c), x), lambda: (c, c)),
    "else": lambda x, y, c: branch(y, lambda: (add(y, c), x), lambda: (c, c)),
    "passes on": lambda x, y, c: branch(x, lambda: (y, y), lambda: (x, y)),
    "captures nothing": lambda x, y, c: branch(x, lambda: (c, add(c, c)), lambda: (c, c)),
    "nested": lambda x, y, c: loop(
        x,
        y,
        lambda a, b: branch(b, lambda: (a, y), lambda: loop(a, b, lambda p, q: (p, add(q, x)))),
    ),
}


@pytest.mark.parametrize("size", [2, None])
@pytest.mark.parametrize("name", GRAPHS)
def test_litert_agrees_and_a_round_trip_settles(name, size):
    def build(x, y):
        constant = x.block.append(const([0.5, 3.0]).op).result
        return dict(zip("ab", GRAPHS[name](x, y, constant)))

    module = Module.of(function(build, x=floats(size), y=floats(size)))
    data, expected = export_tflite(module).to_bytes(), Evaluator(module)(INPUTS)
    np.testing.assert_equal(run(data, **INPUTS), expected)
    np.testing.assert_equal(run(data, xnnpack=True, **INPUTS), expected)

    imported = import_tflite_bytes(data)
    verify(imported)
    assert len(list(imported.body.block)) == 1
    np.testing.assert_equal(Evaluator(imported)(INPUTS), expected)
    again = export_tflite(imported).to_bytes()
    np.testing.assert_equal(run(again, **INPUTS), expected)
    sizes = [[(s.name, len(s.operators or ())) for s in unpack(x).subgraphs] for x in (data, again)]
    assert sizes[0] == sizes[1]
