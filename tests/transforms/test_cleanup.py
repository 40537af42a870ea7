from support.mlir import assert_same_values, assert_unchanged, op_names, run_passes


def test_equal_ops_merge_and_unused_ones_go():
    text = """
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %0 = "tfl.exp"(%x) : (tensor<2xf32>) -> tensor<2xf32>
      %1 = "tfl.exp"(%x) : (tensor<2xf32>) -> tensor<2xf32>
      %2 = "tfl.sin"(%x) : (tensor<2xf32>) -> tensor<2xf32>
      %3 = "tfl.maximum"(%0, %1) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
      return %3 : tensor<2xf32>
    }"""
    assert op_names(assert_same_values(text, "cse")) == ["tfl.exp", "tfl.maximum"]


def test_unknown_ops_and_zeros_of_either_sign_stay_apart():
    text = """
    func.func @main() -> (tensor<f32>, tensor<f32>) {
      %0 = "their.op"() : () -> tensor<f32>
      %1 = "their.op"() : () -> tensor<f32>
      %2 = arith.constant dense<0.0> : tensor<f32>
      %3 = arith.constant dense<-0.0> : tensor<f32>
      return %2, %3 : tensor<f32>, tensor<f32>
    }"""
    assert_unchanged(text, "cse")


def test_only_private_functions_that_nothing_reaches_go():
    text = """
    func.func @main() { "their.call"() {targets = [@used]} : () -> () return }
    func.func private @used() { return }
    func.func private @unused() { return }
    """
    assert list(run_passes(text, "symbol-dce").symbols()) == ["main", "used"]
