import numpy as np
import pytest
import tensorflow as tf

import tensorkiln
from support.mlir import op_names
from support.oracle import check, sample
from tensorkiln.dialects.func import signatures
from tensorkiln.frontends import import_model

ops = tf.raw_ops


def test_identities_and_asserts_leave_nothing():
    def function(x):
        with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(x < 99), [x])]):
            x = tf.stop_gradient(tf.debugging.check_numerics(x, "x"))
        x, _ = tf.identity_n([ops.Snapshot(input=ops.PreventGradient(input=x)), x])
        return tf.exp(ops.Print(input=ops.DeepCopy(x=tf.ensure_shape(x, [2, None])), data=[x]))

    assert op_names(check(function, sample(2, 3))) == ["tfl.exp"]


def test_an_identity_of_several_values_in_mlir_text_leaves_nothing(tmp_path):
    (path := tmp_path / "model.mlir").write_text("""
    func.func @main(%x: tensor<2xf32>, %y: tensor<2xf32>) -> tensor<2xf32> {
      %0:2 = "tf.IdentityN"(%y, %x)
        : (tensor<2xf32>, tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>)
      %1 = "tf.Sub"(%0#1, %0#0) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
      return %1 : tensor<2xf32>
    }""")
    tensorkiln.convert(path).save(tmp_path / "model.tflite")
    module = import_model(tmp_path / "model.tflite")
    assert op_names(module) == ["tfl.sub"]
    function = signatures(module)[0].function
    assert function.returned[0].op.inputs == function.arguments


def test_an_ensured_shape_reaches_the_ops_that_need_it():
    def function(x, n):
        return tf.ensure_shape(tf.reshape(x, n), [None, 3])[..., 1]

    check(function, sample(6), np.int32([2, 3]), shapes=[[6], [None]])


def test_an_ensured_shape_leaves_an_input_dynamic():
    module = check(lambda x: tf.exp(tf.ensure_shape(x, [None, 3])), sample(2, 3), shapes="dynamic")
    assert signatures(module)[0].inputs["x0"].shape == (None, None)


LAYOUTS = "NHWC", "NCHW"
PADS = [[0, 2], [1, 0]]
OLD = {
    "concat": lambda x: ops.Concat(concat_dim=1, values=[x, -x]),
    "gather": lambda x: ops.Gather(params=x, indices=[3, 0]),
    "space_to_batch": lambda x: ops.SpaceToBatch(input=x, paddings=PADS, block_size=2),
    "batch_to_space": lambda x: ops.BatchToSpace(input=x, crops=PADS, block_size=2),
    "empty": lambda x: ops.Empty(shape=tf.shape(x), dtype=tf.int32, init=True),
    "sparse_matmul": lambda x: ops.SparseMatMul(a=x[0, 0], b=x[1, 1], transpose_a=True),
    "bias_gradient": lambda x: [ops.BiasAddGrad(out_backprop=x, data_format=f) for f in LAYOUTS],
    "bias_add": lambda x: ops.BiasAddV1(value=x, bias=sample(2)),
}


@pytest.mark.parametrize("shapes", [None, "dynamic"])
@pytest.mark.parametrize("name", OLD)
def test_superseded_op(name, shapes):
    check(OLD[name], sample(4, 2, 3, 2), shapes=shapes)


def test_an_identity_of_several_values_leaves_nothing():
    module = check(lambda x: tf.subtract(*tf.identity_n([x, tf.tanh(x)])), sample(2, 3))
    assert op_names(module) == ["tfl.tanh", "tfl.sub"]
