"""Loops and branches that run without returning to Python."""

import _thread
import threading

import numpy as np
import pytest

import tensorkiln
from support.commands import succeed
from support.native import (
    INT8,
    assert_matches_numpy,
    constant,
    graph,
    layer,
    named,
    region,
    repeat,
    samples,
)
from tensorkiln.dialects import tfl
from tensorkiln.errors import ModelError
from tensorkiln.ir import BOOL, F32, I32, Module, Tensor, const
from tensorkiln.runtime import native
from tensorkiln.runtime.native.plan import TURNS
from tensorkiln.text import print_module

COUNT, MATRIX = Tensor((), I32), Tensor((6, 6), F32)


def assert_loops(build, *types, counts=(0, 1, 5)):
    func = graph(lambda *inputs: named(build(*inputs)), COUNT, *types)
    for count in counts:  # Also in an arena that is reused, as the guarded one is not.
        inputs = [np.array(count, np.int32), *samples(func)[1:]]
        assert_matches_numpy(func, inputs=inputs)
        assert_matches_numpy(func, lambda f, x: native.compile_function(f)(*x), inputs)


def recurrence(count, x, state):
    def body(turn, outputs, state):
        row = tfl.Gather(x, turn).result
        state = tfl.Tanh(tfl.Add(layer(tfl.FullyConnected, state, (6, 6)).result, row).result)
        start = tfl.Pack([turn, const(0)]).result
        return tfl.DynamicUpdateSlice(outputs, state.result, start).result, state.result

    return repeat(count, body, constant((6, 6)), state)


def test_a_recurrent_layer():
    assert_loops(recurrence, MATRIX, Tensor((1, 6), F32))


def test_an_index_that_a_late_turn_gets_wrong():
    with pytest.raises(ModelError, match=r"tfl.gather.* 6 is outside \[0, 6\)"):
        assert_loops(recurrence, MATRIX, Tensor((1, 6), F32), counts=[2**31 - 1])


@pytest.mark.parametrize("element", [F32, INT8], ids=["f32", "int8"])
def test_carried_values_that_swap_or_view_each_other(element):
    def build(count, *initial):
        def body(_, a, b, c, kept):
            return b, a, tfl.Transpose(c, const([1, 0])).result, kept

        return repeat(count, body, *initial)

    assert_loops(build, *[Tensor((6, 6), element)] * 4)


def test_what_a_loop_captures_outlives_its_last_use_in_a_turn():
    def build(count, x):
        captured = tfl.Exp(x).result

        def body(_, y):
            y = tfl.Mul(captured, y).result
            for _ in range(3):
                y = tfl.Softmax(layer(tfl.FullyConnected, y, (6, 6)).result).result
            return [y]

        return repeat(count, body, x)

    assert_loops(build, MATRIX)


def test_a_captured_input_is_not_updated_in_place():
    def build(count, x):
        def body(turn, total):
            start = tfl.Pack([turn, const(0)]).result
            return [
                tfl.Add(total, tfl.DynamicUpdateSlice(x, constant((1, 6)), start).result).result
            ]

        return repeat(count, body, constant((6, 6)))

    assert_loops(build, MATRIX)


def test_loops_and_branches_nest():
    def build(count, x):
        def body(turn, y):
            is_odd = tfl.Cast.to(tfl.FloorMod(turn, const(2)).result, BOOL).result
            inner = region(lambda: repeat(turn, lambda _, z: [tfl.Add(z, x).result], y))
            return tfl.If(is_odd, inner, region(lambda: [tfl.Neg(y).result])).results

        return repeat(count, body, x)

    assert_loops(build, MATRIX)


def test_a_long_loop_is_resumed():
    def build(count):
        return repeat(count, lambda turn, total: [tfl.Add(total, turn).result], const(0))

    assert_loops(build, counts=[TURNS // 2, TURNS + 1])


def test_an_endless_loop_can_be_interrupted():
    def build(x):
        return tfl.While([x], region(lambda _: [const(True)], [x]), region(lambda y: [y], [x]))

    program = native.compile_function(graph(build, COUNT))
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        program(np.array(0, np.int32))


def test_a_loop_whose_carried_shape_changes_is_refused():
    def build(x):
        return named(repeat(const(2), lambda _, y: [tfl.Concatenation([y, y], 0).result], x))

    with pytest.raises(ModelError, match="gives other types"):
        native.compile_function(graph(build, MATRIX))


def test_a_lowered_program_keeps_its_native_loop(tmp_path):
    func = graph(lambda *inputs: named(recurrence(*inputs)), COUNT, MATRIX, Tensor((1, 6), F32))
    source, lowered = tmp_path / "source.mlir", tmp_path / "lowered.mlir"
    source.write_text(print_module(Module.of(func.clone())))
    lowered.write_text(succeed("opt", source, "--tf-executor-to-tfrt-pipeline"))
    assert "tfl.while" in lowered.read_text()
    model, inputs = tensorkiln.load(lowered), [np.array(4, np.int32), *samples(func)[1:]]
    assert_matches_numpy(func, lambda _, x: model._run(*x), inputs)
