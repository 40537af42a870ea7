"""Integers, and ops that read or write where those say."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.native import (
    BY_NAME,
    INT8,
    assert_matches_numpy,
    constant,
    graph,
    guarded,
    random_array,
    samples,
)
from tensorkiln.dialects import tfl
from tensorkiln.errors import ModelError
from tensorkiln.ir import BOOL, F32, I4, I8, I32, I64, Const, Quantized, Tensor, const
from tensorkiln.ir.weights import PackedArray
from tensorkiln.runtime import native
from tensorkiln.runtime.native.lowering import indexing, lower
from tensorkiln.runtime.native.support.kinds import ARITHMETIC, COMPARISONS

WIDTHS = pytest.mark.parametrize("element", [I32, I64], ids=str)
ELEMENTS = st.sampled_from([F32, INT8, I64, BOOL])
SHAPES = st.lists(st.sampled_from([1, 2, 5, 19]), max_size=2).map(tuple)


def assert_exact(build, *inputs):
    assert_matches_numpy(graph(build, *map(Tensor.of, inputs)), inputs=list(inputs), steps=0)


@WIDTHS
def test_integers_wrap_and_round_as_numpys_do(element):
    low, high = element.limits
    x = np.array([low, low + 1, -(2**24) - 1, -7, -1, 0, 1, 6, 2**24 + 1, high], element.dtype)
    divisors = np.array([[1], [3], [high]], element.dtype)

    def build(x, y):
        ops = [kind(x) for kind in (tfl.Abs, tfl.Neg, tfl.Square)]
        ops += [kind(x, y) for kind in (*ARITHMETIC[:3], *ARITHMETIC[4:7], *COMPARISONS)]
        ops += [kind(x, const(divisors)) for kind in (tfl.Div, tfl.FloorDiv, tfl.FloorMod)]
        ops += [tfl.SelectV2(tfl.Less(x, y).result, x, const(x.dtype.type(high)))]
        ops += [kind(y, const([0])) for kind in (tfl.Sum, tfl.ReduceMax, tfl.ReduceMin)]
        ops += [tfl.Cast.to(x, other) for other in (I32, I64, BOOL)]
        ops += [tfl.Pad(x, const([[1, 2]])), tfl.Add(x, y, tfl.Activation.RELU6)]
        return {f"y{number}": op.result for number, op in enumerate(ops)}

    assert_exact(build, x, x[:, None])


@WIDTHS
def test_casts_between_floats_and_integers(element):
    def build(x, flags):
        whole = tfl.Cast.to(x, element).result
        ops = tfl.Cast.to(whole, F32), tfl.Cast.to(flags, element)
        return {"whole": whole, "real": ops[0].result, "flags": ops[1].result}

    assert_exact(build, np.float32([-2.9, -0.5, 0, 0.99, 1.5, 2**30]), np.array([True, False]))


@given(SHAPES, SHAPES, st.booleans(), st.booleans(), st.sampled_from([F32, I32, I64]))
@settings(max_examples=30)
def test_running_sums(before, after, exclusive, reverse, element):
    x = random_array((*before, 6, *after), element)
    assert_exact(lambda x: tfl.Cumsum(x, const(-1 - len(after)), exclusive, reverse), x)


@given(SHAPES, SHAPES, SHAPES, SHAPES, ELEMENTS, st.booleans())
@settings(max_examples=60)
def test_gathers(batch, before, picks, after, element, is_constant):
    batch, before = batch[:1], before[:1]
    shape, axis = (*batch, *before, 7, *after), len(batch) + len(before)
    indices = np.random.default_rng(0).integers(7, size=(*batch, *picks))

    def build(x, indices):
        return tfl.Gather(constant(shape, element) if is_constant else x, indices, axis, len(batch))

    func = graph(build, Tensor(shape, element), Tensor.of(indices))
    assert_matches_numpy(func, inputs=[samples(func)[0], indices], steps=0)


@pytest.mark.parametrize("shape", [(2,), (4, 1), (2, 3, 2), (5, 3)])
def test_gathers_by_coordinates(shape):
    def build(x, indices):
        return tfl.Relu(tfl.GatherNd(tfl.Transpose(x, const([2, 0, 1])).result, indices).result)

    assert_exact(build, random_array((4, 21, 5)), np.random.default_rng(0).integers(4, size=shape))


def test_a_slice_from_a_computed_start():
    def build(x, begin):
        return tfl.Slice(x, begin, const([2, 1, 20]))

    assert_exact(build, random_array((5, 3, 37)), np.int32([3, 1, 17]))
    with pytest.raises(ModelError, match=r"18 is outside \[0, 18\)"):
        assert_exact(build, random_array((5, 3, 37)), np.int32([3, 1, 18]))


TABLES = {
    "tensor": Quantized(I8, 0.5),
    "rows": Quantized(I8, np.arange(1, 10) / 8, axis=0),
    "int4": Quantized(I4, np.float16(random_array((9, 3))), block_size=32),
}


@pytest.mark.parametrize("scales", TABLES)
def test_rows_of_a_quantized_table(scales):
    element = TABLES[scales]
    values = random_array((9, 96), element)
    if element.storage is I4:
        values = PackedArray.of(values.shape, I4, values.__getitem__)
    table = Const.build((), {"value": values}, [Tensor((9, 96), element)]).result

    def build(ids):
        rows = tfl.EmbeddingLookup.build([ids, table], {}, [Tensor((4, 96), F32)])
        return tfl.Add(rows.result, constant([96]))

    assert_exact(build, np.int32([8, 0, 3, 8]))


@pytest.mark.parametrize("target", ["avx512-vnni", "avx2", "plain"])
def test_a_table_that_is_also_a_layers_weights_is_stored_once(target):
    element = Quantized(I8, np.arange(1, 201) / 64, axis=0, limits=(-127, 127))
    table = constant((200, 512), element)

    def build(ids):
        rows = tfl.EmbeddingLookup.build([ids, table], {}, [Tensor((3, 512), F32)]).result
        return {"rows": rows, "logits": tfl.FullyConnected(rows, table).result}

    func, ids = graph(build, Tensor([3], I32)), np.int32([199, 0, 77])
    rows, _ = guarded(func, [ids], BY_NAME[target])
    np.testing.assert_array_equal(rows, element.dequantize(table.array)[ids])
    assert len(lower([func], BY_NAME[target])[1]) < 1.5 * table.array.size
    with pytest.raises(ModelError, match=r"200 is outside \[0, 200\)"):
        guarded(func, [ids + 1], BY_NAME[target])


@pytest.mark.parametrize("index", [-1, 9, 2**32, -(2**63)])
def test_an_index_out_of_range_names_its_op_and_spoils_no_later_call(index):
    def build(ids):
        first = tfl.Gather(const(np.arange(9) * 100), ids)
        second = tfl.Gather(constant((801, 3)), first.result)
        first.loc, second.loc = "first", "second"
        return second

    func = graph(build, Tensor([2], I64))
    with pytest.raises(ModelError, match=f"the index {index} is outside"):
        guarded(func, [np.int64([0, index])])
    program = native.compile_function(func)
    with pytest.raises(ModelError, match=rf"gather at 'first'.* {index} is outside \[0, 9\)"):
        program(np.int64([0, index]))
    assert_matches_numpy(func, lambda _, inputs: program(*inputs), [np.int64([8, 1])])


def test_a_float_that_is_no_index_reads_nothing_outside():
    func = graph(lambda x: tfl.Gather(constant([5]), tfl.Cast.to(x, I32).result), Tensor([1], F32))
    with pytest.raises(ModelError, match="is outside"):
        guarded(func, [np.float32([1e30])])


def test_a_large_table_is_mapped_from_the_cache_and_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORKILN_CACHE", str(tmp_path))
    rows = indexing.MIN_TABLE_BYTES // 256
    func = graph(lambda ids: tfl.Gather(constant((rows, 64)), ids), Tensor([1], I32))
    native.compile_function(func)
    (entry,) = tmp_path.glob("native/*")
    entry.write_bytes(entry.read_bytes()[:-200] + bytes(200))
    program = native.compile_function(func)
    assert len(program._code.image.constants) < 1000
    assert_matches_numpy(func, lambda _, inputs: program(*inputs), [np.int32([rows - 1])])


@pytest.mark.parametrize("start", [(0, 0, 0), (1, 2, 3), (9, -4, 2**31 - 1)])
@pytest.mark.parametrize("element", [F32, INT8], ids=["f32", "int8"])
@pytest.mark.parametrize("is_read_again", [False, True])
def test_an_update_stays_within_its_operand(start, element, is_read_again):
    def build(x, block, start):
        updated = tfl.DynamicUpdateSlice(x, block, start)
        return tfl.Maximum(updated.result, x) if is_read_again else updated

    shapes = (3, 5, 40), (3, 2, 19)
    func = graph(build, *(Tensor(shape, element) for shape in shapes), Tensor([3], I32))
    inputs = [*(random_array(shape, element) for shape in shapes), np.int32(start)]
    assert_matches_numpy(func, inputs=inputs, steps=0)


def test_functions_share_a_state_that_lasts():
    def writer(rows):
        def build(state, block, start):
            return tfl.Sum(tfl.DynamicUpdateSlice(state, block, start).result, const([1]))

        return graph(build, Tensor((4, 256), F32), Tensor((rows, 256), F32), Tensor([2], I32))

    program = native.compile_stateful(np.uint8([1]), lambda: ([writer(1), writer(2)], 1))
    program.call(1, [np.full((2, 256), 1, np.float32), np.int32([1, 0])])
    (sums,) = program.call(0, [np.full((1, 256), 2, np.float32), np.int32([2, 0])])
    assert sums.tolist() == [0, 256, 512, 0]
