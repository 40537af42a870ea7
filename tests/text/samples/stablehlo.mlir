!m = tensor<4x4xf32>
!s = tensor<f32>
func.func @main(%x: !m, %image: tensor<1x5x2xf32>, %kernel: tensor<2x2x3xf32>, %i: tensor<i32>) -> !m {
  %zero = stablehlo.constant dense<0.0> : !s
  // CHECK: dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, f, 0]>, {{.*}}window_strides = array<i64: 2>
  %conv = stablehlo.convolution(%image, %kernel) dim_numbers = [b, 0, f]x[0, i, o]->[b, f, 0],
      window = {stride = [2], pad = [[1, 0]], reverse = [false]}
      {batch_group_count = 1 : i64, feature_group_count = 1 : i64}
      : (tensor<1x5x2xf32>, tensor<2x2x3xf32>) -> tensor<1x3x3xf32>
  // CHECK: #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>, precision_config = [#stablehlo<precision HIGH>, #stablehlo<precision DEFAULT>]
  %dot = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0], precision = [HIGH, DEFAULT] : (!m, !m) -> !m
  // CHECK: "stablehlo.reduce"(%1, %cst) <{dimensions = array<i64: 1>}> ({
  // CHECK-NEXT: ^bb0(%arg4: tensor<f32>, %arg5: tensor<f32>):
  // CHECK-NEXT: stablehlo.add %arg4, %arg5 : tensor<f32>
  %sum = stablehlo.reduce(%dot init: %zero) applies stablehlo.add across dimensions = [1] : (!m, !s) -> tensor<4xf32>
  // CHECK: stablehlo.maximum %arg4, %arg6
  %two:2 = stablehlo.reduce(%x init: %zero), (%dot init: %zero) across dimensions = [0, 1] : (!m, !m, !s, !s) -> (!s, !s)
    reducer(%a: !s, %b: !s) (%c: !s, %d: !s) {
    %larger = stablehlo.maximum %a, %b : !s
    stablehlo.return %larger, %d : !s, !s
  }
  // CHECK: <{limit_indices = array<i64: 3, 4>, start_indices = array<i64: 1, 0>, strides = array<i64: 1, 2>}>
  %cut = stablehlo.slice %x [1:3, 0:4:2] : (!m) -> tensor<2x2xf32>
  // CHECK: stablehlo.pad %4, %cst, low = [1, 0], high = [0, 2], interior = [1, 0] : (
  %padded = stablehlo.pad %cut, %zero, low = [1, 0], high = [0, 2], interior = [1, 0] : (tensor<2x2xf32>, !s) -> !m
  // CHECK: #stablehlo.gather<offset_dims = [0], collapsed_slice_dims = [0], start_index_map = [0]>
  %row = "stablehlo.gather"(%x, %i) <{slice_sizes = array<i64: 1, 4>, dimension_numbers = #stablehlo.gather<
      offset_dims = [0], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 0>}>
      : (!m, tensor<i32>) -> tensor<4xf32>
  // CHECK: "stablehlo.while"(%arg3, %5) ({
  %loop:2 = stablehlo.while(%n = %i, %m = %padded) : tensor<i32>, !m
  cond {
    // CHECK: <{compare_type = #stablehlo<comparison_type SIGNED>, comparison_direction = #stablehlo<comparison_direction LT>}>
    %go = stablehlo.compare LT, %n, %i, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    // CHECK: "chlo.erf"(%arg5) : (tensor<4x4xf32>) -> tensor<4x4xf32>
    %erf = chlo.erf %m : !m -> !m
    stablehlo.return %n, %erf : tensor<i32>, !m
  }
  // CHECK: "chlo.top_k"(%arg0) <{k = 2 : i64}>
  %top, %where = chlo.top_k(%x, k = 2) : !m -> (tensor<4x2xf32>, tensor<4x2xi32>)
  return %loop#1 : !m
}
