"""One-line cases for the optimizer's rules. Each is printed as MLIR text, which the passes get.

    fires(rule, "2x3 2x3", lambda x, y: t.Relu(t.Add(x, y)), "add")

names a rule, the inputs' types (f32 unless stated), a graph, and the ops that must be left.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import pytest

from support.mlir import assert_same_values, op_names, seeded_inputs
from tensorkiln import pipeline
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.dialects.func import Func, Return, signatures
from tensorkiln.evaluate import Evaluator
from tensorkiln.ir import SCALARS, Module, Tensor, Value, const
from tensorkiln.rewrite import limit_rewrites, rules_in
from tensorkiln.runtime.litert import LiteRT
from tensorkiln.text import print_module

RELU, RELU6, SAME = tfl.Activation.RELU, tfl.Activation.RELU6, tfl.Padding.SAME


class Builder:
    """`t.Add(x, 1.0)` is the result of `tfl.Add`. Numbers and arrays become constant operands."""

    def __init__(self, dialect):
        self.dialect = dialect

    def __getattr__(self, name):
        kind = getattr(self.dialect, name)

        def build(*positional, **named):
            given = dict(zip(kind.fields.kinds, positional)) | named
            for field in given.keys() & set(kind.fields.operands):
                operand = given[field]
                is_list = field == "values"
                given[field] = list(map(_value, operand)) if is_list else _value(operand)
            results = kind(**given).results
            return results[0] if len(results) == 1 else results

        return build


t = Builder(tfl)


def _value(operand):
    return operand if operand is None or isinstance(operand, Value) else const(operand)


def w(*shape):
    """Seeded weights."""
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def size(x, axis):
    """shape(x)[axis], as the running model computes it."""
    return t.StridedSlice(t.ShapeOf(x), [axis], [axis + 1], [1], shrink_axis_mask=1)


def as_text(types, graph):
    function = Func.empty("main", map(_type, types.split()))
    results = graph(*function.arguments)
    function.body.block.append(Return([results] if isinstance(results, Value) else list(results)))
    return print_module(Module.of(function))


def _type(spelled):
    words = spelled.split("x")
    element = SCALARS[words.pop()] if words[-1] in SCALARS else SCALARS["f32"]
    return Tensor((None if word == "?" else int(word) for word in words), element)


def optimize_and_compare(text, *, inputs=None, on_litert=True):
    """The optimized module, whose values are checked, and the names of the rules that fired."""
    fired = set()
    with limit_rewrites(math.inf) as trial:
        trial.allows = lambda name, op: fired.add(name) or True
        steps = pipeline.optimize_tfl()
        module = assert_same_values(text, *steps, inputs=inputs, rtol=1e-4, atol=1e-5)
    if on_litert:
        (signature,) = signatures(module)
        fed = dict(zip(signature.inputs, inputs or seeded_inputs(signature)))
        expected, file = Evaluator(module)(fed), export_tflite(module).to_bytes()
        for xnnpack in (False, True):
            for name, actual in LiteRT(file, xnnpack=xnnpack)(fed).items():
                np.testing.assert_allclose(actual, expected[name], 1e-4, 1e-4, strict=True)
    return module, fired


class Case(NamedTuple):
    rule: str
    types: str
    graph: Any
    left: str | None  # None: the rule must not fire.
    options: dict

    def check(self):
        module, fired = optimize_and_compare(as_text(self.types, self.graph), **self.options)
        assert (self.rule in fired) == (self.left is not None), print_module(module)
        if self.left is not None:
            assert sorted(op_names(module)) == sorted(f"tfl.{x}" for x in self.left.split())


def fires(rule, types, graph, left, **options):
    return Case(rule, types, graph, left, options)


def stays(rule, types, graph, **options):
    """The source's own ops need not be ones that LiteRT runs."""
    return Case(rule, types, graph, None, {"on_litert": False, **options})


def family_test(family, *cases):
    """The test of one file of rules, each of which needs a case of both kinds."""
    for rule in rules_in(family):
        kinds = {case.left is None for case in cases if case.rule == rule.name}
        assert kinds == {False, True}, f"{rule.name} lacks a case"

    @pytest.mark.parametrize("case", cases, ids=lambda case: case.rule)
    def test(case):
        case.check()

    return test
