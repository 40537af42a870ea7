import tracemalloc

import numpy as np
import pytest

from tensorkiln.formats.tflite import buffers
from tensorkiln.formats.tflite.buffers import ArrayBlob, BufferPool, decode

WEIGHTS = np.random.default_rng(0).integers(-2, 2, (7, 33, 65, 41)).astype(np.int8)
VIEWS = {
    "whole": WEIGHTS,
    "transposed": WEIGHTS.transpose(3, 0, 1, 2),
    "reversed": WEIGHTS[::-1, :, ::2, ::-1],
    "splat": np.broadcast_to(np.int8(-1), (3, 10001)),
    "scalar": np.array(1, np.int8),
    "empty": WEIGHTS[:, :0],
}


@pytest.mark.parametrize("block_bytes", [999, 1 << 23])
@pytest.mark.parametrize("view", VIEWS)
def test_any_view_is_written_row_major_and_read_back(view, block_bytes, monkeypatch):
    monkeypatch.setattr(buffers, "BLOCK_BYTES", block_bytes)
    array = VIEWS[view]
    blob = ArrayBlob(array)
    data = np.frombuffer(b"".join(blob.blocks()), np.uint8)
    assert len(data) == blob.size
    np.testing.assert_array_equal(decode(data, array.size, array.dtype), array.ravel())


def test_a_transposed_matrix_is_never_copied_whole(monkeypatch):
    monkeypatch.setattr(buffers, "BLOCK_BYTES", 1 << 18)
    matrix = np.zeros((1024, 2048), np.float32).T
    tracemalloc.start()
    BufferPool().add(blob := ArrayBlob(matrix))
    written = sum(map(len, blob.blocks()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert written == matrix.nbytes
    assert peak < matrix.nbytes / 8


def test_equal_buffers_are_shared_whatever_their_layout():
    changed = WEIGHTS.copy()
    changed.flat[1] += 1  # Between the samples.
    arrays = WEIGHTS, changed, np.asfortranarray(WEIGHTS), changed.copy().ravel(), WEIGHTS[:]
    pool = BufferPool()
    assert [pool.add(ArrayBlob(array)) for array in arrays] == [1, 2, 1, 2, 1]


def test_large_buffers_that_differ_in_their_samples_are_not_read(monkeypatch):
    monkeypatch.delattr(ArrayBlob, "blocks")
    pool = BufferPool()
    assert [pool.add(ArrayBlob(array)) for array in (WEIGHTS, -WEIGHTS, WEIGHTS)] == [1, 2, 1]
