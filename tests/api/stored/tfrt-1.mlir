module attributes {tfrt.is_stateful = false, tfrt.version = 1 : i64} {
  func.func @_tfrt_fallback_init(%arg0: !tfrt.chain) attributes {tf_saved_model.initializer_type = "fallback_init"} {
    %0 = "tfrt_fallback_async.createop"(%arg0) <{node_def = {attr = {}, inputs = [tensor<2xf32>], name = "line 3:3_0", op = "tf.Erf", outputs = [tensor<2xf32>]}, op_key = 0 : i64}> : (!tfrt.chain) -> !tfrt.chain
    tfrt.return %0 : !tfrt.chain
  }
  func.func @main(%arg0: !tfrt.chain, %arg1: !tfrt_fallback.tf_tensor) attributes {tfrt.source_type = (tensor<2xf32>) -> tensor<2xf32>} {
    %0 = "tfrt.native_call"(%arg1) <{callee = @main_native_0}> : (!tfrt_fallback.tf_tensor) -> !tfrt_fallback.tf_tensor
    %1 = tfrt_fallback_async.executeop key(0) cost(3) device("/device:CPU:0") "tf.Erf"(%0) {} {inputs = [tensor<2xf32>], name = "line 3:3_0", outputs = [tensor<2xf32>]} : 1
    tfrt.return %arg0, %1 : !tfrt.chain, !tfrt_fallback.tf_tensor
  }
  func.func private @main_native_0(%arg0: tensor<2xf32>) -> tensor<2xf32> attributes {tfrt.native} {
    %0 = "tfl.tanh"(%arg0) : (tensor<2xf32>) -> tensor<2xf32>
    return %0 : tensor<2xf32>
  }
}
