import numpy as np
import pytest

from tensorkiln.dialects import tf, tfl
from tensorkiln.errors import ModelError
from tensorkiln.ir import F32, I4, I8, Quantized, Tensor, const

TABLE = np.arange(-8, 8, dtype=np.int8).reshape(4, 4)
IDS = np.int32([3, 0, 3])
SCALES = np.arange(1, 9) / 8


@pytest.mark.parametrize(
    "element",
    [
        Quantized(I8, 0.5, 1),
        Quantized(I8, SCALES[:4], [0, 1, 2, 3], axis=0),
        Quantized(I8, SCALES[:4], axis=1),
        Quantized(I4, SCALES.reshape(4, 2), block_size=2),
    ],
    ids=["per tensor", "per row", "per column", "blockwise"],
)
def test_a_hybrid_lookup_gives_the_real_rows(element):
    op = tfl.EmbeddingLookup.build([const(IDS), const(TABLE, element)], {}, [Tensor((3, 4), F32)])
    (rows,) = op.execute(None, [IDS, TABLE])
    np.testing.assert_array_equal(rows, element.dequantize(TABLE)[IDS], strict=True)


def test_a_quantized_table_is_not_dequantized(monkeypatch):
    monkeypatch.delattr(Quantized, "dequantize")
    op = tfl.Gather(const(TABLE, Quantized(I8, 0.5, 1)), const(IDS))
    np.testing.assert_array_equal(op.execute(None, [TABLE, IDS])[0], TABLE[IDS], strict=True)


def test_a_slice_has_one_ellipsis_at_most():
    with pytest.raises(ModelError, match="more than one ellipsis"):
        tfl.StridedSlice(const(TABLE), *[const([1, 1])] * 3, ellipsis_mask=0b11)


@pytest.mark.parametrize("pack", [tf.Pack, tfl.Pack])
def test_packing_one_tensor_copies_nothing(pack):
    (packed,) = pack([const(TABLE)], axis=-1).execute(None, [TABLE])
    assert packed.shape == (4, 4, 1)
    assert np.shares_memory(packed, TABLE)
