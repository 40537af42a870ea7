"""The search for rewrites, and upstream's device transforms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.mlir import assert_same_values, op_names
from support.rules import as_text, t, w
from support.tflite_files import floats, function
from tensorkiln.analysis import running_ops
from tensorkiln.backends.tflite.devices.files import find_targets
from tensorkiln.backends.tflite.devices.rewrites import fit
from tensorkiln.dialects import tfl
from tensorkiln.ir import Module, const

GPU, ETHOS_U, MICRO = find_targets(["gpu", "ethos-u", "micro"])
INT8_ETHOS_U = ETHOS_U._replace(floats_as="int8")


def fitted(target, types, graph):
    return assert_same_values(as_text(types, graph), lambda m: fit(m, target), rtol=1e-4, atol=1e-4)


def test_what_runs_is_left_alone():
    assert op_names(fitted(GPU, "1x4x4x8", t.Gelu)) == ["tfl.gelu"]


def test_what_no_rewrite_helps_is_left_alone():
    assert op_names(fitted(ETHOS_U, "2x2x2x2x2", t.LogSoftmax)) == ["tfl.log_softmax"]


def test_the_reshapes_between_lowered_ops_cancel():
    def shuffle(x):
        groups = t.Tanh(t.Transpose(t.Reshape(x, [1, 4, 4, 2, 3]), [0, 1, 2, 4, 3]))
        return t.Reshape(groups, [1, 4, 4, 6])

    assert op_names(fitted(GPU, "1x4x4x6", shuffle)).count("tfl.reshape") == 2


def test_an_op_is_rewritten_only_for_the_type_that_it_will_have():
    assert op_names(fitted(MICRO, "8", t.Relu6)) == ["tfl.relu6"]
    assert op_names(fitted(MICRO._replace(floats_as="int8"), "8", t.Relu6)) == ["tfl.add"]


def test_a_layer_too_large_for_a_gpus_buffers_is_split():
    weights = np.broadcast_to(np.float32(1), (50_000, 768))
    module = Module.of(function(lambda x: tfl.FullyConnected(x, const(weights)), x=floats(1, 768)))
    fit(module, GPU)
    *layers, joined = running_ops(module)
    assert all(map(GPU.supports, layers)) and joined.result.shape == (1, 50_000)
    assert isinstance(joined, tfl.Concatenation)


@settings(max_examples=150)
@given(st.data(), st.sampled_from([GPU, INT8_ETHOS_U, MICRO]))
def test_ops_of_any_rank_are_lowered(data, target):
    shape = data.draw(st.lists(st.integers(1, 3), min_size=1, max_size=6))
    axes = range(len(shape))

    def each(strategy):
        return [data.draw(strategy(size)) for size in shape]

    def any_of(*choices):
        return each(lambda _: st.sampled_from(choices))

    starts, axis = each(lambda size: st.integers(0, size - 1)), data.draw(st.sampled_from(axes))
    graphs = [
        lambda x: t.Transpose(x, data.draw(st.permutations(axes))),
        lambda x: t.Mean(x, sorted({axis, *data.draw(st.sets(st.sampled_from(axes)))}), True),
        lambda x: t.Mul(x, w(*each(lambda size: st.sampled_from([1, size])))),
        lambda x: t.Sub(t.ReduceMax(x, [axis], True), x),
        lambda x: t.StridedSlice(x, starts, shape, any_of(1, 2)),
        lambda x: t.Pad(x, any_of([0, 0], [1, 0], [0, 1])),
        lambda x: t.Tile(x, any_of(1, 2)),
        lambda x: t.Pack([x, t.Abs(x)], axis),
        lambda x: t.Softmax(x),
    ]
    module = fitted(target, "x".join(map(str, shape)), data.draw(st.sampled_from(graphs)))
    for op in running_ops(module):
        assert isinstance(op, tfl.Reshape) or target.supports(op), target.refusal(op)


@pytest.mark.parametrize(
    ("device", "types", "graph", "left"),
    [
        (
            "gpu",
            "2 2",
            lambda x, y: t.Pack([x, y]),
            "reshape reshape concatenation reshape reshape",
        ),
        ("gpu", "1x2x2x4", lambda x: t.Split(3, x, 2), "slice slice"),
        ("gpu", "3 3", t.SquaredDifference, "mul add mul"),
        ("gpu", "2x4", lambda x: t.FullyConnected(x, w(3, 4)), "reshape conv_2d reshape"),
        ("nnapi", "1x3x3x2", lambda x: t.Mean(x, [1, 2], True), "average_pool_2d"),
    ],
)
def test_upstreams_transforms(device, types, graph, left):
    module = assert_same_values(as_text(types, graph), f"tfl-device-transform-{device}")
    assert op_names(module) == [f"tfl.{name}" for name in left.split()]
