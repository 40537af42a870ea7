from support.mlir import assert_same_values, assert_unchanged, check

LOWER = "tfl-lower-static-tensor-list"
LIST = "tensor<!tf_type.variant<tensor<*xf32>>>"


def written_and_stacked(item):
    return f"""
    func.func @main(%x: tensor<{item}xf32>, %i: tensor<i32>) -> tensor<*xf32> {{
      %unknown = arith.constant dense<-1> : tensor<i32>
      %five = arith.constant dense<5> : tensor<i32>
      %empty = "tf.TensorListReserve"(%unknown, %five) : (tensor<i32>, tensor<i32>) -> {LIST}
      %list = "tf.TensorListSetItem"(%empty, %i, %x)
        : ({LIST}, tensor<i32>, tensor<{item}xf32>) -> {LIST}
      %rows = "tf.TensorListStack"(%list, %unknown) : ({LIST}, tensor<i32>) -> tensor<*xf32>
      return %rows : tensor<*xf32>
    }}"""


def test_a_write_gives_the_list_its_shape():
    text = written_and_stacked("2x3")
    assert_same_values(text, LOWER)
    check(
        text
        + "\n// CHECK-NOT: TensorList\n// CHECK: XlaDynamicUpdateSlice{{.*}}-> tensor<5x2x3xf32>",
        LOWER,
    )


def test_a_dynamic_size_comes_from_the_first_write():
    text = written_and_stacked("?x3")
    assert_same_values(text, LOWER)
    check(
        text
        + "\n// CHECK: BroadcastTo{{.*}}(tensor<5x1x3xf32>, tensor<3xi32>) -> tensor<5x?x3xf32>",
        LOWER,
    )


def test_items_of_unknown_rank_stay_in_their_list():
    assert_unchanged(written_and_stacked("*"), LOWER)
