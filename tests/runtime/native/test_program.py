"""Calling compiled functions: threads, the cache, and all that is refused."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.native import INT8, assert_matches_numpy, constant, graph, layer, samples
from tensorkiln.dialects import tfl
from tensorkiln.errors import DataError, ModelError, UsageError
from tensorkiln.ir import F32, I8, Const, Quantized, Tensor, const
from tensorkiln.runtime import native
from tensorkiln.runtime.native import cache, llvm, plan
from tensorkiln.runtime.native.lowering import lower
from tensorkiln.runtime.native.views import View

IMAGE = Tensor((1, 6, 6, 4), F32)


def network(x):
    same = tfl.Padding.SAME
    for _ in range(3):
        y = layer(tfl.Conv2D, x, (32, 3, 3, 32), padding=same).result
        y = layer(tfl.DepthwiseConv2D, y, (1, 3, 3, 32), padding=same).result
        x = tfl.Tanh(tfl.Add(layer(tfl.Conv2D, y, (32, 1, 1, 32)).result, x).result).result
    return {"y": x}


def small(slope=0.5):
    return graph(lambda x: tfl.LeakyRelu(layer(tfl.Conv2D, x, (3, 2, 2, 4)).result, slope), IMAGE)


def compiled(func, inputs):
    return native.compile_function(func)(*inputs)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORKILN_CACHE", str(tmp_path))
    return tmp_path / "native"


@pytest.mark.parametrize("element", [F32, INT8])
def test_any_number_of_threads_and_callers_give_the_same_bits(element):
    func = graph(network, Tensor((1, 61, 47, 32), element))
    inputs = [samples(func, seed) for seed in range(4)]
    alone = native.compile_function(func)
    expected = [alone(*each)[0] for each in inputs]
    for threads in 2, 3:
        with mock.patch("os.cpu_count", return_value=threads):
            program = native.compile_function(func, threads)
        with ThreadPoolExecutor(4) as callers:
            found = [*callers.map(program, *zip(*inputs * 10)), *(program(*x) for x in inputs)]
        for (ours,), theirs in zip(found, expected * 11, strict=True):
            np.testing.assert_array_equal(ours, theirs)


def test_the_arena_is_reused_and_stale_contents_do_no_harm():
    func = graph(network, Tensor((1, 9, 9, 32), F32))
    program = native.compile_function(func)
    program(np.full((1, 9, 9, 32), np.nan, np.float32))
    np.testing.assert_array_equal(program(*samples(func)), compiled(func, samples(func)))


@given(st.lists(st.lists(st.integers(0, 9), max_size=4), max_size=12))
def test_buffers_that_live_at_once_never_overlap(schedule):
    buffers = [View.empty([size * 37 + 1], np.int8).buffer for size in range(10)]
    places, size = plan.place_in_arena([[buffers[x] for x in used] for used in schedule])
    for time in range(len(schedule)):
        before, after = (
            {x for used in part for x in used} for part in (schedule[: time + 1], schedule[time:])
        )
        taken = np.zeros(size, int)
        for buffer in (buffers[x] for x in before & after):
            assert places[buffer] + buffer.array.nbytes + plan.SLACK <= size
            taken[places[buffer] :][: buffer.array.nbytes] += 1
        assert taken.max(initial=0) <= 1


def test_a_buffer_lies_in_the_middle_of_the_place_of_a_dead_one():
    a, b, c = (View.empty([size], np.int8).buffer for size in (500, 100, 100))
    assert plan.place_in_arena([[a, b], [b, c]]) == ({a: 0, b: 512, c: 192}, 640)


@pytest.mark.parametrize("arrays", [[], [np.zeros((1, 6, 6, 1), "f4")], [np.zeros((1, 6, 6, 4))]])
def test_wrong_inputs_are_refused(arrays):
    with pytest.raises(DataError, match="but was given"):
        native.compile_function(small())(*arrays)


def test_a_missing_extra_is_named():
    with (
        mock.patch.object(native, "find_spec", return_value=None),
        pytest.raises(UsageError, match=r"tensorkiln\[native\]"),
    ):
        native.compile_function(small())


def test_a_cached_function_is_not_compiled_again(folder):
    native.compile_function(small())
    with mock.patch.object(llvm.Processor, "compile", side_effect=AssertionError):
        assert_matches_numpy(small(), compiled)
    assert len(list(folder.iterdir())) == 1


def test_the_key_follows_weights_options_wiring_scales_and_cpu():
    def scaled(scale):
        return graph(tfl.Abs, Tensor([3], Quantized(I8, scale)))

    funcs = [
        *(small(), small(0.25), scaled(0.5), scaled(0.25)),
        *(graph(lambda x, c=c: tfl.Add(x, const(c)), IMAGE) for c in (1.0, 2.0)),
        *(graph(tfl.Sub, IMAGE, IMAGE), graph(lambda x, y: tfl.Sub(y, x), IMAGE, IMAGE)),
    ]
    processors = llvm.host(), llvm.host()._replace(features="")
    assert len({cache.key_of(func, cpu) for func in funcs for cpu in processors}) == 16


@pytest.mark.parametrize("place", [0, 33, 45, 70, 900, -1, "cut", "empty"])
def test_a_damaged_entry_is_rebuilt(folder, place):
    native.compile_function(small())
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    damaged = bytearray({"cut": whole[:-9], "empty": b""}.get(place, whole))
    if isinstance(place, int):
        damaged[place] ^= 0x10
    entry.write_bytes(damaged)
    assert_matches_numpy(small(), compiled)
    assert entry.read_bytes() == whole


@pytest.mark.parametrize("fault", ["open entry", "open folder", "other owner"])
def test_an_entry_that_others_could_have_written_is_not_run(folder, fault, monkeypatch):
    """The planted entry has the right key and checksum, and another function's code."""
    key, other = (cache.key_of(func, llvm.host()) for func in (small(), small(0.25)))
    native.compile_function(small(0.25))
    cache.write(key, cache.read(other))
    assert cache.read(key) is not None
    if fault == "other owner":
        monkeypatch.setattr("os.geteuid", lambda: folder.stat().st_uid + 1)
    else:
        (folder if fault == "open folder" else folder / f"{key.hex()}.kernels").chmod(0o777)
    assert_matches_numpy(small(), compiled)


