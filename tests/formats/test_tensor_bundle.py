import mmap

import numpy as np
import pytest
import tensorflow as tf

from support.oracle import sample
from tensorkiln.errors import ModelError
from tensorkiln.formats import sstable
from tensorkiln.formats.tensor_bundle import TensorBundle

DTYPES = "float16 bfloat16 float32 float64 int8 uint8 int16 int32 int64 uint64 bool complex64"


def write(prefix, tensors, slices=None):
    names = [name.partition("#")[0] for name in tensors]
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=names,
        shape_and_slices=slices or [""] * len(names),
        tensors=[tf.constant(array) for array in tensors.values()],
    )
    return prefix


def test_every_type_and_rank(tmp_path):
    tensors = {name: sample(2, 3, dtype=name) for name in DTYPES.split()}
    tensors |= {"scalar": sample(), "empty": sample(0, 3)}
    tensors["strings"] = np.array([[b"", b"\0\xff"], [b"x" * 300, b"y"]], object)
    bundle = TensorBundle(write(tmp_path / "c", tensors))
    assert bundle.keys == sorted(tensors)
    for name, array in tensors.items():
        np.testing.assert_array_equal(bundle.read(name), array, strict=True)


def test_weights_are_read_only_views_of_the_file(tmp_path):
    array = TensorBundle(write(tmp_path / "c", {"w": sample(4, 4)})).read("w")
    assert not array.flags.writeable
    while isinstance(array, np.ndarray):
        array = array.base
    assert isinstance(array.obj, mmap.mmap)


def test_index_of_many_blocks(tmp_path):
    tensors = {f"{n:04}" + "k" * 300: np.int32(n) for n in range(1000)}
    bundle = TensorBundle(write(tmp_path / "c", tensors))
    assert {key: bundle.read(key) for key in bundle.keys} == tensors


def test_slices_across_shards(tmp_path):
    whole = sample(9000, 2)
    first = write(
        tmp_path / "a",
        {"w#0": whole[:70], "w#1": whole[70:8500]},
        ["9000 2 0,70:-", "9000 2 70,8430:-"],
    )
    second = write(tmp_path / "b", {"w": whole[8500:]}, ["9000 2 8500,500:0,2"])
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=[str(first), str(second)],
        destination_prefix=str(tmp_path / "c"),
        delete_old_dirs=False,
    )
    np.testing.assert_array_equal(TensorBundle(tmp_path / "c").read("w"), whole)
    (tmp_path / "c.data-00001-of-00002").unlink()
    with pytest.raises(ModelError, match=r"cannot read .*c\.data-00001-of-00002"):
        TensorBundle(tmp_path / "c").read("w")


def test_keys_may_not_unfold_without_bound():
    first, repeat = b"\0\xff\x7f\0" + bytes(16383), b"\xff\x7f\0\0"
    assert len([*sstable._entries(first + repeat * 15 + bytes(4))]) == 16
    with pytest.raises(ValueError, match="keys unfold"):
        [*sstable._entries(first + repeat * 1000 + bytes(4))]


def test_slices_may_not_multiply_the_same_bytes(tmp_path):
    rows = {f"w#{n}": np.zeros((1, 8), "i1") for n in range(3)}
    bundle = TensorBundle(write(tmp_path / "c", rows, [f"3 8 {n},1:-" for n in range(3)]))
    first, *others = (key for key in bundle._entries if key.startswith(b"\0"))
    bundle._entries |= dict.fromkeys(others, bundle._entries[first])
    (tmp_path / "c.data-00000-of-00001").write_bytes(bytes(8))
    with pytest.raises(ModelError, match="larger than the shards"):
        bundle.read("w")


@pytest.mark.parametrize("suffix", ["index", "data-00000-of-00001"])
def test_no_damage_goes_unnoticed(tmp_path, suffix):
    tensors = {"w": sample(2, 3), "s": np.array([b"ab", b"c"], object)}
    prefix, path = write(tmp_path / "c", tensors), tmp_path / f"c.{suffix}"
    data = path.read_bytes()
    flipped = [data[:at] + bytes([data[at] ^ 0x81]) + data[at + 1 :] for at in range(len(data))]
    refused = 0
    for damaged in [*flipped, *(data[:size] for size in range(len(data)))]:
        path.unlink()  # Earlier mappings keep the old file.
        path.write_bytes(damaged)
        try:
            bundle = TensorBundle(prefix)
            read = {name: bundle.read(name) for name in tensors}
        except ModelError:
            refused += 1
        else:
            np.testing.assert_equal(read, tensors)  # The byte was padding.
    assert refused > len(data)  # Every truncation, and flips as well.
