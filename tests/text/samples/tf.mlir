func.func @main(%x: tensor<2xf32>, %p: tensor<i1>) -> tensor<2xi32> {
  // CHECK: %0 = tf_executor.graph {
  %out = tf_executor.graph {
    // CHECK-NEXT: "tf_executor.NextIteration.Source"() : () -> (tensor<2xf32>, !tf_executor.token, !tf_executor.control)
    %next:3 = tf_executor.NextIteration.Source : tensor<2xf32>
    // CHECK-NEXT: "tf_executor.Enter"(%arg0) <{frame_name = "loop", is_constant = false}>
    %in:2 = tf_executor.Enter %x frame "loop" : tensor<2xf32>
    // CHECK-NEXT: "tf_executor.Merge"(%2#0, %3#0) : (tensor<2xf32>, tensor<2xf32>) -> (tensor<2xf32>, tensor<i32>, !tf_executor.control)
    %merged:3 = tf_executor.Merge %next#0, %in#0 : tensor<2xf32>
    // CHECK-NEXT: "tf_executor.Switch"(%4#0, %arg1, %3#1)
    %way:3 = tf_executor.Switch %merged#0, %p, %in#1 : tensor<2xf32>
    tf_executor.NextIteration.Sink [%next#1] %way#1 : tensor<2xf32>
    // CHECK: %6:2 = tf_executor.island(%5#2) wraps "tf.Cast"(%5#0) : (tensor<2xf32>) -> tensor<2xi32>
    %cast, %done = tf_executor.island(%way#2) wraps "tf.Cast"(%way#0) : (tensor<2xf32>) -> tensor<2xi32>
    // CHECK-NEXT: %7 = tf_executor.island {
    %ran = tf_executor.island {
      // CHECK-NEXT: {f = #tf_type.func<@main, {k = 1 : i64}>, shapes = [#tf_type.shape<?x3>, #tf_type.shape<*>, #tf_type.shape<>]}
      "tf.Mine"() {f = #tf_type.func<@main, {k = 1}>, shapes = [#tf_type.shape<?x3>, #tf_type.shape<*>, #tf_type.shape<>]} : () -> ()
      // CHECK: tensor<!tf_type.resource<tensor<2x!tf_type.qint8>>>
      %handle = "tf_device.launch"() ({
        %made = "tf.Mine"() : () -> tensor<!tf_type.resource<tensor<2x!tf_type.qint8>>>
        tf_device.return %made : tensor<!tf_type.resource<tensor<2x!tf_type.qint8>>>
      }) {device = "cpu"} : () -> tensor<!tf_type.resource<tensor<2x!tf_type.qint8>>>
      tf_executor.yield
    }
    tf_executor.fetch %cast, %ran : tensor<2xi32>, !tf_executor.control
  }
  // CHECK: "mhlo.reverse"(%arg0) <{dimensions = dense<0> : tensor<1xi64>}>
  %turned = mhlo.reverse %x, dims = [0] : tensor<2xf32>
  return %out : tensor<2xi32>
}
