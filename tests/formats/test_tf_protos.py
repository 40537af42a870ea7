import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2, tensor_bundle_pb2

from support.oracle import sample
from tensorkiln.formats.tf_protos import message_class, parse_message
from tensorkiln.formats.tf_tensors import DATA_TYPES, array_of

DTYPES = (
    "float16 bfloat16 float32 float64 int8 uint8 int16 uint16 int32 uint32 int64 bool complex64"
)


@pytest.mark.parametrize(
    "theirs",
    [saved_model_pb2.SavedModel, tensor_bundle_pb2.BundleEntryProto],
    ids=lambda message: message.DESCRIPTOR.name,
)
def test_fields_are_tensorflows(theirs):
    pairs, seen = [(message_class(theirs.DESCRIPTOR.name).DESCRIPTOR, theirs.DESCRIPTOR)], set()
    for ours, real in pairs:
        for field in ours.fields:
            same = real.fields_by_name[field.name]
            assert (field.number, field.type) == (same.number, same.type), field.full_name
            assert field.is_repeated == same.is_repeated, field.full_name
            if field.message_type and field.full_name not in seen:
                seen.add(field.full_name)
                pairs.append((field.message_type, same.message_type))


def test_data_types_are_tensorflows():
    for number, known in DATA_TYPES.items():
        assert tf.as_dtype(number).as_datatype_enum == number
        if known.dtype and not known.name.startswith("Q"):
            assert np.dtype(tf.as_dtype(number).as_numpy_dtype).name == known.dtype


def read(proto):
    return array_of(parse_message("TensorProto", proto.SerializeToString()))


@pytest.mark.parametrize("dtype", DTYPES.split())
@pytest.mark.parametrize("listed", [1, 2, 6])
def test_tensors(dtype, listed):
    proto = tf.make_tensor_proto(sample(listed, dtype=dtype), shape=[2, 3])
    np.testing.assert_array_equal(read(proto), tf.make_ndarray(proto), strict=True)


def test_one_listed_value_takes_no_memory():
    array = read(tf.make_tensor_proto(b"a\0", shape=[1 << 20, 1 << 20]))
    assert array.strides == (0, 0)
    assert array[5, 5] == b"a\0"


def test_a_claimed_size_is_checked_before_allocating():
    with pytest.raises(ValueError, match="2 values cannot be"):
        read(tf.make_tensor_proto([1.0, 2.0], shape=[1 << 20, 1 << 20]))