def test_a_cache_that_cannot_be_written_is_no_error(folder):
    folder.write_text("a file is in the way")
    assert_matches_numpy(small(), compiled)


def test_the_cache_is_bounded(folder, monkeypatch):
    native.compile_function(small())
    (first,) = folder.iterdir()
    monkeypatch.setattr(cache, "MAX_BYTES", first.stat().st_size * 5 // 2)
    for slope in 0.1, 0.2, 0.3:
        native.compile_function(small(slope))
    assert len(list(folder.iterdir())) == 2 and not first.exists()


def test_no_name_reaches_the_generated_code():
    func = small()
    for op in func.body.block:
        op.loc = "a name"
        for value in op.inputs:
            value.name = "a name"
    assert lower([func], llvm.host().target)[0] == lower([small()], llvm.host().target)[0]


def stating(op, shape):
    op.result.type = op.result.tensor.with_shape(shape)
    return op


def lying_constant(shape):
    return Const.build((), {"value": np.ones(2, np.float32)}, [Tensor(shape, F32)]).result


FILTER = 3, 1, 1, 4
REFUSED = {
    "do not follow": lambda x: stating(tfl.Relu(x), (1, 6, 6, 5)),
    "belies its type": lambda x: tfl.Conv2D(x, lying_constant(FILTER)),
    "bias does not fit": lambda x: tfl.Conv2D(x, constant(FILTER), constant([2])),
    "no whole groups": lambda x: tfl.Conv2D(x, constant((3, 1, 1, 3))),
    "an odd filter": lambda x: tfl.DepthwiseConv2D(x, constant((1, 1, 1, 6))),
    "input does not fit": lambda x: tfl.TransposeConv(const([1, 9, 6, 3]), constant(FILTER), x),
    "is computed": lambda x: tfl.Conv2D(x, x),
    "padding is too large": lambda x: tfl.MaxPool2D(x, 2**30, 1, padding=tfl.Padding.SAME),
    "is too large": lambda x: tfl.BroadcastTo(x, const([2**30, 6, 6, 4])),
    "is empty": lambda x: tfl.MaxPool2D(x, 7, 7),
    "leaves": lambda x: tfl.Slice(x, const([0, 4, 0, 0]), const([1, 3, 1, 1])),
    "out of bounds": lambda x: tfl.StridedSlice(x, *(const([n]) for n in (5, 6, 1)), 0, 0, 0, 0, 1),
    "odd scales": lambda x: tfl.Conv2D(x, constant(FILTER, Quantized(I8, [1, 2], axis=0))),
    "scale is out of range": lambda x: tfl.Quantize.to(x, Quantized(I8, np.nan)),
    "zero point is out of range": lambda x: tfl.Quantize.to(x, Quantized(I8, 1, 300)),
    "it is on i16": lambda x: tfl.Neg(const(np.int16([1, 2]))),
    "on integers": lambda x: tfl.Tanh(const([1, 2])),
    "not on integers": lambda x: tfl.FloorDiv(x, x),
    "mixes types": lambda x: tfl.Add(const([1]), const(np.int64([1]))),
    "may be 0": lambda x: tfl.FloorMod(const([1, 2]), const([2, 0])),
    "batches differ": lambda x: tfl.Gather(x, const([[0], [1]]), 1, 1),
    "on booleans": lambda x: tfl.Neg(tfl.Less(x, x).result),
    "picks rows": lambda x: tfl.Select(const([True]), x, x),
    "stored integers": lambda x: tfl.Cast.to(tfl.Quantize.to(x, INT8).result, F32),
    "mirrors more": lambda x: tfl.MirrorPad(x, const([[1, 0]] * 4), "REFLECT"),
    "static shape": lambda x: stating(tfl.Neg(x), (None, 6, 6, 4)),
    "none is written": lambda x: tfl.Atan2(x, x),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_has_no_safe_kernel_is_refused(cause):
    func = graph(REFUSED[cause], IMAGE)
    assert not native.supports(func.returned[0].op)
    with pytest.raises(ModelError, match=cause):
        native.compile_function(func)


SIZES = st.lists(st.integers(1, 4), min_size=1, max_size=5)
KINDS = tfl.Conv2D, tfl.DepthwiseConv2D, tfl.FullyConnected, tfl.BatchMatMul, tfl.Add


@settings(max_examples=300)
@given(st.sampled_from(KINDS), SIZES, SIZES, st.none() | SIZES)
def test_any_shapes_are_refused_or_right(kind, shape, filter, stated):
    def build(x):
        operands = [x, constant(filter), None][: len(kind.fields.operands)]
        op = kind.build(operands, {}, [Tensor(stated, F32)])
        if stated is None:
            with suppress(ModelError):
                op.refine()
        return op

    func = graph(build, Tensor(shape, F32))
    if native.supports(func.returned[0].op):
        assert_matches_numpy(func)
