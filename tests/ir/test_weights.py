import tracemalloc

import numpy as np
import pytest

from tensorkiln.dialects.common import gather
from tensorkiln.ir import I2, I4, I8, U4, Quantized, types
from tensorkiln.ir.weights import WEIGHT_FORMATS, PackedArray

BLOCKS = WEIGHT_FORMATS["int4-block32"]


def packed(array, storage):
    return PackedArray.of(array.shape, storage, array.__getitem__)


def peak_of(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_narrow_integers_fill_a_byte_from_its_lowest_bits():
    assert packed(np.int8([1, -2, 7]), I4).packed.tobytes() == b"\xe1\x07"
    assert packed(np.int8([1, -2, 0, -1]), I2).packed.tobytes() == b"\xc9"


@pytest.mark.parametrize("storage", [I2, I4, U4])
@pytest.mark.parametrize("shape", [(), (0, 4), (4, 0), (101,), (35, 7), (35, 8), (9, 3, 5)])
def test_a_packed_array_reads_as_its_values(shape, storage, monkeypatch):
    monkeypatch.setattr(types, "CHUNK", 16)
    values = np.random.default_rng(0).integers(*storage.limits, shape[::-1], endpoint=True)
    values = np.asarray(values, storage.dtype).T
    array = packed(values, storage)
    assert array.packed.size == -(-values.size * storage.bits // 8)
    np.testing.assert_array_equal(np.asarray(array), values, strict=True)
    np.testing.assert_array_equal(array.T + (array * 2).T, values.T * 3)
    for index in (slice(3, 30, 2), -1, [2, 0], (..., 1)) if values.size > 1 else ():
        np.testing.assert_array_equal(array[index], values[index], strict=True)


@pytest.mark.parametrize(
    "layout, shape",
    [({}, ()), ({"axis": 0}, (40,)), ({"axis": 1}, (64,)), ({"block_size": 32}, (40, 2))],
)
def test_chunks_give_the_values_of_the_whole(layout, shape, monkeypatch):
    random = np.random.default_rng(0)
    scales = np.float16(random.uniform(0.01, 0.1, shape))
    element = Quantized(I8, scales, random.integers(-9, 9, shape), **layout)
    real = random.standard_normal((40, 64), np.float32)
    stored = element.quantize(real)
    restored = element.dequantize(stored)
    monkeypatch.setattr(types, "CHUNK", 16)
    np.testing.assert_array_equal(element.quantize(real), stored, strict=True)
    np.testing.assert_array_equal(element.dequantize(stored), restored, strict=True)


def test_a_blockwise_type_is_built_hashed_and_compared_without_copying_its_scales():
    scales, same, other = np.ones((3, 4096, 1024), np.float16)
    other[-1, -2] = 2

    def compare():
        a, b, c = map(BLOCKS.element, (scales, same, other))
        return a == b, hash(a) == hash(b), a == c, np.shares_memory(a.scales, scales)

    found, peak = peak_of(compare)
    assert found == (True, True, False, True)
    assert peak < scales.nbytes / 4


def test_types_are_equal_by_value():
    halves = np.full((2, 2), 0.5)
    assert {BLOCKS.element(halves)} == {Quantized(I4, halves, block_size=32)}
    assert BLOCKS.element(halves) != Quantized(I4, halves, 1, block_size=32)
    assert Quantized(I8, 0.5) == Quantized(I8, 0.5, 0) != Quantized(I8, 0.5, 1)


def test_quantizing_and_dequantizing_copy_no_whole_matrix(monkeypatch):
    monkeypatch.setattr(types, "CHUNK", 1 << 14)
    real, element = np.ones((1024, 1024), np.float32), BLOCKS.element(np.ones((1024, 32)))
    stored, peak = peak_of(lambda: element.quantize(real))
    assert peak < 2 * stored.nbytes
    restored, peak = peak_of(lambda: element.dequantize(stored))
    assert peak < 1.25 * restored.nbytes


def test_gathering_rows_unpacks_no_others(monkeypatch):
    values = np.random.default_rng(0).integers(-8, 8, (9, 6), np.int8)
    table, unpacked, unpack = packed(values, I4), [], PackedArray.__array__

    def recording(self, *arguments, **options):
        unpacked.append(self.shape)
        return unpack(self, *arguments, **options)

    monkeypatch.setattr(PackedArray, "__array__", recording)
    ids = np.int32([[7, 0], [7, 2]])
    np.testing.assert_array_equal(gather(table, ids, 0, 0), values[ids])
    assert unpacked == [(2, 2, 6)]
