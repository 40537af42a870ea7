"""One compiled function takes many lengths. Its padding holds NaN, which must reach no result."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorkiln
from support.native import (
    INT8,
    GuardedProgram,
    assert_matches_numpy,
    constant,
    graph,
    guarded,
    layer,
    named,
    random_array,
    region,
    repeat,
    typed,
)
from tensorkiln.backends.tflite.writer import export_tflite
from tensorkiln.dialects import tfl
from tensorkiln.ir import BOOL, F32, I8, I32, Module, Quantized, Tensor, const
from tensorkiln.runtime import native
from tensorkiln.runtime.executor import Executor
from tensorkiln.runtime.native.kernels import winograd
from tensorkiln.runtime.padding import dispatch

SAME = {"padding": tfl.Padding.SAME}
SEQUENCE, IMAGE = Tensor((None, None, 6), F32), Tensor((1, None, None, 18), F32)
LENGTHS = (2, 9), (1, 5), (2, 67), (2, 128), (2, 64)


@pytest.fixture
def compiled(monkeypatch):
    """The functions that are compiled."""
    functions, compile_function = [], native.compile_function

    def record(function, *options):
        functions.append(function)
        return compile_function(function, *options)

    monkeypatch.setattr(native, "compile_function", record)
    return functions


def shaped(type, sizes):
    remaining = iter(sizes[-type.shape.count(None) :])
    return tuple(size or next(remaining) for size in type.shape)


def assert_pads(build, *types, lengths=LENGTHS):
    """All lengths run on the program that the first gets, whose capacity is 128."""
    func = graph(build, *(types or [SEQUENCE]))
    programs = dispatch.PaddedPrograms(func, 1)
    compiler = mock.Mock(side_effect=lambda f, _, extents: GuardedProgram(f, extents=extents))
    with (
        mock.patch.object(native, "compile_function", compiler),
        mock.patch.multiple(dispatch, LEAST_LENGTH=128, LEAST_TOKENS=1),
    ):
        for sizes in lengths:
            inputs = [
                random_array(shaped(x.type, sizes), x.element, x.index) for x in func.arguments
            ]
            program = programs.program_for(tuple(x.shape for x in inputs))
            assert program is not None
            assert_matches_numpy(func, lambda _, arrays, run=program: run(*arrays), inputs)
    assert compiler.call_count == 1


def size(x, axis):
    return tfl.Gather(tfl.ShapeOf(x).result, const(axis)).result


def vector(*items):
    return tfl.Pack([const(x) if isinstance(x, int) else x for x in items]).result


def reshaped(x, *shape):
    return tfl.Reshape(x, vector(*shape)).result


def transposed(x, *order):
    return tfl.Transpose(x, const(order)).result


def steps(x, start=0, stop=None, step=1):
    bounds = vector(0, start), vector(0, 0 if stop is None else stop), const([1, step])
    is_reversed = step < 0
    return tfl.StridedSlice(x, *bounds, 1 + 2 * is_reversed, 1 + 2 * (stop is None)).result


def positions(x):
    return tfl.Range(const(0), size(x, 1), const(1)).result


def as_image(x):
    return tfl.ExpandDims(x, const(1)).result


def attention(x):
    is_seen = tfl.LessEqual(positions(x), reshaped(positions(x), -1, 1)).result
    scores = tfl.SelectV2(is_seen, tfl.BatchMatMul(x, x, adj_y=True).result, const(-3.0)).result
    return tfl.BatchMatMul(tfl.Softmax(scores).result, x).result


def shared_keys(x):
    """Two heads are rows of one matmul, as converters write grouped attention."""
    batch, length = size(x, 0), size(x, 1)
    heads = transposed(reshaped(x, batch, length, 2, 3), 0, 2, 1, 3)
    keys = tfl.Split(const(2), x, 2).results[0]
    scores = tfl.BatchMatMul(reshaped(heads, batch, -1, 3), keys, adj_y=True).result
    result = tfl.BatchMatMul(tfl.Softmax(scores).result, x).result
    return tfl.Sum(reshaped(result, batch, 2, length, 6), const([1])).result


def rms_norm(x):
    mean = tfl.Mean(tfl.Square(x).result, const([-1]), True).result
    return tfl.Mul(x, tfl.Rsqrt(tfl.Add(mean, const(1e-3)).result).result).result


def covariance(x):
    sums = tfl.BatchMatMul(x, x, adj_x=True).result
    return tfl.BatchMatMul(x, tfl.Div(sums, tfl.Cast.to(size(x, 1), F32).result).result).result


def flat_gather(x):
    rows = tfl.Range(const(0), size(x, 0), const(1)).result
    starts = reshaped(tfl.Mul(rows, size(x, 1)).result, -1, 1)
    return tfl.Gather(reshaped(x, -1, 6), tfl.Add(starts, positions(x)).result).result


def flat_rows(x):
    """Batch and length are one axis for a while, as in OPT."""
    rows = reshaped(x, -1, 6)
    signs = tfl.Cast.to(tfl.Less(tfl.Sum(rows, const([1])).result, const(0.0)).result, I32)
    rows = tfl.Add(rows, tfl.Gather(constant((2, 6)), signs.result).result).result
    return reshaped(rms_norm(rows), size(x, 0), -1, 6)


def recurrence(x):
    def body(turn, outputs, state):
        state = tfl.Tanh(tfl.Add(state, tfl.Gather(x, turn, 1).result).result).result
        row = reshaped(state, -1, 1, 6)
        return tfl.DynamicUpdateSlice(outputs, row, vector(0, turn, 0)).result, state

    zeros = [
        tfl.Fill(vector(size(x, 0), *rest, 6), const(0.0)).result for rest in ([size(x, 1)], [])
    ]
    return repeat(size(x, 1), body, *zeros)[0]


def branch(x):
    is_long = tfl.Greater(size(x, 1), const(20)).result
    return tfl.If(is_long, region(lambda: [tfl.Neg(x).result]), region(lambda: [x])).result


def windows(op):
    return tfl.Squeeze(op.result, (1,)).result


# Each takes and gives [batch, length, 6], and takes at most 2 from the length.
BLOCKS = {
    "dense": lambda x: layer(tfl.FullyConnected, x, (6, 6), keep_num_dims=True).result,
    "flat dense": lambda x: reshaped(
        layer(tfl.FullyConnected, x, (6, 6)).result, size(x, 0), -1, 6
    ),
    "attention": attention,
    "shared keys": shared_keys,
    "centered": lambda x: tfl.Sub(x, tfl.Mean(x, const([0, 1]), True).result).result,
    "below peak": lambda x: tfl.Sub(x, tfl.ReduceMax(x, const([1, 2]), True).result).result,
    "over length": lambda x: tfl.Div(x, tfl.Cast.to(size(x, 1), F32).result).result,
    "norm over time": lambda x: transposed(rms_norm(transposed(x, 0, 2, 1)), 0, 2, 1),
    "softmax over time": lambda x: transposed(tfl.Softmax(transposed(x, 0, 2, 1)).result, 0, 2, 1),
    "covariance": covariance,
    "running sum": lambda x: tfl.Cumsum(x, const(1)).result,
    "positions": lambda x: tfl.Add(x, tfl.Gather(constant((999, 6)), positions(x)).result).result,
    "table": lambda x: tfl.Mul(x, steps(constant((1, 999, 6)), stop=size(x, 1))).result,
    "flat gather": flat_gather,
    "flat rows": flat_rows,
    "shifted": lambda x: tfl.Sub(steps(x, 1), steps(x, stop=-1)).result,
    "reversed": lambda x: tfl.ReverseV2(x, const([1, 2])).result,
    "with the last": lambda x: tfl.Add(x, steps(x, -1)).result,
    "appended": lambda x: tfl.Concatenation([x, steps(x, step=2), steps(x, stop=1)], 1).result,
    "prepended": lambda x: tfl.Concatenation([tfl.Sum(x, const([1]), True).result, x], 1).result,
    "padded": lambda x: tfl.Pad(x, const([[0, 0], [1, 2], [0, 0]])).result,
    "convolved": lambda x: windows(layer(tfl.Conv2D, as_image(x), (6, 1, 4, 6), **SAME)),
    "trimmed": lambda x: windows(layer(tfl.DepthwiseConv2D, as_image(x), (1, 1, 3, 6))),
    "pooled": lambda x: windows(tfl.MaxPool2D(as_image(x), 1, 3, **SAME)),
    "recurrence": recurrence,
    "branch": branch,
}


@pytest.mark.parametrize("name", BLOCKS)
def test_each_block(name):
    assert_pads(lambda x: {"y": BLOCKS[name](x)})


@settings(max_examples=40)
@given(st.lists(st.sampled_from(sorted(BLOCKS)), min_size=2, max_size=4))
def test_blocks_in_any_order(names):
    def build(x):
        values = [x]
        for name in names:
            bounded = x.block.append(tfl.Tanh(values[-1]))  # In place, before a region captures it.
            values.append(BLOCKS[name](bounded.result))
        return named(values[2:])

    assert_pads(build, lengths=[(2, 13), (1, 9), (2, 70)])


@pytest.mark.parametrize("element", [F32, INT8], ids=["f32", "int8"])
def test_images(element):
    def build(x):
        wide = layer(tfl.Conv2D, x, (40, 3, 3, 18), **SAME).result
        framed = tfl.Pad(wide, const([[0, 0], [1, 2], [2, 1], [0, 0]])).result
        ops = [
            layer(tfl.Conv2D, framed, (20, 3, 3, 40)),
            layer(tfl.DepthwiseConv2D, wide, (1, 3, 3, 40), **SAME),
            layer(tfl.DepthwiseConv2D, framed, (1, 3, 3, 40), stride_h=2, stride_w=2),
            tfl.MaxPool2D(wide, 2, 2, 2, 2, **SAME),
            tfl.AveragePool2D(framed, 2, 2, 2, 2),
            layer(tfl.Conv2D, steps(x, stop=-1), (20, 3, 3, 18), **SAME),
            layer(tfl.Conv2D, framed, (64, 3, 3, 40), stride_h=2, stride_w=2),
            layer(tfl.Conv2D, wide, (40, 1, 3, 40), **SAME),
            layer(tfl.Conv2D, framed, (128, 3, 1, 40), stride_h=2),
            tfl.Mean(x, const([1, 2])),
        ]
        return named(op.result for op in ops)

    assert_pads(build, IMAGE.with_element(element), lengths=[(9, 14), (2, 1), (127, 128), (6, 7)])


@pytest.mark.parametrize("stride", [1, 2])
def test_tiles_of_a_sequence_read_no_padding(stride):
    def build(x):
        framed = tfl.Pad(x, const([[0, 0], [0, 0], [1, 1], [0, 0]])).result
        return layer(tfl.Conv2D, framed, (96, 1, 3, 96), stride_w=stride)

    with mock.patch.object(winograd, "convolve", wraps=winograd.convolve) as convolve:
        lengths = [(2, 6), (1, 1), (1, 127), (1, 128), (2, 11)]
        assert_pads(build, Tensor((None, 1, None, 96), F32), lengths=lengths)
    assert convolve.called


def test_quantized_attention_rounds_as_it_does_unpadded():
    def build(x):
        scores = typed(tfl.BatchMatMul(x, x, adj_y=True), Quantized(I8, 0.5, 3)).result
        weights = typed(tfl.Softmax(scores), Quantized(I8, 1 / 256, -128)).result
        other = typed(tfl.BatchMatMul(x, tfl.Neg(x).result, adj_y=True), Quantized(I8, 0.5))
        return named([typed(tfl.BatchMatMul(weights, x), INT8).result, other.result])

    programs = dispatch.PaddedPrograms(graph(build, SEQUENCE.with_element(INT8)), 1)
    for sizes in LENGTHS:
        x = random_array((*sizes, 6), INT8)
        expected = guarded(graph(build, Tensor(x.shape, INT8)), [x])
        for ours, theirs in zip(programs.program_for((x.shape,))(x), expected, strict=True):
            np.testing.assert_allclose(np.int32(ours), theirs, 0, 1)


def test_a_hybrid_layer_on_merged_rows():
    def build(x):
        filter = constant((5, 6), Quantized(I8, 0.01, limits=(-127, 127)))
        return {
            "y": reshaped(tfl.FullyConnected(reshaped(x, -1, 6), filter).result, *lengths(x), 5)
        }

    def lengths(x):
        return size(x, 0), size(x, 1)

    programs = dispatch.PaddedPrograms(graph(build, SEQUENCE), 1)
    for sizes in LENGTHS:
        x = random_array((*sizes, 6))
        exact = Executor(Module.of(graph(build, Tensor.of(x)))).entry("serving_default")
        np.testing.assert_array_equal(programs.program_for((x.shape,))(x), exact(x))


def test_two_lengths_are_independent():
    def build(x, memory):
        weights = tfl.Softmax(tfl.BatchMatMul(x, transposed(memory, 1, 0)).result).result
        return tfl.BatchMatMul(weights, memory)

    func = graph(build, Tensor((1, None, 6), F32), Tensor((None, 6), F32))
    run = Executor(Module.of(func.clone())).entry("serving_default")
    for queries, keys in (8, 8), (3, 8), (70, 5), (1, 1):
        inputs = [random_array((1, queries, 6)), random_array((keys, 6))]
        assert_matches_numpy(func, lambda _, arrays: run(*arrays), inputs)


def loaded(folder, build, *types, **options):
    path = folder / "model.tflite"
    path.write_bytes(export_tflite(Module.of(graph(build, *types))).to_bytes())
    return tensorkiln.load(path, **options)


def test_it_compiles_again_only_when_a_call_outgrows_it(tmp_path, compiled):
    model = loaded(tmp_path, lambda x: {"y": attention(x)}, SEQUENCE)
    for length in *range(1, 513, 37), 513, 3, 1024:
        assert model(random_array((1, length, 6)))["y"].shape == (1, length, 6)
    assert [x.arguments[1].shape for x in compiled] == [(1, 512, 6), (1, 1024, 6)]


def test_a_table_of_positions_sets_the_capacity(tmp_path, compiled):
    def build(x):
        return tfl.Add(x, steps(constant((1, 77, 6)), stop=size(x, 1)))

    model = loaded(tmp_path, build, SEQUENCE)
    for length in 5, 77, 1:
        model(random_array((1, length, 6)))
    assert [x.arguments[1].shape for x in compiled] == [(1, 77, 6)]
    with pytest.raises(tensorkiln.DataError, match=r"shape \[1,78,6\]"):
        model(random_array((1, 78, 6)))


def test_calls_that_break_what_the_first_suggested(tmp_path):
    model = loaded(tmp_path, tfl.Add, SEQUENCE, SEQUENCE)
    x = random_array((1, 9, 6))
    for other in x, x[:, :1], x:
        np.testing.assert_array_equal(model(x0=x, x1=other)["y"], x + other)
    assert model(x0=x[:, :0], x1=x[:, :0])["y"].shape == (1, 0, 6)
    with pytest.raises(tensorkiln.DataError, match="cannot take"):
        model(x0=x, x1=x[:, :4])


def test_an_index_into_the_padding_is_out_of_range(tmp_path):
    model = loaded(tmp_path, lambda x, i: tfl.Gather(x, i, 1), SEQUENCE, Tensor((), I32))
    with pytest.raises(tensorkiln.ModelError, match=r"9 is outside \[0, 9\)"):
        model(x0=random_array((1, 9, 6)), x1=9)


def test_threads_bring_any_lengths(tmp_path):
    model = loaded(tmp_path, lambda x: {"y": attention(x)}, SEQUENCE, threads=2)
    inputs = [random_array((1 + length % 3, length, 6)) for length in range(1, 600, 23)]
    with ThreadPoolExecutor(4) as callers:
        found = list(callers.map(model, inputs))
    right = tensorkiln.load(tmp_path / "model.tflite", engine="litert")
    for x, outputs in zip(inputs, found, strict=True):
        np.testing.assert_allclose(outputs["y"], right(x)["y"], 0, 1e-4)


UNPADDED = {
    "odd padding": lambda x: layer(tfl.Conv2D, x, (4, 3, 3, 18), stride_w=2, **SAME),
    "counts": lambda x: tfl.AveragePool2D(x, 3, 3, **SAME),
    "mirror": lambda x: tfl.MirrorPad(x, const([[0, 0], [1, 1], [0, 0], [0, 0]]), "REFLECT"),
    "merged": lambda x: tfl.Softmax(reshaped(x, -1)),
    "backward": lambda x: tfl.Cumsum(x, const(1), reverse=True),
    "no kernel": tfl.Sign,
    "data": lambda x: tfl.Where(tfl.Cast.to(x, BOOL).result),
}


@pytest.mark.parametrize("name", UNPADDED)
def test_what_cannot_be_padded_compiles_for_each_shape_or_goes_to_litert(name, tmp_path):
    default = loaded(tmp_path, UNPADDED[name], IMAGE)
    assert not isinstance(default._engine, Executor)
    model = tensorkiln.load(tmp_path / "model.tflite", engine="native")
    for x in random_array((1, 4, 6, 18)), random_array((1, 5, 7, 18)):
        np.testing.assert_allclose(model(x)["y"], default(x)["y"], 0, 1e-4)


class Encoder(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        return self.model(input_ids=ids, attention_mask=mask)[0]


@pytest.mark.parametrize("family", ["roberta", "llama"])
def test_an_exported_transformer_matches_pytorch(family, tmp_path, compiled):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "vocab_size": 99}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(family, **sizes, **heads, use_cache=False)
    module = Encoder(transformers.AutoModel.from_config(config)).eval()

    def tokens(*shape):
        return torch.randint(3, 99, shape), (torch.arange(shape[1]) % 5 < 4).long().repeat(
            shape[0], 1
        )

    axes = dict.fromkeys([0, 1], torch.export.Dim.AUTO)
    exported = torch.export.export(module, tokens(2, 9), dynamic_shapes=(axes, axes))
    tensorkiln.convert(exported, verify=False).save(tmp_path / "model.tflite")
    model = tensorkiln.load(tmp_path / "model.tflite")
    for shape in (4, 7), (1, 1), (3, 65), (2, 128):
        ids, mask = tokens(*shape)
        (found,) = model(ids=ids.numpy(), mask=mask.numpy()).values()
        np.testing.assert_allclose(found, module(ids, mask).detach(), 0, 2e-5)
    assert len(compiled) == 1
