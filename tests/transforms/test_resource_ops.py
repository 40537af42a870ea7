from support.mlir import op_names, run_passes


def test_the_shape_of_a_variable_is_that_of_its_value():
    handle = "tensor<!tf_type.resource<tensor<?x3xf32>>>"
    text = f"""func.func @main(%v: {handle}) -> tensor<2xi32> {{
      %shape = "tf.VariableShape"(%v) : ({handle}) -> tensor<2xi32>
      return %shape : tensor<2xi32>
    }}"""
    module = run_passes(text, "tf-device-decompose-resource-ops")
    assert op_names(module) == ["tf.ReadVariableOp", "tf.Shape"]
