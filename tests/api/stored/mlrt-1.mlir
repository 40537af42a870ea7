module attributes {tfrt.is_stateful = false, tfrt.version = 1 : i64} {
  func.func @main(%arg0: !tf_mlrt.tensor) -> !tf_mlrt.tensor attributes {tfrt.source_type = (tensor<2xf32>) -> tensor<2xf32>} {
    %0 = "tfrt.native_call"(%arg0) <{callee = @main_native_0}> : (!tf_mlrt.tensor) -> !tf_mlrt.tensor
    %1 = "tf_mlrt.executeop"(%0) <{cost = 3 : i64, node_def = {attr = {}, inputs = [tensor<2xf32>], name = "line 3:3_0", op = "tf.Erf", outputs = [tensor<2xf32>]}, op_key = 0 : i64}> : (!tf_mlrt.tensor) -> !tf_mlrt.tensor
    return %1 : !tf_mlrt.tensor
  }
  func.func private @main_native_0(%arg0: tensor<2xf32>) -> tensor<2xf32> attributes {tfrt.native} {
    %0 = "tfl.tanh"(%arg0) : (tensor<2xf32>) -> tensor<2xf32>
    return %0 : tensor<2xf32>
  }
}
