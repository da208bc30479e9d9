// RUN: kerf-opt %s --graph-decompose | FileCheck %s
// RUN: kerf-opt %s --graph-decompose --dist-insert-reshards --dist-lower-reshards \
// RUN:   | FileCheck %s --check-prefix=SPLIT

// The pieces keep the op's id and its indices, compute in f32, and round once.
// CHECK-LABEL: @softmax
// CHECK-NEXT: graph.reduce max "ab->a" {{.*}} {graph.id = 7 : i64} : (tensor<2x8xbf16>) -> tensor<2xf32>
// CHECK-NEXT: graph.sub "ab,a->ab" {{.*}} {graph.id = 7 : i64}
// CHECK-NEXT: graph.exp {{.*}} {graph.id = 7 : i64} : tensor<2x8xf32>
// CHECK-NEXT: graph.reduce sum "ab->a"
// CHECK-NEXT: graph.div "ab,a->ab"
// CHECK-NEXT: graph.copy {{.*}} -> tensor<2x8xbf16>
func.func @softmax(%x: tensor<2x8xbf16>) -> tensor<2x8xbf16> {
  %y = graph.softmax %x {graph.id = 7} : (tensor<2x8xbf16>) -> tensor<2x8xbf16>
  return %y : tensor<2x8xbf16>
}

// A mean scales first, so that what is left is a plain sum.
// CHECK-LABEL: @mean
// CHECK-NEXT: graph.constant dense<1.250000e-01>
// CHECK-NEXT: graph.mul
// CHECK-NEXT: graph.reduce sum "bh->b"
func.func @mean(%x: tensor<2x8xf32>) -> tensor<2xf32> {
  %y = graph.reduce mean "bh->b" %x : (tensor<2x8xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// They keep its strategy too. With the row split, its statistic is all-reduced.
// SPLIT-LABEL: @split_norm
// SPLIT: graph.reduce sum "ab->a" {{.*}} -> tensor<2xf32, #dist.sharding<[{}], sum {tp:2}>>
// SPLIT-NEXT: graph.constant
// SPLIT-NEXT: dist.all_reduce sum {{.*}} to tensor<2xf32>
// SPLIT: return {{.*}} : tensor<2x8xf32, #dist.sharding<[{}, {tp:2}]>>
func.func @split_norm(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %y = graph.rms_norm %x epsilon 1.0e-5 {dist.strategy = #dist.strategy<b {tp:2}>}
      : (tensor<2x8xf32>) -> tensor<2x8xf32>
  return %y : tensor<2x8xf32>
}
