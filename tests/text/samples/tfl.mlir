!weights = tensor<2x4x!quant.uniform<i8<-127:127>:f32:0, {0.5, 0.25}>>
func.func @main(%x: tensor<1x4xf32>, %y: tensor<2xf32>) -> tensor<2x1x4xf32> {
  %none = "tfl.no_value"() {value} : () -> none
  // CHECK: %0 = "tfl.pseudo_qconst"() <{qtype = tensor<2x4x!quant.uniform<i8<-127:127>:f32:0, {5.000000e-01,2.500000e-01}>>, value = dense<3> : tensor<2x4xi8>}>
  %w = "tfl.pseudo_qconst"() {qtype = !weights, value = dense<3> : tensor<2x4xi8>} : () -> !weights
  // CHECK-NEXT: %1 = "tfl.no_value"() <{value}> : () -> none
  // CHECK-NEXT: %2 = "tfl.fully_connected"(%arg0, %0, %1) <{fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"}>
  %fc = "tfl.fully_connected"(%x, %w, %none) : (tensor<1x4xf32>, !weights, none) -> tensor<1x2xf32>
  // CHECK-NEXT: %3 = tfl.mul(%2, %arg1) <{fused_activation_function = "RELU"}> : (
  %scaled = "tfl.mul"(%fc, %y) {fused_activation_function = "RELU"} : (tensor<1x2xf32>, tensor<2xf32>) -> tensor<1x2xf32>
  // CHECK-NEXT: %4 = tfl.add %3, %2 {fused_activation_function = "NONE"} : tensor<1x2xf32>
  %sum = tfl.add %scaled, %fc {fused_activation_function = "NONE"} : tensor<1x2xf32>
  %pads = arith.constant dense<[[0, 0], [1, 1]]> : tensor<2x2xi32>
  // CHECK: <{mode = #tfl<mirror_pad_attr REFLECT>}>
  %padded = "tfl.mirror_pad"(%sum, %pads) {mode = #tfl<mirror_pad_attr REFLECT>} : (tensor<1x2xf32>, tensor<2x2xi32>) -> tensor<1x4xf32>
  // CHECK-NEXT: "tfl.shape"(%5) : (
  %shape = "tfl.shape"(%padded) : (tensor<1x4xf32>) -> tensor<2xi64>
  // CHECK-NEXT: %7:2 = tfl.control_node controls "tfl.custom"(%5) {{.*}}custom_option = #tfl<const_bytes : "0x00FF">
  %custom, %done = tfl.control_node controls "tfl.custom"(%padded) {custom_code = "Mine", custom_option = #tfl<const_bytes : "0x00FF">} : (tensor<1x4xf32>) -> tensor<1x4xf32>
  // CHECK-NEXT: %8:2 = tfl.control_node(%7#1) {
  %twice, %after = tfl.control_node(%done) controls "tfl.add"(%x, %x) {fused_activation_function = "NONE"} : (tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<1x4xf32>
  // CHECK: "tfl.pack"(%7#0, %8#0) <{axis = 0 : i32, values_count = 2 : i32}>
  %packed = "tfl.pack"(%custom, %twice) {axis = 0 : i32, values_count = 2 : i32} : (tensor<1x4xf32>, tensor<1x4xf32>) -> tensor<2x1x4xf32>
  // CHECK: "tfl.pseudo_const"() <{value = dense<0.000000e+00> : tensor<1x4xf32>}> {tfl.is_variable}
  %state = "tfl.pseudo_const"() {value = dense<0.0> : tensor<1x4xf32>, tfl.is_variable} : () -> tensor<1x4xf32>
  // CHECK-NEXT: "tfl.pseudo_sparse_qconst"{{.*}}<format = SPARSE_CSR, dense_size = 0, segments = [0, 1, 2], indices = [3, 0]>>
  %sparse = "tfl.pseudo_sparse_qconst"() {
      compressed_data = dense<[5, -6]> : tensor<2xi8>, qtype = !weights, value = dense<0> : tensor<2x4xi8>,
      s_param = #tfl.sparsity_parameter<traversal_order = [0, 1], block_map = [], dim_metadata =
          #tfl.dimension_metadata<format = DENSE, dense_size = 2, segments = [], indices = []>,
          <format = SPARSE_CSR, dense_size = 0, segments = [0, 1, 2], indices = [3, 0]>>} : () -> !weights
  // CHECK: "tfl.custom_tf"(%arg1) ({
  // CHECK-NEXT: ^bb0(%arg2: tensor<2xf32>):
  %kept = "tfl.custom_tf"(%y) ({
  ^bb0(%inner: tensor<2xf32>):
    "tfl.yield"(%inner) : (tensor<2xf32>) -> ()
  }) : (tensor<2xf32>) -> tensor<2xf32>
  func.return %packed : tensor<2x1x4xf32>
}
