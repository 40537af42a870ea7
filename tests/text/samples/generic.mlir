// CHECK-NOT: #sizes
#sizes = [1, 2 : i32]
!image = tensor<?x4xf32>
// CHECK: module @outer attributes {my.flag, my.sizes = [1, 2 : i32]} {
module @outer attributes {my.sizes = #sizes, my.flag} {
  // CHECK: func.func private @declared(i32, tensor<?x4xf32> {my.role = "x"}) -> f32
  func.func private @declared(i32, !image {my.role = "x"}) -> f32
  // CHECK: func.func @main(%arg0: tensor<?x4xf32> {my.a = 1 : i64}) -> (f32 {my.b}) attributes {my.c = @declared} {
  func.func @main(%x: !image {my.a = 1} loc("x")) -> (f32 {my.b}) attributes {my.c = @declared} {
    // CHECK-NEXT: %0:3 = "my.split"(%arg0) <{parts = array<i32: 1, 2>}> {note = #my.note<[1, 2 : i32]>}
    %a:2, %b = "my.split"(%x) <{parts = array<i32: 1, 2>}> {note = #my.note<#sizes>}
        : (!image) -> (i32, !my.box<!image>, vector<2xi7>) loc(#place)
    // CHECK-NEXT: %1 = call @declared(%0#0, %arg0)
    %r = func.call @declared(%a#0, %x) : (i32, !image) -> f32
    // CHECK-NEXT: %cst = arith.constant dense<[1, -2]> : tensor<2xi16>
    %blob = arith.constant dense_resource<weights> : tensor<2xi16>
    // CHECK-NEXT: %cst_0 = arith.constant dense<[-1, 7]> : tensor<2xi4>
    %narrow = arith.constant dense<"0x0F07"> : tensor<2xi4>
    // CHECK-NEXT: %cst_1 = arith.constant 3 : i32
    %three = arith.constant 3 : i32
    // CHECK-NEXT: %2 = "arith.cmpi"(%0#0, %cst_1) <{predicate = 2 : i64}> : (i32, i32) -> i1
    %less = arith.cmpi slt, %a#0, %three : i32
    // CHECK-NEXT: %3 = "arith.sitofp"(%cst_1) : (i32) -> f32
    %float = arith.sitofp %three : i32 to f32
    // CHECK-NEXT: %4 = "arith.select"(%2, %1, %3) : (i1, f32, f32) -> f32
    %chosen = arith.select %less, %r, %float : f32
    "my.graph"() ({
      // CHECK: %5 = "my.early"(%6)
      %early = "my.early"(%late) {z = dense<(1.0, -2.5)> : tensor<complex<f32>>} : (i1) -> i1
      %late = "my.late"(%early) {s = dense<["a", "\FF"]> : tensor<2x!tf_type.string>} : (i1) -> i1
      // CHECK: "my.branch"(%6)[^bb1] : (i1) -> ()
      "my.branch"(%late)[^next] : (i1) -> ()
    // CHECK-NEXT: ^bb1(%7: i1):
    ^next(%flag: i1):
      // CHECK-NEXT: {map = affine_map<(d0) -> (d0)>, path = @a::@b}
      "my.end"() {path = @a::@b, map = affine_map<(d0) -> (d0)>} : () -> ()
    }, {}) : () -> ()
    return %chosen : f32
  }
}
#place = loc(fused["Split:", callsite("tower/split"("model.py":3:4) at "main.py":1:1)])
{-# dialect_resources: {builtin: {weights: "0x020000000100FEFF"}} #-}
